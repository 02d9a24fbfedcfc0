//! A weight counts only among siblings. So where cgflex may set the weights of a cgroup's parents, it takes them up too.

use super::{Inventory, discovery::Arrival};
use crate::{
    model::{Id, layout},
    port::{Context, Mission},
};

impl Inventory {
    /// To be called when a cgroup has been given its rule.
    pub(super) fn take_up_parents(&mut self, id: Id, cx: &mut Context) {
        let Some((path, rule)) = self.cgroups.get(id).and_then(|it| Some((it.path.clone(), it.rule?))) else { return };
        let (needs_parents, protects) = (self.policy.needs_parents(rule), self.policy.protects());
        if cx.setup.mission != Mission::Enforce || !(needs_parents || protects) {
            return;
        }
        for parent in path.lineage().into_iter().filter(|above| *above != path) {
            let is_needed = if layout::is_kubelets(&parent) { protects } else { needs_parents };
            if is_needed && self.parents.insert(parent.clone()) {
                match self.cgroups.id_at(&parent) {
                    Some(known) => self.assign(known, cx),
                    None => self.adopt(parent.clone(), Arrival::Found, cx),
                }
                // It may have come between them and the cgroup that they counted for.
                let below: Vec<_> = self.cgroups.below(&parent).map(|(_, id)| id).collect();
                below.into_iter().for_each(|id| self.assign(id, cx));
            }
        }
    }
}
