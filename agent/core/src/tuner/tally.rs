//! Sums of running and waiting over some stretch of time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Id, Sample, Tuning};

/// Seconds too few to keep.
const NEGLIGIBLE: f64 = 1e-5;

#[derive(Default)]
pub struct Tally {
    pub wall: f64,
    /// CPU seconds, sub-cgroups included.
    total: FxHashMap<Id, f64>,
    own: FxHashMap<Id, f64>,
    /// By victim, then by borrower.
    pub waits: BTreeMap<Id, BTreeMap<Id, f64>>,
}

impl Tally {
    pub fn add_usage(&mut self, sample: &Sample) {
        self.wall += sample.elapsed.as_secs_f64();
        for (id, usage) in &sample.usage {
            *self.total.entry(*id).or_default() += usage.total;
            *self.own.entry(*id).or_default() += usage.own;
        }
    }

    pub fn add_wait(&mut self, victim: Id, borrower: Id, seconds: f64) {
        *self.waits.entry(victim).or_default().entry(borrower).or_default() += seconds;
    }

    /// Drops what is known of waiting behind a borrower, once that says nothing of the present.
    pub fn forget_waits_behind(&mut self, borrower: Id) {
        self.waits.values_mut().for_each(|waits| _ = waits.remove(&borrower));
    }

    pub fn fade(&mut self, factor: f64) {
        let fade = |_: &Id, seconds: &mut f64| {
            *seconds *= factor;
            *seconds > NEGLIGIBLE
        };
        self.wall *= factor;
        self.total.retain(fade);
        self.own.retain(fade);
        self.waits.retain(|_, waits| {
            waits.retain(fade);
            !waits.is_empty()
        });
    }

    pub fn rate(&self, id: Id) -> f64 {
        self.total.get(&id).map_or(0.0, |seconds| seconds / self.wall)
    }

    /// Cores used outside tracked sub-cgroups.
    pub fn own_rate(&self, id: Id) -> f64 {
        self.own.get(&id).map_or(0.0, |seconds| seconds / self.wall)
    }

    /// Seconds of waiting for each second that `borrower` ran.
    pub fn intensity(&self, borrower: Id, waited: f64) -> f64 {
        self.total.get(&borrower).map_or(0.0, |ran| waited / ran.max(NEGLIGIBLE))
    }

    /// Seconds in each second that `victim` may wait behind borrowers.
    pub fn tolerated(&self, victim: Id, tuning: &Tuning) -> f64 {
        (self.own_rate(victim) * tuning.tolerated_slowdown).max(tuning.tolerated_wait.as_secs_f64())
    }
}
