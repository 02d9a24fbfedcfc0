//! systemd keeps our limits for a unit that is stopped, and gives them to its next cgroup. So the journal entry
//! of the last cgroup is kept too, since only it knows the unit's own values.

use std::time::Duration;

use super::{Units, plan};
use crate::{
    inventory::Cgroups,
    model::{CgroupError, CgroupPath, Entry, Id, Time, UnitFiles},
    port::{Action, Context, Generation, Job, Outcome, Work},
    reconcile::supersede,
    spec::{Facts, Policy},
};

/// A pattern can match instances of a template, whose names never come back.
const INSTANCE_LIFETIME: Duration = Duration::from_secs(600);

pub struct StoppedUnit {
    entry: Entry,
    since: Time,
    /// Its files, if they have come for the next review.
    files: Option<UnitFiles>,
    /// Of the job that is giving it its own values back.
    release: Option<Generation>,
}

/// Whether systemd still has limits of ours for the entry's unit.
fn is_outlived(entry: &Entry, cx: &mut Context) -> bool {
    let Some(unit) = cx.setup.unit_of(&entry.cgroup).filter(|_| !entry.unit_values.is_empty()) else { return false };
    cx.runtime_properties(&unit).is_none_or(|runtime| runtime.keys().any(|knob| entry.unit_values.contains_key(knob)))
}

impl Units {
    pub fn entries_of_stopped(&self) -> impl Iterator<Item = &Entry> {
        self.stopped.values().map(|stopped| &stopped.entry)
    }

    /// Keeps the entry of a cgroup that is gone only if its unit's next cgroup will need it. If that is there already,
    /// gives it with the entry.
    pub fn retire(&mut self, entry: Entry, cgroups: &Cgroups, cx: &mut Context) -> Option<(Id, Entry)> {
        let known = self.stopped.get(&entry.cgroup).map(|known| known.entry.inode);
        if known == Some(entry.inode) {
            return None;
        }
        if !is_outlived(&entry, cx) {
            cx.act(Action::Forget(entry.inode));
            return None;
        }
        // Of two entries for one unit, the later cgroup's has all that the earlier one's had.
        if known > Some(entry.inode) {
            supersede(entry.inode, &self.stopped[&entry.cgroup].entry, cx);
            return None;
        }
        let successor = cgroups.id_at(&entry.cgroup).filter(|id| *id > entry.inode && self.running.get(*id).is_some());
        if let Some(successor) = successor {
            return Some((successor, entry));
        }
        self.take_stopped(&entry.cgroup, cx).into_iter().for_each(|older| supersede(older.inode, &entry, cx));
        // Its rule may have changed or gone just before it stopped.
        self.unreviewed.insert(entry.cgroup.clone());
        self.stopped.insert(entry.cgroup.clone(), StoppedUnit { entry, since: cx.now(), files: None, release: None });
        None
    }

    pub(super) fn take_stopped(&mut self, path: &CgroupPath, cx: &mut Context) -> Option<Entry> {
        let StoppedUnit { entry, release, .. } = self.stopped.remove(path)?;
        release.into_iter().for_each(|generation| cx.act(Action::EndGeneration(generation)));
        Some(entry)
    }

    pub fn learn_files_of_stopped(&mut self, path: CgroupPath, files: UnitFiles) {
        if let Some(stopped) = self.stopped.get_mut(&path) {
            stopped.files = Some(files);
            self.unreviewed.insert(path);
        }
    }

    /// Lets go of the stopped units whose limits are no longer what their rules say, so that none starts under an old
    /// one. Gives those among them that have started again.
    pub fn review_stopped(&mut self, policy: &Policy, cx: &mut Context) -> Vec<CgroupPath> {
        let mut restarted = Vec::new();
        for path in std::mem::take(&mut self.unreviewed) {
            let Some(stopped) = self.stopped.get_mut(&path).filter(|it| it.release.is_none()) else { continue };
            let is_current = policy.rule_for(&path).is_some_and(|rule| {
                (policy.names(rule, &path) || cx.now() < stopped.since + INSTANCE_LIFETIME)
                    && plan::is_current(&stopped.entry.unit_values, &policy.spec(rule, &path, Facts::default()))
            });
            let (files, is_outlived) = (stopped.files.take(), is_outlived(&stopped.entry, cx));
            if is_current && is_outlived {
                continue;
            }
            match cx.identify(&path) {
                Err(CgroupError::Gone) => {
                    stopped.start_release(if is_outlived { files } else { Some(UnitFiles::default()) }, cx)
                }
                Ok(_) => restarted.push(path),
                Err(CgroupError::Failed(_)) => {}
            }
        }
        restarted
    }

    pub fn finish_release(&mut self, job: &Job, outcome: &Outcome, cx: &mut Context) {
        cx.act(Action::EndGeneration(job.generation));
        let is_released = |_: &CgroupPath, stopped: &mut StoppedUnit| stopped.release == Some(job.generation);
        if *outcome != Outcome::Dropped && self.stopped.extract_if(.., is_released).count() > 0 {
            cx.act(Action::Forget(job.id));
        }
    }
}

impl StoppedUnit {
    /// If its files are not to be had at once, it is reviewed again when they come.
    fn start_release(&mut self, files: Option<UnitFiles>, cx: &mut Context) {
        let Some(unit) = cx.setup.unit_of(&self.entry.cgroup) else { return };
        let Some(files) = files.or_else(|| cx.unit_files(&self.entry.cgroup, &unit)) else { return };
        let Some(runtime) = cx.runtime_properties(&unit) else { return };
        let files = UnitFiles { runtime, ..files };
        let generation = *self.release.insert(cx.new_generation());
        let work = Work::ReleaseUnit(plan::release(unit, self.entry.clone(), &files));
        cx.act(Action::Start(Job { id: self.entry.inode, generation, work }));
    }
}
