//! Learns who each container is. While a source is away, what it said before stands.

use super::{Cgroup, Inventory};
use crate::{
    model::{Id, Identity, Problem, Source, layout},
    port::{Action, Context, Mission},
};

impl Cgroup {
    pub(super) fn look_up(&self, cx: &mut Context) {
        layout::container_id(&self.path).into_iter().for_each(|container| cx.act(Action::LookUp(self.id, container)));
    }
}

impl Inventory {
    /// To be called when a config is put in force. Asking again is what finds a container's new name.
    pub(super) fn consult_sources(&mut self, cx: &mut Context) {
        if cx.setup.mission != Mission::Enforce {
            return;
        }
        let kubernetes = self.policy.config.kubernetes.clone();
        for id in self.cgroups.ids() {
            let Some(cgroup) = self.cgroups.get_mut(id) else { continue };
            if kubernetes.is_none() && cgroup.identity.container().is_some_and(|it| it.pod.is_some()) {
                cgroup.identity = Identity::Unknown;
            }
            cgroup.look_up(cx);
        }
        self.outages.retain(|source, _| *source != Source::Kubernetes || kubernetes.is_some());
        cx.act(Action::WatchPods(kubernetes));
    }

    /// Whether some container's rule depends on a source that may yet answer.
    pub fn awaits_names(&self) -> bool {
        let pending = self.cgroups.iter().filter(|it| it.is_pending).filter_map(|it| layout::container_id(&it.path));
        pending.into_iter().any(|container| !self.outages.contains_key(&container.source))
    }

    pub fn note_identity(&mut self, id: Id, identity: Identity, cx: &mut Context) {
        let is_heeded = identity.container().is_none_or(|it| it.pod.is_none() || self.policy.needs(Source::Kubernetes));
        if !is_heeded || self.cgroups.get(id).is_none_or(|cgroup| cgroup.identity == identity) {
            return;
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.title = identity.container().map(|container| container.title()).or(cgroup.title.take());
        cgroup.identity = identity;
        let path = cgroup.path.clone();
        let below: Vec<_> = self.cgroups.below(&path).map(|(_, id)| id).collect();
        [id].into_iter().chain(below).for_each(|id| self.assign(id, cx));
    }

    pub fn note_source(&mut self, source: Source, problem: Option<Problem>, cx: &mut Context) {
        let was_away = match problem.clone() {
            Some(problem) => self.outages.insert(source, problem),
            None => self.outages.remove(&source),
        };
        match (was_away, problem) {
            (None, Some(problem)) if self.policy.needs(source) => cx
                .warn(format!("{problem}. Until then, what is known stays in force and new containers are left alone")),
            (None, Some(problem)) => cx.debug(problem.to_string()),
            (Some(_), None) if self.policy.needs(source) => cx.info(format!("{source} is away no longer")),
            _ => {}
        }
    }
}
