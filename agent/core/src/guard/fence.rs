//! Makes a neighbour that fills the cache reuse its own.
//!
//! `memory.low` should see to that. But the multi-generational LRU, which most distributions turn on, only puts a
//! protected cgroup last in each round of reclaim. Under a `memory.high` the neighbour starts no such round.

use super::G;
use crate::{model::MIB, tuner::P};

/// One reading of the neighbour, in bytes.
#[derive(Clone, Copy)]
pub struct Filler {
    pub cache: f64,
    /// What cannot be reclaimed, which a fence never limits.
    pub size: f64,
    /// All that it has or has had.
    pub taken: f64,
    /// In each second.
    pub intake: f64,
}

pub struct Fence {
    /// The cache that it may have.
    allowed: f64,
    pub high: f64,
    pub rate: f64,
    observed_at: f64,
    /// What it had taken when it last took more, and that time.
    filled: (f64, f64),
}

impl Fence {
    /// It binds only at `spare`, which is all the cache that there is room for beside protected memory.
    pub fn new(filler: Filler, spare: f64, now: f64) -> Self {
        Self { allowed: spare, high: 0.0, rate: filler.intake, observed_at: now, filled: (filler.taken, now) }
    }

    /// Takes up an earlier agent's.
    pub fn resumed(high: f64, rate: f64) -> Self {
        Self { allowed: f64::MAX, high, rate, observed_at: 0.0, filled: (0.0, 0.0) }
    }

    /// For when protected memory has been taken all the same, as it is while others have cache too.
    pub fn close_in(&mut self, filler: Filler, host_bytes: f64) {
        self.allowed = self.allowed.min((filler.cache - P.reserve * host_bytes).max(G.cut * filler.cache));
    }

    /// Tells whether it is still needed.
    pub fn observe(&mut self, filler: Filler, spare: f64, host_bytes: f64, now: f64) -> bool {
        if self.allowed == f64::MAX {
            self.allowed = self.high - filler.size;
        }
        let risen = G.pace * host_bytes * (now - std::mem::replace(&mut self.observed_at, now));
        self.allowed = (self.allowed + risen).min(spare).max(G.least_cache * host_bytes);
        if (filler.size + self.allowed - self.high).abs() > G.least_move * host_bytes {
            self.high = filler.size + self.allowed;
        }
        if filler.taken > self.filled.0 + MIB as f64 {
            self.filled.1 = now;
            self.filled.0 = filler.taken;
        }
        self.filled.0 = self.filled.0.min(filler.taken);
        now - self.filled.1 < P.first_retry_seconds
    }
}
