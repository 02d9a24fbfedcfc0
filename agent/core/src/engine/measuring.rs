//! Reads the kernel's counters once a second, but only for the cgroups that ran, and only within the budget.

use std::{
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use super::{
    Engine, SLICE, TICK, Task, Time,
    budget::Chore,
    cgroup::{Cgroup, Tracking},
    meter::{Throttler, Tick},
    protocol::{Counters, Question, Vitals},
    throttlers::Throttlers,
};
use crate::{
    model::{
        Id,
        counters::{CpuStat, growth},
        problem::{CgroupError, CgroupResult},
        waits::Waits,
    },
    spec::allocation::Allocation,
    tuner::Reason,
};

/// An idle cgroup's memory can still change. A prime spreads inodes evenly over the ticks.
const IDLE_TICKS: u64 = 31;
/// `memory.stat` is costly to read, so a running cgroup's is read once in so many ticks.
const WORKING_SET_TICKS: u64 = 13;

/// What is known of the host as a whole.
#[derive(Default)]
pub struct HostFigures {
    pub ticks: u64,
    pub(super) last_tick: Time,
    pub cpu_seconds: Option<f64>,
    pub recent_cores: f64,
    pub waits: Waits,
    /// By reason.
    pub quota_changes: BTreeMap<&'static str, u64>,
    pub allocation: Allocation,
    /// Whether the allocation, and all else that is added up over the cgroups, must be worked out again.
    pub(super) are_totals_stale: bool,
    pub other_scheduler: Option<String>,
    throttlers: Throttlers,
    /// The cgroups whose counters are due, by urgency.
    unread: BinaryHeap<(Duration, Id)>,
}

impl Engine {
    /// With the time since the last tick, it goes on to line up the cgroups.
    pub(super) fn measure_host(&mut self, elapsed: Option<Duration>) {
        self.ask(Question::ReadVitals, move |engine, vitals: Vitals| {
            let before = std::mem::replace(&mut engine.host.cpu_seconds, vitals.cpu_seconds);
            if let Some(elapsed) = elapsed {
                engine.host.recent_cores = growth(vitals.cpu_seconds, before) / elapsed.as_secs_f64();
                engine.host.throttlers.next_tick();
                engine.line_up_readings(elapsed);
            }
            engine.note_scheduler(vitals.other_scheduler);
            engine.count_oom_kills(vitals.oom_kills);
        });
    }

    /// If not all can be read within the budget, those go first that have run and waited most since they were.
    fn line_up_readings(&mut self, elapsed: Duration) {
        self.budget.note_shed(Chore::Readings, self.host.unread.len());
        let (now, ticks) = (self.now, self.host.ticks);
        let is_due = |cgroup: &&Cgroup| {
            let has_turn = (cgroup.id + ticks).is_multiple_of(IDLE_TICKS) || cgroup.tracking == Tracking::Refused;
            cgroup.rule.is_some() && (cgroup.meter.is_awake() || has_turn) && cgroup.meter.read_at + TICK / 2 <= now
        };
        let due: Vec<_> = self.cgroups.unordered().filter(is_due).map(|cgroup| cgroup.id).collect();
        let urgency = |id| Some((self.cgroups.meter(id)?.await_reading(now.saturating_sub(elapsed), now), id));
        self.host.unread = due.into_iter().filter_map(urgency).collect();
    }

    pub(super) fn readings_due(&self) -> Option<Time> {
        self.host.unread.peek().map(|_| self.budget.free_at(Chore::Readings))
    }

    pub(super) fn measure_some(&mut self) {
        if self.readings_due().is_some_and(|due| due <= self.now) {
            self.do_as(Chore::Readings, Task::Measure(self.now + SLICE));
        }
    }

    pub(super) fn measure_until(&mut self, until: Time) {
        let Some((_, id)) = (self.now <= until).then(|| self.host.unread.pop()).flatten() else { return };
        self.do_next([Task::Measure(until)]);
        if self.cgroups.get(id).is_some() {
            self.measure(id);
        }
    }

    /// Gives a new cgroup its first figures without waiting for a tick, unless others wait for their limits.
    pub(super) fn measure_newcomer(&mut self, id: Id) {
        if self.cgroups.get(id).is_none_or(|cgroup| cgroup.rule.is_none() || cgroup.meter.counters.is_some()) {
            return;
        }
        match self.newcomers.is_empty() {
            true => self.read_counters(id, |_, _, _| {}),
            false => self.cgroups.meter(id).into_iter().for_each(|meter| meter.wake()),
        }
    }

    /// `then` gets the counters that were there before, and the seconds in which they have grown.
    fn read_counters(&mut self, id: Id, then: impl FnOnce(&mut Self, Counters, f64) + 'static) {
        let is_running = self.cgroups.get(id).is_some_and(|cgroup| !cgroup.meter.recent_ticks().is_empty());
        let with_working_set = is_running && (id + self.host.ticks).is_multiple_of(WORKING_SET_TICKS);
        self.ask(Question::ReadCounters { id, with_working_set }, move |engine, counters: CgroupResult<Counters>| {
            match counters {
                Ok(counters) => {
                    let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
                    let (before, elapsed) = cgroup.meter.note_reading(counters, engine.now);
                    then(engine, before, elapsed.as_secs_f64());
                }
                Err(CgroupError::Gone) => engine.bury(id),
                Err(error) => engine.out.warn_once(error.to_string()),
            }
        });
    }

    fn measure(&mut self, id: Id) {
        self.read_counters(id, move |engine, before, elapsed| {
            let restraint = engine.tuner.restraint(id).map(Reason::label);
            let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
            let (tick, own_throttling) = cgroup.take_tick(&before, restraint, elapsed.max(f64::EPSILON));
            engine.remember(id, &tick, own_throttling);
            let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
            let may_be_throttled = tick.throttled_wait > 0.0 || (cgroup.tracking != Tracking::Yes && tick.used > 0.0);
            let used = tick.used;
            if !may_be_throttled {
                cgroup.meter.close_tick(tick);
                return engine.check_overrun(id, used, elapsed);
            }
            let path = cgroup.path.clone();
            let unread = engine.host.throttlers.unread(path.ancestors().filter(|above| !above.is_root()));
            engine.ask(Question::ReadCpuStats(unread.clone()), move |engine, stats: Vec<CpuStat>| {
                engine.host.throttlers.learn(unread, stats);
                let throttler = engine.host.throttlers.find(&path, own_throttling).map(|throttler| match throttler {
                    Throttler::Ancestor(above) if engine.cgroups.at(&above).is_some_and(|it| it.follows) => {
                        Throttler::Own
                    }
                    other => other,
                });
                if let Some(cgroup) = engine.cgroups.get_mut(id) {
                    cgroup.meter.close_tick(Tick { throttler, ..tick });
                }
                engine.check_overrun(id, used, elapsed);
            });
        });
    }
}

impl Cgroup {
    /// Also gives the seconds for which its own quota throttled it.
    fn take_tick(&mut self, before: &Counters, restraint: Option<&'static str>, elapsed: f64) -> (Tick, f64) {
        let meter = &mut self.meter;
        meter.note_restraint(restraint);
        let mut tick = Tick { elapsed, ..meter.take_tick() };
        // It holds into the next tick, even if the loan returns before that ends.
        meter.note_restraint(restraint);
        let grown =
            |figure: fn(&Counters) -> Option<f64>| growth(meter.counters.as_ref().and_then(figure), figure(before));
        let own_throttling = grown(|counters| counters.cpu.throttled_seconds);
        // The kernel times each cgroup exactly, but samples the root at its timer tick, which short runs can slip past.
        let at_least = if self.path.is_root() { tick.used } else { 0.0 };
        tick.used = grown(|counters| counters.cpu.usage_seconds).max(at_least);
        tick.memory_stall = grown(|counters| counters.memory.as_ref()?.stall_seconds);
        if self.tracking != Tracking::Yes {
            tick.throttled_wait = own_throttling;
        }
        // Where the limit is the request, a tick that holds part of one more period is no loan.
        if let Some(request) = self.spec.request.filter(|request| self.spec.limit != Some(*request)) {
            meter.borrowed += (tick.used - request * elapsed).max(0.0);
        }
        (tick, own_throttling)
    }
}
