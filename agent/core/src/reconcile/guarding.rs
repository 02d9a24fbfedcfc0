//! Puts the guard's values on top of those of a cgroup's rule or owner. It only ever lowers a limit, and only ever
//! adds protection.

use super::{Knobs, Pass, ledger::Wanted};
use crate::{
    inventory::Cgroup,
    model::{Bound, GuardReason, Guarded, Knob, Value},
    port::Context,
};

impl Knobs {
    /// The values that they replace are journalled ahead, so that a crash leaves none of them behind.
    pub(super) fn add_guarded(&mut self, pass: &Pass, wanted: &mut Wanted, cx: &mut Context) {
        for &Guarded { knob, amount, reason } in pass.guarded.iter().filter(|it| !self.yielded.contains_key(&it.knob)) {
            let ruled = wanted.values.get(&knob).copied();
            let Some(own) = ruled.or_else(|| self.ledger.amend(cx, |it| it.owners_value(knob, &pass.found))) else {
                continue;
            };
            let bound = match reason {
                _ if knob.is_limit() => own.bound().min(Bound::At(amount)),
                // What a parent had already is there for others.
                GuardReason::Parent => own.bound().map(|bytes| bytes.saturating_add(amount)),
                _ => own.bound().max(Bound::At(amount)),
            };
            if bound != own.bound() {
                wanted.values.insert(knob, Value::Plain(bound));
                wanted.resting.insert(knob, own);
            }
        }
    }

    /// A limit that only a hold sets is never above that of the cgroup's owner.
    pub(super) fn cap_by_owner(&mut self, pass: &Pass, cgroup: &Cgroup, wanted: &mut Wanted, cx: &mut Context) {
        for knob in cgroup.spec.capped_by_owner.iter().filter(|knob| !wanted.spared.contains(knob)) {
            let owners = self.ledger.amend(cx, |ledger| ledger.owners_value(*knob, &pass.found));
            wanted
                .values
                .entry(*knob)
                .and_modify(|held| *held = owners.filter(|it| it.is_below(*held)).unwrap_or(*held));
        }
    }
}

impl Pass {
    /// Why the guard wants this value, if it is the guard's.
    pub(super) fn guarded_for(&self, knob: Knob, value: Value) -> Option<GuardReason> {
        let is_tuned = self.wanted.resting.get(&knob).is_some_and(|own| *own != value);
        self.guarded.iter().find(|it| it.knob == knob && is_tuned).map(|it| it.reason)
    }
}
