//! One pass over one cgroup, through all six parts.

use super::Engine;
use crate::{
    model::{CgroupError, CgroupPath, CgroupResult, Id, Knob, LEAST_INTERVAL, layout},
    port::Context,
    reconcile::{Loan, POSTPONEMENT, Pass, Purpose},
    tuner::{Adjustment, Reason},
    units::Telling,
};

impl Engine {
    pub(super) fn pass(&mut self, id: Id, purpose: Purpose, cx: &mut Context) {
        let Some(cgroup) = self.inventory.cgroups().get(id) else { return };
        if let Some(time) = self.units.not_before(cgroup, &self.reconciler.knobs[id], purpose, cx) {
            return self.reconciler.schedule.add(id, time);
        }
        let (path, mut pass) = (cgroup.path.clone(), Pass::new(id, purpose));
        (pass.guarded, pass.unguarded) = (self.guard.settings_of(id).collect(), self.guard.take_endings(id));
        match self.look(&mut pass, cx) {
            Ok(Look::Paused) => {
                return self.stop_tuning(pass, cx);
            }
            Ok(Look::GoOn) => self.choose(&mut pass, cx),
            Err(CgroupError::Failed(problem)) => {
                pass.problems = vec![problem];
                return self.conclude(pass, cx);
            }
            Err(gone) => return self.note_failure(id, Err(gone), cx),
        }
        if let Err(gone) = self.reconciler.write(&mut pass, &self.inventory.cgroups()[id], cx) {
            return self.note_failure(id, Err(gone), cx);
        }
        self.report_back(&pass, cx);
        if purpose.is_stopping() {
            return self.conclude(pass, cx);
        }
        self.tell_unit(&mut pass, cx);
        if self.units.is_up_to_date(id, &self.reconciler.knobs[id]) {
            self.reconciler.knobs[id].note_end_of_hold(&pass, cx);
        }
        self.conclude(pass, cx);
        self.pass_over_followers(&path, cx);
    }

    fn stop_tuning(&mut self, mut pass: Pass, cx: &mut Context) {
        let (id, cgroup) = (pass.id, &self.inventory.cgroups()[pass.id]);
        self.tuner.end_loan(id);
        self.tuner.set_lever(id, &cgroup.path, None);
        if self.reconciler.knobs[id].swap_idle_for_a_weight(&mut pass) {
            let written = self.reconciler.write(&mut pass, cgroup, cx);
            self.reconciler.explain_writes(&pass, &self.inventory, &self.tuner, cx);
            self.note_failure(id, written, cx);
        }
        self.measure_if_new(id, cx);
    }

    /// Reads the knobs, and has the inventory learn what of them its specs depend on.
    fn look(&mut self, pass: &mut Pass, cx: &mut Context) -> CgroupResult<Look> {
        let id = pass.id;
        let (note, cpus) = self.reconciler.knobs[id].inspect(pass, &self.inventory.cgroups()[id], cx)?;
        self.inventory.learn_cpus(id, cpus, cx);
        self.spread_changes(cx);
        let (cgroup, knobs) = (&self.inventory.cgroups()[id], &mut self.reconciler.knobs[id]);
        if knobs.heed_pause(pass, cgroup, self.inventory.overrides(), cx) {
            return Ok(Look::Paused);
        }
        let owners_quota = knobs.find_owners_quota(pass, cgroup, note.as_deref(), cx);
        let is_new = self.inventory.learn_owners_quota(id, owners_quota, cx);
        self.spread_changes(cx);
        let (cgroup, knobs) = (&self.inventory.cgroups()[id], &mut self.reconciler.knobs[id]);
        knobs.note_drift(pass, cgroup, is_new, cx);
        if knobs.enable_controllers(pass, cgroup, cx) { self.look(pass, cx) } else { Ok(Look::GoOn) }
    }

    /// Settles what is to be written, with the tuner's say.
    fn choose(&mut self, pass: &mut Pass, cx: &mut Context) {
        let (id, sampling) = (pass.id, &mut self.meter.sampling);
        let (cgroup, knobs) = (&self.inventory.cgroups()[id], &mut self.reconciler.knobs[id]);
        let files = self.units.files_for_pass(cgroup, &mut knobs.ledger.entry, pass, cx);
        knobs.review_conflicts(pass, cgroup, files, cx);
        let since_sample = sampling.since_last(cx.now());
        pass.lever = knobs.lever(pass, cgroup, self.inventory.policy(), cx);
        self.tuner.set_lever(id, &cgroup.path, pass.lever);
        pass.share = self.tuner.share(id).map(|(share, _)| share);
        if let Some(terms) = knobs.terms(pass, cgroup, cx) {
            let found = pass.found_quota(cgroup, terms).filter(|_| !cx.setup.is_preview);
            let standing = self.tuner.lend(id, terms, found, cx.setup.has_probe);
            let quota = pass.purpose.proposed_quota().unwrap_or(standing);
            pass.loan = Some(Loan { terms, quota });
            if matches!(pass.purpose, Purpose::Routine | Purpose::Guarding)
                && Some(quota) != cgroup.spec.highest_quota()
            {
                sampling.sample_within(since_sample + LEAST_INTERVAL);
            }
        } else {
            self.tuner.end_loan(id);
        }
        self.reconciler.settle_on_values(pass, self.inventory.cgroups(), cx);
        if self.reconciler.ration(pass, &self.inventory, |grant| self.tuner.may_write(id, grant, since_sample), cx) {
            // A sample may show that the earlier grants went unused.
            sampling.sample_within(LEAST_INTERVAL);
        }
    }

    /// Tells the earlier parts what is in force now.
    fn report_back(&mut self, pass: &Pass, cx: &mut Context) {
        let (id, since_sample) = (pass.id, self.meter.sampling.since_last(cx.now()));
        if let Some(grant) = pass.granted(&self.inventory.cgroups()[id]) {
            self.tuner.granted(id, grant, since_sample);
        }
        // A proposal is also met if someone else has just written that very quota.
        if let Some(quota) = pass.lent().filter(|_| pass.purpose.proposed_quota().is_some() || pass.wrote(Knob::CpuMax))
        {
            self.tuner.note_quota(id, quota, since_sample);
        }
        if pass.wrote(Knob::CpuMax) {
            self.meter.note_restraint(id, self.tuner.restraint(id).map(Reason::label));
        }
        self.inventory.learn_values(id, pass.values_at_rest());
        self.reconciler.explain_writes(pass, &self.inventory, &self.tuner, cx);
    }

    fn tell_unit(&mut self, pass: &mut Pass, cx: &mut Context) {
        let (id, knobs) = (pass.id, &mut self.reconciler.knobs[pass.id]);
        let (entry, change, grant) =
            match self.units.what_to_tell(&self.inventory.cgroups()[id], knobs, &pass.after, cx) {
                Telling::Nothing => return,
                Telling::NotBefore(time) => return self.reconciler.schedule.add(id, time),
                Telling::Due { entry, change, grant } => (*entry, change, grant),
            };
        if entry != knobs.ledger.entry
            && let Err(problem) = knobs.ledger.save(entry, cx)
        {
            return pass.problems.extend((!pass.problems.contains(&problem)).then_some(problem));
        }
        let (Some(change), since_sample) = (change, self.meter.sampling.since_last(cx.now())) else { return };
        if grant.is_some_and(|grant| !self.tuner.may_write(id, &grant, since_sample)) {
            self.units.postpone(id, &change);
            return self.reconciler.schedule.add(id, cx.now() + POSTPONEMENT);
        }
        grant.into_iter().for_each(|grant| self.tuner.granted(id, grant, since_sample));
        self.units.start_telling(id, knobs.generation, change, cx);
    }

    fn conclude(&mut self, mut pass: Pass, cx: &mut Context) {
        let (id, cgroup) = (pass.id, &self.inventory.cgroups()[pass.id]);
        let is_in_force = self.reconciler.conclude(cgroup, std::mem::take(&mut pass.problems), cx);
        let knobs = &self.reconciler.knobs[id];
        self.units.review_warnings(cgroup, knobs, cx);
        let fallback = pass.fallback(cgroup, knobs.in_force).filter(|_| !is_in_force);
        if knobs.is_done_with(cgroup) {
            self.inventory.release(id, cx);
            self.spread_changes(cx);
        }
        self.measure_if_new(id, cx);
        if let Some(proposal) = fallback {
            if let Adjustment::Share(_) = proposal.adjustment {
                self.tuner.note_stuck_lever(id);
            }
            self.pass(id, Purpose::Tuning(proposal), cx);
        }
    }

    /// To be called when a cgroup's quota or spec may have changed, or it has gone.
    pub(super) fn pass_over_followers(&mut self, leader: &CgroupPath, cx: &mut Context) {
        for path in layout::companions(leader) {
            let follower = self.inventory.review_follower(path, cx);
            self.spread_changes(cx);
            follower.into_iter().for_each(|id| self.pass(id, Purpose::Routine, cx));
        }
    }
}

enum Look {
    GoOn,
    Paused,
}
