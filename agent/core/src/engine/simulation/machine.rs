//! What outlives any agent. It checks each write against the config in force as it is made.

use std::collections::BTreeMap;

use super::{
    kernel::Kernel,
    rules::{Cpu, POD, RELAX, Rules, STARTUP_CORES},
};
use crate::{
    model::{
        Bound, CgroupError, CgroupPath, CgroupResult, Change, Entry, Id, Kind, Knob, Overrides, Problem, Time, Unit,
        Value, Values,
    },
    port::{Condition, Decision, Event, Job, Outcome, Work, Write},
};

#[derive(Default)]
pub struct Machine {
    pub now: Time,
    pub kernel: Kernel,
    pub journal: BTreeMap<Id, Entry>,
    pub rules: Rules,
    /// Those that have expired are among them.
    pub overrides: Overrides,
    pub once_held: Vec<CgroupPath>,
    pub writes_to_fail: u8,
    pub saves_to_fail: u8,
    /// Whether the files of units come late.
    pub is_disk_slow: bool,
    /// Whether writes are let through whatever the rules say.
    pub is_unchecked: bool,
    /// How often agents have changed anything, or said anything.
    pub activity: usize,
    pub decisions: Vec<Decision>,
}

fn fails(count: &mut u8) -> Result<(), Problem> {
    let Some(fewer) = count.checked_sub(1) else { return Ok(()) };
    *count = fewer;
    Err(Problem::new("it failed", "try again"))
}

impl Machine {
    pub fn save(&mut self, entry: Entry) -> Result<(), Problem> {
        if entry.is_empty() {
            self.journal.remove(&entry.inode);
            return Ok(());
        }
        fails(&mut self.saves_to_fail).map(|()| _ = self.journal.insert(entry.inode, entry))
    }

    pub fn watch(&mut self, path: &CgroupPath) -> CgroupResult<Id> {
        self.kernel.id_at(path).inspect(|id| _ = self.kernel.watched.insert(*id))
    }

    pub fn read(&self, path: &CgroupPath, knobs: &[Knob]) -> Values {
        let node = self.kernel.nodes.get(path);
        knobs.iter().filter_map(|knob| Some((*knob, node?.values[knob]))).collect()
    }

    pub fn write_if(&mut self, id: Id, Write { change, condition }: Write) -> CgroupResult<bool> {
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
            (Knob::CpuMax, _)
                if rule.is_some_and(|it| it.has_startup) && value.bound() <= Bound::At(STARTUP_CORES * 100_000) =>
            {
                true
            }
            (Knob::CpuMax, Some(limit)) => value.bound() <= limit.bound(),
            (Knob::CpuMax, None) if rule.is_some_and(|rule| rule.cpu == Cpu::Inherit) || path.as_str() == POD => {
                let relaxed = foreign().filter_map(|quota| quota.bound().amount()).max().unwrap_or(0) * RELAX;
                value.bound() <= Bound::At(relaxed) || foreign().any(|original| original == value)
            }
            (Knob::MemoryMax, Some(limit)) => value == limit,
            // A unit's new cgroup gets the originals of its last.
            (Knob::CpuMax | Knob::MemoryMax, None) => foreign().any(|original| original == value),
            _ => true,
        };
        let is_within = |hold: Option<Kind>| Some(value.bound() <= Bound::At(hold?.cores()?.of(100_000)));
        let standing = self.overrides.clone().unexpired(self.now).of(path);
        let is_right = match (knob, rule.and_then(|rule| rule.settled(knob))) {
            // A pause takes a cgroup out of the idle class, to the least weight.
            (Knob::CpuIdle, _) if value == Value::number(0) => true,
            (Knob::CpuWeight, _) if value == Value::number(1) => true,
            // A hold that has ended is taken off, though every cgroup is paused.
            (Knob::CpuMax | Knob::CpuBurst, _) if standing == Some(Kind::Pause) && self.once_held.contains(path) => {
                is_right
            }
            // What a pod has borrowed goes back at a stop, paused or not.
            _ if standing == Some(Kind::Pause) => is_right && path.as_str().starts_with(POD),
            (Knob::CpuMax, Some(_)) => is_right && is_within(standing) != Some(false),
            (Knob::CpuMax, None) => is_right || is_within(self.overrides.of(path)) == Some(true),
            _ => is_right,
        };
        assert!(is_right || self.is_unchecked, "{path}: {knob} is set to {value} under {rule:?}");
    }
}
