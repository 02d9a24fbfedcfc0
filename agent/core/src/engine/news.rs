//! Carries news from outside, and the inventory's changes, to the parts that they concern.

use std::sync::Arc;

use super::Engine;
use crate::{
    inventory::Change,
    model::{CgroupPath, Time, UnitFiles},
    port::{Action, Context, Job, Outcome, Work},
    reconcile::Purpose,
    spec::Policy,
};

impl Engine {
    /// To be called whenever the inventory may have changed, before any other part reads it.
    pub(super) fn spread_changes(&mut self, cx: &mut Context) {
        let mut gone = Vec::new();
        while let Some(change) = self.inventory.next_change() {
            // The notice of a cgroup's birth can come long after a scan has found it.
            if matches!(change, Change::Born(id, _) if self.meter.is_measured(id)) {
                continue;
            }
            self.meter.follow(&change, &self.inventory, cx);
            self.tuner.follow(&change, &self.inventory);
            self.guard.follow(&change, &self.inventory);
            let orphan = self.reconciler.follow(&change, cx);
            let heir = self.units.follow(&change, cx);
            if let Some((id, entry)) = heir.or_else(|| self.units.retire(orphan?, self.inventory.cgroups(), cx)) {
                self.reconciler.take_over(id, entry, cx);
            }
            if let Change::Gone(cgroup) = change {
                gone.push(cgroup.path);
            }
        }
        gone.iter().for_each(|path| self.pass_over_followers(path, cx));
    }

    pub(super) fn put_in_force(&mut self, policy: Arc<Policy>, cx: &mut Context) {
        self.inventory.set_policy(policy, cx);
        // This comes before the survey, so that a job of the old config is stopped at once.
        self.spread_changes(cx);
        self.inventory.survey(cx);
        self.spread_changes(cx);
        self.review_stopped_units(cx);
        self.meter.measure_host(None, &self.inventory, cx);
        self.first_pass = Some(cx.now());
    }

    pub(super) fn review_stopped_units(&mut self, cx: &mut Context) {
        for restarted in self.units.review_stopped(self.inventory.policy(), cx) {
            self.inventory.take_up(restarted, cx);
            self.spread_changes(cx);
        }
    }

    pub(super) fn note_unit_files(&mut self, path: CgroupPath, files: UnitFiles) {
        match self.inventory.cgroups().id_at(&path) {
            Some(id) => _ = self.units.learn_files(id, files).then(|| self.reconciler.schedule.add(id, Time::ZERO)),
            None => self.units.learn_files_of_stopped(path, files),
        }
    }

    pub(super) fn finish_job(&mut self, job: &Job, outcome: Outcome, cx: &mut Context) {
        match &job.work {
            Work::Shrink { .. } => {
                self.reconciler.finish_shrink(job, outcome, &self.inventory, (&self.tuner, &self.guard), cx)
            }
            Work::TellUnit(change) => {
                let (Some(knobs), now) = (self.reconciler.knobs.get_mut(job.id), cx.now()) else { return };
                knobs.ledger.amend(cx, |ledger| self.units.finish_telling(change, outcome, &mut ledger.entry, now));
                self.reconciler.schedule.add(job.id, now);
            }
            Work::ReleaseUnit(_) => self.units.finish_release(job, &outcome, cx),
        }
    }

    pub(super) fn save_journal(&self, cx: &mut Context) {
        let living = self.reconciler.knobs.rows().map(|knobs| &knobs.ledger.entry);
        living.chain(self.units.entries_of_stopped()).for_each(|entry| cx.act(Action::Save(entry.clone())));
    }

    /// With nobody left to tune them, every quota goes to its resting value and every weight is its own again.
    pub(super) fn close_loans(&mut self, cx: &mut Context) {
        let cgroups = self.inventory.cgroups().iter();
        let tuned = cgroups.filter(|it| {
            it.spec.terms.is_some()
                || it.follows
                || self.tuner.share(it.id).is_some()
                || self.guard.settings_of(it.id).next().is_some()
                || self.reconciler.knobs[it.id].goes_back_at_stop(it)
        });
        let ids: Vec<_> = tuned.map(|cgroup| cgroup.id).collect();
        ids.into_iter().for_each(|id| self.pass(id, Purpose::Stopping, cx));
    }
}
