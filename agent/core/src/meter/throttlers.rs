//! Finds out whose quota throttles a cgroup. The probe sees that tasks are throttled, but not by which.

use rustc_hash::FxHashMap;

use super::Throttler;
use crate::{
    inventory::Cgroup,
    model::{CgroupPath, Squeeze, growth},
    port::Context,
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

    /// Since the last round. A cgroup is read once in each.
    fn seconds(&mut self, path: &CgroupPath, cx: &mut Context) -> f64 {
        let now = *self.now.entry(path.clone()).or_insert_with(|| cx.read_cpu_stat(path).throttled_seconds);
        growth(now, self.before.get(path).copied().flatten())
    }

    fn worst(&mut self, paths: impl Iterator<Item = CgroupPath>, cx: &mut Context) -> Option<(f64, CgroupPath)> {
        let throttled = paths.map(|path| (self.seconds(&path, cx), path)).filter(|(seconds, _)| *seconds > 0.0);
        throttled.max_by(|(first, _), (second, _)| first.total_cmp(second))
    }

    /// Whose quota did most of the throttling in this round, given `own` seconds by the cgroup's own.
    pub fn find(&mut self, path: &CgroupPath, own: f64, cx: &mut Context) -> Option<Throttler> {
        match self.worst(path.ancestors().filter(|above| !above.is_root()), cx) {
            Some((seconds, above)) if seconds > own => Some(Throttler::Ancestor(above)),
            _ => (own > 0.0).then_some(Throttler::Own),
        }
    }

    /// The part of a cgroup's `throttled` seconds that one of its shared quotas caused.
    pub fn squeeze(&mut self, victim: &Cgroup, throttled: f64, cx: &mut Context) -> Option<Squeeze> {
        let own = self.seconds(&victim.path, cx);
        let (above, ancestor) = self.worst(victim.outlook.shared_quotas.iter().cloned(), cx)?;
        Some(Squeeze { victim: victim.id, ancestor, seconds: throttled * above / (above + own) })
    }
}
