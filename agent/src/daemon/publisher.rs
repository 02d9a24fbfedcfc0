//! Decides when a new snapshot is worth its cost, and posts it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use cgflex_core::{
    engine::Engine,
    report::snapshot::{Snapshots, Surroundings},
};

use super::bulletin::Bulletin;
use crate::host::machine;

/// A snapshot's cost grows with the host, so the gap to the next does too.
const GAP_FACTOR: u32 = 50;
const LEAST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(10);

pub struct Publisher {
    pub bulletin: Arc<Bulletin>,
    snapshots: Snapshots,
    /// Of the engine at the last snapshot.
    ticks: u64,
    revision: u64,
    last: Instant,
    gap: Duration,
    /// Ticks that had no snapshot.
    shed: u64,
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
            shed: 0,
        }
    }

    /// `None` if there is no news. Where snapshots are cheap, a tick's figures do not wait.
    pub fn due(&self, engine: &Engine) -> Option<Instant> {
        let has_ticked = engine.meter.host.ticks != self.ticks;
        let gap = if has_ticked && self.gap <= LEAST_GAP { Duration::ZERO } else { self.gap };
        (has_ticked || engine.revision() != self.revision).then(|| self.last + gap)
    }

    pub fn publish(&mut self, engine: &Engine, mut surroundings: Surroundings) {
        let used = machine::threads_cpu_time();
        self.shed += (engine.meter.host.ticks - self.ticks).saturating_sub(1);
        let shed = [("snapshots", self.shed), ("scrapes", self.bulletin.slowed_scrapes.load(Relaxed))];
        surroundings.agent.shed.extend(shed.map(|(work, count)| (work.into(), count)));
        self.bulletin.post(self.snapshots.take(engine, surroundings));
        (self.ticks, self.revision, self.last) = (engine.meter.host.ticks, engine.revision(), Instant::now());
        self.gap = (GAP_FACTOR * machine::threads_cpu_time().saturating_sub(used)).clamp(LEAST_GAP, LONGEST_GAP);
    }
}
