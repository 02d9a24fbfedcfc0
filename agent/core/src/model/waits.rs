//! Runqueue wait, by cause.

use cgflex_ebpf::BUCKETS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    pub sum_ns: u64,
    /// Not cumulative.
    pub counts: [u64; BUCKETS],
}

impl Histogram {
    pub fn seconds(&self) -> f64 {
        self.sum_ns as f64 / 1e9
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let counts = std::array::from_fn(|bucket| operation(self.counts[bucket], other.counts[bucket]));
        Self { sum_ns: operation(self.sum_ns, other.sum_ns), counts }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    pub throttled: Histogram,
    pub contention: Histogram,
}

impl Waits {
    pub fn add(&mut self, other: &Self) {
        *self = self.combine(other, u64::wrapping_add);
    }

    pub fn at_least(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::max)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::wrapping_sub)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            throttled: self.throttled.combine(&other.throttled, operation),
            contention: self.contention.combine(&other.contention, operation),
        }
    }
}
