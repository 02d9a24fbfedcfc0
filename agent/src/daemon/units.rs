//! The agent's dealings with systemd, whose answers come from a worker thread.

use std::time::{Duration, Instant};

use super::Agent;
use crate::{
    cgroup::Cgroup,
    control::Id,
    enforce::{self, UnitChange},
    journal::Entry,
    knob::{Knob, Value, Values},
    plan,
    problem::Problem,
    systemd::Unit,
};

const RETRY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct UnitState {
    /// Whether systemd is known to hold what the journal says.
    pub in_step: bool,
    busy: bool,
    failure: Option<(Instant, Problem)>,
}

impl UnitState {
    pub fn warning(&self) -> Option<String> {
        self.failure.as_ref().map(|(_, problem)| problem.to_string())
    }
}

impl Agent {
    /// `wanted` is what was just applied, and `now` what is in force.
    pub(super) fn tell_systemd(&mut self, id: Id, wanted: &Values, now: &Values) -> Result<(), Problem> {
        let Some(group) = self.groups.get_mut(id).filter(|group| !self.dry_run && !group.unit.busy) else {
            return Ok(());
        };
        if let Some((at, _)) = group.unit.failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
            self.schedule.add(id, *at + RETRY);
            return Ok(());
        }
        if wanted.is_empty() && group.keeper.entry.unit_values.is_empty() {
            return Ok(());
        }
        let Some(unit) = Unit::of(group.path()) else { return Ok(()) };
        let mut fixed = plan::adapt(wanted, now);
        if group.inherits {
            // That property is the owner's.
            fixed.remove(&Knob::CpuMax);
        } else if let Some(terms) = group.limits.terms {
            fixed.insert(Knob::CpuMax, Value::quota(terms.limit, terms.period));
        }
        if let Some(change) = group.keeper.plan_for_unit(unit, &fixed, now, !group.unit.in_step, &self.journal)? {
            (group.unit.busy, group.unit.in_step) = (true, true);
            self.workers.tell_systemd(id, change);
        }
        Ok(())
    }

    pub(super) fn systemd_answered(&mut self, id: Id, change: &UnitChange, result: Result<(), Problem>) {
        let Some(group) = self.groups.get_mut(id).filter(|group| group.keeper.cgroup.exists()) else { return };
        group.unit.busy = false;
        if result.is_ok() {
            group.keeper.settle_with_unit(change, &self.journal);
        }
        group.unit.in_step &= result.is_ok();
        let was_failing =
            std::mem::replace(&mut group.unit.failure, result.err().map(|problem| (Instant::now(), problem))).is_some();
        self.pending.totals |= was_failing != group.unit.failure.is_some();
        self.schedule.add(id, Instant::now());
    }

    /// Keeps the entry of a cgroup that is gone only if its unit's next cgroup will need it.
    pub(super) fn retire(&mut self, entry: Entry) {
        if !enforce::outlives_its_cgroup(&entry) {
            self.journal.remove(entry.inode);
        } else if let Some(older) =
            self.stopped_units.insert(entry.cgroup.clone(), entry.clone()).filter(|older| older.inode != entry.inode)
        {
            self.journal.remove(older.inode);
        }
    }

    /// The journal's entry for a cgroup, or that of its unit's last cgroup.
    pub(super) fn entry_for(&mut self, cgroup: &Cgroup) -> Option<Entry> {
        let Some(earlier) = self.stopped_units.remove(&cgroup.path) else { return self.journal.load(cgroup.id) };
        let entry =
            self.journal.load(cgroup.id).unwrap_or(Entry { inode: cgroup.id, created: false, ..earlier.clone() });
        if self.journal.save(&entry).is_ok() {
            self.journal.remove(earlier.inode);
        }
        Some(entry)
    }

    /// Lets go of the stopped units that no rule limits any longer.
    pub(super) fn review_stopped_units(&mut self) {
        let policy = &self.loaded.policy;
        let is_limited = |entry: &Entry| {
            policy.rule_for(&entry.cgroup).is_some_and(|rule| !policy.limits(rule, None).settings.is_empty())
        };
        let is_over = |entry: &Entry| {
            self.tree.open(&entry.cgroup).is_err() && !(is_limited(entry) && enforce::outlives_its_cgroup(entry))
        };
        for (_, entry) in self.stopped_units.extract_if(|_, entry| is_over(entry)) {
            if !self.dry_run {
                self.workers.release_stopped_unit(entry);
            }
        }
    }
}
