//! Learns who each container is. While a source is away, what it said before stands.

use std::collections::BTreeMap;

use super::{
    Engine,
    protocol::{Effect, Mission},
};
use crate::model::{
    Id,
    container::{Identity, Source},
    layout,
    problem::Problem,
};

/// The sources that fail, and why.
pub type Outages = BTreeMap<Source, Problem>;

impl Engine {
    /// To be called when a config is put in force. Asking again is what finds a container's new name.
    pub(super) fn consult_sources(&mut self) {
        if self.setup.mission != Mission::Enforce {
            return;
        }
        let kubernetes = self.policy.config.kubernetes.clone();
        let is_in_pod = |identity: &Identity| identity.container().is_some_and(|it| it.pod.is_some());
        for id in self.cgroups.ids() {
            if kubernetes.is_none() && self.cgroups.get(id).is_some_and(|it| is_in_pod(&it.identity)) {
                self.cgroups.get_mut(id).into_iter().for_each(|cgroup| cgroup.identity = Identity::Unknown);
            }
            self.look_up(id);
        }
        self.outages.retain(|source, _| *source != Source::Kubernetes || kubernetes.is_some());
        self.out.push(Effect::WatchPods(kubernetes));
    }

    /// Whether some container's rule depends on a source that may yet answer.
    pub fn awaits_names(&self) -> bool {
        let pending = self.cgroups.iter().filter(|it| it.is_pending).filter_map(|it| layout::container_id(&it.path));
        pending.into_iter().any(|container| !self.outages.contains_key(&container.source))
    }

    pub(super) fn look_up(&mut self, id: Id) {
        if let Some(container) = self.cgroups.get(id).and_then(|cgroup| layout::container_id(&cgroup.path)) {
            self.out.push(Effect::LookUp(id, container));
        }
    }

    pub(super) fn note_identity(&mut self, id: Id, identity: Identity) {
        let is_heeded = identity.container().is_none_or(|it| it.pod.is_none() || self.policy.needs(Source::Kubernetes));
        if !is_heeded || self.cgroups.get(id).is_none_or(|cgroup| cgroup.identity == identity) {
            return;
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.title = identity.container().map(|container| container.title()).or(cgroup.title.take());
        cgroup.identity = identity;
        let path = cgroup.path.clone();
        let below: Vec<_> = self.cgroups.below(&path).map(|(_, id)| id).collect();
        [id].into_iter().chain(below).for_each(|id| self.assign(id));
    }

    pub(super) fn note_source(&mut self, source: Source, problem: Option<Problem>) {
        let was_away = match problem.clone() {
            Some(problem) => self.outages.insert(source, problem),
            None => self.outages.remove(&source),
        };
        match (was_away, problem) {
            (None, Some(problem)) if self.policy.needs(source) => self
                .out
                .warn(format!("{problem}. Until then, what is known stays in force and new containers are left alone")),
            (None, Some(problem)) => self.out.debug(problem.to_string()),
            (Some(_), None) if self.policy.needs(source) => {
                self.out.info(format!("{} is away no longer", source.name()))
            }
            _ => {}
        }
    }
}
