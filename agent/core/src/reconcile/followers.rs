//! The quota of a pod, or of crun's inner cgroup. Each rises by what cgflex has added to the containers that lead it,
//! and never goes under its owner's value.
//!
//! A leader's own quota binds all the while, so its hard limit is kept whichever is written first.

use super::{Reconciler, inherit::Mark};
use crate::{
    inventory::{Cgroup, Cgroups},
    model::{Knob, Value, Values, layout},
    spec::shares::Found,
};

impl Reconciler {
    /// `None` if it has no quota.
    pub(super) fn followers_quota(&self, follower: &Cgroup, cgroups: &Cgroups, found: &Values) -> Option<Value> {
        let owner = follower.owners_quota?;
        let (own, leaders) = (owner.cores()?, cgroups.leaders(&follower.path).into_iter());
        // An earlier agent's loan stays as it is until every leader has been looked at.
        if leaders.clone().any(|leader| self.knobs[leader.id].in_force == Found::default())
            && self.knobs[follower.id].ledger.is_ours(Knob::CpuMax, found)
        {
            let found = found[&Knob::CpuMax].bandwidth()?;
            return Some(Value::quota(Mark { owner, goes_lower: false }.take_off(found.quota.amount()?), found.period));
        }
        // A quota above a leader's hard limit is someone else's, or about to be lowered.
        let granted = |leader: &Cgroup| Some(self.knobs[leader.id].in_force.quota?.min(leader.spec.limit?));
        let without_cgflex = |leader: &Cgroup| {
            let original = || self.knobs[leader.id].ledger.entry.knobs.get(&Knob::CpuMax)?.original.bandwidth();
            let had = leader.owners_quota.or_else(original)?.cores();
            had.or(leader.is_sandbox().then_some(own))
        };
        let cores = match layout::is_pod(&follower.path) {
            true => pods_cores(own, leaders.filter_map(|leader| without_cgflex(leader).zip(granted(leader)))),
            false => leaders.filter_map(granted).fold(own, f64::max),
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
