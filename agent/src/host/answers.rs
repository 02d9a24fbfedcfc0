//! Answers the engine's questions. Nothing is decided here.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use cgflex_core::{
    model::{
        CgroupError, CgroupPath, CgroupResult, Controller, CpuStat, Device, Entry, Id, Knob, MemoryStat, Problem, Time,
        Unit, UnitFiles, Usage, Values, layout,
    },
    port::*,
};

use super::{Linux, NOTE, cgroupfs::CgroupDir, disks, machine, title, unit_files};

impl Host for Linux {
    /// The running agent puts its clock in front of this.
    fn now(&self) -> Time {
        Time::ZERO
    }

    fn act(&mut self, action: Action) {
        self.perform(action);
    }

    fn identify(&mut self, path: &CgroupPath) -> CgroupResult<Id> {
        self.tree.open(path).map(|cgroup| cgroup.id)
    }

    fn search(&mut self, path: &CgroupPath) -> CgroupResult<Listing> {
        let cgroup = self.tree.open(path)?;
        let unwatched = self.watch(&cgroup);
        let (id, children) = (cgroup.id, self.tree.listing(&cgroup));
        Ok(Listing {
            id,
            children,
            owner: self.tree.owner_of(&cgroup),
            is_journalled: self.journal.knows(id),
            unwatched,
        })
    }

    fn open(&mut self, path: &CgroupPath) -> CgroupResult<Opened> {
        let cgroup = self.tree.open(path)?;
        let is_roots = |parent: CgroupPath| self.tree.open(&parent).map(|parent| self.tree.owner_of(&parent) == 0);
        let is_made_by_root = layout::container_digits(path).and(path.parent()).map_or(Ok(false), is_roots)?;
        let is_new = !self.open.contains_key(&cgroup.id);
        let entry = if is_new { self.journal.load(cgroup.id).map_err(CgroupError::Failed)? } else { None };
        entry.iter().for_each(|entry| self.journal.ensure_backup(entry, &cgroup));
        let (title, unwatched) = (title::of(path).filter(|_| is_new), self.watch(&cgroup));
        let opened = Opened { id: cgroup.id, entry, title, is_made_by_root, unwatched };
        self.open.entry(cgroup.id).or_insert_with(|| Arc::new(cgroup));
        Ok(opened)
    }

    fn create(&mut self, path: &CgroupPath) -> Created {
        let mut made = Vec::new();
        let mut missing = path.lineage().into_iter().skip_while(|path| self.tree.open(path).is_ok());
        let result = missing.try_for_each(|path| {
            self.tree.create(&path).map(|cgroup| made.extend(cgroup.map(|cgroup| (cgroup.path, cgroup.id))))
        });
        Created { made, failure: result.err().map(Into::into) }
    }

    fn take_notices(&mut self) -> Notices {
        self.watch.as_mut().map_or_else(Notices::default, |watch| watch.take(&self.tree))
    }

    fn read_journal(&mut self) -> (Vec<Entry>, Option<Problem>) {
        self.journal.load_all()
    }

    fn save(&mut self, entry: &Entry) -> Result<(), Problem> {
        self.journal.save(entry, self.open.get(&entry.inode).map(Arc::as_ref))
    }

    fn inspect(&mut self, id: Id, knobs: &[Knob], with_note: bool, with_cpus: bool) -> CgroupResult<Inspection> {
        let cgroup = self.dir(id)?;
        let cpus = with_cpus.then(|| self.tree.count_cpus(&cgroup.path)).flatten();
        Ok(Inspection { cpus, ..inspect(cgroup, knobs, with_note)? })
    }

    fn enable(&mut self, id: Id, controllers: &[Controller]) -> CgroupResult<()> {
        controllers.iter().try_for_each(|controller| self.tree.enable(&self.dir(id)?.path, *controller))
    }

    fn write(&mut self, id: Id, writes: &[Write], reread: &[Knob]) -> Written {
        Written {
            results: writes.iter().map(|one| write(self.dir(id)?, *one)).collect(),
            reread: self.dir(id).and_then(|cgroup| cgroup.knobs(reread)).unwrap_or_default(),
        }
    }

    fn unit_files(&mut self, path: &CgroupPath, unit: &Unit) -> Option<UnitFiles> {
        let Some(reader) = &self.unit_reader else { return Some(unit_files::read(unit)) };
        reader.ask(path, unit);
        None
    }

    fn runtime_properties(&mut self, unit: &Unit) -> Option<Values> {
        unit_files::runtime_properties(unit)
    }

    fn track(&mut self, id: Id) -> bool {
        self.probe.as_mut().is_none_or(|probe| probe.track(id))
    }

    fn read_probe(&mut self) -> Reading {
        self.probe.as_mut().map_or_else(Reading::default, |probe| probe.read())
    }

    fn read_totals(&mut self, known: &[(Id, Option<f64>)]) -> Totals {
        let cgroups = known.iter().filter_map(|(id, used)| Some((*id, totals(self.open.get(id)?, *used)?))).collect();
        Totals { cgroups, host: self.read_cpu_stat(&CgroupPath::root()).usage_seconds }
    }

    fn read_traffic(&mut self) -> Option<Vec<Traffic>> {
        self.probe.as_ref()?.read_traffic()
    }

    fn read_disk(&mut self, device: Device) -> Option<DiskStat> {
        disks::stat(device)
    }

    fn read_counters(&mut self, id: Id, wanted: bool, usual_bytes: RangeInclusive<u64>) -> CgroupResult<Counters> {
        let cgroup = self.dir(id)?;
        let (cpu, mut memory) = (cgroup.cpu_stat()?, cgroup.memory_stat()?);
        let wanted = wanted || memory.as_ref().is_some_and(|it| !usual_bytes.contains(&it.usage_bytes));
        let details = wanted.then(|| cgroup.details(memory.as_mut())).transpose()?;
        Ok(Counters { cpu, memory: memory.map(Arc::new), details: details.map(Arc::new) })
    }

    fn read_memory(&mut self, path: &CgroupPath) -> Option<MemoryStat> {
        self.peek(path, CgroupDir::memory_stat)
    }

    fn read_io_stall(&mut self, path: &CgroupPath) -> Option<f64> {
        self.peek(path, CgroupDir::io_stall_seconds)
    }

    fn read_cpu_stat(&mut self, path: &CgroupPath) -> CpuStat {
        self.peek(path, CgroupDir::cpu_stat)
    }

    fn read_knobs(&mut self, path: &CgroupPath, knobs: &[Knob]) -> Values {
        self.peek(path, |cgroup| cgroup.knobs(knobs))
    }

    fn read_oom_kills(&mut self, path: &CgroupPath) -> Option<(Id, u64)> {
        self.peek(path, |cgroup| Ok(Some((cgroup.id, cgroup.oom_kills().unwrap_or(0)))))
    }

    fn read_occupancy(&mut self, id: Id) -> Occupancy {
        let Ok(cgroup) = self.dir(id) else { return Occupancy::Empty };
        cgroup.keep_events_open();
        self.tree.occupancy(&cgroup.path)
    }

    fn read_vitals(&mut self) -> Vitals {
        machine::vitals(&self.tree)
    }

    fn find_realtime_task(&mut self, path: &CgroupPath) -> Option<String> {
        self.tree.find_realtime_task(path)
    }

    fn cpu_time(&mut self) -> Duration {
        machine::threads_cpu_time()
    }
}

impl Linux {
    fn dir(&self, id: Id) -> CgroupResult<&CgroupDir> {
        self.open.get(&id).map(Arc::as_ref).ok_or(CgroupError::Gone)
    }

    /// Reads from a cgroup that may not be open, or be there at all.
    fn peek<T: Default>(&self, path: &CgroupPath, read: impl FnOnce(&CgroupDir) -> CgroupResult<T>) -> T {
        if path.is_root() { read(&self.tree.root) } else { self.tree.open(path).and_then(|it| read(&it)) }
            .unwrap_or_default()
    }

    fn watch(&mut self, cgroup: &CgroupDir) -> Option<String> {
        self.watch.as_mut()?.add(cgroup, self.tree.owner_of(cgroup)).err().map(|errno| errno.to_string())
    }
}

fn inspect(cgroup: &CgroupDir, knobs: &[Knob], with_note: bool) -> CgroupResult<Inspection> {
    let values: Values = cgroup.knobs(knobs)?;
    let mut controllers_off = Vec::new();
    for controller in Controller::ALL {
        let mut its_knobs = knobs.iter().filter(|knob| knob.controller() == controller).peekable();
        let shows_no_knob = its_knobs.peek().is_some() && !its_knobs.any(|knob| values.contains_key(knob));
        if shows_no_knob && !cgroup.has_controller(controller)? {
            controllers_off.push(controller);
        }
    }
    Ok(Inspection { values, controllers_off, note: with_note.then(|| cgroup.note(NOTE)).flatten(), cpus: None })
}

fn write(cgroup: &CgroupDir, Write { change, condition }: Write) -> CgroupResult<bool> {
    let may_write = match condition {
        Condition::Always => true,
        Condition::Unchanged => cgroup.knob(change.knob)? == Some(change.from),
        Condition::MemoryAtMost(bytes) => cgroup.memory_usage()?.unwrap_or(0) <= bytes,
    };
    if may_write {
        cgroup.set(change.knob, change.to)?;
    }
    Ok(may_write)
}

/// `None` if its CPU time is still `known`.
fn totals(cgroup: &CgroupDir, known: Option<f64>) -> Option<Usage> {
    let stat = cgroup.cpu_stat().ok()?;
    let used = Some(stat.usage_seconds.unwrap_or(0.0)).filter(|used| known != Some(*used))?;
    let stalled = cgroup.cpu_stall_seconds().ok().flatten().unwrap_or(0.0);
    let throttled = stat.throttled_seconds.unwrap_or(0.0);
    Some(Usage { total: used, own: used, throttled, stalled, ..Usage::default() })
}
