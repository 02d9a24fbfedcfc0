//! A cgroup: what it has used, and its quota.
//!
//! Its pool is filled at the start of each of its periods, and by every write of its quota.

use super::load::{Demand, Requests, Source};

pub const PERIOD: f64 = 0.1;
/// How far a CPU runs past an empty pool: half a tick, on average.
pub const OVERRUN: f64 = 0.002;

/// Seconds since the start. A wait is counted when it ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The groups below it included. The other figures are of its own threads.
    pub used: f64,
    /// The part of `used` that its threads had earned by sleeping.
    pub rested: f64,
    /// A count.
    pub sleeps: u64,
    /// Waiting for its own quota.
    pub throttled: f64,
    /// Waiting for an ancestor's quota.
    pub squeezed: f64,
    /// Waiting for a CPU.
    pub waited: f64,
    /// The part of `waited` that the probe blames on others, even if it waives it.
    pub behind_others: f64,
}

pub struct Group {
    /// What the probe counts its threads under.
    pub slot: usize,
    /// Its totals at every [`super::LOG_GAP`].
    pub log: Vec<Totals>,
    pub(super) parent: Option<usize>,
    pub(super) first_weight: u64,
    pub(super) source: Source,
    /// Its own, or those of the groups below it.
    pub(super) threads: Vec<usize>,
    pub(super) is_throttled: bool,
    /// `used` is as of `counted_at`, and has since grown at the rate of `running`.
    pub(super) totals: Totals,
    counted_at: f64,
    running: f64,
    quota: f64,
    /// The value of `used` at which the pool is empty.
    empty_at_used: f64,
    next_period: f64,
}

impl Group {
    /// A weight of 0 is the idle class. The quota is in cores, and infinite for none. A parent has no threads.
    pub fn new(weight: u64, quota: f64, parent: Option<usize>, demand: Demand) -> Self {
        Self {
            slot: super::UNTRACKED,
            log: Vec::new(),
            parent,
            first_weight: weight,
            source: Source::new(demand),
            threads: Vec::new(),
            is_throttled: false,
            totals: Totals::default(),
            counted_at: 0.0,
            running: 0.0,
            quota,
            empty_at_used: quota * PERIOD,
            next_period: 0.0,
        }
    }

    pub fn quota(&self) -> f64 {
        self.quota
    }

    pub fn requests(&self) -> &Requests {
        &self.source.requests
    }

    pub(super) fn start(&mut self, mut random: fastrand::Rng) {
        self.next_period = random.f64() * PERIOD;
        self.source.random = random;
    }

    pub(super) fn totals_at(&self, now: f64) -> Totals {
        Totals { used: self.used_at(now), ..self.totals }
    }

    pub(super) fn used_at(&self, now: f64) -> f64 {
        self.totals.used + self.running * (now - self.counted_at)
    }

    pub(super) fn count_running(&mut self, change: f64, now: f64) {
        (self.totals.used, self.counted_at) = (self.used_at(now), now);
        self.running += change;
    }

    pub(super) fn write_quota(&mut self, cores: f64, cpus_wanted: usize, now: f64) {
        let forgiven = if self.is_throttled { cpus_wanted as f64 * OVERRUN } else { 0.0 };
        self.quota = cores;
        self.fill_pool(forgiven, now);
    }

    fn fill_pool(&mut self, extra: f64, now: f64) {
        (self.empty_at_used, self.is_throttled) = (self.used_at(now) + self.quota * PERIOD + extra, false);
    }

    pub(super) fn pool_may_change(&self, now: f64, within: f64, cpus: usize) -> bool {
        let most_used = self.used_at(now) + within * self.threads.len().min(cpus) as f64;
        self.next_period <= now + within || (!self.is_throttled && most_used >= self.empty_at_used)
    }

    /// When the pool next runs out or is filled, if the same threads go on running.
    pub(super) fn pool_changes_at(&self) -> f64 {
        if self.running == 0.0 {
            return self.next_period;
        }
        self.next_period.min(self.counted_at + (self.empty_at_used - self.totals.used) / self.running)
    }

    pub(super) fn change_pool(&mut self, now: f64) {
        if now >= self.next_period {
            self.next_period += PERIOD;
            self.fill_pool(0.0, now);
        } else {
            self.is_throttled = true;
        }
    }
}
