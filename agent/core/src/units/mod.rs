//! What systemd must be told: the fixed limits of each unit. It hears the spec's values, and never the tuner's.

mod files;
mod plan;
mod stopped;
mod telling;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use files::Files;
use rustc_hash::FxHashMap;
use stopped::StoppedUnit;
pub use telling::Telling;

use crate::{
    inventory::{Cgroup, Change},
    model::{CgroupPath, Entry, Id, Knob, Problem, Table, Time, Unit},
    port::Context,
    reconcile::{Knobs, Purpose},
};

/// How long systemd takes to set up a cgroup that it has made.
const SETUP_TIME: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Units {
    /// Only the cgroups that are units have a row.
    running: Table<RunningUnit>,
    stopped: BTreeMap<CgroupPath, StoppedUnit>,
    /// The stopped units whose limits may be out of date.
    unreviewed: BTreeSet<CgroupPath>,
    /// The cgroups whose passes wait for their files, and until when.
    awaiting_files: FxHashMap<Id, Time>,
}

pub struct RunningUnit {
    unit: Unit,
    files: Files,
    /// The knobs for which systemd is known to have what the journal says. These are not told again, since that could
    /// undo a property which an operator is setting at that moment.
    in_step: BTreeSet<Knob>,
    /// Whether it is yet to be found out what an earlier agent has told it.
    is_new: bool,
    /// Whether a job is telling it.
    is_busy: bool,
    failed: Option<(Time, Problem)>,
    pub warnings: Vec<String>,
}

impl RunningUnit {
    pub fn failure(&self) -> Option<&Problem> {
        self.failed.as_ref().map(|(_, problem)| problem)
    }
}

impl Units {
    pub fn running(&self) -> &Table<RunningUnit> {
        &self.running
    }

    /// Gives a unit's new cgroup, with the journal entry of its last.
    pub fn follow(&mut self, change: &Change, cx: &mut Context) -> Option<(Id, Entry)> {
        match change {
            Change::Added(entry, _) => {
                let unit = cx.setup.unit_of(&entry.cgroup)?;
                let (files, in_step, is_busy, failed, warnings) = Default::default();
                self.running
                    .insert(entry.inode, RunningUnit { unit, files, in_step, is_new: true, is_busy, failed, warnings });
                return Some((entry.inode, self.take_stopped(&entry.cgroup, cx)?));
            }
            Change::Assigned(id, _) => self.running.get_mut_unrevised(*id)?.files.doubt(),
            Change::Released(id, _) => self.remove(*id),
            Change::Gone(cgroup) => self.remove(cgroup.id),
            Change::Rescanned => self.unreviewed.extend(self.stopped.keys().cloned()),
            _ => {}
        }
        None
    }

    fn remove(&mut self, id: Id) {
        self.running.remove(id);
        self.awaiting_files.remove(&id);
    }

    /// Until when a cgroup's knobs must be left alone, if they must.
    pub fn not_before(&mut self, cgroup: &Cgroup, knobs: &Knobs, purpose: Purpose, cx: &mut Context) -> Option<Time> {
        self.running.get(cgroup.id).filter(|_| !purpose.is_stopping())?;
        // Once systemd has our properties, it would never show what the unit's own were.
        let set_up = knobs.born.map(|born| born + SETUP_TIME).filter(|set_up| cx.now() < *set_up);
        // A recall never waits for the disk.
        let may_wait = set_up.is_none() && matches!(purpose, Purpose::Routine);
        if may_wait { self.await_files(cgroup, &knobs.ledger.entry, cx) } else { set_up }
    }

    /// To be called when a pass or a job has ended.
    pub fn review_warnings(&mut self, cgroup: &Cgroup, knobs: &Knobs, cx: &mut Context) {
        let Some(unit) = self.running.get(cgroup.id) else { return };
        let failure = unit.failure().map(ToString::to_string);
        let warnings: Vec<_> = failure.into_iter().chain(unit.files.warnings(&cgroup.spec, &knobs.yielded)).collect();
        if warnings != unit.warnings {
            warnings.iter().for_each(|warning| cx.warn_once(warning.clone()));
            self.running[cgroup.id].warnings = warnings;
        }
    }
}
