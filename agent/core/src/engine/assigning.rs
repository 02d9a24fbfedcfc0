//! Gives each cgroup its rule and its spec, and tells the tuner and the probe of it.

use std::sync::Arc;

use cgflex_ebpf::SLOTS;

use super::{Engine, cgroup::Tracking, protocol::Effect};
use crate::{
    model::{Id, overrides::Kind},
    spec::{
        Spec,
        policy::{Choice, Facts},
    },
};

impl Engine {
    pub(super) fn assign_all(&mut self) {
        self.cgroups.ids().into_iter().for_each(|id| self.assign(id));
    }

    /// Gives a cgroup its rule under the config in force. Its ancestors must have theirs.
    pub(super) fn assign(&mut self, id: Id) {
        let Some(cgroup) = self.cgroups.get(id) else { return };
        let (rule, is_pending) = match self.policy.choose(&cgroup.path, &cgroup.identity) {
            Choice::Rule(rule) => (rule, false),
            Choice::Pending => (None, true),
        };
        let with_rule = |above| self.cgroups.at(&above).filter(|above| above.rule.is_some()).map(|above| above.id);
        let parent = cgroup.path.ancestors().find_map(with_rule);
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        (cgroup.rule, cgroup.is_pending, cgroup.parent, cgroup.unit.is_read) = (rule, is_pending, parent, false);
        let tracking = if rule.is_some() && self.setup.has_probe { Tracking::Yes } else { Tracking::No };
        match (std::mem::replace(&mut cgroup.tracking, tracking), tracking) {
            (Tracking::No | Tracking::Refused, Tracking::Yes) => self.out.push(Effect::Track(id)),
            (Tracking::Yes, Tracking::No) => self.out.push(Effect::Untrack(id)),
            _ => {}
        }
        self.assign_spec(id);
        self.schedule.add(id, self.now);
    }

    /// To be called when a cgroup's rule, or a fact that its spec depends on, may have changed.
    pub(super) fn assign_spec(&mut self, id: Id) {
        let Some(cgroup) = self.cgroups.get(id) else { return };
        let facts = Facts {
            owners_quota: cgroup.owners_quota,
            holds_the_agent: self.setup.has_agent_in(&cgroup.path),
            inner_quota: self.inner_quota(&cgroup.path),
            cpus: cgroup.cpus,
            container: cgroup.identity.container(),
        };
        let mut spec = cgroup.rule.map_or_else(Arc::default, |rule| self.policy.spec(rule, &cgroup.path, facts));
        let held = self.overrides.of(&cgroup.path).and_then(Kind::cores).filter(|_| !cgroup.is_pending);
        if let Some(cores) = held {
            spec = Arc::new(spec.held_at(cores, cgroup.owners_quota));
        }
        let follows = spec.mode.is_none() && !spec.inherits && self.has_leaders(&cgroup.path);
        if follows {
            spec = Arc::new(Spec { inherits: true, ..Spec::clone(&spec) });
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.follows = follows;
        cgroup.set_spec(spec, &mut self.out);
        match cgroup.rule {
            Some(_) => self.tuner.set_entitlement(id, cgroup.entitlement()),
            None => self.tuner.forget(id),
        }
        self.host.are_totals_stale = true;
    }

    pub(super) fn note_untracked(&mut self, id: Id) {
        let Some(cgroup) = self.cgroups.get_mut(id).filter(|cgroup| cgroup.tracking == Tracking::Yes) else { return };
        cgroup.tracking = Tracking::Refused;
        self.tuner.set_entitlement(id, cgroup.entitlement());
        self.out.warn_once(format!(
            "the probe follows at most {} cgroups; the rest are limited, but stay at their request and show no waits",
            SLOTS - 1
        ));
    }
}
