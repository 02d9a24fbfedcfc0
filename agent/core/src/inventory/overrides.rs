//! Puts holds and pauses in force, and ends them. A hold becomes part of its cgroup's spec.

use super::{Change, Inventory};
use crate::{
    model::{Overrides, Time},
    port::{Context, Setup},
};

impl Inventory {
    pub(super) fn expiry_due(&self, setup: &Setup) -> Option<Time> {
        self.overrides.next_expiry().map(|until| until.saturating_sub(setup.started))
    }

    pub fn expire_overrides(&mut self, cx: &mut Context) {
        if cx.is_due(self.expiry_due(cx.setup)) {
            let left = self.overrides.clone().unexpired(cx.setup.started + cx.now());
            for (path, ended) in self.overrides.0.iter().filter(|(path, _)| !left.0.contains_key(path)) {
                cx.info(format!("{path}: its {} has expired", ended.kind));
            }
            self.set_overrides(left, cx);
        }
    }

    pub fn set_overrides(&mut self, overrides: Overrides, cx: &Context) {
        let before = std::mem::replace(&mut self.overrides, overrides);
        self.creations.is_due |= before.pauses_everything();
        let changed = self.cgroups.iter().filter(|it| !before.agree_on(&self.overrides, &it.path));
        for id in changed.map(|cgroup| cgroup.id).collect::<Vec<_>>() {
            self.assign_spec(id, cx);
            self.changes.push_back(Change::Overridden(id));
        }
    }
}
