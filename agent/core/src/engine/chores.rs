//! What the clock brings on, most urgent first.

use std::time::Duration;

use super::Engine;
use crate::{
    inventory::Tracking,
    meter::{DISK_INTERVAL, Standing},
    model::{CgroupError, CgroupResult, Id, Time},
    port::{Action, Context},
    reconcile::Purpose,
    spec::shares::Found,
    tuner::Reason,
};

/// How long a backlog of one kind may keep the tuner waiting.
const SLICE: Duration = Duration::from_millis(10);

impl Engine {
    pub(super) fn do_what_is_due(&mut self, cx: &mut Context) {
        self.inventory.expire_overrides(cx);
        self.inventory.expire_starts(cx);
        self.spread_changes(cx);
        let (began, ticks) = (cx.now(), cx.now() >= self.meter.next_tick());
        // A tick must know which cgroups have gone, to count their OOM kills.
        let takes_notices = ticks || cx.is_due(self.inventory.notices_due());
        if ticks || cx.is_due(self.meter.sampling.due()) {
            self.tune(cx);
        }
        if takes_notices {
            self.inventory.take_notices(cx);
            self.spread_changes(cx);
        }
        if ticks {
            self.tick(cx);
        }
        self.pass_over_those_due(began + SLICE, cx);
        self.take_up_newcomers(cx);
        self.send_roles(cx);
        self.read_counters(cx);
        // A preview's clock stands still, so no tick adds up what its passes have learnt.
        if cx.setup.is_preview {
            self.inventory.add_up(cx);
            self.spread_changes(cx);
            self.pass_over_those_due(began, cx);
        }
    }

    fn tune(&mut self, cx: &mut Context) {
        let sample = self.meter.sample(&self.inventory, cx);
        for proposal in self.tuner.step(&sample) {
            self.pass(proposal.id, Purpose::Tuning(proposal), cx);
        }
        self.send_roles(cx);
        if self.meter.sample_disks(&self.inventory, cx) {
            let changed = self.guard.step_disks(&self.meter.disks, &self.inventory, cx.now().as_secs_f64());
            changed.into_iter().for_each(|id| self.pass_for_the_guard(id, cx));
        }
        let for_disks = self.guard.watches_disks().then_some(DISK_INTERVAL);
        self.meter.sampling.interval = self.tuner.next_sample_within().into_iter().chain(for_disks).min();
        self.meter.sampling.plan_next(cx.setup.has_probe);
    }

    fn pass_for_the_guard(&mut self, id: Id, cx: &mut Context) {
        self.pass(id, Purpose::Guarding, cx);
        // What is left is for a cgroup that is gone or paused.
        self.guard.take_endings(id);
    }

    /// Tells the probe whose waiting to call about.
    fn send_roles(&mut self, cx: &mut Context) {
        let roles = self.tuner.take_roles();
        if cx.setup.has_probe && !roles.is_empty() {
            cx.act(Action::SetRoles(roles));
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        let elapsed = self.meter.begin_tick(cx.now());
        cx.age_warnings();
        self.inventory.tick(cx.is_due(self.reconciler.schedule.next()), cx);
        self.spread_changes(cx);
        self.meter.measure_host(Some(elapsed), &self.inventory, cx);
        self.inventory.add_up_if_affordable(cx);
        self.spread_changes(cx);
    }

    fn pass_over_those_due(&mut self, until: Time, cx: &mut Context) {
        while let Some(id) = self.reconciler.schedule.take_due(cx.now()) {
            // One pass is made however late it is, so that a backlog always shrinks.
            let is_last = cx.now() > until;
            self.pass(id, Purpose::Routine, cx);
            if is_last {
                break;
            }
        }
        let next = self.reconciler.schedule.next();
        if self
            .first_pass
            .take_if(|began| next.is_none_or(|next| next > *began) && !self.units.awaits_files())
            .is_some()
        {
            self.send_roles(cx);
            cx.act(Action::Ready(self.inventory.cgroups().with_rules().count()));
        }
    }

    fn take_up_newcomers(&mut self, cx: &mut Context) {
        if cx.is_due(self.inventory.newcomers.due()) {
            let (until, used) = (cx.now() + SLICE, cx.cpu_time());
            while cx.now() <= until && self.inventory.take_newcomer(cx) {
                self.spread_changes(cx);
                self.pass_over_those_due(until, cx);
            }
            self.inventory.newcomers.chore.charge(used, cx);
        }
    }

    fn read_counters(&mut self, cx: &mut Context) {
        if cx.is_due(self.meter.readings.due()) {
            let (until, used) = (cx.now() + SLICE, cx.cpu_time());
            while cx.now() <= until
                && let Some(id) = self.meter.readings.take_most_urgent()
            {
                let Some(knobs) = self.reconciler.knobs.get(id) else { continue };
                let resting = Found::among(&knobs.ledger.entry.resting).weight;
                let is_seen = self.inventory.cgroups()[id].tracking == Tracking::Yes;
                let standing = Standing {
                    quota: knobs.in_force.quota,
                    old_limit: self.old_limit_cores(id).filter(|_| !self.setup.dry_run),
                    own_weight: resting.or(knobs.in_force.weight),
                    is_hungry: is_seen.then(|| self.tuner.has_hungry_habit(id)),
                    restraint: self.tuner.restraint(id).map(Reason::label),
                    outranks: &|culprit| self.tuner.outranks(id, culprit),
                };
                let measured = self.meter.measure(id, standing, &self.inventory, cx);
                self.note_failure(id, measured, cx);
            }
            self.meter.readings.chore.charge(used, cx);
            if self.guard.has_memory_to_follow() {
                let changed = self.guard.step_memory(&self.meter, &self.inventory, cx.now().as_secs_f64());
                changed.into_iter().for_each(|id| self.pass_for_the_guard(id, cx));
            }
        }
    }

    /// Gives a new cgroup its first figures without waiting for a tick, unless others wait for their limits.
    pub(super) fn measure_if_new(&mut self, id: Id, cx: &mut Context) {
        if self.inventory.cgroups().get(id).is_none_or(|cgroup| cgroup.rule.is_none()) || self.meter.is_measured(id) {
            return;
        }
        if !self.inventory.newcomers.is_empty() {
            return self.meter.wake(id);
        }
        let read = self.meter.read_counters(&self.inventory.cgroups()[id], cx);
        self.note_failure(id, read.map(drop), cx);
    }

    pub(super) fn note_failure(&mut self, id: Id, result: CgroupResult<()>, cx: &mut Context) {
        match result {
            Ok(()) => {}
            Err(CgroupError::Gone) => {
                self.inventory.note_gone(id, cx);
                self.spread_changes(cx);
            }
            Err(error) => cx.warn_once(error.to_string()),
        }
    }
}
