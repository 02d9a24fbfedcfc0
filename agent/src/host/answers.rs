//! Answers the engine's questions. Nothing is decided here.

use std::{collections::hash_map, sync::Arc};

use cgflex_core::{
    engine::protocol::{
        Answer, Condition, Counters, Created, Inspection, Listing, Notices, Opened, Question, Reading, Totals, Write,
        Written,
    },
    model::{
        Id,
        knob::{Controller, Knob, Values},
        path::CgroupPath,
        problem::{CgroupError, CgroupResult},
    },
    tuner::Usage,
};

use super::{Host, NOTE, cgroupfs::Cgroup, machine, title, unit_files};

impl Host {
    pub(super) fn answer(&mut self, question: Question) -> Answer {
        match question {
            Question::Identify(path) => Answer::Identity(self.tree.open(&path).map(|cgroup| cgroup.id)),
            Question::Search(path) => Answer::Listing(self.search(&path)),
            Question::Open(path) => Answer::Opened(self.open(&path)),
            Question::Create(path) => Answer::Created(self.create(&path)),
            Question::TakeNotices => Answer::Notices(self.watch.as_ref().map_or_else(Notices::default, |it| it.take())),
            Question::ReadJournal => Answer::Entries(self.journal.load_all()),
            Question::Announce(entry) => Answer::Saved(self.journal.save(&entry)),
            Question::Inspect { id, knobs, with_note, with_cpus } => {
                Answer::Inspection(self.held(id).and_then(|cgroup| {
                    let cpus = with_cpus.then(|| self.tree.count_cpus(&cgroup.path)).flatten();
                    Ok(Inspection { cpus, ..inspect(cgroup, &knobs, with_note)? })
                }))
            }
            Question::Enable(id, controllers) => Answer::Enabled(self.held(id).and_then(|cgroup| {
                controllers.into_iter().try_for_each(|controller| self.tree.enable(&cgroup.path, controller))
            })),
            Question::Write { id, writes, reread } => Answer::Written(Written {
                results: writes.into_iter().map(|one| write(self.held(id)?, one)).collect(),
                reread: self.held(id).and_then(|cgroup| cgroup.knobs(&reread)).unwrap_or_default(),
            }),
            Question::ReadUnitFiles(unit) => Answer::UnitFiles(unit_files::read(&unit)),
            Question::ReadKnobs(wanted) => {
                Answer::Values(wanted.iter().map(|(path, knobs)| self.peek(path, |it| it.knobs(knobs))).collect())
            }
            Question::ReadProbe => Answer::Reading(self.probe.as_mut().map_or_else(Reading::default, |it| it.read())),
            Question::ReadTotals(known) => Answer::Totals(Totals {
                host: self.peek(&CgroupPath::root(), Cgroup::cpu_stat).usage_seconds,
                cgroups: known
                    .into_iter()
                    .filter_map(|(id, used)| Some((id, totals(self.held.get(&id)?, used)?)))
                    .collect(),
            }),
            Question::ReadCpuStats(paths) => {
                Answer::CpuStats(paths.iter().map(|path| self.peek(path, Cgroup::cpu_stat)).collect())
            }
            Question::ReadCounters { id, with_working_set } => {
                Answer::Counters(self.held(id).and_then(|cgroup| counters(cgroup, with_working_set)))
            }
            Question::ReadVitals => Answer::Vitals(machine::vitals(&self.tree)),
            Question::ReadOomKills(paths) => Answer::OomKills(
                paths.iter().map(|path| self.peek(path, |it| Ok(Some((it.id, it.oom_kills().unwrap_or(0)))))).collect(),
            ),
            Question::FindRealtimeTask(path) => Answer::RealtimeTask(self.tree.find_realtime_task(&path)),
            Question::ReadCpuTime => Answer::CpuTime(machine::threads_cpu_time()),
        }
    }

    fn held(&self, id: Id) -> CgroupResult<&Cgroup> {
        self.held.get(&id).map(Arc::as_ref).ok_or(CgroupError::Gone)
    }

    /// Reads from a cgroup that may not be held, or be there at all.
    fn peek<T: Default>(&self, path: &CgroupPath, read: impl FnOnce(&Cgroup) -> CgroupResult<T>) -> T {
        if path.is_root() { read(&self.tree.root) } else { self.tree.open(path).and_then(|it| read(&it)) }
            .unwrap_or_default()
    }

    fn watch(&mut self, cgroup: &Cgroup) -> Option<String> {
        self.watch.as_mut()?.add(cgroup).err().map(|errno| errno.to_string())
    }

    fn search(&mut self, path: &CgroupPath) -> CgroupResult<Listing> {
        let cgroup = self.tree.open(path)?;
        let unwatched = self.watch(&cgroup);
        let (id, children) = (cgroup.id, cgroup.listing());
        Ok(Listing { id, children, is_journalled: self.journal.knows(id), unwatched })
    }

    fn open(&mut self, path: &CgroupPath) -> CgroupResult<Opened> {
        let cgroup = self.tree.open(path)?;
        let mut opened = Opened { id: cgroup.id, entry: None, title: None, unwatched: self.watch(&cgroup) };
        if let hash_map::Entry::Vacant(vacancy) = self.held.entry(cgroup.id) {
            (opened.entry, opened.title) = (self.journal.load(cgroup.id), title::of(path));
            vacancy.insert(Arc::new(cgroup));
        }
        Ok(opened)
    }

    fn create(&self, path: &CgroupPath) -> Created {
        let mut made = Vec::new();
        let mut missing = path.lineage().into_iter().skip_while(|path| self.tree.open(path).is_ok());
        let result = missing.try_for_each(|path| {
            self.tree.create(&path).map(|cgroup| made.extend(cgroup.map(|cgroup| (cgroup.path, cgroup.id))))
        });
        Created { made, failure: result.err().map(Into::into) }
    }
}

fn inspect(cgroup: &Cgroup, knobs: &[Knob], with_note: bool) -> CgroupResult<Inspection> {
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

fn write(cgroup: &Cgroup, Write { change, condition }: Write) -> CgroupResult<bool> {
    let may_write = match condition {
        Condition::Always => true,
        Condition::Unchanged => cgroup.knob(change.knob)? == Some(change.from),
        Condition::MemoryAtMost(bytes) => cgroup.memory_usage()?.unwrap_or(0) <= bytes,
    };
    if may_write {
        cgroup.write(change.knob.file(), &change.to.to_string())?;
    }
    Ok(may_write)
}

fn counters(cgroup: &Cgroup, with_working_set: bool) -> CgroupResult<Counters> {
    Ok(Counters { cpu: cgroup.cpu_stat()?, memory: cgroup.memory_stat(with_working_set)?.map(Arc::new) })
}

/// `None` if its CPU time is still `known`.
fn totals(cgroup: &Cgroup, known: Option<f64>) -> Option<Usage> {
    let stat = cgroup.cpu_stat().ok()?;
    let used = Some(stat.usage_seconds.unwrap_or(0.0)).filter(|used| known != Some(*used))?;
    let stalled = cgroup.cpu_stall_seconds().ok().flatten().unwrap_or(0.0);
    Some(Usage { total: used, own: used, throttled: stat.throttled_seconds.unwrap_or(0.0), stalled })
}
