//! How much of a protected workload's memory is in use.
//!
//! The kernel does not age what it may not reclaim, so only giving some up can tell. Protection therefore shrinks in
//! growing steps, and is whole again as soon as the workload reads back what it lost.

use super::{G, Reason};
use crate::tuner::P;

/// One reading of the workload, in bytes.
#[derive(Clone, Copy)]
pub struct Reading {
    pub usage: f64,
    pub cache: f64,
    /// These two count from when it was made.
    pub refaulted: f64,
    pub reclaimed: f64,
    pub is_idle: bool,
}

pub struct WorkingSet {
    pub bytes: f64,
    pub reason: Reason,
    /// What the kernel took from it between the last two readings.
    pub lost: f64,
    reclaimed: f64,
    /// The reading at the last change, and its time.
    mark: Reading,
    changed_at: f64,
    /// The last step down as a share of the cache, or zero if protection is whole.
    step: f64,
}

impl WorkingSet {
    pub fn whole(reading: Reading, now: f64) -> Self {
        let reason = Reason::WorkingSet { bytes: reading.usage as u64 };
        let Reading { usage, reclaimed, .. } = reading;
        Self { bytes: G.headroom * usage, reason, lost: 0.0, reclaimed, mark: reading, changed_at: now, step: 0.0 }
    }

    pub fn observe(&mut self, reading: Reading, now: f64) {
        let lost = reading.reclaimed - self.reclaimed;
        self.resize(reading, now);
        (self.lost, self.reclaimed) = (lost, reading.reclaimed);
    }

    fn resize(&mut self, reading: Reading, now: f64) {
        let Reading { usage, cache, refaulted, is_idle, .. } = reading;
        let last_step = self.step.max(G.first_shrink) * self.mark.cache;
        let misses_it = refaulted - self.mark.refaulted > (P.noticeable * last_step).max(0.0);
        let has_grown = usage > self.mark.usage * G.headroom.sqrt();
        // While it was idle nobody may have wanted its memory, so those steps have proved nothing.
        let has_woken = !is_idle && self.mark.is_idle && self.step > 0.0;
        if has_grown || has_woken || (misses_it && self.step > 0.0) || self.bytes > P.plainly * usage {
            let used = if misses_it { self.mark.usage.max(usage) } else { usage };
            *self = Self { bytes: G.headroom * used.min(G.headroom * usage), ..Self::whole(reading, now) };
        } else if misses_it {
            (self.mark.refaulted, self.changed_at) = (refaulted, now);
        } else if now - self.changed_at >= G.shrink_seconds && (is_idle || usage < self.bytes + last_step / 2.0) {
            let step = (2.0 * self.step).clamp(G.first_shrink, G.largest_shrink);
            let protected_cache = (self.bytes.min(usage) - (usage - cache)).max(0.0);
            let bytes = self.bytes.min(usage) - step * protected_cache;
            // The last steps would be too small to be worth a write.
            let bytes =
                if step * protected_cache < G.first_shrink * G.first_shrink * usage { self.bytes } else { bytes };
            *self = Self { bytes, reason: Reason::Unused, mark: reading, changed_at: now, step, ..*self };
        }
    }
}
