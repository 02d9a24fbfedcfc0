//! Every decision that cgflex makes, as one pure state machine: [`Engine::handle`] takes the time and an event,
//! and gives the effects to perform. `run`, `exec`, `restore` and `replay` all drive it.
//!
//! The engine works through an agenda of [`Task`]s, one at a time. A task that needs something from the host asks
//! one question, and says what to do with the answer. Nothing else starts until that answer has come, so a task
//! sees no change in the engine's state that it did not make. Work that can block for long is a job instead. The
//! engine carries on while a job runs, and ends the job's generation if it no longer wants the result.
//!
//! For example, when someone makes `/apps/api` and a rule matches it:
//!
//! | Event | Effects | Module |
//! |---|---|---|
//! | `NoticesWaiting`, `Timer` | ask `TakeNotices` | [`discovery`] |
//! | it was created | ask `Open` | |
//! | its inode | `Track`, ask `Inspect` | [`pass`] |
//! | `cpu.max` is `max 100000` | ask `Announce`, with that as the original | [`ledger`] |
//! | saved | ask `Write` | |
//! | written | `Decided`, and for a unit a job that tells systemd | [`systemd`] |

mod assigning;
mod budget;
pub mod cgroup;
mod conflict;
mod creating;
pub mod culprits;
mod decisions;
mod discovery;
mod escapes;
mod fight;
mod followers;
pub mod history;
mod inherit;
mod ledger;
mod measuring;
pub mod meter;
mod naming;
mod newcomers;
mod oom;
mod order;
mod outbox;
mod overriding;
mod pass;
mod plan;
pub mod preview;
pub mod profile;
pub mod protocol;
mod remembering;
mod sampling;
mod schedule;
mod shrinking;
#[cfg(test)]
mod simulation;
mod stopped_units;
mod systemd;
mod table;
mod throttlers;
mod totals;
mod unit_plan;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use budget::{Budget, Chore};
use discovery::Discovery;
use measuring::HostFigures;
use naming::Outages;
use newcomers::Newcomers;
use oom::OomKills;
use order::Purpose;
use outbox::Outbox;
use protocol::{Answer, Effect, Event, Job, Mission, Opened, Outcome, Question, Setup, Work};
use rustc_hash::FxHashSet;
use sampling::Sampling;
use schedule::Schedule;
use stopped_units::StoppedUnits;
pub use table::Cgroups;

use crate::{
    model::{Id, entry::Entry, overrides::Overrides, path::CgroupPath, problem::Problem},
    spec::policy::Policy,
    tuner::Tuner,
};

/// Since the engine started.
pub type Time = Duration;

pub const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
/// How long a backlog of cgroups may keep the tuner waiting.
const SLICE: Duration = Duration::from_millis(10);

/// How the engine came to know of a cgroup.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    Found,
    /// Someone else has just made it.
    Born,
    /// cgflex has just made it.
    Made,
}

enum Task {
    /// Events from outside wait their turn like any task.
    Event(Box<Event>),
    Sample,
    FinishSample,
    TakeNotices,
    Tick,
    Rescan,
    FinishRescan,
    ReadJournal,
    Recover(Box<Entry>),
    Create(CgroupPath),
    Scan(CgroupPath, Arrival),
    Adopt(CgroupPath, Arrival),
    Admit(CgroupPath, Arrival, Box<Opened>),
    Follow(CgroupPath),
    CheckRemoval(CgroupPath),
    Retire(Box<Entry>),
    ReviewStoppedUnits,
    ReviewStoppedUnit(CgroupPath),
    AddUpIfAffordable,
    AddUp,
    MeasureHost(Option<Duration>),
    MeasureSome,
    /// Reads counters until this time.
    Measure(Time),
    WelcomeSome,
    /// Takes up new cgroups until this time.
    Welcome(Time),
    /// Charges a chore with the CPU time since the last such task.
    Charge(Option<Chore>),
    BeginFirstPass,
    Pass(Id, Purpose),
    /// Passes over the cgroups that are due, until this time. `None` once it is up.
    PassDue(Option<Time>),
}

/// The engine's surroundings, real or simulated.
pub trait Driver {
    /// Called just before the engine hears of an event.
    fn time_of(&mut self, event: &Event) -> Time;
    /// Gives the event that follows at once from an effect, if any does.
    fn perform(&mut self, effect: Effect) -> Option<Event>;
}

type Continuation = Box<dyn FnOnce(&mut Engine, Answer)>;

pub struct Engine {
    setup: Setup,
    policy: Arc<Policy>,
    overrides: Overrides,
    now: Time,
    agenda: VecDeque<Task>,
    /// What to do with the answer to the open question.
    continuation: Option<Continuation>,
    out: Outbox,
    cgroups: Cgroups,
    tuner: Tuner,
    schedule: Schedule,
    discovery: Discovery,
    newcomers: Newcomers,
    budget: Budget,
    oom: OomKills,
    outages: Outages,
    stopped_units: StoppedUnits,
    sampling: Sampling,
    host: HostFigures,
    /// Since when there have been cgroups that are yet to be tried under the config in force.
    first_pass: Option<Time>,
}

impl Engine {
    /// It begins to put `policy` in force at its first event.
    pub fn new(setup: Setup, policy: Arc<Policy>) -> Self {
        let mut engine = Self {
            out: Outbox::new(setup.dry_run),
            overrides: setup.overrides.clone().unexpired(setup.started),
            setup,
            policy: policy.clone(),
            now: Time::ZERO,
            agenda: VecDeque::new(),
            continuation: None,
            cgroups: Cgroups::default(),
            tuner: Tuner::default(),
            schedule: Schedule::default(),
            discovery: Discovery::default(),
            newcomers: Newcomers::default(),
            budget: Budget::default(),
            oom: OomKills::default(),
            outages: Outages::new(),
            stopped_units: StoppedUnits::default(),
            sampling: Sampling::default(),
            host: HostFigures::default(),
            first_pass: None,
        };
        engine.put_in_force(policy);
        engine
    }

    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        self.now = self.now.max(now);
        match event {
            Event::Answer(_) | Event::Untracked(_) => self.take_in(event),
            _ => self.agenda.push_back(Task::Event(Box::new(event))),
        }
        while self.continuation.is_none()
            && let Some(task) = self.agenda.pop_front()
        {
            self.start(task);
        }
        self.out.take()
    }

    /// Handles an event, and then each that follows from the effects, until no question is open.
    pub fn drive(&mut self, event: Event, driver: &mut impl Driver) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let effects = self.handle(driver.time_of(&event), event);
            events.extend(effects.into_iter().filter_map(|effect| driver.perform(effect)));
        }
    }

    /// When [`Event::Timer`] is next needed, if no other event comes first.
    pub fn next_timer(&self) -> Time {
        let others =
            [self.sampling.due, self.schedule.next(), self.notices_due(), self.newcomers_due(), self.readings_due()];
        others.into_iter().chain([self.expiry_due()]).flatten().fold(self.host.last_tick + TICK, Time::min)
    }

    fn take_in(&mut self, event: Event) {
        match event {
            Event::Answer(answer) => {
                if let Some(then) = self.continuation.take() {
                    then(self, answer);
                }
            }
            Event::Reload(policy) => self.put_in_force(policy),
            Event::Overridden(overrides) => self.set_overrides(overrides),
            Event::Timer => self.do_what_is_due(),
            Event::Alarm => self.sampling.sample_within(self.tuner.alarm_gap()),
            Event::NoticesWaiting => self.discovery.are_notices_waiting = true,
            Event::JournalLost => self
                .cgroups
                .iter()
                .map(|it| &it.ledger.entry)
                .chain(self.stopped_units.entries())
                .for_each(|entry| self.out.push(Effect::Save(entry.clone()))),
            Event::Untracked(id) => self.note_untracked(id),
            Event::Identified(id, identity) => self.note_identity(id, identity),
            Event::SourceChanged(source, problem) => self.note_source(source, problem),
            Event::Finished(job, outcome) => self.finish_job(job, outcome),
            Event::Stop => self.close_loans(),
        }
    }

    fn start(&mut self, task: Task) {
        match task {
            Task::Event(event) => self.take_in(*event),
            Task::Sample => self.sample(),
            Task::TakeNotices => self.take_notices(),
            Task::Tick => self.tick(),
            Task::Rescan => self.rescan(),
            Task::FinishRescan => self.finish_rescan(),
            Task::ReadJournal => self.read_journal(),
            Task::Recover(entry) => self.recover(*entry),
            Task::Create(path) => self.create(path),
            Task::Scan(path, arrival) => self.scan(path, arrival),
            Task::Adopt(path, arrival) => self.adopt(path, arrival),
            Task::Admit(path, arrival, opened) => self.admit(path, arrival, *opened),
            Task::Follow(path) => self.follow(path),
            Task::CheckRemoval(path) => self.check_removal(path),
            Task::Retire(entry) => self.retire(*entry),
            Task::ReviewStoppedUnits => self.review_stopped_units(),
            Task::ReviewStoppedUnit(path) => self.review_stopped_unit(path),
            Task::AddUpIfAffordable => self.add_up_if_affordable(),
            Task::AddUp => self.add_up(),
            Task::MeasureHost(elapsed) => self.measure_host(elapsed),
            Task::MeasureSome => self.measure_some(),
            Task::Measure(until) => self.measure_until(until),
            Task::WelcomeSome => self.welcome_some(),
            Task::Welcome(until) => self.welcome(until),
            Task::Charge(chore) => self.charge(chore),
            Task::BeginFirstPass => self.first_pass = Some(self.now),
            Task::Pass(id, purpose) => self.pass(id, purpose),
            Task::PassDue(until) => self.pass_due(until),
            Task::FinishSample => self.finish_sample(),
        }
    }

    /// Puts tasks ahead of all others, in the order given.
    fn do_next(&mut self, tasks: impl IntoIterator<Item = Task, IntoIter: DoubleEndedIterator>) {
        tasks.into_iter().rev().for_each(|task| self.agenda.push_front(task));
    }

    /// Must be the last thing that a task does. `T` is the type of the question's answer.
    fn ask<T: TryFrom<Answer>>(&mut self, question: Question, then: impl FnOnce(&mut Self, T) + 'static) {
        debug_assert!(self.continuation.is_none(), "{question:?} was asked before the last answer came");
        self.out.push(Effect::Ask(question));
        self.continuation = Some(Box::new(|engine, answer| match T::try_from(answer) {
            Ok(answer) => then(engine, answer),
            Err(_) => engine.out.warn("an answer did not fit its question, so a task was left undone".to_owned()),
        }));
    }

    fn put_in_force(&mut self, policy: Arc<Policy>) {
        self.tuner.set_tuning(policy.config.tuning);
        self.out.push(Effect::ConfigureProbe(policy.config.tuning));
        self.out.forget_warnings();
        let names: FxHashSet<_> = policy.config.rules.iter().map(|rule| &rule.name).collect();
        self.oom.by_rule.retain(|name, _| names.contains(name));
        self.oom.needs_baseline = true;
        self.policy = policy;
        self.consult_sources();
        // This comes before any question, so that a job of the old config is stopped at once.
        self.assign_all();
        let mut tasks = match &self.setup.mission {
            Mission::Enforce => vec![Task::ReadJournal, Task::Rescan],
            Mission::CloseLoans => vec![Task::ReadJournal, Task::FinishRescan],
            Mission::Launch { path, create, .. } => {
                let adoptions = path.lineage().into_iter().map(|path| Task::Adopt(path, Arrival::Found));
                create.then(|| Task::Create(path.clone())).into_iter().chain(adoptions).collect()
            }
        };
        self.host.are_totals_stale = true;
        tasks.extend([Task::AddUp, Task::MeasureHost(None), Task::BeginFirstPass]);
        self.do_next(tasks);
    }

    fn do_what_is_due(&mut self) {
        self.expire_overrides();
        let is_due = |at: Option<Time>| at.is_some_and(|at| at <= self.now);
        let ticks = self.now >= self.host.last_tick + TICK;
        let tasks = [
            (ticks || is_due(self.sampling.due)).then_some(Task::Sample),
            // A tick must know which cgroups have gone, to count their OOM kills.
            (ticks || is_due(self.notices_due())).then_some(Task::TakeNotices),
            ticks.then_some(Task::Tick),
            Some(Task::PassDue(Some(self.now + SLICE))),
            Some(Task::WelcomeSome),
            Some(Task::MeasureSome),
        ];
        // A preview's clock stands still, so no tick adds up what its passes have learned.
        let second_round = self.setup.is_preview.then_some([Task::AddUp, Task::PassDue(Some(self.now))]);
        self.do_next(tasks.into_iter().flatten().chain(second_round.into_iter().flatten()));
    }

    fn tick(&mut self) {
        let elapsed = self.now - std::mem::replace(&mut self.host.last_tick, self.now);
        self.host.ticks += 1;
        self.out.tick(self.now);
        let mut tasks = self.discovery_chores();
        tasks.extend([Task::MeasureHost(Some(elapsed)), Task::AddUpIfAffordable]);
        self.do_next(tasks);
    }

    fn pass_due(&mut self, until: Option<Time>) {
        if let Some(until) = until
            && let Some(id) = self.schedule.take_due(self.now)
        {
            // One pass is made however late it is, so that a backlog always shrinks.
            let rest = Task::PassDue(Some(until).filter(|until| self.now <= *until));
            return self.do_next([Task::Pass(id, Purpose::Routine), rest]);
        }
        if self.first_pass.take_if(|began| self.schedule.next().is_none_or(|next| next > *began)).is_some() {
            self.send_roles();
            self.out.push(Effect::Ready(self.cgroups.iter().filter(|cgroup| cgroup.rule.is_some()).count()));
        }
    }

    /// The more cgroups wait, the longer, so that a fault which they all share does not take a CPU.
    fn retry_later(&mut self, id: Id) {
        self.schedule.add(id, self.now + RETRY.max(SLICE * self.schedule.len() as u32));
    }

    fn finish_job(&mut self, job: Job, outcome: Outcome) {
        match job.work {
            Work::Shrink { change, .. } => self.finish_shrink(job.id, job.generation, change, outcome),
            Work::TellUnit(change) => self.finish_telling_unit(job.id, &change, outcome),
            Work::ReleaseUnit(_) => self.finish_release(job.id, job.generation, &outcome),
        }
    }

    /// With nobody left to recall a loan, none stays open and no weight stays lowered.
    fn close_loans(&mut self) {
        let tuned = self.cgroups.iter().filter(|it| it.spec.terms.is_some() || it.follows || it.goes_back_at_stop());
        let passes: Vec<_> = tuned.map(|cgroup| Task::Pass(cgroup.id, Purpose::Stopping)).collect();
        self.do_next(passes);
    }
}

/// What reports and commands may look at.
impl Engine {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    pub fn tuner(&self) -> &Tuner {
        &self.tuner
    }

    pub fn host(&self) -> &HostFigures {
        &self.host
    }

    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn oom_kills(&self) -> &OomKills {
        &self.oom
    }

    pub fn outages(&self) -> &Outages {
        &self.outages
    }

    pub fn is_ready(&self) -> bool {
        self.first_pass.is_none()
    }

    /// All that keeps a cgroup from its spec now.
    pub fn problems(&self) -> impl Iterator<Item = (&CgroupPath, &Problem)> {
        let of_cgroups = self.cgroups.iter().flat_map(|cgroup| {
            cgroup.problems().iter().chain(cgroup.unit.failure()).map(|problem| (&cgroup.path, problem))
        });
        self.discovery.uncreated.iter().chain(&self.discovery.missed).chain(of_cgroups)
    }
}
