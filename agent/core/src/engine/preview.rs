//! What a reload would change, found by making that reload in a dry run.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Engine, Task,
    protocol::{Decision, Event, Setup},
};
use crate::{
    model::{knob::Knob, overrides::Kind, path::CgroupPath, value::Value},
    spec::{Spec, policy::Policy},
};

/// The name of a cgroup's rule, and its spec.
pub type Assignments = BTreeMap<CgroupPath, (String, Arc<Spec>)>;

pub struct Preview {
    /// As the reload leaves it.
    pub engine: Engine,
    /// `None` if no agent runs.
    pub before: Option<Assignments>,
    /// One for each knob that ends up with another value.
    pub writes: BTreeMap<(CgroupPath, Knob), Decision>,
    /// The cgroups that would be created, and what their knobs would get.
    pub created: BTreeMap<CgroupPath, BTreeMap<Knob, Value>>,
}

impl Preview {
    /// `settle` gives the engine an event, drives it until it has tried everything once, and gives its decisions.
    pub fn of(
        setup: Setup,
        in_force: Option<Arc<Policy>>,
        next: Arc<Policy>,
        mut settle: impl FnMut(&mut Engine, Event) -> Vec<Decision>,
    ) -> Self {
        let setup = Setup { dry_run: true, is_preview: true, has_probe: true, ..setup };
        let mut engine = Engine::new(setup, in_force.clone().unwrap_or(next.clone()));
        // Under the config in force, these only set aside what the tuner has done.
        let mut decisions = settle(&mut engine, Event::Timer);
        let before = in_force.map(|_| engine.assignments());
        if before.is_some() {
            decisions = settle(&mut engine, Event::Reload(next));
        }
        let mut writes = BTreeMap::<_, Decision>::new();
        for mut decision in decisions {
            let key = (decision.cgroup.clone(), decision.change.knob);
            decision.change.from = writes.get(&key).map_or(decision.change.from, |first| first.change.from);
            writes.insert(key, decision);
        }
        writes.retain(|_, decision| decision.change.from != decision.change.to);
        Self { created: engine.values_of_unborn(), engine, before, writes }
    }
}

impl Engine {
    /// Stands in for creating a cgroup and its parents.
    pub(super) fn imagine(&mut self, path: CgroupPath) {
        let spec = self.policy.rule_for(&path).map(|rule| self.policy.spec(rule, &path, Default::default()));
        let mut spec = spec.unwrap_or_default();
        if let Some(cores) = self.overrides.of(&path).and_then(Kind::cores) {
            spec = Arc::new(spec.held_at(cores, None));
        }
        self.do_next(path.parent().map(Task::Create));
        self.discovery.unborn.insert(path, spec);
        self.host.are_totals_stale = true;
    }

    fn values_of_unborn(&self) -> BTreeMap<CgroupPath, BTreeMap<Knob, Value>> {
        let (mut derived, _) = self.needs_of_parents(&self.specs(), &BTreeMap::new());
        let values = |(path, spec): (&CgroupPath, &Arc<Spec>)| {
            let mut values = derived.remove(path).unwrap_or_default();
            values.extend(spec.values().into_iter().map(|(knob, value)| (knob, spec.ceiling(knob).unwrap_or(value))));
            values.retain(|_, _| self.overrides.of(path) != Some(Kind::Pause));
            (path.clone(), values)
        };
        self.discovery.unborn.iter().map(values).collect()
    }

    pub fn assignments(&self) -> Assignments {
        let with_rules = self.cgroups.iter().filter_map(|it| Some((it, &self.policy.config.rules[it.rule?])));
        with_rules.map(|(it, rule)| (it.path.clone(), (rule.name.clone(), it.spec.clone()))).collect()
    }
}
