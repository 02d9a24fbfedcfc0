//! The agent's dealings with systemd, whose answers come from a worker thread.

use std::time::{Duration, Instant};

use super::{Agent, order::POSTPONEMENT};
use crate::{
    cgroup::Cgroup,
    control::Id,
    enforce::{self, UnitChange},
    journal::Entry,
    knob::{Knob, Value, Values},
    limits::Limits,
    plan,
    problem::Problem,
    systemd::{self, Unit},
};

const RETRY: Duration = Duration::from_secs(15);
/// A pattern can match instances of a template, whose names never come back.
const INSTANCE_LIFETIME: Duration = Duration::from_secs(600);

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
    /// `now` is what is in force. systemd hears the config's values, and never the tuner's.
    pub(super) fn tell_systemd(&mut self, id: Id, now: &Values) -> Result<(), Problem> {
        let Some(group) = self.groups.get_mut(id).filter(|group| !self.dry_run && !group.unit.busy) else {
            return Ok(());
        };
        if let Some((at, _)) = group.unit.failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
            self.schedule.add(id, *at + RETRY);
            return Ok(());
        }
        let wanted = group.fixed_values();
        if wanted.is_empty() && group.keeper.entry.unit_values.is_empty() {
            return Ok(());
        }
        let Some(unit) = Unit::of(group.path()) else { return Ok(()) };
        let mut fixed = plan::adapt(&wanted, now);
        if group.inherits {
            // That property is the owner's.
            fixed.remove(&Knob::CpuMax);
        } else {
            fixed.extend(hard_limit(&group.limits));
        }
        let Some(change) = group.keeper.plan_for_unit(unit, &fixed, now, !group.unit.in_step, &self.journal)? else {
            return Ok(());
        };
        // Whichever property it is told, systemd writes all of the unit's knobs again, the quota too.
        let since_sample = self.last.sample.elapsed();
        if let Some(grant) = group.grant(&fixed, now).filter(|_| fixed.contains_key(&Knob::CpuMax) || group.inherits) {
            if !self.controller.may_write(id, &grant, since_sample) {
                group.unit.in_step = false;
                self.schedule.add(id, Instant::now() + POSTPONEMENT);
                return Ok(());
            }
            self.controller.granted(id, grant, since_sample);
        }
        (group.unit.busy, group.unit.in_step) = (true, true);
        self.workers.tell_systemd(id, change);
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
        } else if let Some((_, older)) =
            self.stopped_units.insert(entry.cgroup.clone(), (Instant::now(), entry.clone()))
            && older.inode != entry.inode
        {
            self.journal.remove(older.inode);
        }
    }

    /// The journal's entry for a cgroup, or that of its unit's last cgroup.
    pub(super) fn entry_for(&mut self, cgroup: &Cgroup) -> Option<Entry> {
        let Some((_, earlier)) = self.stopped_units.remove(&cgroup.path) else { return self.journal.load(cgroup.id) };
        let entry =
            self.journal.load(cgroup.id).unwrap_or(Entry { inode: cgroup.id, created: false, ..earlier.clone() });
        if self.journal.save(&entry).is_ok() {
            self.journal.remove(earlier.inode);
        }
        Some(entry)
    }

    /// Lets go of the stopped units whose limits are no longer what their rule says, so that none
    /// starts under an old one.
    pub(super) fn review_stopped_units(&mut self) {
        let policy = &self.loaded.policy;
        let is_current = |stopped: Instant, entry: &Entry| {
            let Some(rule) = policy.rule_for(&entry.cgroup) else { return false };
            let is_named = policy.config.rules[rule].cgroup.exact().is_some();
            (is_named || stopped.elapsed() < INSTANCE_LIFETIME)
                && still_holds(&entry.unit_values, &policy.limits(rule, None))
                && enforce::outlives_its_cgroup(entry)
        };
        let is_over = |stopped, entry: &Entry| self.tree.open(&entry.cgroup).is_err() && !is_current(stopped, entry);
        for (_, (_, entry)) in self.stopped_units.extract_if(|_, (stopped, entry)| is_over(*stopped, entry)) {
            if !self.dry_run {
                self.workers.release_stopped_unit(entry);
            }
        }
    }
}

/// What systemd keeps for an elastic group in place of the quota of the moment.
fn hard_limit(limits: &Limits) -> Option<(Knob, Value)> {
    limits.terms.map(|terms| (Knob::CpuMax, Value::quota(terms.limit, terms.period)))
}

fn still_holds(told: &Values, limits: &Limits) -> bool {
    let mut fixed = limits.values();
    fixed.extend(hard_limit(limits));
    told.iter().all(|(knob, value)| fixed.get(knob).and_then(|fixed| systemd::as_kept(*knob, *fixed)) == Some(*value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{group, policy};

    #[test]
    fn a_stopped_units_limits_are_stale_once_any_is_changed_or_removed() {
        let told =
            Values::from([(Knob::CpuMax, Value::quota(50_000, 100_000)), (Knob::MemoryMax, Value::number(1 << 30))]);
        let holds = |memory| {
            still_holds(
                &told,
                &policy(&group(&format!("cpu.request = 0.2\ncpu.limit = 0.5\n{memory}"))).limits(0, None),
            )
        };
        assert_eq!(["memory.limit = '1G'", "memory.limit = '2G'", ""].map(holds), [true, false, false]);
    }
}
