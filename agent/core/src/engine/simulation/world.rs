//! A host, an agent on it, and all that can happen to them.

use std::{collections::VecDeque, time::Duration};

use super::{
    agent::{Adapters, Machine},
    rules::{CONTAINER, PATHS, POD, Rules},
};
use crate::{
    engine::{
        Engine, Time,
        protocol::{Effect, Event, Mission, Notice, Setup},
    },
    model::{
        knob::Knob,
        overrides::{Kind, Override, Overrides},
        path::CgroupPath,
        quantity::MIB,
        value::Value,
    },
};

/// Longer than any retry, truce or wait for a loan's return.
pub const SETTLING: Duration = Duration::from_secs(400);

/// What can befall the host at any moment, even between a question and the next.
#[derive(Clone, Debug)]
pub enum Mishap {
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
pub enum Step {
    Now(Mishap),
    /// After so many more effects.
    Later(u8, Mishap),
    Reload(Rules),
    /// For so long, if not until it is resumed.
    Order(&'static str, Kind, Option<Duration>),
    Resume,
    Wait(Duration),
    /// The oldest job runs, and its reply is held back.
    RunJob,
    Reply,
    Stop,
    /// What systemd runs after the agent, however that ended.
    CloseLoans,
}

pub struct Agent {
    pub engine: Engine,
    pub adapters: Adapters,
    started: Time,
    replies: VecDeque<Event>,
    /// An engine that hears of every event by way of JSON, as in a replay.
    replayer: Engine,
}

#[derive(Default)]
pub struct World {
    pub machine: Machine,
    pub agent: Option<Agent>,
    looming: Vec<(u8, Mishap)>,
}

impl World {
    pub fn new(rules: Rules) -> Self {
        let mut world = Self::default();
        world.machine.rules = rules;
        world.machine.kernel.make_one(CgroupPath::root());
        PATHS.iter().filter(|path| !path.starts_with("made")).for_each(|path| world.befall(Mishap::Make(path)));
        for path in [POD, CONTAINER] {
            world.befall(Mishap::Write(path, Knob::CpuMax, Value::quota(17_000, 100_000)));
        }
        world
    }

    pub fn setup(&self) -> Setup {
        let (started, overrides) = (self.machine.now, self.machine.overrides.clone());
        Setup { has_probe: true, has_systemd: true, most_cgroups: 100, started, overrides, ..Setup::default() }
    }

    fn start(&mut self, mission: Mission, rules: Rules) {
        let setup = Setup { mission, ..self.setup() };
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

    pub fn befall(&mut self, mishap: Mishap) {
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
    pub fn wait(&mut self, span: Duration, is_prompt: bool) {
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
        let reply =
            self.agent.as_mut().and_then(|agent| agent.replies.pop_front().or_else(|| agent.adapters.identify_one()));
        reply.map(|reply| self.send(reply)).is_some()
    }

    /// As a command does: its clock stands still, and it ends when its jobs have.
    pub fn run_once(&mut self, mission: Mission) {
        self.start(mission, Rules::default());
        self.send(Event::Timer);
        while self.run_job() | self.reply() {
            self.send(Event::Timer);
        }
        self.befall(Mishap::KillAgent);
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Now(mishap) => self.befall(mishap),
            Step::Later(effects, mishap) => self.looming.push((effects, mishap)),
            Step::Reload(rules) => {
                self.machine.rules = rules;
                self.send(Event::Reload(rules.policy()));
            }
            Step::Order(path, kind, span) => {
                let (since, until) = (self.machine.now, span.map(|span| self.machine.now + span));
                let order = Override { kind, group: String::new(), title: None, since, until };
                self.machine.overrides.0.insert(CgroupPath::new(path), order);
                self.send(Event::Overridden(self.machine.overrides.clone().unexpired(since)));
            }
            Step::Resume => {
                self.machine.overrides.0.clear();
                self.send(Event::Overridden(Overrides::default()));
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

    pub fn calm_down(&mut self) {
        self.looming.clear();
        (self.machine.writes_to_fail, self.machine.saves_to_fail) = (0, 0);
        self.machine.kernel.nodes.values_mut().for_each(|node| (node.memory, node.is_busy) = (0, false));
    }
}

pub fn after(rules: Rules, steps: Vec<Step>) -> World {
    let mut world = World::new(rules);
    steps.into_iter().for_each(|step| world.take(step));
    world.calm_down();
    world
}
