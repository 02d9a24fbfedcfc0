//! Finds out whose quota throttles a cgroup. The probe sees that tasks are throttled, but not by which.

use std::collections::HashMap;

use super::{measure::growth, meter::Throttler};
use crate::{
    cgroup::Tree,
    control::{Id, Squeeze},
    path::CgroupPath,
};

/// How long cgroups were throttled by their own quotas, as last read. They need no rule.
#[derive(Default)]
pub struct Throttlers {
    before: HashMap<CgroupPath, Option<f64>>,
    now: HashMap<CgroupPath, Option<f64>>,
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

    fn seconds(&mut self, tree: &Tree, path: &CgroupPath) -> f64 {
        let read = || tree.open(path).and_then(|cgroup| cgroup.cpu_stat()).ok()?.throttled_seconds;
        growth(*self.now.entry(path.clone()).or_insert_with(read), self.before.get(path).copied().flatten())
    }

    fn worst(&mut self, tree: &Tree, paths: impl Iterator<Item = CgroupPath>) -> Option<(f64, CgroupPath)> {
        let throttled = paths.map(|path| (self.seconds(tree, &path), path)).filter(|(seconds, _)| *seconds > 0.0);
        throttled.max_by(|(first, _), (second, _)| first.total_cmp(second))
    }

    /// Whose quota did most of the throttling in this round, given `own` seconds by the cgroup's own.
    pub fn find(&mut self, tree: &Tree, path: &CgroupPath, own: f64) -> Option<Throttler> {
        match self.worst(tree, path.ancestors().filter(|above| !above.is_root())) {
            Some((seconds, above)) if seconds > own => Some(Throttler::Ancestor(above)),
            _ => (own > 0.0).then_some(Throttler::Own),
        }
    }

    /// The part of a cgroup's `throttled` seconds that one of its `shared_quotas` caused.
    pub fn squeeze(
        &mut self,
        tree: &Tree,
        (victim, path): (Id, &CgroupPath),
        shared_quotas: &[CgroupPath],
        throttled: f64,
    ) -> Option<Squeeze> {
        let own = self.seconds(tree, path);
        let (above, ancestor) = self.worst(tree, shared_quotas.iter().cloned())?;
        Some(Squeeze { victim, ancestor, seconds: throttled * above / (above + own) })
    }
}
