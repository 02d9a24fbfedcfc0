//! Puts holds and pauses in force, and ends them. A hold becomes part of its cgroup's spec. A pause cuts each pass
//! short once it has looked at the knobs.

use std::time::Duration;

use super::{Engine, Time, order::Purpose};
use crate::{
    model::{
        Id,
        knob::Values,
        overrides::{Kind, Overrides},
    },
    spec::shares::Found,
};

impl Engine {
    /// The clock that overrides go by.
    pub fn since_boot(&self) -> Duration {
        self.setup.started + self.now
    }

    pub(super) fn expiry_due(&self) -> Option<Time> {
        self.overrides.next_expiry().map(|until| until.saturating_sub(self.setup.started))
    }

    pub(super) fn expire_overrides(&mut self) {
        if self.expiry_due().is_some_and(|due| due <= self.now) {
            let left = self.overrides.clone().unexpired(self.since_boot());
            for (path, ended) in self.overrides.0.iter().filter(|(path, _)| !left.0.contains_key(path)) {
                self.out.info(format!("{path}: its {} has expired", ended.kind.label()));
            }
            self.set_overrides(left);
        }
    }

    pub(super) fn set_overrides(&mut self, overrides: Overrides) {
        let before = std::mem::replace(&mut self.overrides, overrides);
        self.discovery.is_creation_due |= before.pauses_everything();
        let changed = self.cgroups.iter().filter(|it| before.of(&it.path) != self.overrides.of(&it.path));
        for id in changed.map(|cgroup| cgroup.id).collect::<Vec<_>>() {
            self.assign_spec(id);
            if let Some(cgroup) = self.cgroups.get_mut(id) {
                cgroup.end_generation(&mut self.out);
                // An order does not wait for a truce with another writer to end.
                cgroup.holdups.fights.clear();
            }
            self.schedule.add(id, Time::ZERO);
        }
    }

    /// Tells whether a pass must end here. `found` is only noted.
    pub(super) fn keeps_hands_off(&mut self, id: Id, found: &Values, purpose: Purpose) -> bool {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return false };
        let is_given_back = purpose.is_stopping() && cgroup.goes_back_at_stop();
        if self.overrides.of(&cgroup.path) != Some(Kind::Pause) || is_given_back {
            return false;
        }
        // What the operator writes meanwhile is no drift.
        cgroup.ledger.take_drift(found);
        cgroup.in_force = Found::among(found);
        self.tuner.end_loan(id);
        self.measure_newcomer(id);
        true
    }
}
