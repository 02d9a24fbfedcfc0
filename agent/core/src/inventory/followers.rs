//! A container can have more quotas than its own: its pod's above it, and crun's inner cgroup's below. Those
//! *follow* it, and it is their *leader*.

use super::{Cgroup, Cgroups, Inventory};
use crate::{
    model::{Bandwidth, CgroupPath, Id, layout},
    port::{Context, Mission, Setup},
};

impl Cgroups {
    pub fn leaders(&self, path: &CgroupPath) -> Vec<&Cgroup> {
        let mut leaders = match layout::outer_of(path) {
            Some(outer) => Vec::from_iter(self.at(&outer)),
            None if layout::is_pod(path) => self.children_of(path).filter_map(|id| self.get(id)).collect(),
            None => Vec::new(),
        };
        leaders.retain(|it| it.rule.is_some() && (it.spec.mode.is_some() || it.spec.inherits));
        leaders
    }

    pub(super) fn has_leaders(&self, path: &CgroupPath, setup: &Setup) -> bool {
        setup.mission == Mission::Enforce && !self.leaders(path).is_empty()
    }

    /// The owner's quota where it is not on the container's own cgroup. `podman update` writes to the inner one, and a
    /// sandbox has only its pod's.
    pub(super) fn companions_quota(&self, container: &Cgroup) -> Option<Bandwidth> {
        let companion = if container.is_sandbox() { layout::pod_of } else { layout::inner_of };
        self.at(&companion(&container.path)?).filter(|companion| companion.follows)?.owners_quota
    }
}

impl Inventory {
    /// To be called for each companion of a container that has changed or gone. Gives it if its knobs must follow now.
    pub fn review_follower(&mut self, path: CgroupPath, cx: &mut Context) -> Option<Id> {
        let has_leaders = self.cgroups.has_leaders(&path, cx.setup);
        let Some(&Cgroup { id, follows, .. }) = self.cgroups.at(&path) else {
            has_leaders.then(|| self.take_up(path, cx));
            return None;
        };
        if follows != has_leaders {
            self.assign_spec(id, cx);
        }
        (follows || has_leaders).then_some(id)
    }
}
