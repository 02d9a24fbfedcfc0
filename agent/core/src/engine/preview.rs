//! What a reload would change, found by making that reload in a dry run.

use std::{collections::BTreeMap, sync::Arc};

use super::Engine;
use crate::{
    model::{CgroupPath, Kind, Knob, Overrides, Value},
    port::{Decision, Event, Host, Setup},
    spec::{Policy, Spec},
};

/// The name of a cgroup's rule, and its spec.
pub type Assignments = BTreeMap<CgroupPath, (String, Arc<Spec>)>;

pub struct Preview {
    /// As the reload leaves it.
    pub engine: Engine,
    /// With the pauses, which the engine has been told are over.
    pub overrides: Overrides,
    /// `None` if no agent runs.
    pub before: Option<Assignments>,
    pub after: Assignments,
    /// One for each knob that ends up with another value.
    pub writes: BTreeMap<(CgroupPath, Knob), Decision>,
    /// The cgroups that would be created, and what their knobs would get.
    pub created: BTreeMap<CgroupPath, BTreeMap<Knob, Value>>,
}

impl Preview {
    /// `settle` drives the engine until it has tried everything once, and gives its decisions.
    pub fn of<H: Host>(
        setup: Setup,
        (in_force, next): (Option<Arc<Policy>>, Arc<Policy>),
        host: &mut H,
        settle: impl Fn(&mut H, &mut Engine) -> Vec<Decision>,
    ) -> Self {
        let overrides = setup.overrides.clone().unexpired(setup.started);
        let setup = Setup { dry_run: true, is_preview: true, has_probe: true, ..setup };
        let mut engine = Engine::start(setup, in_force.clone().unwrap_or(next.clone()), host);
        // Under the config in force, these only set aside what the tuner has done.
        let mut decisions = settle(host, &mut engine);
        let before = in_force.map(|_| assignments(&engine));
        if before.is_some() {
            engine.handle(Event::Reload(next), host);
            decisions = settle(host, &mut engine);
        }
        let after = assignments(&engine);
        // A pause only puts changes off, so they are shown all the same.
        let mut holds = overrides.clone();
        holds.0.retain(|_, it| it.kind != Kind::Pause);
        if holds.0.len() < overrides.0.len() {
            engine.handle(Event::Overridden(holds), host);
            let at_resume = settle(host, &mut engine).into_iter();
            decisions.extend(at_resume.filter(|it| overrides.of(&it.cgroup) == Some(Kind::Pause)));
        }
        let mut writes = BTreeMap::<_, Decision>::new();
        for mut decision in decisions {
            let key = (decision.cgroup.clone(), decision.change.knob);
            decision.change.from = writes.get(&key).map_or(decision.change.from, |first| first.change.from);
            writes.insert(key, decision);
        }
        writes.retain(|_, decision| decision.change.from != decision.change.to);
        let created = engine.inventory.planned_values(&engine.setup);
        Self { engine, overrides, before, after, writes, created }
    }
}

fn assignments(Engine { inventory, .. }: &Engine) -> Assignments {
    let with_rules = inventory.cgroups().iter().filter_map(|it| Some((it, &inventory.policy().config.rules[it.rule?])));
    with_rules.map(|(it, rule)| (it.path.clone(), (rule.name.clone(), it.spec.clone()))).collect()
}
