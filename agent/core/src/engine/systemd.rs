//! Tells systemd the fixed limits of a running unit. It hears the spec's values, and never the tuner's.

use std::time::Duration;

use super::{
    Engine, Time,
    cgroup::Cgroup,
    order::POSTPONEMENT,
    plan,
    protocol::{Effect, Job, Mission, Outcome, Question, UnitChange, Work},
    unit_plan,
};
use crate::model::{
    Id,
    knob::{Knob, Values},
    path::CgroupPath,
    problem::Problem,
    unit::Unit,
    unit_files::UnitFiles,
};
use crate::spec::config::OnConflict;

const RETRY: Duration = Duration::from_secs(15);
/// How long systemd takes to set up a cgroup that it has made.
const SETUP_TIME: Duration = Duration::from_millis(200);

impl Engine {
    pub(super) fn unit_of(&self, path: &CgroupPath) -> Option<Unit> {
        self.setup.has_systemd.then(|| Unit::of(path)).flatten()
    }

    /// Once systemd has our properties, it would never show what the unit's own were.
    pub(super) fn left_to_systemd_until(&self, id: Id) -> Option<Time> {
        let cgroup = self.cgroups.get(id)?;
        let until = cgroup.born? + SETUP_TIME;
        (self.now < until && self.unit_of(&cgroup.path).is_some()).then_some(until)
    }

    /// Reads the files of a cgroup's unit, if they matter and may have changed.
    pub(super) fn read_unit_files(&mut self, id: Id, has_drifted: bool, then: impl FnOnce(&mut Self) + 'static) {
        let is_due = |cgroup: &&Cgroup| {
            // An operator may set just the quota that a recall has left, which only the files show.
            let may_have_changed = has_drifted || !cgroup.unit.is_read || cgroup.spec.on_conflict == OnConflict::Lower;
            may_have_changed && !(cgroup.fixed_values().is_empty() && cgroup.ledger.entry.unit_values.is_empty())
        };
        let Some(unit) = self.cgroups.get(id).filter(is_due).and_then(|cgroup| self.unit_of(&cgroup.path)) else {
            return then(self);
        };
        self.ask(Question::ReadUnitFiles(unit), move |engine, files: UnitFiles| {
            let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
            unit_plan::follow_files(&mut cgroup.ledger.entry, &files);
            let warnings: Vec<_> = cgroup.conflict_warnings().collect();
            (cgroup.unit.files, cgroup.unit.is_read) = (Some(files), true);
            engine.host.are_totals_stale |= !cgroup.conflict_warnings().eq(warnings);
            then(engine);
        });
    }

    /// `now` is what is in force. `then` hears of a failure to journal the change.
    pub(super) fn tell_unit(&mut self, id: Id, now: Values, then: impl FnOnce(&mut Self, Option<Problem>) + 'static) {
        let Some((unit, fixed)) = self.limits_for_unit(id, &now) else { return then(self, None) };
        let Some((cgroup, files)) = self.cgroups.get(id).and_then(|it| Some((it, it.unit.files.as_ref()?))) else {
            return then(self, None);
        };
        let (entry, change) = unit_plan::change(&cgroup.ledger, (unit, files), &fixed, &now, &cgroup.unit.in_step);
        let is_news = entry != cgroup.ledger.entry;
        let start = move |engine: &mut Self, saved: Result<(), Problem>| {
            if let (Ok(()), Some(change)) = (&saved, change) {
                engine.start_telling(id, change, &fixed, &now);
            }
            then(engine, saved.err());
        };
        if is_news { self.announce(entry, start) } else { start(self, Ok(())) }
    }

    /// `None` if systemd is not to be told anything now.
    fn limits_for_unit(&mut self, id: Id, now: &Values) -> Option<(Unit, Values)> {
        let may_tell = self.setup.mission == Mission::Enforce && !self.setup.dry_run;
        let cgroup = self.cgroups.get(id).filter(|cgroup| may_tell && !cgroup.unit.is_busy && !cgroup.is_pending)?;
        if let Some(retry) = cgroup.unit.failed.as_ref().map(|(at, _)| *at + RETRY).filter(|retry| self.now < *retry) {
            self.schedule.add(id, retry);
            return None;
        }
        let unit = self.unit_of(&cgroup.path)?;
        let mut fixed = plan::adapt(&cgroup.fixed_values(), now);
        if cgroup.spec.inherits {
            // That property is the owner's.
            fixed.remove(&Knob::CpuMax);
        } else {
            fixed.extend(unit_plan::hard_limit(&cgroup.spec));
        }
        fixed.retain(|knob, _| !cgroup.yielded.contains_key(knob) && !cgroup.spec.is_in_pod);
        (!fixed.is_empty() || !cgroup.ledger.entry.unit_values.is_empty()).then_some((unit, fixed))
    }

    fn start_telling(&mut self, id: Id, change: UnitChange, fixed: &Values, now: &Values) {
        let since_sample = self.since_sample();
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        // Whichever property it is told, systemd writes all of the unit's knobs again, the quota too.
        let refills = fixed.contains_key(&Knob::CpuMax) || cgroup.spec.inherits;
        if let Some(grant) = cgroup.grant(fixed, now).filter(|_| refills) {
            if !self.tuner.may_write(id, &grant, since_sample) {
                cgroup.unit.in_step.retain(|knob| !change.values.contains_key(knob));
                return self.schedule.add(id, self.now + POSTPONEMENT);
            }
            self.tuner.granted(id, grant, since_sample);
        }
        cgroup.unit.is_busy = true;
        cgroup.unit.in_step.extend(change.values.keys());
        self.out.push(Effect::Start(Job { id, generation: cgroup.generation, work: Work::TellUnit(change) }));
    }

    pub(super) fn finish_telling_unit(&mut self, id: Id, change: &UnitChange, outcome: Outcome) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        (cgroup.unit.is_busy, cgroup.unit.is_read) = (false, false);
        cgroup.unit.in_step.retain(|_| outcome == Outcome::Done);
        if outcome == Outcome::Done {
            cgroup.ledger.amend(&mut self.out, |ledger| {
                ledger.entry.unit_values.retain(|knob, _| !change.released.contains(knob));
                ledger.entry.unit_presets.retain(|knob| !change.released.contains(knob));
                let is_settled = |knob| change.released.contains(&knob) || change.values.contains_key(&knob);
                ledger.entry.unit_leftovers.retain(|(knob, _)| !is_settled(*knob));
            });
        }
        let failed = if let Outcome::Failed(problem) = outcome { Some((self.now, problem)) } else { None };
        // The failure is among the cgroup's warnings, which are gathered with the totals.
        self.host.are_totals_stale |= failed.is_some() != cgroup.unit.failed.is_some();
        cgroup.unit.failed = failed;
        self.schedule.add(id, self.now);
    }
}
