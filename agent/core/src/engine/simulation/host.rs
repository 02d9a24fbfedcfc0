//! The simulated machine, as one agent sees it.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use super::machine::Machine;
use crate::{
    model::{
        CgroupPath, CgroupResult, Container, Controller, CpuStat, Delay, Device, Entry, Id, Identity, Knob, MemoryStat,
        Problem, Time, UNTRACKED, Unit, UnitFiles, Values, Waits,
    },
    port::*,
};

/// All that dies with an agent.
#[derive(Default)]
pub struct Adapters {
    pub started: Time,
    pub open: BTreeSet<Id>,
    pub tracked: BTreeSet<Id>,
    /// With whether each is still wanted.
    pub jobs: Vec<(Job, bool)>,
    /// The ends of jobs and the files of units, on their way to the engine.
    pub replies: VecDeque<Event>,
    /// The containers whose identities are owed to the engine.
    looked_up: BTreeSet<Id>,
    last_reading: Time,
}

impl Adapters {
    pub fn new(now: Time) -> Self {
        Self { started: now, last_reading: now, ..Self::default() }
    }

    pub fn next_reply(&mut self) -> Option<Event> {
        let known = Identity::Known(Arc::new(Container { pod: Some(Arc::default()), ..Container::default() }));
        self.replies.pop_front().or_else(|| self.looked_up.pop_first().map(|id| Event::Identified(id, known)))
    }
}

pub struct Simulated<'a> {
    pub machine: &'a mut Machine,
    pub adapters: &'a mut Adapters,
}

impl Host for Simulated<'_> {
    fn now(&self) -> Time {
        self.machine.now - self.adapters.started
    }

    fn act(&mut self, action: Action) {
        let Self { machine, adapters } = self;
        let is_activity = matches!(action, Action::Start(_) | Action::Log(Level::Warn | Level::Info, _));
        machine.activity += usize::from(is_activity);
        match action {
            Action::Start(job) => adapters.jobs.push((job, true)),
            Action::EndGeneration(ended) => {
                adapters.jobs.iter_mut().for_each(|(job, is_wanted)| *is_wanted &= job.generation != ended)
            }
            Action::Save(entry) => _ = self.save(&entry),
            Action::Forget(id) => _ = machine.journal.remove(&id),
            Action::Note(id, note) => {
                machine.kernel.nodes.values_mut().filter(|node| node.id == id).for_each(|node| node.note = note.clone())
            }
            Action::Close(id) => assert!(adapters.open.remove(&id), "{id} was not open"),
            Action::Unwatch(id) => _ = machine.kernel.watched.remove(&id),
            Action::Untrack(id) => assert!(adapters.tracked.remove(&id), "{id} was not tracked"),
            Action::Decided(decision) => machine.decisions.push(decision),
            Action::LookUp(id, _) => _ = adapters.looked_up.insert(id),
            _ => {}
        }
    }

    fn identify(&mut self, path: &CgroupPath) -> CgroupResult<Id> {
        self.machine.kernel.id_at(path)
    }

    fn search(&mut self, path: &CgroupPath) -> CgroupResult<Listing> {
        let (id, children) = (self.machine.watch(path)?, Ok(self.machine.kernel.children(path)));
        Ok(Listing { id, children, owner: 0, is_journalled: self.machine.journal.contains_key(&id), unwatched: None })
    }

    fn open(&mut self, path: &CgroupPath) -> CgroupResult<Opened> {
        let id = self.machine.watch(path)?;
        let entry = self.adapters.open.insert(id).then(|| self.machine.journal.get(&id).cloned()).flatten();
        Ok(Opened { id, entry, is_made_by_root: true, title: None, unwatched: None })
    }

    fn create(&mut self, path: &CgroupPath) -> Created {
        Created { made: self.machine.kernel.make(path), failure: None }
    }

    fn take_notices(&mut self) -> Notices {
        Notices { taken: std::mem::take(&mut self.machine.kernel.notices), are_more_waiting: false }
    }

    fn read_journal(&mut self) -> (Vec<Entry>, Option<Problem>) {
        (self.machine.journal.values().cloned().collect(), None)
    }

    fn save(&mut self, entry: &Entry) -> Result<(), Problem> {
        self.machine.activity += 1;
        self.machine.save(entry.clone())
    }

    fn track(&mut self, id: Id) -> bool {
        assert!(self.adapters.tracked.insert(id), "{id} was tracked already");
        true
    }

    fn inspect(&mut self, id: Id, knobs: &[Knob], with_note: bool, _: bool) -> CgroupResult<Inspection> {
        let path = self.machine.kernel.path_of(id)?;
        let note = self.machine.kernel.nodes[&path].note.clone().filter(|_| with_note);
        Ok(Inspection { values: self.machine.read(&path, knobs), controllers_off: Vec::new(), note, cpus: None })
    }

    fn write(&mut self, id: Id, writes: &[Write], reread: &[Knob]) -> Written {
        self.machine.activity += 1;
        Written {
            results: writes.iter().map(|write| self.machine.write_if(id, *write)).collect(),
            reread: self.machine.kernel.path_of(id).map(|path| self.machine.read(&path, reread)).unwrap_or_default(),
        }
    }

    fn unit_files(&mut self, path: &CgroupPath, unit: &Unit) -> Option<UnitFiles> {
        let files = UnitFiles { runtime: self.runtime_properties(unit)?, is_whole: true, ..UnitFiles::default() };
        if self.machine.is_disk_slow {
            self.adapters.replies.push_back(Event::UnitRead(path.clone(), files));
            return None;
        }
        Some(files)
    }

    fn runtime_properties(&mut self, unit: &Unit) -> Option<Values> {
        Some(self.machine.kernel.units.get(unit).cloned().unwrap_or_default())
    }

    fn read_knobs(&mut self, path: &CgroupPath, knobs: &[Knob]) -> Values {
        self.machine.read(path, knobs)
    }

    /// Busy cgroups use their quotas, and tasks with no rule wait behind them.
    fn read_probe(&mut self) -> Reading {
        let Self { machine, adapters } = self;
        let elapsed = (machine.now - std::mem::replace(&mut adapters.last_reading, machine.now)).as_secs_f64();
        let (run_seconds, rested_seconds) = (0.05 * elapsed, 0.05 * elapsed);
        let victims = Activity { id: UNTRACKED, run_seconds, rested_seconds, ..Activity::default() };
        let mut reading = Reading { activity: vec![victims], ..Reading::default() };
        for node in machine.kernel.nodes.values().filter(|node| node.is_busy && adapters.tracked.contains(&node.id)) {
            let run_seconds = node.values[&Knob::CpuMax].bandwidth().unwrap().cores().unwrap_or(2.0) * elapsed;
            let mut waits = Waits::default();
            waits.throttled.sum_ns = ((2.0 * elapsed - run_seconds) * 1e9) as u64;
            reading.activity.push(Activity { id: node.id, run_seconds, waits, ..Activity::default() });
            reading.activity[0].waits.contention.sum_ns += (run_seconds / 2.0 * 1e9) as u64;
            reading.delays.push(Delay { victim: UNTRACKED, culprit: node.id, seconds: run_seconds / 2.0 });
        }
        reading
    }

    fn read_traffic(&mut self) -> Option<Vec<Traffic>> {
        Some(Vec::new())
    }

    fn read_disk(&mut self, _: Device) -> Option<DiskStat> {
        unreachable!("this host has no disk")
    }

    fn read_io_stall(&mut self, _: &CgroupPath) -> Option<f64> {
        None
    }

    fn read_memory(&mut self, _: &CgroupPath) -> Option<MemoryStat> {
        unreachable!("nothing waits for memory here")
    }

    fn read_counters(&mut self, id: Id, _: bool, _: std::ops::RangeInclusive<u64>) -> CgroupResult<Counters> {
        self.machine.kernel.path_of(id).map(|_| Counters::default())
    }

    fn read_cpu_stat(&mut self, _: &CgroupPath) -> CpuStat {
        CpuStat::default()
    }

    fn read_occupancy(&mut self, _: Id) -> Occupancy {
        Occupancy::Since(None)
    }

    fn read_vitals(&mut self) -> Vitals {
        Vitals::default()
    }

    fn cpu_time(&mut self) -> Time {
        Time::ZERO
    }

    fn enable(&mut self, _: Id, _: &[Controller]) -> CgroupResult<()> {
        unreachable!("this host has every controller")
    }

    fn read_totals(&mut self, _: &[(Id, Option<f64>)]) -> Totals {
        unreachable!("this host has a probe")
    }

    fn read_oom_kills(&mut self, _: &CgroupPath) -> Option<(Id, u64)> {
        unreachable!("this host counts no kills")
    }

    fn find_realtime_task(&mut self, _: &CgroupPath) -> Option<String> {
        unreachable!("this host counts no CPU time")
    }
}
