//! systemd keeps our limits for a unit that is stopped, and gives them to its next cgroup. So the journal entry
//! of the last cgroup is kept too, since only it knows the unit's own values.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Arrival, Engine, Task, Time,
    protocol::{Effect, Generation, Job, Outcome, Question, Work},
    unit_plan,
};
use crate::{
    model::{
        Id,
        entry::Entry,
        path::CgroupPath,
        problem::{CgroupError, CgroupResult},
        unit_files::UnitFiles,
    },
    spec::policy::Facts,
};

/// A pattern can match instances of a template, whose names never come back.
const INSTANCE_LIFETIME: Duration = Duration::from_secs(600);

struct StoppedUnit {
    entry: Entry,
    since: Time,
    /// Of the job that is giving it its own values back.
    release: Option<Generation>,
}

#[derive(Default)]
pub struct StoppedUnits(BTreeMap<CgroupPath, StoppedUnit>);

impl StoppedUnits {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().map(|stopped| &stopped.entry)
    }
}

impl Engine {
    /// Gives `then` the files of the entry's unit, if systemd still holds limits of ours for it.
    fn ask_if_outlived(&mut self, entry: Entry, then: impl FnOnce(&mut Self, Entry, Option<UnitFiles>) + 'static) {
        let Some(unit) = self.unit_of(&entry.cgroup).filter(|_| !entry.unit_values.is_empty()) else {
            return then(self, entry, None);
        };
        self.ask(Question::ReadUnitFiles(unit), |engine, files: UnitFiles| {
            let is_outlived = entry.unit_values.keys().any(|knob| files.runtime.contains_key(knob));
            then(engine, entry, is_outlived.then_some(files));
        });
    }

    /// Keeps the entry of a cgroup that is gone only if its unit's next cgroup will need it.
    pub(super) fn retire(&mut self, entry: Entry) {
        if self.stopped_units.0.get(&entry.cgroup).is_some_and(|known| known.entry.inode == entry.inode) {
            return;
        }
        self.ask_if_outlived(entry, |engine, entry, files| {
            // Of two entries for one unit, the later cgroup's has all that the earlier one's had.
            let known = engine.stopped_units.0.get(&entry.cgroup).map(|known| known.entry.inode);
            if files.is_none() || known > Some(entry.inode) {
                return engine.out.push(Effect::Forget(entry.inode));
            }
            if let Some(successor) = engine.cgroups.at(&entry.cgroup).map(|it| it.id).filter(|id| *id > entry.inode) {
                return engine.hand_over(entry, successor);
            }
            if let Some(older) = engine.take_stopped_unit(&entry.cgroup) {
                engine.out.push(Effect::Forget(older.inode));
            }
            let stopped = StoppedUnit { entry, since: engine.now, release: None };
            // Its rule may have changed or gone just before it stopped.
            engine.agenda.push_back(Task::ReviewStoppedUnit(stopped.entry.cgroup.clone()));
            engine.stopped_units.0.insert(stopped.entry.cgroup.clone(), stopped);
        });
    }

    fn take_stopped_unit(&mut self, path: &CgroupPath) -> Option<Entry> {
        let StoppedUnit { entry, release, .. } = self.stopped_units.0.remove(path)?;
        release.into_iter().for_each(|generation| self.out.push(Effect::EndGeneration(generation)));
        Some(entry)
    }

    /// Hands the entry of a unit's last cgroup to its new one.
    pub(super) fn succeed_stopped_unit(&mut self, id: Id) {
        let Some(path) = self.cgroups.get(id).map(|cgroup| cgroup.path.clone()) else { return };
        if let Some(earlier) = self.take_stopped_unit(&path) {
            self.hand_over(earlier, id);
        }
    }

    /// The earlier entry stays on disk until the later one is there.
    fn hand_over(&mut self, earlier: Entry, id: Id) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        let (entry, earlier_inode) = (&mut cgroup.ledger.entry, earlier.inode);
        if entry.unit_values.is_empty() && entry.knobs.is_empty() {
            *entry = Entry { inode: id, created: entry.created, ..earlier };
        }
        let entry = entry.clone();
        self.announce(entry, move |engine, saved| {
            if saved.is_ok() {
                engine.out.push(Effect::Forget(earlier_inode));
            }
        });
    }

    pub(super) fn review_stopped_units(&mut self) {
        let reviews: Vec<_> = self.stopped_units.0.keys().cloned().map(Task::ReviewStoppedUnit).collect();
        self.do_next(reviews);
    }

    /// Lets go of a stopped unit whose limits are no longer what its rule says, so that it does not start under
    /// an old one.
    pub(super) fn review_stopped_unit(&mut self, path: CgroupPath) {
        let Some(stopped) = self.stopped_units.0.get(&path).filter(|stopped| stopped.release.is_none()) else { return };
        let is_current = self.policy.rule_for(&path).is_some_and(|rule| {
            let is_named = self.policy.names(rule, &path);
            (is_named || self.now < stopped.since + INSTANCE_LIFETIME)
                && unit_plan::still_holds(&stopped.entry.unit_values, &self.policy.spec(rule, &path, Facts::default()))
        });
        self.ask_if_outlived(stopped.entry.clone(), move |engine, entry, files| {
            if is_current && files.is_some() {
                return;
            }
            engine.ask(Question::Identify(path), move |engine, identity: CgroupResult<Id>| match identity {
                Err(CgroupError::Gone) => engine.start_release(&entry, &files.unwrap_or_default()),
                Ok(_) => engine.adopt(entry.cgroup, Arrival::Found),
                Err(CgroupError::Failed(_)) => {}
            });
        });
    }

    fn start_release(&mut self, entry: &Entry, files: &UnitFiles) {
        let Some(unit) = self.unit_of(&entry.cgroup) else { return };
        let generation = self.out.new_generation();
        self.stopped_units.0.entry(entry.cgroup.clone()).and_modify(|stopped| stopped.release = Some(generation));
        let work = Work::ReleaseUnit(unit_plan::release(unit, entry.clone(), files));
        self.out.push(Effect::Start(Job { id: entry.inode, generation, work }));
    }

    pub(super) fn finish_release(&mut self, id: Id, generation: Generation, outcome: &Outcome) {
        let is_released = |_: &CgroupPath, stopped: &mut StoppedUnit| stopped.release == Some(generation);
        if *outcome != Outcome::Dropped && self.stopped_units.0.extract_if(.., is_released).count() > 0 {
            self.out.push(Effect::Forget(id));
        }
    }
}
