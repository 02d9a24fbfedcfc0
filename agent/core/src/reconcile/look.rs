//! The first half of a pass: what the knobs have now, and who put it there.

use super::{Knobs, Pass, Purpose, inherit, schedule::RETRY};
use crate::{
    inventory::Cgroup,
    model::{Bandwidth, CgroupError, CgroupResult, Controller, Kind, Knob, Overrides, Problem},
    port::{Action, Context, Inspection, Mission},
    spec::shares::Found,
};

impl Knobs {
    /// Gives the cgroup's note and its number of CPUs, where they matter.
    pub fn inspect(
        &self,
        pass: &mut Pass,
        cgroup: &Cgroup,
        cx: &mut Context,
    ) -> CgroupResult<(Option<String>, Option<u64>)> {
        let journalled = &self.ledger.entry.knobs;
        // The quota and the weight are shown even where they are not set.
        let wanted = cgroup.spec.settings.keys().chain(cgroup.derived.keys()).chain(journalled.keys());
        let wanted = wanted.chain(pass.guarded.iter().map(|it| &it.knob));
        // Reading them shows whether their controllers are on.
        let wanted = wanted.chain([Knob::MemoryLow, Knob::IoWeight].iter().filter(|_| cgroup.spec.is_protected));
        let mut knobs: Vec<_> =
            wanted.chain(&[Knob::CpuMax, Knob::CpuWeight]).flat_map(|it| it.with_partner()).collect();
        knobs.extend(knobs.contains(&Knob::MemoryMax).then_some(Knob::MemoryHigh));
        knobs.sort();
        knobs.dedup();
        let with_note = cgroup.spec.inherits && !journalled.contains_key(&Knob::CpuMax);
        let with_cpus = cgroup.spec.request.is_some() || cgroup.may_have_exclusive_cpus();
        let Inspection { values, controllers_off, note, cpus } = cx.inspect(cgroup.id, &knobs, with_note, with_cpus)?;
        (pass.found, pass.controllers_off) = (values, controllers_off);
        Ok((note, cpus))
    }

    /// Tells whether the pass must end here. What it found is then only noted.
    pub fn heed_pause(&mut self, pass: &mut Pass, cgroup: &Cgroup, overrides: &Overrides, cx: &mut Context) -> bool {
        let is_given_back = pass.purpose.is_stopping() && self.goes_back_at_stop(cgroup);
        let order = overrides.of(&cgroup.path);
        if cx.setup.mission == Mission::Enforce && !pass.purpose.is_stopping() && !cgroup.is_pending {
            // A pause of its own takes the hold's place, and leaves the quota to the operator.
            let is_among_all = order == Some(Kind::Pause) && !overrides.0.contains_key(&cgroup.path);
            pass.only_ends_a_hold = is_among_all && self.ledger.entry.held;
            let held = pass.only_ends_a_hold || matches!(order, Some(Kind::Hold(_)));
            self.ledger.amend(cx, |ledger| ledger.entry.held = held);
        }
        let is_paused = order == Some(Kind::Pause) && !is_given_back && !pass.only_ends_a_hold;
        if is_paused {
            // What the operator writes meanwhile is no drift.
            self.ledger.take_drift(&pass.found);
            self.in_force = Found::among(&pass.found);
        }
        is_paused
    }

    /// To be called after a pass, once systemd has nothing more to hear.
    pub fn note_end_of_hold(&mut self, pass: &Pass, cx: &mut Context) {
        let is_written =
            pass.target.iter().all(|(knob, value)| !knob.can_be_held() || pass.after.get(knob) == Some(value));
        if pass.only_ends_a_hold && is_written && !pass.wanted.spared.contains(&Knob::CpuMax) {
            self.ledger.amend(cx, |ledger| ledger.entry.held = false);
        }
    }

    /// The quota that its owner set, if the cgroup inherits.
    pub fn find_owners_quota(
        &mut self,
        pass: &Pass,
        cgroup: &Cgroup,
        note: Option<&str>,
        cx: &mut Context,
    ) -> Option<Bandwidth> {
        if cgroup.spec.inherits {
            return Some(self.ledger.amend(cx, |ledger| inherit::owners_quota(ledger, &pass.found, note)));
        }
        // An earlier agent may have left a note on a cgroup whose quota is now going back.
        let is_going_back = cgroup.spec.mode.is_none() && self.ledger.entry.knobs.contains_key(&Knob::CpuMax);
        if (cgroup.owners_quota.is_some() || is_going_back) && cx.setup.mission == Mission::Enforce {
            cx.act(Action::Note(cgroup.id, None));
        }
        None
    }

    /// To be called once the inventory has learnt what the pass found.
    pub fn note_drift(&mut self, pass: &mut Pass, cgroup: &Cgroup, has_new_owners_quota: bool, cx: &mut Context) {
        if let Some(owner) = cgroup.owners_quota.filter(|_| cx.setup.mission == Mission::Enforce && !cgroup.follows) {
            cx.act(Action::Note(cgroup.id, cgroup.spec.highest_quota().map(|highest| inherit::note(owner, highest))));
        }
        self.ledger.entry.named |= cgroup.identity.container().is_some();
        // The tuner hears of new terms only in a pass, so its proposal may pass a limit that has just been lowered.
        if std::mem::take(&mut self.has_new_spec) && matches!(pass.purpose, Purpose::Tuning(_)) {
            pass.purpose = Purpose::Routine;
        }
        let (mut drifted, wanted, now) = (self.ledger.take_drift(&pass.found), cgroup.fixed_values(), cx.now());
        drifted.retain(|knob| wanted.contains_key(knob) && !(has_new_owners_quota && *knob == Knob::CpuMax));
        // What systemd writes from our own properties is expected.
        drifted.retain(|knob| !pass.found.get(knob).is_some_and(|value| self.ledger.entry.was_told(*knob, *value)));
        for knob in &drifted {
            if self.is_being_set_up(now) && pass.found.contains_key(knob) {
                self.ledger.entry.knobs.remove(knob);
            }
            *self.log.drift.entry(*knob).or_default() += 1;
            let fight = self.fights.entry(*knob).or_default();
            fight.note_drift(now);
            if !pass.found.contains_key(knob) {
                self.enable_after = Some(fight.truce_until(now).unwrap_or(now + RETRY));
                cx.warn(format!("{}: {knob} is gone, because someone turned its controller off", cgroup.path));
            }
        }
        pass.drifted.extend(drifted);
    }

    /// Turns on the controllers that the cgroup needs, once in a pass. Tells whether it must be looked at again.
    pub fn enable_controllers(&self, pass: &mut Pass, cgroup: &Cgroup, cx: &mut Context) -> bool {
        let is_needed = |it: &Controller| {
            cgroup.fixed_values().keys().any(|knob| knob.controller() == *it)
                || (cgroup.spec.is_protected && *it == Controller::Cpu)
        };
        // Protection makes do without these. With the io controller on beside it, a later cut binds dirty pages at once.
        let is_useful = |it: &Controller| {
            pass.guarded.iter().any(|guarded| guarded.knob.controller() == *it)
                || (cgroup.spec.is_protected && matches!(it, Controller::Memory | Controller::Io))
        };
        let (needed, mut useful): (Vec<_>, Vec<_>) = pass.controllers_off.iter().copied().partition(is_needed);
        useful.retain(is_useful);
        let may_enable = self.enable_after.is_none_or(|after| cx.now() >= after);
        if (needed.is_empty() && useful.is_empty())
            || !may_enable
            || std::mem::replace(&mut pass.has_tried_enabling, true)
        {
            return false;
        }
        pass.obstacle = cx.enable(cgroup.id, &needed).err().map(Problem::from);
        for controller in useful {
            if let Err(CgroupError::Failed(problem)) = cx.enable(cgroup.id, &[controller]) {
                cx.warn_once(format!("protect does not cover {controller} at {}: {problem}", cgroup.path));
            }
        }
        true
    }
}
