//! Keeps the tuner in step with the inventory.

use super::{Entitlement, Tuner};
use crate::inventory::{Cgroup, Change, Inventory, Tracking};

impl Tuner {
    pub fn follow(&mut self, change: &Change, inventory: &Inventory) {
        match change {
            Change::Reloaded => self.set_tuning(inventory.policy().config.tuning),
            Change::Entitled(id) => match inventory.cgroups().get(*id).filter(|cgroup| cgroup.rule.is_some()) {
                Some(cgroup) => self.set_entitlement(*id, entitlement(cgroup)),
                None => self.forget(*id),
            },
            Change::Released(id) => self.forget(*id),
            Change::Gone(cgroup) => self.forget(cgroup.id),
            _ => {}
        }
    }
}

fn entitlement(cgroup: &Cgroup) -> Entitlement {
    let Cgroup { spec, outlook, .. } = cgroup;
    Entitlement {
        path: cgroup.path.clone(),
        parent: cgroup.parent,
        // No recall could deliver more than its CPUs.
        request: spec.request.map(|request| request.min(cgroup.cpus.map_or(request, |cpus| cpus as f64))),
        priority: spec.priority,
        revocable: spec.claim.revocable,
        assured: outlook.assured,
        shares_quota: !outlook.shared_quotas.is_empty(),
        unseen: cgroup.tracking == Tracking::Refused,
        heeds_only_requests: spec.heeds_only_requests,
    }
}
