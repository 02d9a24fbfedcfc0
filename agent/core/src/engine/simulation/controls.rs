//! What must hold of holds, pauses and `diff`.

use std::{collections::BTreeMap, time::Duration};

use proptest::{collection::vec, option, prelude::*, sample::select};

use super::{
    host::{Adapters, Simulated},
    machine::Machine,
    properties::{rules, step},
    rules::{Cpu, Rules},
    world::{SETTLING, Step, World, after},
};
use crate::{
    engine::preview::Preview,
    model::{CgroupPath, Kind, Knob, Milli, Value, testing::seeded},
    port::{Event, Mission},
    report::diff::Diff,
};

fn step_or_order() -> impl Strategy<Value = Step> {
    let path = || select(&["apps/a", "apps/b", "made/c", "system.slice/d.service"][..]);
    let hold = select(&[110, 410, 1900][..]).prop_map(|cores| Kind::Hold(Some(Milli(cores))));
    let span = || option::of(select(&[2, 20][..]).prop_map(Duration::from_secs));
    prop_oneof![
        30 => step(),
        4 => (path(), hold, span()).prop_map(|(path, kind, span)| Step::Order(path, kind, span)),
        2 => (prop_oneof![3 => path(), 1 => Just("/")], span()).prop_map(|(path, span)| Step::Order(path, Kind::Pause, span)),
        1 => Just(Step::Resume),
    ]
}

type Writes = BTreeMap<(String, String), [String; 2]>;

/// As `cgflex diff --json` prints them.
fn foretold(world: &mut World, next: Rules) -> (Writes, bool) {
    let (setup, in_force, watched) =
        (world.setup(), world.machine.rules.policy(), world.machine.kernel.watched.clone());
    let before = (values(world), world.machine.journal.clone());
    let mut adapters = Adapters::new(world.machine.now);
    let mut host = Simulated { machine: &mut world.machine, adapters: &mut adapters };
    let preview = Preview::of(setup, (Some(in_force.clone()), next.policy()), &mut host, |host, engine| {
        host.machine.decisions.clear();
        engine.handle(Event::Timer, host);
        while let Some(reply) = host.adapters.next_reply() {
            [reply, Event::Timer].into_iter().for_each(|event| engine.handle(event, host));
        }
        host.machine.decisions.clone()
    });
    world.machine.kernel.watched = watched;
    assert!(
        adapters.jobs.is_empty() && before == (values(world), world.machine.journal.clone()),
        "diff changed something"
    );
    let (diff, mut writes) = (serde_json::json!(Diff::of(preview, Some(&in_force.config))), Writes::new());
    let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
    for cgroup in diff["cgroups"].as_array().unwrap().iter().filter(|it| it["paused"] == false) {
        for write in cgroup["writes"].as_array().unwrap() {
            let knob = Knob::plain().find(|knob| write["key"] == knob.file()).unwrap();
            let values = [text(&write["from"]).unwrap_or(knob.unset().to_string()), text(&write["to"]).unwrap()];
            writes.insert((text(&cgroup["cgroup"]).unwrap(), knob.file().to_owned()), values);
        }
    }
    writes.retain(|_, [from, to]| from != to);
    (writes, diff["changed"] == true)
}

fn values(world: &World) -> BTreeMap<(CgroupPath, Knob), Value> {
    let nodes = world.machine.kernel.nodes.iter();
    nodes.flat_map(|(path, node)| node.values.iter().map(|(knob, value)| ((path.clone(), *knob), *value))).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn what_diff_prints_is_what_the_reload_writes(old in rules(), steps in vec(step_or_order(), 0..30), new in rules()) {
        let mut world = after(old, steps);
        world.wait(SETTLING, true);
        let ((printed, is_changed), before) = (foretold(&mut world, new), values(&world));
        world.take(Step::Reload(new));
        world.wait(Duration::from_secs(30), true);
        let written: Writes = values(&world).into_iter().filter_map(|((path, knob), to)| {
            let from = before.get(&(path.clone(), knob)).copied().unwrap_or(knob.unset());
            (from != to).then(|| ((path.to_string(), knob.file().to_owned()), [from, to].map(|it| it.to_string())))
        }).collect();
        prop_assert!(is_changed || written.is_empty());
        prop_assert_eq!(printed, written);
        let is_paused = world.machine.overrides.0.values().any(|it| it.kind == Kind::Pause);
        let (left, is_changed) = foretold(&mut world, new);
        prop_assert!(left.is_empty() && (is_paused || !is_changed), "{left:?}");
    }

    #[test]
    fn holds_stand_through_anything_and_leave_no_trace(rules in rules(), steps in vec(step_or_order(), 0..60)) {
        let mut world = after(rules, steps);
        world.wait(SETTLING, true);
        let Machine { overrides, now, kernel, rules, .. } = &world.machine;
        for (path, order) in overrides.clone().unexpired(*now).0 {
            let Some(((held, node), rule)) = order.kind.cores().zip(kernel.nodes.get(&path)).zip(rules.of(&path)) else { continue };
            let (held, quota) = (Value::quota(held.of(100_000), 100_000), node.values[&Knob::CpuMax]);
            let is_at_limit = rule.settled(Knob::CpuMax).map_or(rule.cpu == Cpu::Inherit, |limit| quota == limit);
            let is_lower_limit = quota.is_below(held) && (is_at_limit || node.foreign.contains(&(Knob::CpuMax, quota)));
            prop_assert!(quota == held || is_lower_limit, "{path} is at {quota}");
        }
        world.take(Step::Resume);
        world.wait(SETTLING, true);
        world.assert_settled();
        world.machine.rules = Rules::default();
        world.run_once(Mission::Enforce);
        world.assert_restored();
    }
}
