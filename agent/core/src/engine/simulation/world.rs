//! A host, an agent on it, and all that can happen to them.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{from_value, json};

use super::{
    host::{Adapters, Simulated},
    machine::Machine,
    rules::{CONTAINER, PATHS, POD, Rules},
};
use crate::{
    engine::Engine,
    model::{CgroupPath, Handover, Kind, Knob, MIB, Override, Overrides, Time, Value},
    port::{Action, Event, Host, Mission, Notice, Relay, Setup},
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
    SlowDisk(bool),
    LoseNotices,
    ReloadSystemd,
    KillAgent,
}

#[derive(Clone, Debug)]
pub enum Step {
    Now(Mishap),
    /// After so many more calls.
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
    /// The next agent is told what this one knew.
    HandOver,
    /// What systemd runs after the agent, however that ended.
    CloseLoans,
}

pub struct Agent {
    pub engine: Engine,
    pub adapters: Adapters,
    /// An engine that hears of everything by way of JSON, as in a replay.
    replayer: Engine,
}

/// The name of each call that an engine made, with its answer.
struct Transcript(Time, VecDeque<(String, serde_json::Value)>);

impl Relay for Transcript {
    fn time(&self) -> Time {
        self.0
    }

    fn relay_action(&mut self, action: Action) {
        self.relay(&format!("{action:?}"), |_| ())
    }

    fn relay<T: DeserializeOwned>(&mut self, question: &str, _: impl FnOnce(&mut dyn Host) -> T) -> T {
        let (recorded, answer) = self.1.pop_front().expect("the replay makes no more calls");
        assert_eq!(question, recorded);
        from_value(answer).unwrap()
    }
}

/// A host on which the looming mishaps come between two calls.
struct Eventful<'a> {
    world: &'a mut World,
    adapters: &'a mut Adapters,
    transcript: Transcript,
}

/// Unwinds an engine that is killed in the middle of its work.
struct Killed;

impl Relay for Eventful<'_> {
    fn time(&self) -> Time {
        self.transcript.0
    }

    fn relay_action(&mut self, action: Action) {
        self.relay(&format!("{action:?}"), |host| host.act(action))
    }

    fn relay<T: Serialize>(&mut self, question: &str, ask: impl FnOnce(&mut dyn Host) -> T) -> T {
        let answer = ask(&mut Simulated { machine: &mut self.world.machine, adapters: self.adapters });
        self.transcript.1.push_back((question.to_owned(), json!(answer)));
        let due: Vec<_> = self.world.looming.extract_if(.., |(left, _)| *left == 0).collect();
        self.world.looming.iter_mut().for_each(|(left, _)| *left -= 1);
        let is_killed = due.iter().any(|(_, mishap)| matches!(mishap, Mishap::KillAgent));
        due.into_iter().for_each(|(_, mishap)| self.world.befall(mishap));
        if is_killed { resume_unwind(Box::new(Killed)) } else { answer }
    }
}

#[derive(Default)]
pub struct World {
    pub machine: Machine,
    pub agent: Option<Agent>,
    looming: Vec<(u8, Mishap)>,
    handover: Handover,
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
        self.befall(Mishap::KillAgent);
        let handover = std::mem::take(&mut self.handover);
        let (setup, mut adapters) = (Setup { mission, handover, ..self.setup() }, Adapters::new(self.machine.now));
        let start = |host: &mut dyn Host| Engine::start(setup.clone(), rules.policy(), host);
        let engines = self.live_and_replay(&mut adapters, start, start);
        self.agent = engines.map(|(engine, replayer)| Agent { engine, replayer, adapters });
    }

    fn send(&mut self, event: Event) {
        let Some(Agent { mut engine, mut replayer, mut adapters }) = self.agent.take() else { return };
        let copy = from_value(json!(event)).unwrap();
        let lives =
            self.live_and_replay(&mut adapters, |host| engine.handle(event, host), |host| replayer.handle(copy, host));
        self.agent = lives.map(|_| Agent { engine, replayer, adapters });
    }

    /// `None` if the agent is killed meanwhile.
    fn live_and_replay<T>(
        &mut self,
        adapters: &mut Adapters,
        live: impl FnOnce(&mut dyn Host) -> T,
        replay: impl FnOnce(&mut dyn Host) -> T,
    ) -> Option<(T, T)> {
        let transcript = Transcript(self.machine.now - adapters.started, VecDeque::new());
        let mut host = Eventful { world: self, adapters, transcript };
        let lived = match catch_unwind(AssertUnwindSafe(|| live(&mut host))) {
            Ok(lived) => lived,
            Err(cause) if cause.is::<Killed>() => return None,
            Err(panic) => resume_unwind(panic),
        };
        let replayed = replay(&mut host.transcript);
        assert_eq!(host.transcript.1.front(), None, "the replay left a call out");
        Some((lived, replayed))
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
            Mishap::SlowDisk(is) => machine.is_disk_slow = is,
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
            let timer = timer.map_or(Time::ZERO, |agent| agent.adapters.started + agent.engine.next_timer());
            self.machine.now = timer.min(end).max(self.machine.now + Duration::from_millis(5));
        }
    }

    fn run_job(&mut self) -> bool {
        let Some(agent) = self.agent.as_mut().filter(|agent| !agent.adapters.jobs.is_empty()) else { return false };
        let (job, is_wanted) = agent.adapters.jobs.remove(0);
        agent.adapters.replies.push_back(self.machine.run_job(job, is_wanted));
        true
    }

    fn reply(&mut self) -> bool {
        let reply = self.agent.as_mut().and_then(|agent| agent.adapters.next_reply());
        reply.map(|reply| self.send(reply)).is_some()
    }

    /// As a command does: its clock stands still, and it ends when its jobs have.
    pub fn run_once(&mut self, mission: Mission) {
        // Only `run` takes over.
        self.handover = Handover::default();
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
            Step::Later(calls, mishap) => self.looming.push((calls, mishap)),
            Step::Reload(rules) => {
                self.machine.rules = rules;
                self.send(Event::Reload(rules.policy()));
            }
            Step::Order(path, kind, span) => {
                let (since, until) = (self.machine.now, span.map(|span| self.machine.now + span));
                let order =
                    Override { kind, io_bytes_per_second: None, group: String::new(), title: None, since, until };
                self.machine.once_held.extend(kind.cores().map(|_| CgroupPath::new(path)));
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
            Step::HandOver => {
                self.handover = self.agent.as_ref().map(|agent| agent.engine.hand_over()).unwrap_or_default();
                self.befall(Mishap::KillAgent);
            }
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
