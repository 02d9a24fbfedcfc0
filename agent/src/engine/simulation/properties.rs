//! What must hold whatever happens, in whatever order.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use proptest::{array::uniform4, collection::vec, option, prelude::*, sample::select};

use super::{
    agent::{Adapters, Machine},
    kernel::default_of,
    rules::{CONTAINER, Cpu, MEMORY_MIB, PATHS, POD, Pods, Rule, Rules},
};
use crate::{
    engine::{
        Engine, Time,
        protocol::{Effect, Event, Mission, Notice, Setup},
    },
    model::{
        container::{Container, Identity},
        knob::Knob,
        path::CgroupPath,
        quantity::MIB,
        testing::seeded,
        value::Value,
    },
};

/// Longer than any retry, truce or wait for a loan's return.
const SETTLING: Duration = Duration::from_secs(400);

/// What can befall the host at any moment, even between a question and the next.
#[derive(Clone, Debug)]
enum Mishap {
    Make(&'static str),
    Remove(&'static str),
    Rebirth(&'static str),
    Write(&'static str, Knob, Value),
    Allocate(&'static str, u64),
    SetBusy(&'static str, bool),
    FailWrites(u8),
    FailSaves(u8),
    LoseNotices,
    ReloadSystemd,
    KillAgent,
}

#[derive(Clone, Debug)]
enum Step {
    Now(Mishap),
    /// After so many more effects.
    Later(u8, Mishap),
    Reload(Rules),
    Wait(Duration),
    /// The oldest job runs, and its reply is held back.
    RunJob,
    Reply,
    Stop,
    /// What systemd runs after the agent, however that ended.
    CloseLoans,
}

struct Agent {
    engine: Engine,
    adapters: Adapters,
    started: Time,
    replies: VecDeque<Event>,
    /// An engine that hears of every event by way of JSON, as in a replay.
    replayer: Engine,
}

#[derive(Default)]
struct World {
    machine: Machine,
    agent: Option<Agent>,
    looming: Vec<(u8, Mishap)>,
}

impl World {
    fn new(rules: Rules) -> Self {
        let mut world = Self::default();
        world.machine.rules = rules;
        world.machine.kernel.make_one(CgroupPath::root());
        PATHS.iter().filter(|path| !path.starts_with("made")).for_each(|path| world.befall(Mishap::Make(path)));
        for path in [POD, CONTAINER] {
            world.befall(Mishap::Write(path, Knob::CpuMax, Value::quota(17_000, 100_000)));
        }
        world
    }

    fn start(&mut self, mission: Mission, rules: Rules) {
        let setup = Setup { mission, has_probe: true, has_systemd: true, most_cgroups: 100, ..Setup::default() };
        let [engine, replayer] = [(); 2].map(|()| Engine::new(setup.clone(), rules.policy()));
        let adapters = Adapters { last_reading: self.machine.now, ..Adapters::default() };
        self.befall(Mishap::KillAgent);
        self.agent = Some(Agent { engine, replayer, adapters, started: self.machine.now, replies: VecDeque::new() });
    }

    fn send(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let (Some(event), Some(agent)) = (events.pop_front(), &mut self.agent) {
            let now = self.machine.now - agent.started;
            let replayed = agent.replayer.handle(now, serde_json::from_value(serde_json::json!(event)).unwrap());
            let effects = agent.engine.handle(now, event);
            assert_eq!(format!("{effects:?}"), format!("{replayed:?}"));
            effects.into_iter().for_each(|effect| events.extend(self.perform(effect)));
        }
    }

    fn perform(&mut self, effect: Effect) -> Option<Event> {
        let event = self.machine.perform(&mut self.agent.as_mut()?.adapters, effect);
        let due: Vec<_> = self.looming.extract_if(.., |(left, _)| *left == 0).collect();
        self.looming.iter_mut().for_each(|(left, _)| *left -= 1);
        due.into_iter().for_each(|(_, mishap)| self.befall(mishap));
        event
    }

    fn befall(&mut self, mishap: Mishap) {
        let (machine, at) = (&mut self.machine, CgroupPath::new);
        match mishap {
            Mishap::Make(path) => _ = machine.kernel.make(&at(path)),
            Mishap::Remove(path) => machine.kernel.remove(&at(path)),
            Mishap::Rebirth(path) => {
                [Mishap::Remove(path), Mishap::Make(path)].into_iter().for_each(|it| self.befall(it))
            }
            Mishap::Write(path, knob, value) => machine.kernel.write_as_other(&at(path), knob, value),
            Mishap::Allocate(path, mib) => {
                _ = machine.kernel.nodes.entry(at(path)).and_modify(|node| {
                    node.memory = (mib * MIB).min(node.values[&Knob::MemoryMax].bound().amount().unwrap_or(u64::MAX))
                })
            }
            Mishap::SetBusy(path, is) => _ = machine.kernel.nodes.entry(at(path)).and_modify(|node| node.is_busy = is),
            Mishap::FailWrites(count) => machine.writes_to_fail = count,
            Mishap::FailSaves(count) => machine.saves_to_fail = count,
            Mishap::LoseNotices => machine.kernel.notices = vec![Notice::Overflow],
            Mishap::ReloadSystemd => machine.kernel.reload_systemd(),
            Mishap::KillAgent => {
                (self.agent, machine.kernel.watched, machine.kernel.notices) = Default::default();
            }
        }
    }

    /// A dead agent is started again. With `is_prompt`, jobs run and reply as they come.
    fn wait(&mut self, span: Duration, is_prompt: bool) {
        let end = self.machine.now + span;
        while self.machine.now < end {
            if self.agent.is_none() {
                self.start(Mission::Enforce, self.machine.rules);
            }
            if !self.machine.kernel.notices.is_empty() {
                self.send(Event::NoticesWaiting);
            }
            self.send(Event::Timer);
            let mut is_stirring = false;
            while is_prompt && (self.run_job() | self.reply()) {
                is_stirring = true;
            }
            let timer = self.agent.as_ref().filter(|_| !is_stirring && self.machine.kernel.notices.is_empty());
            let timer = timer.map_or(Time::ZERO, |agent| agent.started + agent.engine.next_timer());
            self.machine.now = timer.min(end).max(self.machine.now + Duration::from_millis(5));
        }
    }

    fn run_job(&mut self) -> bool {
        let Some(agent) = self.agent.as_mut().filter(|agent| !agent.adapters.jobs.is_empty()) else { return false };
        let (job, is_wanted) = agent.adapters.jobs.remove(0);
        agent.replies.push_back(self.machine.run_job(job, is_wanted));
        true
    }

    fn reply(&mut self) -> bool {
        let known = Identity::Known(Arc::new(Container { pod: Some(Arc::default()), ..Container::default() }));
        let identified =
            |agent: &mut Agent| agent.adapters.looked_up.pop_first().map(|id| Event::Identified(id, known));
        let reply = self.agent.as_mut().and_then(|agent| agent.replies.pop_front().or_else(|| identified(agent)));
        reply.map(|reply| self.send(reply)).is_some()
    }

    /// As a command does: its clock stands still, and it ends when its jobs have.
    fn run_once(&mut self, mission: Mission) {
        self.start(mission, Rules::default());
        self.send(Event::Timer);
        while self.run_job() | self.reply() {
            self.send(Event::Timer);
        }
        self.befall(Mishap::KillAgent);
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Now(mishap) => self.befall(mishap),
            Step::Later(effects, mishap) => self.looming.push((effects, mishap)),
            Step::Reload(rules) => {
                self.machine.rules = rules;
                self.send(Event::Reload(rules.policy()));
            }
            Step::Wait(span) => self.wait(span, false),
            Step::RunJob => _ = self.run_job(),
            Step::Reply => _ = self.reply(),
            Step::Stop => {
                self.send(Event::Stop);
                self.befall(Mishap::KillAgent);
            }
            // It goes by the journal, which may be that of an earlier config.
            Step::CloseLoans => {
                self.machine.is_unchecked = true;
                self.run_once(Mission::CloseLoans);
                self.machine.is_unchecked = false;
            }
        }
    }

    fn calm_down(&mut self) {
        self.looming.clear();
        (self.machine.writes_to_fail, self.machine.saves_to_fail) = (0, 0);
        self.machine.kernel.nodes.values_mut().for_each(|node| (node.memory, node.is_busy) = (0, false));
    }

    fn assert_settled(&self) {
        let (Machine { kernel, journal, rules, .. }, agent) = (&self.machine, self.agent.as_ref().unwrap());
        for (path, node) in &kernel.nodes {
            let rule = rules.of(path);
            for (knob, wanted) in Knob::all().filter_map(|knob| Some((knob, rule?.settled(knob)?))) {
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
                    .filter(|it| *it != default_of(Knob::CpuMax))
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
            assert!(rule.is_some() || is_made || follows || !agent.adapters.held.contains(&node.id), "{path} is held");
        }
        let is_alive = |id| kernel.path_of(id).is_ok();
        let mut kept = agent.adapters.held.iter().chain(&agent.adapters.tracked).chain(&kernel.watched);
        assert_eq!(kept.find(|id| !is_alive(**id)), None, "a dead cgroup is held, tracked or watched");
        assert_eq!(agent.engine.cgroups().len(), agent.adapters.held.len());
        let dead = journal.values().filter(|entry| !is_alive(entry.inode));
        assert!(dead.clone().count() <= 1 && dead.clone().all(|entry| !entry.unit_values.is_empty()), "{journal:#?}");
        assert_eq!(agent.engine.problems().next(), None);
    }

    fn assert_restored(&self) {
        let Machine { kernel, journal, .. } = &self.machine;
        for (path, node) in &kernel.nodes {
            for (knob, value) in &node.values {
                assert!(node.foreign.contains(&(*knob, *value)), "{path}: {knob} is left at {value}");
            }
        }
        for (knob, value) in kernel.units.values().flatten() {
            let is_foreign = kernel.foreign_properties.contains(&(*knob, *value)) || *value == default_of(*knob);
            assert!(is_foreign, "systemd is left with {knob} at {value}");
        }
        assert!(journal.values().all(|entry| entry.knobs.is_empty() && entry.unit_values.is_empty()), "{journal:#?}");
    }
}

fn rules() -> impl Strategy<Value = Rules> {
    let tenths = || select(&[3, 6, 15][..]);
    let cpu = prop_oneof![
        Just(Cpu::Unset),
        tenths().prop_map(Cpu::Strict),
        tenths().prop_map(Cpu::Bursting),
        tenths().prop_map(Cpu::Elastic),
        Just(Cpu::Inherit),
    ];
    let rule = (cpu, option::of(select(&MEMORY_MIB[..])), any::<bool>(), prop::bool::weighted(0.3));
    let rule = rule.prop_map(|(cpu, memory_mib, kill_to_fit, yields)| Rule { cpu, memory_mib, kill_to_fit, yields });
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
        1 => Just(Mishap::LoseNotices),
        1 => Just(Mishap::ReloadSystemd),
        2 => Just(Mishap::KillAgent),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => mishap().prop_map(Step::Now),
        4 => (0..40_u8, mishap()).prop_map(|(effects, mishap)| Step::Later(effects, mishap)),
        3 => rules().prop_map(Step::Reload),
        8 => select(&[1, 30, 300, 1500, 6000][..]).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        3 => Just(Step::RunJob),
        3 => Just(Step::Reply),
        1 => prop_oneof![Just(Step::Stop), Just(Step::CloseLoans)],
    ]
}

fn after(rules: Rules, steps: Vec<Step>) -> World {
    let mut world = World::new(rules);
    steps.into_iter().for_each(|step| world.take(step));
    world.calm_down();
    world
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
    Rules([None, Some(Rule { cpu, memory_mib, kill_to_fit: true, yields: false }), None, None], Pods::Unwatched)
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

#[test]
fn a_loan_is_recalled_returns_and_is_closed_however_the_agent_ends() {
    for ending in [Step::Stop, Step::CloseLoans] {
        let mut world = World::new(only(Cpu::Elastic(15), None));
        let quota = |world: &World| world.machine.kernel.nodes[&CgroupPath::new("apps/a")].values[&Knob::CpuMax];
        for (is_busy, expected) in [(true, 20_000), (false, 150_000)] {
            world.befall(Mishap::SetBusy("apps/a", is_busy));
            world.wait(Duration::from_secs(30), true);
            assert_eq!(quota(&world), Value::quota(expected, 100_000));
        }
        assert!(world.machine.decisions.iter().any(|decision| decision.reason == "harm"));
        world.take(ending);
        assert_eq!(quota(&world), Value::quota(20_000, 100_000));
    }
}

#[test]
fn a_lower_limit_stands_through_restarts_until_it_is_lifted() {
    let rule = Some(Rule { cpu: Cpu::Elastic(15), memory_mib: Some(512), kill_to_fit: false, yields: true });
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
        assert_eq!(value_after(Step::Now(Mishap::Write(path, knob, default_of(knob)))), ours);
    }
}
