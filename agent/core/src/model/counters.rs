//! The kernel's counters. Every key is optional, since kernels and controllers differ.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuStat {
    pub usage_seconds: Option<f64>,
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub throttled_seconds: Option<f64>,
    pub bursts: Option<u64>,
    pub burst_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryStat {
    pub usage_bytes: u64,
    /// What is in use, less the page cache that has not been used lately. It is read only now and then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_set_bytes: Option<u64>,
    /// The most that it has ever used, from Linux 5.19.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    /// `None` if it has no protection.
    pub request_bytes: Option<u64>,
    pub high_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    /// Time in which some task waited for memory.
    pub stall_seconds: Option<f64>,
    pub events: BTreeMap<String, u64>,
}

/// The counters that are costly or seldom change, and so are not part of every reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// The page cache that could be dropped. The rest of its memory could at most be swapped.
    pub cache_bytes: Option<u64>,
    /// Pages that it has read again after the kernel took them away, and all that the kernel has taken.
    pub refaults: Option<u64>,
    pub reclaimed_pages: Option<u64>,
    /// Time in which some task waited for a disk.
    pub io_stall_seconds: Option<f64>,
    /// Its lowest limits on any disk, for reading and for writing.
    pub io_limits_bytes_per_second: [Option<u64>; 2],
    pub tasks: Option<u64>,
    pub tasks_limit: Option<u64>,
    pub refused_forks: Option<u64>,
}

impl MemoryStat {
    /// The lower of its two limits.
    pub fn ceiling_bytes(&self) -> Option<u64> {
        self.high_bytes.into_iter().chain(self.limit_bytes).min()
    }

    pub fn is_at_ceiling(&self) -> bool {
        self.ceiling_bytes().is_some_and(|ceiling| self.usage_bytes >= ceiling - ceiling / 10)
    }
}

/// How much a counter has grown, or zero if either reading is missing.
pub fn growth(now: Option<f64>, before: Option<f64>) -> f64 {
    now.zip(before).map_or(0.0, |(now, before)| (now - before).max(0.0))
}
