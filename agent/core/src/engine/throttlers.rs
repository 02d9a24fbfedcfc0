//! Finds out whose quota throttles a cgroup. The probe sees that tasks are throttled, but not by which.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::meter::Throttler;
use crate::{
    model::{
        Id,
        counters::{CpuStat, growth},
        path::CgroupPath,
    },
    tuner::Squeeze,
};

/// How long cgroups were throttled by their own quotas, as last read. They need no rule.
#[derive(Default)]
pub struct Throttlers {
    before: FxHashMap<CgroupPath, Option<f64>>,
    now: FxHashMap<CgroupPath, Option<f64>>,
}

impl Throttlers {
    /// Begins a round, and forgets the cgroups that the last one did not read.
    pub fn next_tick(&mut self) {
        self.before = std::mem::take(&mut self.now);
    }

    /// Begins a round that may be shorter than a period, so a cgroup that is not read is kept.
    pub fn next_sample(&mut self) {
        self.before.extend(self.now.drain());
    }

    /// Those of `paths` whose counters must be read before this round can judge them.
    pub fn unread(&self, paths: impl Iterator<Item = CgroupPath>) -> Vec<CgroupPath> {
        let unread: BTreeSet<_> = paths.filter(|path| !self.now.contains_key(path)).collect();
        unread.into_iter().collect()
    }

    pub fn learn(&mut self, paths: Vec<CgroupPath>, stats: Vec<CpuStat>) {
        self.now.extend(paths.into_iter().zip(stats.into_iter().map(|stat| stat.throttled_seconds)));
    }

    fn seconds(&self, path: &CgroupPath) -> f64 {
        growth(self.now.get(path).copied().flatten(), self.before.get(path).copied().flatten())
    }

    fn worst(&self, paths: impl Iterator<Item = CgroupPath>) -> Option<(f64, CgroupPath)> {
        let throttled = paths.map(|path| (self.seconds(&path), path)).filter(|(seconds, _)| *seconds > 0.0);
        throttled.max_by(|(first, _), (second, _)| first.total_cmp(second))
    }

    /// Whose quota did most of the throttling in this round, given `own` seconds by the cgroup's own.
    pub fn find(&self, path: &CgroupPath, own: f64) -> Option<Throttler> {
        match self.worst(path.ancestors().filter(|above| !above.is_root())) {
            Some((seconds, above)) if seconds > own => Some(Throttler::Ancestor(above)),
            _ => (own > 0.0).then_some(Throttler::Own),
        }
    }

    /// The part of a cgroup's `throttled` seconds that one of its `shared_quotas` caused.
    pub fn squeeze(
        &self,
        (victim, path): (Id, &CgroupPath),
        shared_quotas: &[CgroupPath],
        throttled: f64,
    ) -> Option<Squeeze> {
        let own = self.seconds(path);
        let (above, ancestor) = self.worst(shared_quotas.iter().cloned())?;
        Some(Squeeze { victim, ancestor, seconds: throttled * above / (above + own) })
    }
}
