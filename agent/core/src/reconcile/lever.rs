//! How far the tuner may move one cgroup's weight, and what that means for its knobs.

use super::{Knobs, Pass, ledger::Wanted};
use crate::{
    inventory::Cgroup,
    model::{DEFAULT_WEIGHT, Knob, Lever, MOST_WEIGHT, Share, Value, Values, layout},
    port::Context,
    spec::Policy,
};

const OFF: Value = Value::number(0);
const ON: Value = Value::number(1);

impl Knobs {
    /// `None` if it has no weight, or if nothing is to be tuned.
    pub fn lever(&mut self, pass: &Pass, cgroup: &Cgroup, policy: &Policy, cx: &mut Context) -> Option<Lever> {
        let (path, spec, fixed) = (&cgroup.path, &cgroup.spec, cgroup.fixed_values());
        let found = pass.found.get(&Knob::CpuWeight).filter(|_| pass.may_lend(cx.setup) && !cgroup.is_pending)?;
        // The kernel refuses a weight while `cpu.idle` is set.
        let is_owners_idle =
            pass.found.get(&Knob::CpuIdle) == Some(&ON) && !self.ledger.is_ours(Knob::CpuIdle, &pass.found);
        if fixed.get(&Knob::CpuIdle).map_or(is_owners_idle, |idle| *idle == ON) {
            return Some(Lever::fixed(0));
        }
        let ruled = fixed.get(&Knob::CpuWeight).and_then(|weight| weight.bound().amount());
        let is_pod = layout::is_pod(path);
        let (is_kubelets, is_class) = (layout::is_kubelets(path), layout::is_qos_class(path));
        let is_only_for_protection =
            is_class || !(spec.terms.is_some() || is_pod || cgroup.is_created || policy.config.host.manages_parents);
        if (is_kubelets && !is_pod && !is_class) || (is_only_for_protection && !policy.protects()) {
            return ruled.or(found.bound().amount()).map(Lever::fixed);
        }
        let weight = ruled
            .or_else(|| self.ledger.amend(cx, |it| it.owners_value(Knob::CpuWeight, &pass.found))?.bound().amount())?;
        let least = if spec.keeps_weight { weight } else { policy.least_weight().min(weight) };
        // A runtime or kubelet could not change the weight of a cgroup that is idle. A runtime that has set none writes
        // none unless it is asked to, and protected work is worth that.
        let is_runtimes = ruled.is_none() && layout::container_digits(path).is_some();
        let has_other_writer = is_kubelets || (is_runtimes && (weight != DEFAULT_WEIGHT || !policy.protects()));
        let has_free_knob = pass.found.contains_key(&Knob::CpuIdle) && !fixed.contains_key(&Knob::CpuIdle);
        Some(Lever {
            weight,
            least,
            // The scheduler of Kubernetes would count a higher weight as a higher request.
            most: if is_kubelets { weight } else { MOST_WEIGHT },
            may_idle: has_free_knob && least == 1 && !has_other_writer,
            is_only_for_protection,
        })
    }

    /// An operator who pauses a cgroup must be able to set its weight, which the idle class forbids. Tells whether
    /// there is anything to write.
    pub fn swap_idle_for_a_weight(&self, pass: &mut Pass) -> bool {
        pass.wanted = self.at_rest(&pass.found);
        let is_tuned_idle =
            pass.found.get(&Knob::CpuIdle) == Some(&ON) && pass.wanted.values.contains_key(&Knob::CpuIdle);
        pass.wanted.values = Values::from([(Knob::CpuIdle, OFF), (Knob::CpuWeight, Value::number(1))]);
        pass.wanted.spared =
            self.every_knob(&pass.found).filter(|knob| !pass.wanted.values.contains_key(knob)).collect();
        is_tuned_idle
    }
}

impl Pass {
    /// An elastic cgroup's own weight is journalled ahead, and any other's only while it is tuned.
    pub(super) fn add_share(&self, Wanted { values, resting, .. }: &mut Wanted) {
        let Some(lever) = self.lever else { return };
        let own = Values::from([(Knob::CpuWeight, Value::number(lever.weight))]);
        match self.share {
            Some(Share::Weight(weight)) => _ = values.insert(Knob::CpuWeight, Value::number(weight)),
            Some(Share::Idle) => {
                values.remove(&Knob::CpuWeight);
                values.insert(Knob::CpuIdle, ON);
                resting.insert(Knob::CpuIdle, OFF);
            }
            None if self.loan.is_some() && lever.can_be_lowered() => {}
            None => return,
        }
        resting.extend(own);
    }

    /// The share that is in force after the writes.
    pub(super) fn share_in_force(&self) -> Option<Share> {
        match self.after.get(&Knob::CpuIdle) {
            Some(&ON) => Some(Share::Idle),
            _ => self.after.get(&Knob::CpuWeight)?.bound().amount().map(Share::Weight),
        }
    }
}
