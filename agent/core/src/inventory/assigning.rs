//! Gives each cgroup its rule, and its spec under that rule and the facts that are known of it.

use std::sync::Arc;

use cgflex_ebpf::SLOTS;

use super::{Change, Inventory, Tracking};
use crate::{
    model::{Bandwidth, Id, Kind, Value, layout},
    port::{Action, Context},
    spec::{Choice, Facts, Spec},
};

impl Inventory {
    pub(super) fn assign_all(&mut self, cx: &mut Context) {
        self.cgroups.ids().into_iter().for_each(|id| self.assign(id, cx));
    }

    /// Gives a cgroup its rule under the config in force. Its ancestors must have theirs.
    pub(super) fn assign(&mut self, id: Id, cx: &mut Context) {
        let Some(cgroup) = self.cgroups.get(id) else { return };
        let is_parent = self.parents.contains(&cgroup.path);
        let (rule, is_pending) = match self.policy.choose(&cgroup.path, &cgroup.identity) {
            // What else runs under it must be seen, so that it keeps its share. Kubelet's hold only containers.
            Choice::Rule(None) if is_parent && !layout::is_kubelets(&cgroup.path) => (self.policy.neighbours(), false),
            Choice::Rule(rule) => (rule, false),
            Choice::Pending => (None, true),
        };
        let with_rule = |above| self.cgroups.at(&above).filter(|above| above.rule.is_some()).map(|above| above.id);
        let parent = cgroup.path.ancestors().find_map(with_rule);
        let tracking = track(id, cgroup.tracking, rule.is_some() && cx.setup.has_probe, cx);
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        (cgroup.rule, cgroup.is_pending, cgroup.parent, cgroup.tracking) = (rule, is_pending, parent, tracking);
        cgroup.is_parent = is_parent;
        self.review_start(id, cx);
        self.assign_spec(id, cx);
        self.cgroups[id].spec.obstacles.iter().for_each(|problem| cx.warn_once(format!("not enforced: {problem}")));
        self.changes.push_back(Change::Assigned(id, cx.now()));
        self.take_up_parents(id, cx);
    }

    /// To be called when a cgroup's rule, or a fact that its spec depends on, may have changed.
    pub(super) fn assign_spec(&mut self, id: Id, cx: &Context) {
        let Some(cgroup) = self.cgroups.get(id) else { return };
        let held = self.overrides.of(&cgroup.path).and_then(Kind::cores).filter(|_| !cgroup.is_pending);
        let facts = Facts {
            owners_quota: cgroup.owners_quota,
            contains_the_agent: cgroup.holds_the_agent,
            companions_quota: self.cgroups.companions_quota(cgroup),
            is_starting: held.is_none() && self.starts.contains_key(&id),
            cpus: cgroup.cpus,
            container: cgroup.identity.container(),
        };
        let mut spec = cgroup.rule.map_or_else(Arc::default, |rule| self.policy.spec(rule, &cgroup.path, facts));
        if let Some(cores) = held {
            spec = Arc::new(spec.held_at(cores, cgroup.owners_quota));
        }
        if let Some(rate) = self.overrides.io_hold_of(&cgroup.path).filter(|_| !cgroup.is_pending) {
            spec = Arc::new(spec.with_io_held_at(rate, &self.policy.config.disks));
        }
        let follows = spec.mode.is_none() && !spec.inherits && self.cgroups.has_leaders(&cgroup.path, cx.setup);
        if follows {
            spec = Arc::new(Spec { inherits: true, ..Spec::clone(&spec) });
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.follows = follows;
        if std::mem::replace(&mut cgroup.spec, spec) != cgroup.spec {
            self.changes.push_back(Change::NewSpec(id));
        }
        self.changes.push_back(Change::Entitled(id));
        self.totals.are_stale = true;
    }

    pub fn learn_cpus(&mut self, id: Id, cpus: Option<u64>, cx: &Context) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        if std::mem::replace(&mut cgroup.cpus, cpus) != cpus && cgroup.rule.is_some() {
            self.assign_spec(id, cx);
        }
    }

    /// `owner` is `None` unless the cgroup inherits. Tells whether it is a new quota.
    pub fn learn_owners_quota(&mut self, id: Id, owner: Option<Bandwidth>, cx: &mut Context) -> bool {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return false };
        let before = std::mem::replace(&mut cgroup.owners_quota, owner);
        let Some(owner) = owner.filter(|owner| before != Some(*owner)) else { return false };
        if before.is_some() {
            cx.info(format!("{}: its owner set cpu.max to {}", cgroup.path, Value::Bandwidth(owner)));
        }
        let leaders = self.cgroups.leaders(&self.cgroups[id].path).into_iter();
        let dependent =
            Vec::from_iter(leaders.filter(|it| self.cgroups.companions_quota(it).is_some()).map(|it| it.id));
        self.assign_spec(id, cx);
        for container in dependent {
            self.assign_spec(container, cx);
            self.changes.push_back(Change::Due(container, cx.now()));
        }
        true
    }
}

fn track(id: Id, tracking: Tracking, is_wanted: bool, cx: &mut Context) -> Tracking {
    if !is_wanted {
        if tracking == Tracking::Yes {
            cx.act(Action::Untrack(id));
        }
        return Tracking::No;
    }
    if tracking == Tracking::Yes || cx.track(id) {
        return Tracking::Yes;
    }
    cx.warn_once(format!(
        "the probe follows at most {} cgroups; the rest are limited, but are not tuned and show no waits",
        SLOTS - 1
    ));
    Tracking::Refused
}
