//! Learns who each container is. While a source is away, what it said before stands.

use std::time::Duration;

use super::{Cgroup, Inventory};
use crate::{
    model::{CgroupPath, Id, Identity, Problem, Source, layout},
    port::{Action, Context, Mission},
    spec::selection,
};

const NAMING_TIME: Duration = Duration::from_secs(5);
/// For so long after its end, messages still call a container by its name.
const NAME_OUTLASTS: Duration = Duration::from_secs(60);

/// Anyone who may make cgroups can name one after another's container, to get its rule and its rank.
pub(super) fn is_impostor(path: &CgroupPath, is_made_by_root: bool) -> bool {
    let is_in_a_container = || path.ancestors().any(|above| layout::container_digits(&above).is_some());
    layout::container_digits(path).is_some() && (!is_made_by_root || is_in_a_container())
}

impl Cgroup {
    /// What is known of it before any source has answered.
    pub(super) fn assume_identity(&mut self, cx: &mut Context) {
        match cx.setup.handover.containers.get(&self.id) {
            _ if self.is_impostor => self.identity = Identity::Foreign,
            Some(identity) => self.set_identity(identity.clone(), cx),
            None => {}
        }
    }

    fn set_identity(&mut self, identity: Identity, cx: &mut Context) {
        if let Some(title) = identity.container().map(|container| container.title()) {
            cx.pod_names.learn(&self.path, &title);
            self.title = Some(title);
        }
        self.identity = identity;
    }

    pub(super) fn give_up_name(&self, cx: &mut Context) {
        let end = cx.now() + NAME_OUTLASTS;
        cx.pod_names.forget_at(&self.path, end);
    }

    pub(super) fn look_up(&self, cx: &mut Context) {
        let container = layout::container_id(&self.path).filter(|_| !self.is_impostor);
        container.into_iter().for_each(|container| cx.act(Action::LookUp(self.id, container)));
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
        self.knows_pods &= kubernetes.is_some();
        self.names_due = Some(cx.now() + NAMING_TIME);
        cx.act(Action::WatchPods(kubernetes));
    }

    /// For each rule that chooses none of the containers here, and may be misspelt.
    pub fn unknown_names(&self) -> Vec<String> {
        let identities = self.cgroups.iter().map(|cgroup| &cgroup.identity).chain(&self.unchosen);
        let containers = Vec::from_iter(identities.filter_map(Identity::container));
        selection::unknown_names(&self.policy.config, &containers, |source| !self.outages.contains_key(&source))
    }

    pub(super) fn warn_of_unknown_names(&mut self, cx: &mut Context) {
        if self.names_due.take_if(|due| *due <= cx.now()).is_some() {
            self.unknown_names().into_iter().for_each(|warning| cx.warn_once(warning));
            self.unchosen = Vec::new();
        }
    }

    /// Whether some container's rule depends on a source that may yet answer.
    pub fn awaits_names(&self) -> bool {
        let pending = self.cgroups.iter().filter(|it| it.is_pending).filter_map(|it| layout::container_id(&it.path));
        pending.into_iter().any(|container| !self.outages.contains_key(&container.source))
    }

    pub fn note_identity(&mut self, id: Id, identity: Identity, cx: &mut Context) {
        let is_heeded = identity.container().is_none_or(|it| it.pod.is_none() || self.policy.needs(Source::Kubernetes));
        // A container stays what it is for as long as its cgroup lives, even if its runtime forgets it for a moment.
        let is_named = |cgroup: &Cgroup| cgroup.was_named || cgroup.identity != Identity::Unknown;
        let is_news =
            |cgroup: &Cgroup| cgroup.identity != identity && !(identity == Identity::Foreign && is_named(cgroup));
        if !is_heeded || !self.cgroups.get(id).is_some_and(is_news) {
            return;
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.set_identity(identity, cx);
        let path = cgroup.path.clone();
        let below: Vec<_> = self.cgroups.below(&path).map(|(_, id)| id).collect();
        [id].into_iter().chain(below).for_each(|id| self.assign(id, cx));
    }

    /// Whether the config is about pods, and the API has yet to tell of them.
    pub fn lacks_pods(&self) -> bool {
        self.policy.needs(Source::Kubernetes) && !self.knows_pods
    }

    pub fn note_source(&mut self, source: Source, problem: Option<Problem>, cx: &mut Context) {
        self.knows_pods |= source == Source::Kubernetes && problem.is_none();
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
