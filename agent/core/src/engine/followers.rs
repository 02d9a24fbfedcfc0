//! A container can have more quotas than its own: its pod's above it, and crun's inner cgroup's below. Those
//! *follow* it. Each rises by what cgflex has added to its *leaders*, and never goes under its owner's value.
//!
//! A leader's own quota binds all the while, so its hard limit holds whichever is written first.

use super::{Arrival, Engine, Task, cgroup::Cgroup, order::Purpose, protocol::Mission};
use crate::model::{
    Id,
    knob::Knob,
    layout,
    path::CgroupPath,
    value::{Bandwidth, Value},
};

impl Cgroup {
    fn leads(&self) -> bool {
        self.rule.is_some() && (self.spec.mode.is_some() || self.spec.inherits)
    }

    /// In cores. A quota above its hard limit is someone else's, or about to be lowered.
    fn granted(&self) -> Option<f64> {
        Some(self.in_force.quota?.min(self.spec.limit?))
    }

    /// The cores that it would have without cgflex.
    fn unaided(&self) -> Option<f64> {
        let original = || self.ledger.entry.knobs.get(&Knob::CpuMax)?.original.bandwidth();
        self.owners_quota.or_else(original)?.cores()
    }
}

impl Engine {
    fn leaders(&self, path: &CgroupPath) -> Vec<&Cgroup> {
        let candidates = match layout::outer_of(path) {
            Some(outer) => Vec::from_iter(self.cgroups.at(&outer)),
            None if layout::is_pod(path) => {
                self.cgroups.children_of(path).filter_map(|id| self.cgroups.get(id)).collect()
            }
            None => Vec::new(),
        };
        candidates.into_iter().filter(|cgroup| cgroup.leads()).collect()
    }

    pub(super) fn has_leaders(&self, path: &CgroupPath) -> bool {
        self.setup.mission == Mission::Enforce && !self.leaders(path).is_empty()
    }

    /// To be called when a cgroup's quota or spec may have changed, or it has gone.
    pub(super) fn stir_followers(&mut self, leader: &CgroupPath) {
        self.do_next(layout::companions(leader).map(Task::Follow).collect::<Vec<_>>());
    }

    pub(super) fn follow(&mut self, path: CgroupPath) {
        let has_leaders = self.has_leaders(&path);
        match self.cgroups.at(&path).map(|cgroup| (cgroup.id, cgroup.follows)) {
            None if has_leaders => self.adopt(path, Arrival::Found),
            Some((id, follows)) if follows || has_leaders => {
                if follows != has_leaders {
                    self.assign_spec(id);
                }
                self.pass(id, Purpose::Routine);
            }
            _ => {}
        }
    }

    /// What its runtime has set on a container's inner cgroup, which is where `podman update` writes.
    pub(super) fn inner_quota(&self, container: &CgroupPath) -> Option<Bandwidth> {
        self.cgroups.at(&layout::inner_of(container)?).filter(|inner| inner.follows)?.owners_quota
    }

    /// To be called when a follower's owner has set a new quota.
    pub(super) fn tell_leader(&mut self, id: Id) {
        let outer = self.cgroups.get(id).and_then(|inner| layout::outer_of(&inner.path));
        if let Some(leader) = outer.and_then(|outer| self.cgroups.at(&outer)).map(|leader| leader.id) {
            self.assign_spec(leader);
            self.schedule.add(leader, self.now);
        }
    }

    /// `None` if it has no quota.
    pub(super) fn followers_quota(&self, follower: &Cgroup) -> Option<Value> {
        let owner = follower.owners_quota?;
        let (own, leaders) = (owner.cores()?, self.leaders(&follower.path));
        let cores = match layout::is_pod(&follower.path) {
            true => pods_cores(own, leaders.iter().filter_map(|it| it.unaided().zip(it.granted()))),
            false => leaders.iter().filter_map(|leader| leader.granted()).fold(own, f64::max),
        };
        Some(Value::quota((cores * owner.period as f64).round() as u64, owner.period))
    }
}

/// `containers` are the cores that each had and has. A pod with a limit of its own, which is less than the sum of
/// theirs, is relaxed by no greater factor than they are.
fn pods_cores(own: f64, containers: impl Iterator<Item = (f64, f64)>) -> f64 {
    let add =
        |(added, factor): (f64, f64), (had, has): (f64, f64)| (added + (has - had).max(0.0), factor.max(has / had));
    let (added, factor) = containers.fold((0.0, 1.0), add);
    (own + added).min(own * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_gets_what_its_containers_were_lent_and_no_more() {
        assert_eq!(pods_cores(0.75, [(0.25, 0.75), (0.5, 0.5)].into_iter()), 1.25);
        assert_eq!(pods_cores(0.5, [(0.5, 0.125)].into_iter()), 0.5);
        assert_eq!(pods_cores(1.0, [(1.0, 3.0), (1.0, 3.0)].into_iter()), 3.0);
    }
}
