//! Counts OOM kills for each rule, also those in cgroups that died with their victims.
//!
//! A cgroup's count takes in all that were ever below it. So whenever the host's count has grown, the counts are
//! read from the leaves up. What a cgroup gained beyond its living children happened in itself, or in a child that
//! has gone since the last tick.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    inventory::{Change, Inventory},
    model::{CgroupPath, Id, layout},
    port::Context,
    spec::Policy,
};

#[derive(Clone, Copy, Default)]
pub struct Kills {
    pub all: u64,
    pub in_pods: u64,
}

#[derive(Default)]
pub struct OomKills {
    /// Since the engine started.
    pub on_host: u64,
    pub by_rule: BTreeMap<String, Kills>,
    /// As last read: the host's count, and each cgroup's that is not zero.
    since_boot: Option<u64>,
    counts: FxHashMap<Id, u64>,
    /// Whether there may be cgroups with old kills that `counts` lacks.
    needs_baseline: bool,
    /// The cgroups that had a memory event in this tick, and in the last.
    troubled: [BTreeSet<CgroupPath>; 2],
    /// Those with a rule that went in this tick, and whether each was being watched for memory events.
    departed: Vec<(CgroupPath, bool)>,
    /// The names of their rules, which the path alone does not tell for a container.
    rules_of_departed: BTreeMap<CgroupPath, String>,
}

impl OomKills {
    pub(super) fn follow(&mut self, change: &Change, policy: &Policy) {
        match change {
            Change::Reloaded => {
                let names: FxHashSet<_> = policy.config.rules.iter().map(|rule| &rule.name).collect();
                self.by_rule.retain(|name, _| names.contains(name));
                self.needs_baseline = true;
            }
            Change::MemoryEvent(path) => _ = self.troubled[0].insert(path.clone()),
            Change::Gone(cgroup) if let Some(rule) = cgroup.rule => {
                self.rules_of_departed.insert(cgroup.path.clone(), policy.config.rules[rule].name.clone());
                self.departed.push((cgroup.path.clone(), cgroup.is_watched));
            }
            Change::GoneUnseen(path) => self.departed.push((path.clone(), false)),
            _ => {}
        }
    }

    /// Those that a kill may have taken with it, the likeliest first.
    fn take_suspects(&mut self) -> Vec<CgroupPath> {
        let earlier = std::mem::take(&mut self.troubled[1]);
        self.troubled.swap(0, 1);
        let is_troubled = |path: &CgroupPath| earlier.contains(path) || self.troubled[1].contains(path);
        let (likely, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.departed).into_iter().partition(|(path, _)| is_troubled(path));
        let unwatched = others.into_iter().filter(|(_, was_watched)| !was_watched);
        likely.into_iter().chain(unwatched).map(|(path, _)| path).collect()
    }

    /// Gives the cgroups that have had a kill since the last count, and whether each has gone.
    pub(super) fn count(
        &mut self,
        since_boot: u64,
        inventory: &Inventory,
        cx: &mut Context,
    ) -> Vec<(CgroupPath, bool)> {
        let kills = since_boot.saturating_sub(self.since_boot.replace(since_boot).unwrap_or(since_boot));
        self.on_host += kills;
        let (mut suspects, is_baseline) = (self.take_suspects(), std::mem::take(&mut self.needs_baseline));
        let rules_of_departed = std::mem::take(&mut self.rules_of_departed);
        if kills == 0 && !(is_baseline && since_boot > 0) {
            return Vec::new();
        }
        let (cgroups, policy, before) = (inventory.cgroups(), inventory.policy(), std::mem::take(&mut self.counts));
        let known = cgroups.iter().map(|cgroup| &cgroup.path).chain(inventory.searched());
        let mut gains = BTreeMap::from([(CgroupPath::root(), kills)]);
        for path in known.filter(|path| !path.is_root()).cloned().collect::<BTreeSet<_>>() {
            let Some((id, count)) = cx.read_oom_kills(&path) else {
                suspects.push(path);
                continue;
            };
            self.counts.extend((count > 0).then_some((id, count)));
            gains.insert(path, count.saturating_sub(before.get(&id).copied().unwrap_or(0)).min(kills));
        }
        let rule_at = |path: CgroupPath| {
            let rule = || cgroups.at(&path).and_then(|cgroup| cgroup.rule).or_else(|| policy.rule_for(&path));
            rules_of_departed.get(&path).cloned().or_else(|| Some(policy.config.rules[rule()?].name.clone()))
        };
        let mut killed = Vec::new();
        for (path, kills) in places(gains, suspects.clone()) {
            if let Some(rule) = [path.clone()].into_iter().chain(path.ancestors()).find_map(rule_at) {
                let counted = self.by_rule.entry(rule).or_default();
                counted.all += kills;
                counted.in_pods += if layout::is_kubelets(&path) { kills } else { 0 };
            }
            cx.warn_once(format!("{path}: the kernel has killed a process for lack of memory"));
            killed.push((path.clone(), suspects.contains(&path)));
        }
        killed
    }
}

/// Where kills happened, from what each living cgroup's count has gained.
fn places(mut gains: BTreeMap<CgroupPath, u64>, mut suspects: Vec<CgroupPath>) -> Vec<(CgroupPath, u64)> {
    let (mut places, mut below) = (Vec::new(), BTreeMap::<CgroupPath, u64>::new());
    while let Some((path, gain)) = gains.pop_last() {
        let explained = below.remove(&path).unwrap_or(0);
        if let Some(parent) = path.ancestors().find(|above| gains.contains_key(above)) {
            *below.entry(parent).or_default() += gain.max(explained);
        }
        let left = gain.saturating_sub(explained);
        let mut dead: Vec<_> = suspects.extract_if(.., |dead| dead.is_below(&path)).collect();
        dead.truncate(left as usize);
        // Each of them gets one, and the likeliest gets the rest.
        let rest = left - dead.len() as u64;
        places.extend((rest > 0).then(|| (dead.first().cloned().unwrap_or(path), rest)));
        places.extend(dead.into_iter().map(|path| (path, 1)));
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(gains: &[(&str, u64)], suspects: &[&str]) -> String {
        let gains = gains.iter().map(|(path, gain)| (CgroupPath::new(path), *gain)).collect();
        let places = places(gains, suspects.iter().map(|path| CgroupPath::new(path)).collect());
        places.iter().map(|(path, kills)| format!("{path}={kills};")).collect()
    }

    #[test]
    fn a_kill_is_counted_once_at_the_deepest_cgroup_that_can_have_had_it() {
        assert_eq!(placed(&[("/", 3), ("a", 2), ("a/b/c", 1), ("d", 0)], &["d/gone"]), "/a/b/c=1;/a=1;/=1;");
        assert_eq!(placed(&[("/", 3), ("a", 3), ("a/b", 1)], &["x/gone", "a/gone"]), "/a/b=1;/a/gone=1;/a/gone=1;");
        assert_eq!(placed(&[("/", 1)], &["likely", "unlikely"]), "/likely=1;");
    }
}
