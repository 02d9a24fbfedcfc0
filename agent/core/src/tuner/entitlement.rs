//! What each cgroup is owed, kept in step with the inventory.

use super::{Id, Tuner};
use crate::{
    inventory::{Cgroup, Change, Inventory, Tracking},
    model::{CgroupPath, ENOUGH},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entitlement {
    pub path: CgroupPath,
    /// The nearest tracked cgroup above.
    pub parent: Option<Id>,
    /// The cores that giving way never takes from it.
    pub request: Option<f64>,
    /// The cores of those that are its own, and those that its pod asks for on behalf of all its containers.
    pub shares_request: Option<(f64, f64)>,
    /// Whether others give way so that it gets them.
    pub claims_request: bool,
    /// In cores.
    pub limit: Option<f64>,
    pub priority: i8,
    pub protected: bool,
    pub revocable: bool,
    pub is_starting: bool,
    /// Whether its weight, or a parent's, may be lowered when it gives way.
    pub may_be_demoted: bool,
    /// Whether it gives way to protected work even if it does not borrow.
    pub yields_to_protected: bool,
    /// One of the host's own, whose share of a parent's weight is kept even while it sleeps.
    pub is_daemon: bool,
    /// Whether the weights in the tree would give it less than its request if all were busy.
    pub is_outweighed: bool,
    /// Whether its cpuset may keep it from idle CPUs.
    pub is_confined: bool,
    /// Whether a borrower can use up a quota above it.
    pub shares_quota: bool,
    /// Whether samples leave it out even when it runs.
    pub unseen: bool,
    /// Whether tasks with no request have no say in its loan. On a node, those are the control plane's and kubelet's,
    /// which always wait a little.
    pub heeds_only_requests: bool,
}

impl Entitlement {
    /// Whether it is judged together with the tracked cgroups below it. Otherwise only its own tasks count.
    pub fn is_whole(&self) -> bool {
        self.request.is_some() || self.protected
    }
}

impl Tuner {
    pub fn follow(&mut self, change: &Change, inventory: &Inventory) {
        match change {
            Change::Reloaded => self.set_tuning(inventory.policy().config.tuning),
            Change::Entitled(id) => match inventory.cgroups().get(*id).filter(|cgroup| cgroup.rule.is_some()) {
                Some(cgroup) => self.set_entitlement(*id, entitlement(cgroup, inventory)),
                None => self.forget(*id),
            },
            Change::Released(id, path) => self.let_go(*id, path),
            Change::Gone(cgroup) => self.let_go(cgroup.id, &cgroup.path),
            _ => {}
        }
    }

    fn let_go(&mut self, id: Id, path: &CgroupPath) {
        self.forget(id);
        self.set_lever(id, path, None);
    }
}

fn entitlement(cgroup: &Cgroup, inventory: &Inventory) -> Entitlement {
    let (Cgroup { spec, outlook, path, .. }, cgroups) = (cgroup, inventory.cgroups());
    let mut specs = cgroups.lineage(cgroup.id).map(|id| &cgroups[id].spec);
    let protected = inventory.is_protected(cgroup.id);
    let cpus = cgroup.cpus.filter(|cpus| *cpus < inventory.policy().config.machine.cpus).map(|cpus| cpus as f64);
    // An inherited limit is what its owner allows it, and not what it is owed.
    let owed = if spec.heeds_only_requests { spec.claim.cpu.map(|cores| cores.as_f64()) } else { spec.request };
    // No recall could deliver more than its CPUs.
    let request = owed.filter(|cores| *cores > 0.0).map(|cores| cores.min(cpus.unwrap_or(cores)));
    let claims_request = request.is_some() && !spec.claim.revocable && (spec.heeds_only_requests || !spec.is_inherited);
    let shares_request = cgroup.identity.container().filter(|_| spec.heeds_only_requests).and_then(|it| {
        let shared = it.pod.as_ref().filter(|pod| pod.containers > 1)?.shared_cpu_request?;
        Some((it.cpu_request.unwrap_or_default().as_f64(), shared.as_f64()))
    });
    let yields_to_protected = inventory.yields_to_protected(cgroup);
    Entitlement {
        path: path.clone(),
        parent: cgroup.parent,
        request,
        shares_request,
        is_starting: spec.is_starting(),
        claims_request,
        limit: spec.limit.into_iter().chain(cpus).reduce(f64::min),
        priority: specs.find(|spec| spec.request.is_some()).map_or(0, |spec| spec.priority),
        protected,
        revocable: spec.claim.revocable,
        may_be_demoted: !spec.keeps_weight && (spec.terms.is_some() || yields_to_protected),
        yields_to_protected,
        is_daemon: cgroup.is_daemon(),
        is_outweighed: claims_request && outlook.assured.zip(request).is_some_and(|(sure, owed)| sure < ENOUGH * owed),
        is_confined: cpus.is_some(),
        shares_quota: !outlook.shared_quotas.is_empty(),
        unseen: cgroup.tracking == Tracking::Refused,
        heeds_only_requests: spec.heeds_only_requests,
    }
}
