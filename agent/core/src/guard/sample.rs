//! What one disk did over a span of time, and how much of that was harm.

use std::collections::BTreeMap;

use super::G;
use crate::{
    meter::Flow,
    model::{Id, Tuning},
    tuner::P,
};

/// What one protected workload did on the disk.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub seconds: f64,
    pub blocked_seconds: f64,
    pub operations: f64,
}

impl Wait {
    pub fn plus(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            blocked_seconds: self.blocked_seconds + other.blocked_seconds,
            operations: self.operations + other.operations,
        }
    }

    pub fn latency(self) -> f64 {
        self.blocked_seconds / self.operations.max(1.0)
    }

    /// A long wait is counted when it ends, so one thread can seem to wait for more than all of the time.
    pub fn share_of_time(self) -> f64 {
        (self.blocked_seconds / self.seconds).min(1.0)
    }

    /// A victim with a set amount of work shows that in its waiting. One that answers a faster disk with more work
    /// shows it in its latency, which alone would mislead where writeback adds operations that nobody waits for.
    pub fn is_eased_from(self, before: Self) -> bool {
        P.plainly * self.latency() < before.latency() || P.plainly * self.share_of_time() < before.share_of_time()
    }

    pub fn is_slower_than(self, before: Self, factor: f64) -> bool {
        self.latency() > factor * before.latency() && !self.is_eased_from(before)
    }
}

/// One sample of the disk, or the sum of several.
#[derive(Clone, Default)]
pub struct Sample {
    pub seconds: f64,
    pub busy_seconds: f64,
    /// What the disk did for all its users.
    pub done: Flow,
    pub victims: BTreeMap<Id, Wait>,
    /// What it did for each of those who must give way.
    pub borrowers: BTreeMap<Id, Flow>,
    /// What it has yet to do for them, in bytes.
    pub queued: f64,
}

impl Sample {
    pub fn add(&mut self, other: &Self) {
        (self.seconds, self.busy_seconds) = (self.seconds + other.seconds, self.busy_seconds + other.busy_seconds);
        self.done = self.done.plus(other.done);
        for (id, wait) in &other.victims {
            self.victims.insert(*id, self.wait_of(*id).plus(*wait));
        }
        for (id, flow) in &other.borrowers {
            self.borrowers.entry(*id).and_modify(|sum| *sum = sum.plus(*flow)).or_insert(*flow);
        }
    }

    pub fn wait_of(&self, victim: Id) -> Wait {
        Wait { seconds: self.seconds, ..self.victims.get(&victim).copied().unwrap_or_default() }
    }

    pub fn is_full(&self) -> bool {
        self.busy_seconds >= G.full * self.seconds
    }

    pub fn is_saturated(&self) -> bool {
        self.busy_seconds >= G.saturated * self.seconds
    }

    /// A victim's waiting behind borrowers, and how much of that it tolerates, in seconds for each second.
    pub fn harm_to(&self, victim: Id, tuning: &Tuning) -> (f64, f64) {
        let borrowed = self.borrowers.values().map(|flow| flow.work()).sum::<f64>() / self.done.work().max(1.0);
        let blocked = self.wait_of(victim).blocked_seconds / self.seconds;
        let waiting = blocked * borrowed * self.busy_seconds / self.seconds;
        (waiting, (tuning.tolerated_slowdown * (blocked - waiting)).max(tuning.tolerated_wait.as_secs_f64()))
    }

    /// The victim that is furthest past what it tolerates, if any is, with those two figures.
    pub fn worst_harm(&self, tuning: &Tuning) -> Option<(Id, (f64, f64))> {
        let harms = self.victims.keys().map(|id| (*id, self.harm_to(*id, tuning)));
        harms.filter(|(_, (waiting, most))| waiting > most).max_by(|(_, a), (_, b)| (a.0 / a.1).total_cmp(&(b.0 / b.1)))
    }
}
