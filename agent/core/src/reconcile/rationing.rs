//! Each write of a quota or a burst refills the cgroup's pool, so too many of them would pass its hard limit.

use std::time::Duration;

use super::{Pass, Reconciler};
use crate::{
    inventory::{Cgroup, Inventory},
    model::{Kind, Knob, Problem, Values},
    port::{Context, Mission},
    tuner::Grant,
};

const GRANTING: [Knob; 2] = [Knob::CpuMax, Knob::CpuBurst];
pub const POSTPONEMENT: Duration = Duration::from_millis(100);
/// A quota that waits for less is not worth an alert.
const UNREMARKED: Duration = Duration::from_secs(2);

/// What a write would hand out that leaves `after` in force. `None` if that has no quota.
pub fn grant(cgroup: &Cgroup, after: &Values, before: &Values) -> Option<Grant> {
    let bandwidth = after.get(&Knob::CpuMax).or(before.get(&Knob::CpuMax))?.bandwidth()?;
    let quota = bandwidth.quota.amount()?;
    Some(Grant {
        before: before.get(&Knob::CpuMax).and_then(|value| value.bound().amount()),
        quota,
        limit: cgroup.spec.highest_quota().unwrap_or(quota),
        period: bandwidth.period,
    })
}

impl Pass {
    /// What its writes have handed out.
    pub fn granted(&self, cgroup: &Cgroup) -> Option<Grant> {
        grant(cgroup, &self.after, &self.found).filter(|_| GRANTING.into_iter().any(|knob| self.wrote(knob)))
    }
}

impl Reconciler {
    /// Leaves the quota and the burst out of a pass unless they are `affordable`. Tells whether they have just begun to wait.
    pub fn ration(
        &mut self,
        pass: &mut Pass,
        inventory: &Inventory,
        affordable: impl Fn(&Grant) -> bool,
        cx: &Context,
    ) -> bool {
        let (cgroup, knobs, now) = (&inventory.cgroups()[pass.id], &mut self.knobs[pass.id], cx.now());
        // The tuner has made sure of its own proposals, and a follower hands out nothing past its leaders' quotas.
        let is_vetted = pass.purpose.is_stopping()
            || pass.purpose.proposed_quota().is_some()
            || cgroup.follows
            || cx.setup.is_preview
            || cx.setup.mission != Mission::Enforce;
        let (wanted, found) = (&pass.wanted.values, &pass.found);
        let differs =
            |knob: &Knob| wanted.get(knob).zip(found.get(knob)).is_some_and(|(wanted, found)| wanted != found);
        let grant = grant(cgroup, wanted, found).filter(|_| !is_vetted && GRANTING.iter().any(differs));
        // An operator's cut cannot wait. Cuts cannot come without end either, since each raise between them does wait.
        let is_held = inventory.overrides().of(&cgroup.path).and_then(Kind::cores).is_some();
        let is_cut = |grant: &Grant| is_held && grant.before.is_none_or(|before| grant.quota < before);
        if grant.is_none_or(|grant| is_cut(&grant) || affordable(&grant)) {
            knobs.postponed_since = None;
            return false;
        }
        let waited = now - *knobs.postponed_since.get_or_insert(now);
        pass.wanted.spared.extend(GRANTING);
        pass.postponement = (waited > UNREMARKED).then(|| {
            Problem::new(
                "its new quota waits, because each write hands out CPU time and another would pass the hard limit",
                "it takes effect within 100 periods; change the limit less often",
            )
        });
        self.schedule.add(pass.id, now + POSTPONEMENT);
        waited < POSTPONEMENT
    }
}
