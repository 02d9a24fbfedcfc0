//! What must hold whatever happens, in whatever order.

use std::time::Duration;

use proptest::{array::uniform4, collection::vec, option, prelude::*, sample::select};

use super::{
    machine::Machine,
    rules::{CONTAINER, Cpu, MEMORY_MIB, PATHS, POD, Pods, Rule, Rules},
    world::{Mishap, SETTLING, Step, World, after},
};
use crate::{
    model::{Bandwidth, Bound, CgroupPath, Kind, Knob, MIB, Milli, Value, testing::seeded},
    port::Mission,
};

impl World {
    pub fn assert_settled(&self) {
        let (Machine { kernel, journal, rules, .. }, agent) = (&self.machine, self.agent.as_ref().unwrap());
        for (path, node) in &kernel.nodes {
            let rule = rules.of(path);
            for (knob, wanted) in Knob::plain().filter_map(|knob| Some((knob, rule?.settled(knob)?))) {
                let is_theirs = |knob: Knob| {
                    let value = node.values[&knob];
                    rule.is_some_and(|rule| rule.yields && rule.settled(knob).is_some_and(|ours| value.is_below(ours)))
                        && node.foreign.contains(&(knob, value))
                };
                let is_yielded = knob.with_partner().any(|knob| knob.is_limit() && is_theirs(knob));
                assert!(node.values[&knob] == wanted || is_yielded, "{path}: {knob} is {}", node.values[&knob]);
            }
            let is_made = path.as_str().starts_with("/made");
            let follows =
                path.as_str() == POD && rules.1 == Pods::Relaxed && kernel.id_at(&CgroupPath::new(CONTAINER)).is_ok();
            let is_raised = |path| {
                let node = &kernel.nodes[&CgroupPath::new(path)];
                Some(node.values[&Knob::CpuMax])
                    .filter(|it| *it != Knob::CpuMax.unset())
                    .map(|it| !node.foreign.contains(&(Knob::CpuMax, it)))
            };
            if path.as_str() == POD {
                assert_ne!(
                    is_raised(POD),
                    Some(!follows || is_raised(CONTAINER) != Some(true)),
                    "the pod is out of step"
                );
            }
            assert_eq!(agent.adapters.tracked.contains(&node.id), rule.is_some(), "{path} is tracked");
            assert!(rule.is_some() || is_made || follows || !agent.adapters.open.contains(&node.id), "{path} is open");
        }
        let is_alive = |id| kernel.path_of(id).is_ok();
        let mut kept = agent.adapters.open.iter().chain(&agent.adapters.tracked).chain(&kernel.watched);
        assert_eq!(kept.find(|id| !is_alive(**id)), None, "a dead cgroup is open, tracked or watched");
        assert_eq!(agent.engine.inventory.cgroups().count(), agent.adapters.open.len());
        let dead = journal.values().filter(|entry| !is_alive(entry.inode));
        assert!(dead.clone().count() <= 1 && dead.clone().all(|entry| !entry.unit_values.is_empty()), "{journal:#?}");
        assert_eq!(agent.engine.problems().next(), None);
    }

    pub fn assert_restored(&self) {
        let Machine { kernel, journal, .. } = &self.machine;
        for (path, node) in &kernel.nodes {
            for (knob, value) in &node.values {
                assert!(node.foreign.contains(&(*knob, *value)), "{path}: {knob} is left at {value}");
            }
        }
        for (knob, value) in kernel.units.values().flatten() {
            let is_foreign = kernel.foreign_properties.contains(&(*knob, *value)) || *value == knob.unset();
            assert!(is_foreign, "systemd is left with {knob} at {value}");
        }
        assert!(journal.values().all(|entry| entry.knobs.is_empty() && entry.unit_values.is_empty()), "{journal:#?}");
    }
}

pub fn rules() -> impl Strategy<Value = Rules> {
    let tenths = || select(&[3, 6, 15][..]);
    let cpu = prop_oneof![
        Just(Cpu::Unset),
        tenths().prop_map(Cpu::Strict),
        tenths().prop_map(Cpu::Bursting),
        tenths().prop_map(Cpu::Elastic),
        Just(Cpu::Inherit),
    ];
    let rule = (cpu, option::of(select(&MEMORY_MIB[..])), any::<bool>(), prop::bool::weighted(0.3));
    let rule = (rule, prop::bool::weighted(0.3)).prop_map(|((cpu, memory_mib, kill_to_fit, yields), has_startup)| {
        Rule { cpu, memory_mib, kill_to_fit, yields, has_startup: has_startup && cpu != Cpu::Unset }
    });
    let pods = select(&[Pods::Unwatched, Pods::Observed, Pods::Relaxed, Pods::Relaxed][..]);
    (uniform4(option::weighted(0.8, rule)), pods).prop_map(|(rules, pods)| Rules(rules, pods))
}

fn mishap() -> impl Strategy<Value = Mishap> {
    let path = || select(&PATHS[..]);
    // No rule comes to any of these values, so each can be told from cgflex's own.
    let foreign = select(vec![
        (Knob::CpuMax, Value::quota(17_000, 100_000)),
        (Knob::CpuMax, Value::quota(43_000, 100_000)),
        (Knob::CpuWeight, Value::number(777)),
        (Knob::MemoryMax, Value::bytes(100 * MIB)),
        (Knob::MemoryMax, Value::bytes(900 * MIB)),
    ]);
    prop_oneof![
        2 => path().prop_map(Mishap::Make),
        1 => path().prop_map(Mishap::Remove),
        2 => path().prop_map(Mishap::Rebirth),
        6 => (path(), foreign).prop_map(|(path, (knob, value))| Mishap::Write(path, knob, value)),
        3 => (path(), 0..400_u64).prop_map(|(path, mib)| Mishap::Allocate(path, mib)),
        3 => (path(), prop::bool::weighted(0.8)).prop_map(|(path, is)| Mishap::SetBusy(path, is)),
        1 => (1..4_u8).prop_map(Mishap::FailWrites),
        1 => (1..4_u8).prop_map(Mishap::FailSaves),
        1 => prop::bool::weighted(0.8).prop_map(Mishap::SlowDisk),
        1 => Just(Mishap::LoseNotices),
        1 => Just(Mishap::ReloadSystemd),
        2 => Just(Mishap::KillAgent),
    ]
}

pub fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => mishap().prop_map(Step::Now),
        4 => (0..40_u8, mishap()).prop_map(|(effects, mishap)| Step::Later(effects, mishap)),
        3 => rules().prop_map(Step::Reload),
        8 => select(&[1, 30, 300, 1500, 6000][..]).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        3 => Just(Step::RunJob),
        3 => Just(Step::Reply),
        1 => prop_oneof![Just(Step::Stop), Just(Step::CloseLoans), Just(Step::HandOver)],
    ]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn once_the_host_is_quiet_every_limit_holds_nothing_has_leaked_and_the_engine_is_quiet(
        rules in rules(),
        steps in vec(step(), 0..60),
    ) {
        let mut world = after(rules, steps);
        world.wait(SETTLING, true);
        world.assert_settled();
        let activity = world.machine.activity;
        // This takes in a rescan.
        world.wait(SETTLING, true);
        prop_assert_eq!(world.machine.activity, activity);
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn restore_gives_every_original_back(rules in rules(), steps in vec(step(), 0..60)) {
        let mut world = after(rules, steps);
        world.machine.rules = Rules::default();
        world.run_once(Mission::Enforce);
        world.assert_restored();
    }
}

fn only(cpu: Cpu, memory_mib: Option<u64>) -> Rules {
    Rules(
        [None, Some(Rule { cpu, memory_mib, kill_to_fit: true, yields: false, has_startup: false }), None, None],
        Pods::Unwatched,
    )
}

#[test]
fn a_shrink_kills_only_if_its_config_still_stands() {
    for (mended, kills) in [(None, 2), (Some(only(Cpu::Unset, Some(512))), 0), (Some(Rules::default()), 0)] {
        let mut world = World::new(only(Cpu::Unset, Some(512)));
        ["apps/a", "apps/b"].into_iter().for_each(|path| world.befall(Mishap::Allocate(path, 300)));
        let tick = Step::Wait(Duration::from_secs(1));
        let steps = [tick.clone(), Step::Reload(only(Cpu::Unset, Some(64))), tick];
        steps.into_iter().chain(mended.map(Step::Reload)).for_each(|step| world.take(step));
        world.wait(Duration::from_secs(5), true);
        assert_eq!(world.machine.kernel.oom_kills.len(), kills);
        world.assert_settled();
    }
}

fn quota_of(world: &World, path: &str) -> Value {
    world.machine.kernel.nodes[&CgroupPath::new(path)].values[&Knob::CpuMax]
}

#[test]
fn a_loan_is_recalled_returns_and_is_whole_however_the_agent_ends() {
    for ending in [Step::Stop, Step::CloseLoans] {
        let mut world = World::new(only(Cpu::Elastic(15), None));
        for (is_busy, expected) in [(true, 20_000), (false, 150_000), (true, 20_000)] {
            world.befall(Mishap::SetBusy("apps/a", is_busy));
            world.wait(Duration::from_secs(30), true);
            assert_eq!(quota_of(&world, "apps/a"), Value::quota(expected, 100_000));
        }
        assert!(world.machine.decisions.iter().any(|decision| decision.reason == "harm"));
        world.take(ending);
        assert_eq!(quota_of(&world, "apps/a"), Value::quota(150_000, 100_000));
    }
}

#[test]
fn a_restart_moves_neither_a_recall_nor_a_pods_loan() {
    let mut world = World::new(Rules(only(Cpu::Elastic(15), None).0, Pods::Relaxed));
    world.befall(Mishap::SetBusy("apps/a", true));
    world.wait(Duration::from_secs(30), true);
    let quotas = ["apps/a", POD, CONTAINER].map(|path| quota_of(&world, path));
    assert_eq!(quotas, [20_000, 50_999, 50_999].map(|quota| Value::quota(quota, 100_000)));
    world.machine.decisions.clear();
    world.take(Step::HandOver);
    world.wait(Duration::from_secs(2), true);
    assert_eq!(world.machine.decisions, []);
}

#[test]
fn a_hold_ends_under_a_pause_of_everything_even_if_no_agent_ran_at_that_time() {
    for (path, between) in
        ["apps/a", "system.slice/d.service"].into_iter().flat_map(|it| [(it, Step::Reply), (it, Step::Stop)])
    {
        let rule = only(Cpu::Elastic(15), None).0[1];
        let mut world = World::new(Rules([None, rule, None, rule], Pods::Unwatched));
        for order in [
            Step::Reply,
            Step::Order(path, Kind::Hold(Some(Milli(110))), Some(Duration::from_secs(5))),
            Step::Order("/", Kind::Pause, None),
        ] {
            world.take(order);
            world.wait(Duration::from_secs(2), true);
        }
        assert_eq!(quota_of(&world, path), Value::quota(11_000, 100_000));
        world.take(between);
        world.machine.now += Duration::from_secs(5);
        world.wait(Duration::from_secs(5), true);
        world.befall(Mishap::ReloadSystemd);
        assert_eq!(quota_of(&world, path), Value::quota(150_000, 100_000), "{path}");
        world.befall(Mishap::Write(path, Knob::CpuMax, Knob::CpuMax.unset()));
        world.wait(Duration::from_secs(5), true);
        assert_eq!(quota_of(&world, path), Knob::CpuMax.unset(), "{path} is still paused");
    }
}

#[test]
fn a_lower_limit_stands_through_restarts_until_it_is_lifted() {
    let rule = Some(Rule {
        cpu: Cpu::Elastic(15),
        memory_mib: Some(512),
        kill_to_fit: false,
        yields: true,
        has_startup: false,
    });
    let knobs = [(Knob::CpuMax, Value::quota(20_000, 100_000)), (Knob::MemoryMax, Value::bytes(100 * MIB))];
    for (path, (knob, lower)) in
        ["apps/a", "system.slice/d.service"].into_iter().flat_map(|it| knobs.map(|knob| (it, knob)))
    {
        let mut world = World::new(Rules([None, rule, None, rule], Pods::Unwatched));
        let mut value_after = |step| {
            world.take(step);
            world.wait(Duration::from_secs(10), true);
            world.machine.kernel.nodes[&CgroupPath::new(path)].values[&knob]
        };
        let ours = value_after(Step::Reply);
        let steps = [
            Step::Now(Mishap::Write(path, knob, lower)),
            Step::Stop,
            Step::CloseLoans,
            Step::Now(Mishap::ReloadSystemd),
        ];
        assert_eq!(steps.map(&mut value_after), [lower; 4], "{path}");
        assert_eq!(value_after(Step::Now(Mishap::Write(path, knob, knob.unset()))), ours);
    }
}

#[test]
fn the_journal_learns_that_a_parent_was_made_although_the_first_save_failed() {
    let rule = Rule { cpu: Cpu::Unset, memory_mib: None, kill_to_fit: false, yields: false, has_startup: false };
    let mut world = World::new(Rules([None, None, Some(rule), None], Pods::Unwatched));
    world.befall(Mishap::FailSaves(3));
    world.wait(Duration::from_secs(5), true);
    assert_eq!(world.machine.journal.values().filter(|entry| entry.created).count(), 2);
}

#[test]
fn a_units_originals_outlive_two_cgroups_and_a_failed_save() {
    let rule = Rule { cpu: Cpu::Unset, memory_mib: Some(64), kill_to_fit: false, yields: false, has_startup: false };
    let (unit, wait) = ("system.slice/d.service", || Step::Wait(Duration::from_millis(30)));
    let [fail, restart, stop] = [Mishap::FailSaves(1), Mishap::Rebirth(unit), Mishap::Remove(unit)].map(Step::Now);
    let steps = vec![wait(), Step::RunJob, fail, restart, wait(), stop, wait(), Step::Reload(Rules::default())];
    let mut world = after(Rules([None, None, None, Some(rule)], Pods::Unwatched), steps);
    world.run_once(Mission::Enforce);
    world.assert_restored();
}

#[test]
fn a_cgroup_is_made_again_and_leaves_no_entry_whenever_it_goes() {
    let rule = Rule { cpu: Cpu::Unset, memory_mib: None, kill_to_fit: false, yields: false, has_startup: false };
    for (calls, mishap) in (0..30).flat_map(|calls| [Mishap::Remove, Mishap::Rebirth].map(|it| (calls, it("made/c")))) {
        let steps = vec![Step::Later(calls, mishap), Step::Wait(Duration::from_secs(10))];
        let world = after(Rules([None, None, Some(rule), None], Pods::Unwatched), steps);
        assert!(world.machine.kernel.id_at(&CgroupPath::new("made/c")).is_ok(), "after {calls} calls");
        world.assert_settled();
    }
}

#[test]
fn a_weight_that_systemd_brings_back_is_not_taken_for_the_owners() {
    let rules = |cpu| {
        Rules(
            [
                None,
                None,
                None,
                Some(Rule { cpu, memory_mib: None, kill_to_fit: false, yields: false, has_startup: false }),
            ],
            Pods::Unwatched,
        )
    };
    let quota = Value::Bandwidth(Bandwidth { quota: Bound::At(17_000), period: 100_000 });
    let wait = |millis| Step::Wait(Duration::from_millis(millis));
    for calls in 0..20 {
        let owner = [Mishap::Write("system.slice/d.service", Knob::CpuMax, quota), Mishap::LoseNotices].map(Step::Now);
        let reload =
            [Step::Reload(rules(Cpu::Inherit)), wait(1), Step::RunJob, Step::Later(calls, Mishap::ReloadSystemd)];
        let steps = [wait(1), Step::RunJob].into_iter().chain(owner).chain(reload).chain([wait(30)]).collect();
        let mut world = after(rules(Cpu::Elastic(3)), steps);
        world.machine.rules = Rules::default();
        world.run_once(Mission::Enforce);
        world.assert_restored();
    }
}
