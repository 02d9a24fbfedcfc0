//! Keeps the agent's own CPU use in bounds. Work that can wait has a share of a CPU, and is put off past that.
//! Recalls and repairs have no share, since they never wait.

use std::time::Duration;

use super::Context;
use crate::model::{Allowance, Time};

/// One kind of work that can wait.
pub struct Chore {
    pub label: &'static str,
    /// How often it was put off.
    pub shed: u64,
    allowance: Allowance,
}

impl Chore {
    pub const READINGS: Self = Self::new("readings", 0.03, Duration::from_millis(200));
    pub const TOTALS: Self = Self::new("totals", 0.02, Duration::from_millis(500));
    pub const NEWCOMERS: Self = Self::new("new_cgroups", 0.04, Duration::from_secs(1));

    const fn new(label: &'static str, cores: f64, burst: Duration) -> Self {
        Self { label, shed: 0, allowance: Allowance::new(cores, burst) }
    }

    pub fn free_at(&self) -> Time {
        self.allowance.free_at()
    }

    /// Charges it with the CPU time that the thread has used since it had used `before`.
    pub fn charge(&mut self, before: Duration, cx: &mut Context) {
        let used = cx.cpu_time().saturating_sub(before);
        self.allowance.charge(cx.now(), used);
    }
}
