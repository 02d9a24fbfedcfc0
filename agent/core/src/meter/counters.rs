//! Reads the kernel's counters once a second, but only for the cgroups that ran, and only within the budget.

use std::{collections::BinaryHeap, time::Duration};

use super::{Figures, Meter, Throttler, Tick, pressure::Changes, throttlers::Throttlers};
use crate::{
    inventory::{Cgroup, Cgroups, Inventory, Tracking},
    model::{CgroupResult, Id, MIB, TICK, Time, growth},
    port::{Chore, Context, Counters},
};

/// An idle cgroup's memory can still change. A prime spreads inodes evenly over the ticks.
const IDLE_TICKS: u64 = 31;
/// The details are costly to read. Those of a cgroup that only runs are read once in so many ticks, or when its memory
/// has moved by a mebibyte and a thousandth.
const DETAIL_TICKS: u64 = 13;

/// The cgroups whose counters are due.
#[derive(smart_default::SmartDefault)]
pub struct Readings {
    by_urgency: BinaryHeap<(Duration, Id)>,
    throttlers: Throttlers,
    #[default(Chore::READINGS)]
    pub chore: Chore,
}

impl Readings {
    pub fn due(&self) -> Option<Time> {
        self.by_urgency.peek().map(|_| self.chore.free_at())
    }

    pub fn take_most_urgent(&mut self) -> Option<Id> {
        self.by_urgency.pop().map(|(_, id)| id)
    }
}

/// The limits under which a cgroup is measured.
pub struct Standing<'a> {
    pub quota: Option<f64>,
    /// The quota that it would have without cgflex, where cgflex has replaced one.
    pub old_limit: Option<f64>,
    /// The one that it has while the tuner does not move it.
    pub own_weight: Option<u64>,
    /// `None` if the tuner cannot tell, for lack of the probe.
    pub is_hungry: Option<bool>,
    /// Why its quota is under its limit.
    pub restraint: Option<&'static str>,
    /// Whether another cgroup should give way to it for the CPU.
    pub outranks: &'a dyn Fn(Id) -> bool,
}

impl Meter {
    /// If not all can be read within the budget, those go first that have run and waited most since they were.
    pub(super) fn line_up_readings(&mut self, elapsed: Duration, cgroups: &Cgroups, now: Time) {
        self.readings.throttlers.next_tick();
        self.readings.chore.shed += self.readings.by_urgency.len() as u64;
        let due = cgroups.rows().filter(|cgroup| cgroup.rule.is_some()).filter_map(|cgroup| {
            let figures = self.figures.get_mut_unrevised(cgroup.id)?;
            let has_turn = (cgroup.id + self.host.ticks).is_multiple_of(IDLE_TICKS)
                || cgroup.tracking == Tracking::Refused
                || cgroup.spec.is_protected;
            let is_due = (figures.is_awake() || has_turn) && figures.read_at + TICK / 2 <= now;
            is_due.then(|| (figures.await_reading(now.saturating_sub(elapsed), now), cgroup.id))
        });
        self.readings.by_urgency = due.collect();
    }

    /// Gives the counters that were there before, what the details have changed by, and the time in which they have.
    pub fn read_counters(&mut self, cgroup: &Cgroup, cx: &mut Context) -> CgroupResult<(Counters, Changes, Duration)> {
        let (id, figures) = (cgroup.id, &mut self.figures[cgroup.id]);
        let has_turn = figures.recent_ticks().is_empty() && (id + self.host.ticks).is_multiple_of(IDLE_TICKS)
            || (id + self.host.ticks).is_multiple_of(DETAIL_TICKS);
        let is_watched = cgroup.spec.is_protected || cgroup.tracking != Tracking::Yes || figures.details.is_none();
        let wanted = std::mem::take(&mut figures.wants_details) || has_turn || is_watched;
        let (usual, margin) = (figures.detailed_usage_bytes, MIB + figures.detailed_usage_bytes / 1000);
        let counters = cx.read_counters(id, wanted, usual.saturating_sub(margin)..=usual + margin)?;
        let changes = figures.note_details(&counters, cx.now());
        let (before, elapsed) = figures.note_reading(counters, cx.now());
        Ok((before, changes, elapsed))
    }

    /// Ends a cgroup's tick.
    pub fn measure(&mut self, id: Id, standing: Standing, inventory: &Inventory, cx: &mut Context) -> CgroupResult<()> {
        let (before, changes, elapsed) = self.read_counters(&inventory.cgroups()[id], cx)?;
        let (cgroup, figures, elapsed) = (&inventory.cgroups()[id], &mut self.figures[id], elapsed.as_secs_f64());
        let (mut tick, own_throttling) = figures.count(cgroup, &before, standing.restraint, elapsed.max(f64::EPSILON));
        // At its old limit, a tick with part of one more period in it is no gain.
        if let Some(limit) = standing.old_limit.filter(|limit| standing.quota.is_none_or(|quota| quota > *limit)) {
            figures.gained += (tick.used - limit * elapsed).max(0.0);
        }
        figures.note_habits(cgroup, (&tick, own_throttling), &standing, inventory, cx);
        if tick.throttled_wait > 0.0 || (cgroup.tracking != Tracking::Yes && tick.used > 0.0) {
            tick.throttler = match self.readings.throttlers.find(&cgroup.path, own_throttling, cx) {
                Some(Throttler::Ancestor(above)) if inventory.cgroups().at(&above).is_some_and(|it| it.follows) => {
                    Some(Throttler::Own)
                }
                other => other,
            };
        }
        figures.check_overrun(cgroup, tick.used, elapsed, cx);
        self.judge_pressure(cgroup, &mut tick, (before.memory.as_deref(), changes), inventory, cx);
        self.count_harm(id, &tick, standing.outranks, inventory, cx.now());
        self.figures[id].close_tick(tick);
        Ok(())
    }
}

impl Figures {
    /// Completes the open tick from the counters. Also gives the seconds for which its own quota throttled it.
    fn count(
        &mut self,
        cgroup: &Cgroup,
        before: &Counters,
        restraint: Option<&'static str>,
        elapsed: f64,
    ) -> (Tick, f64) {
        self.note_restraint(restraint);
        let mut tick = Tick { elapsed, ..self.take_tick() };
        // The restraint lasts into the next tick, even if the loan returns before that ends.
        self.note_restraint(restraint);
        let grown =
            |figure: fn(&Counters) -> Option<f64>| growth(self.counters.as_ref().and_then(figure), figure(before));
        let own_throttling = grown(|counters| counters.cpu.throttled_seconds);
        // The kernel times each cgroup exactly, but samples the root at its timer tick, which short runs can slip past.
        let at_least = if cgroup.path.is_root() { tick.used } else { 0.0 };
        tick.used = grown(|counters| counters.cpu.usage_seconds).max(at_least);
        tick.memory_stall = grown(|counters| counters.memory.as_ref()?.stall_seconds);
        if cgroup.tracking != Tracking::Yes {
            tick.throttled_wait = own_throttling;
        }
        // Where the limit is the request, a tick with part of one more period in it is no loan.
        if let Some(request) = cgroup.spec.request.filter(|request| cgroup.spec.limit != Some(*request)) {
            self.borrowed += (tick.used - request * elapsed).max(0.0);
        }
        (tick, own_throttling)
    }
}
