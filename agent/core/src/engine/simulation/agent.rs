//! Stands in for the adapters of one agent, and checks each write against the config in force as it is made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    kernel::Kernel,
    rules::{Cpu, POD, RELAX, Rules, is_configured},
};
use crate::{
    engine::{Time, protocol::*},
    model::{
        Id, UNTRACKED,
        container::{Container, Identity},
        counters::CpuStat,
        entry::Entry,
        knob::{Change, Knob, Values},
        overrides::{Kind, Overrides},
        path::CgroupPath,
        problem::{CgroupError, CgroupResult, Problem},
        quantity::Bound,
        unit::Unit,
        unit_files::UnitFiles,
        value::Value,
        waits::Waits,
    },
    tuner::Delay,
};

/// All that outlives an agent.
#[derive(Default)]
pub struct Machine {
    pub now: Time,
    pub kernel: Kernel,
    pub journal: BTreeMap<Id, Entry>,
    pub rules: Rules,
    /// Those that have expired are among them.
    pub overrides: Overrides,
    pub writes_to_fail: u8,
    pub saves_to_fail: u8,
    /// Whether writes are let through whatever the rules say.
    pub is_unchecked: bool,
    /// How often agents have changed anything, or said anything.
    pub activity: usize,
    pub decisions: Vec<Decision>,
}

/// All that dies with it.
#[derive(Default)]
pub struct Adapters {
    pub held: BTreeSet<Id>,
    pub tracked: BTreeSet<Id>,
    /// The containers whose identities are owed to the engine.
    pub looked_up: BTreeSet<Id>,
    /// With whether each is still wanted.
    pub jobs: Vec<(Job, bool)>,
    pub last_reading: Time,
}

impl Adapters {
    pub fn identify_one(&mut self) -> Option<Event> {
        let known = Identity::Known(Arc::new(Container { pod: Some(Arc::default()), ..Container::default() }));
        self.looked_up.pop_first().map(|id| Event::Identified(id, known))
    }
}

fn fails(count: &mut u8) -> Result<(), Problem> {
    let Some(fewer) = count.checked_sub(1) else { return Ok(()) };
    *count = fewer;
    Err(Problem::new("it failed", "try again"))
}

impl Machine {
    pub fn perform(&mut self, adapters: &mut Adapters, effect: Effect) -> Option<Event> {
        let is_activity = matches!(
            effect,
            Effect::Ask(Question::Write { .. } | Question::Announce(_))
                | Effect::Start(_)
                | Effect::Save(_)
                | Effect::Log(Level::Warn | Level::Info, _)
        );
        self.activity += usize::from(is_activity);
        match effect {
            Effect::Ask(question) => return Some(Event::Answer(self.answer(adapters, question))),
            Effect::Start(job) => adapters.jobs.push((job, true)),
            Effect::EndGeneration(ended) => {
                adapters.jobs.iter_mut().for_each(|(job, is_wanted)| *is_wanted &= job.generation != ended)
            }
            Effect::Save(entry) => _ = self.save(entry),
            Effect::Forget(id) => _ = self.journal.remove(&id),
            Effect::Note(id, note) => self.kernel.nodes.get_mut(&self.kernel.path_of(id).ok()?)?.note = note,
            Effect::Close(id) => assert!(adapters.held.remove(&id), "{id} was not held"),
            Effect::Unwatch(id) => _ = self.kernel.watched.remove(&id),
            Effect::Track(id) => assert!(adapters.tracked.insert(id), "{id} was tracked already"),
            Effect::Untrack(id) => assert!(adapters.tracked.remove(&id), "{id} was not tracked"),
            Effect::Decided(decision) => self.decisions.push(decision),
            Effect::LookUp(id, _) => _ = adapters.looked_up.insert(id),
            Effect::WatchPods(_)
            | Effect::ConfigureProbe(..)
            | Effect::SetRoles(_)
            | Effect::Observed(..)
            | Effect::Ready(_)
            | Effect::Log(..) => {}
        }
        None
    }

    fn save(&mut self, entry: Entry) -> Result<(), Problem> {
        if entry.is_empty() {
            self.journal.remove(&entry.inode);
            return Ok(());
        }
        fails(&mut self.saves_to_fail).map(|()| _ = self.journal.insert(entry.inode, entry))
    }

    fn watch(&mut self, path: &CgroupPath) -> CgroupResult<Id> {
        self.kernel.id_at(path).inspect(|id| _ = self.kernel.watched.insert(*id))
    }

    fn read(&self, path: &CgroupPath, knobs: &[Knob]) -> Values {
        let node = self.kernel.nodes.get(path);
        knobs.iter().filter_map(|knob| Some((*knob, node?.values[knob]))).collect()
    }

    fn answer(&mut self, adapters: &mut Adapters, question: Question) -> Answer {
        match question {
            Question::Identify(path) => Answer::Identity(self.kernel.id_at(&path)),
            Question::Search(path) => Answer::Listing(self.watch(&path).map(|id| Listing {
                id,
                children: Ok(self.kernel.children(&path)),
                is_journalled: self.journal.contains_key(&id),
                unwatched: None,
            })),
            Question::Open(path) => Answer::Opened(self.watch(&path).map(|id| {
                let entry = adapters.held.insert(id).then(|| self.journal.get(&id).cloned()).flatten();
                Opened { id, entry, title: None, unwatched: None }
            })),
            Question::Create(path) => Answer::Created(Created { made: self.kernel.make(&path), failure: None }),
            Question::TakeNotices => {
                Answer::Notices(Notices { taken: std::mem::take(&mut self.kernel.notices), are_more_waiting: false })
            }
            Question::ReadJournal => Answer::Entries(self.journal.values().cloned().collect()),
            Question::Announce(entry) => Answer::Saved(self.save(entry)),
            Question::Inspect { id, knobs, with_note, .. } => Answer::Inspection(self.kernel.path_of(id).map(|path| {
                let note = self.kernel.nodes[&path].note.clone().filter(|_| with_note);
                Inspection { values: self.read(&path, &knobs), controllers_off: Vec::new(), note, cpus: None }
            })),
            Question::Write { id, writes, reread } => Answer::Written(Written {
                results: writes.into_iter().map(|write| self.write_if(id, write)).collect(),
                reread: self.kernel.path_of(id).map(|path| self.read(&path, &reread)).unwrap_or_default(),
            }),
            Question::ReadUnitFiles(unit) => Answer::UnitFiles(UnitFiles {
                runtime: self.kernel.units.get(&unit).cloned().unwrap_or_default(),
                ..UnitFiles::default()
            }),
            Question::ReadKnobs(wanted) => {
                Answer::Values(wanted.iter().map(|(path, knobs)| self.read(path, knobs)).collect())
            }
            Question::ReadProbe => Answer::Reading(self.read_probe(adapters)),
            Question::ReadCpuStats(paths) => Answer::CpuStats(vec![CpuStat::default(); paths.len()]),
            Question::ReadCounters { id, .. } => Answer::Counters(self.kernel.path_of(id).map(|_| Counters::default())),
            Question::ReadVitals => Answer::Vitals(Vitals::default()),
            Question::ReadCpuTime => Answer::CpuTime(Time::ZERO),
            Question::Enable(..)
            | Question::ReadTotals(_)
            | Question::ReadOomKills(_)
            | Question::FindRealtimeTask(_) => {
                unreachable!("this host has every controller and a probe, and counts nothing")
            }
        }
    }

    /// Busy cgroups use their quotas, and tasks with no rule wait behind them.
    fn read_probe(&self, adapters: &mut Adapters) -> Reading {
        let elapsed = (self.now - std::mem::replace(&mut adapters.last_reading, self.now)).as_secs_f64();
        let victims = Activity { id: UNTRACKED, run_seconds: 0.05 * elapsed, waits: Waits::default() };
        let mut reading = Reading { activity: vec![victims], ..Reading::default() };
        for node in self.kernel.nodes.values().filter(|node| node.is_busy && adapters.tracked.contains(&node.id)) {
            let run_seconds = node.values[&Knob::CpuMax].bandwidth().unwrap().cores().unwrap_or(2.0) * elapsed;
            let mut waits = Waits::default();
            waits.throttled.sum_ns = ((2.0 * elapsed - run_seconds) * 1e9) as u64;
            reading.activity.push(Activity { id: node.id, run_seconds, waits });
            reading.delays.push(Delay { victim: UNTRACKED, culprit: node.id, seconds: run_seconds / 2.0 });
        }
        reading
    }

    fn write_if(&mut self, id: Id, Write { change, condition }: Write) -> CgroupResult<bool> {
        let path = self.kernel.path_of(id)?;
        let may_write = match condition {
            Condition::Always => true,
            Condition::Unchanged => self.kernel.nodes[&path].values[&change.knob] == change.from,
            Condition::MemoryAtMost(bytes) => self.kernel.nodes[&path].memory <= bytes,
        };
        if may_write {
            fails(&mut self.writes_to_fail).map_err(CgroupError::Failed)?;
            self.check(&path, change.knob, change.to);
            self.kernel.write(&path, change.knob, change.to)?;
        }
        Ok(may_write)
    }

    pub fn run_job(&mut self, job: Job, is_wanted: bool) -> Event {
        let outcome = match (&job.work, self.kernel.path_of(job.id)) {
            _ if !is_wanted => Outcome::Dropped,
            (Work::Shrink { change, may_kill, .. }, Ok(path)) => self.shrink(&path, *change, *may_kill),
            (Work::Shrink { .. }, Err(gone)) => Outcome::Failed(gone.into()),
            (Work::TellUnit(_), _) if let Err(problem) = fails(&mut self.writes_to_fail) => Outcome::Failed(problem),
            (Work::TellUnit(change) | Work::ReleaseUnit(change), _) => {
                let path = self.kernel.nodes.keys().find(|path| Unit::of(path).as_ref() == Some(&change.unit));
                let told = change.values.iter().filter(|(knob, _)| !change.released.contains(knob));
                told.for_each(|(knob, value)| path.iter().for_each(|path| self.check(path, *knob, *value)));
                self.kernel.tell(change);
                Outcome::Done
            }
        };
        Event::Finished(job, outcome)
    }

    fn shrink(&mut self, path: &CgroupPath, Change { knob, from, to }: Change, may_kill: bool) -> Outcome {
        let node = &self.kernel.nodes[path];
        if Bound::At(node.memory) > to.bound() {
            if !may_kill {
                return Outcome::WouldKill { bytes_in_use: node.memory, has_reclaimed: false };
            }
            assert!(self.rules.of(path).is_some_and(|rule| rule.kill_to_fit), "the config no longer allows a kill");
        }
        if node.values[&knob] != from {
            return Outcome::Dropped;
        }
        self.check(path, knob, to);
        self.kernel.write(path, knob, to).map_or_else(|error| Outcome::Failed(error.into()), |()| Outcome::Done)
    }

    /// No quota is above its hard limit or its hold, no memory limit is that of an earlier config, and nothing is
    /// written under a pause.
    fn check(&self, path: &CgroupPath, knob: Knob, value: Value) {
        let foreign = || self.kernel.nodes[path].foreign.iter().filter(|it| it.0 == knob).map(|it| it.1);
        let rule = self.rules.of(path);
        let is_right = match (knob, rule.and_then(|rule| rule.settled(knob))) {
            (Knob::CpuMax, Some(limit)) => value.bound() <= limit.bound(),
            (Knob::CpuMax, None) if rule.is_some_and(|rule| rule.cpu == Cpu::Inherit) || path.as_str() == POD => {
                let relaxed = foreign().filter_map(|quota| quota.bound().amount()).max().unwrap_or(0) * RELAX;
                value.bound() <= Bound::At(relaxed) || foreign().any(|original| original == value)
            }
            // A stopgap is no round figure, unlike any limit of a config.
            (Knob::MemoryMax, Some(limit)) => value == limit || (limit.is_below(value) && !is_configured(value)),
            // A unit's new cgroup gets the originals of its last.
            (Knob::CpuMax | Knob::MemoryMax, None) => foreign().any(|original| original == value),
            _ => true,
        };
        let is_within = |hold: Option<Kind>| Some(value.bound() <= Bound::At(hold?.cores()?.of(100_000)));
        let standing = self.overrides.clone().unexpired(self.now).of(path);
        let is_right = match (knob, rule.and_then(|rule| rule.settled(knob))) {
            // What a pod has borrowed goes back at a stop, paused or not.
            _ if standing == Some(Kind::Pause) => is_right && path.as_str().starts_with(POD),
            (Knob::CpuMax, Some(_)) => is_right && is_within(standing) != Some(false),
            (Knob::CpuMax, None) => is_right || is_within(self.overrides.of(path)) == Some(true),
            _ => is_right,
        };
        assert!(is_right || self.is_unchecked, "{path}: {knob} is set to {value} under {rule:?}");
    }
}
