//! Decides when a new snapshot is worth its cost, and posts it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::bulletin::Bulletin;
use crate::{
    engine::{Engine, TICK},
    report::snapshot::{Snapshots, Surroundings},
};

/// A snapshot's cost grows with the host, so the gap to the next does too.
const GAP_FACTOR: u32 = 50;
const LEAST_GAP: Duration = Duration::from_millis(100);

pub struct Publisher {
    pub bulletin: Arc<Bulletin>,
    snapshots: Snapshots,
    /// Of the engine at the last snapshot.
    ticks: u64,
    revision: u64,
    last: Instant,
    gap: Duration,
}

impl Publisher {
    pub fn new(bulletin: Arc<Bulletin>) -> Self {
        Self {
            bulletin,
            snapshots: Snapshots::default(),
            ticks: 0,
            revision: 0,
            last: Instant::now(),
            gap: Duration::ZERO,
        }
    }

    /// `None` if there is no news. A tick's figures never wait.
    pub fn due(&self, engine: &Engine) -> Option<Instant> {
        if engine.host().ticks != self.ticks {
            return Some(self.last);
        }
        (engine.cgroups().revision() != self.revision).then(|| self.last + self.gap)
    }

    pub fn publish(&mut self, engine: &Engine, surroundings: Surroundings) {
        let began = Instant::now();
        self.bulletin.post(self.snapshots.take(engine, surroundings));
        (self.ticks, self.revision, self.last) = (engine.host().ticks, engine.cgroups().revision(), Instant::now());
        self.gap = (GAP_FACTOR * (self.last - began)).clamp(LEAST_GAP, TICK);
    }
}
