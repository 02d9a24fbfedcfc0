//! Slows a leak that is about to take protected memory.
//!
//! The kernel overrides `memory.low` before it kills, so a leak takes a protected cache in the end. `memory.min` would
//! stop that, but by killing a neighbour that might have needed only a little more. `memory.high` never kills, and it
//! rises steadily here, so that nothing is frozen either.

use super::G;
use crate::{model::MIB, tuner::P};

pub struct Brake {
    /// The size at which it takes protected memory, plus what it has been allowed since.
    allowed: f64,
    pub high: f64,
    pub rate: f64,
    observed_at: f64,
    /// Its size when it last grew, and that time.
    grown: (f64, f64),
}

impl Brake {
    /// `size` is what it has that cannot be reclaimed, and `spare` what it can still take without harm, in bytes.
    pub fn new(size: f64, spare: f64, rate: f64, now: f64) -> Self {
        Self { allowed: size + spare, high: (size + spare) / G.crawl, rate, observed_at: now, grown: (size, now) }
    }

    /// Takes up an earlier agent's.
    pub fn resumed(high: f64, rate: f64) -> Self {
        Self { allowed: high * G.crawl, high, rate, observed_at: 0.0, grown: (0.0, 0.0) }
    }

    /// Tells whether it is still needed.
    pub fn observe(&mut self, size: f64, spare: f64, host_bytes: f64, now: f64) -> bool {
        let pace = G.pace * host_bytes;
        self.allowed = (self.allowed + pace * (now - std::mem::replace(&mut self.observed_at, now))).max(size + spare);
        if self.allowed / G.crawl > self.high + pace * P.first_retry_seconds / 2.0 {
            self.high = self.allowed / G.crawl;
        }
        if size > self.grown.0 + MIB as f64 / 4.0 {
            self.grown = (size, now);
        }
        now - self.grown.1 < P.first_retry_seconds && P.plainly * size > self.grown.0
    }
}
