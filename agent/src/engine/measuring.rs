//! Reads the kernel's counters once a second, but only for the cgroups that ran.

use std::time::Duration;

use super::{
    Engine, Task, Time,
    cgroup::{Cgroup, Tracking},
    meter::Tick,
    protocol::{Counters, Question},
    throttlers::Throttlers,
};
use crate::{
    model::{
        Id,
        counters::{CpuStat, growth},
        path::CgroupPath,
        problem::{CgroupError, CgroupResult},
        waits::Waits,
    },
    spec::allocation::Allocation,
    tuner::Reason,
};

/// An idle cgroup's memory can still change. A prime spreads inodes evenly over the ticks.
const IDLE_TICKS: u64 = 31;

/// What is known of the host as a whole.
#[derive(Default)]
pub struct HostFigures {
    pub ticks: u64,
    pub(super) last_tick: Time,
    pub cpu_seconds: Option<f64>,
    pub recent_cores: f64,
    pub waits: Waits,
    pub allocation: Allocation,
    /// Whether the allocation, and all else that is added up over the cgroups, must be worked out again.
    pub(super) are_totals_stale: bool,
    throttlers: Throttlers,
}

impl Engine {
    /// With the time since the last tick, it goes on to the cgroups.
    pub(super) fn measure_host(&mut self, elapsed: Option<Duration>) {
        self.ask(Question::ReadCpuStats(vec![CgroupPath::root()]), move |engine, stats: Vec<CpuStat>| {
            let host = &mut engine.host;
            let before = std::mem::replace(&mut host.cpu_seconds, stats.first().and_then(|stat| stat.usage_seconds));
            let Some(elapsed) = elapsed else { return };
            host.recent_cores = growth(host.cpu_seconds, before) / elapsed.as_secs_f64();
            host.throttlers.next_tick();
            let is_due = |cgroup: &&Cgroup| {
                let has_turn = (cgroup.id + host.ticks).is_multiple_of(IDLE_TICKS);
                cgroup.rule.is_some() && (cgroup.meter.is_awake() || cgroup.tracking == Tracking::Refused || has_turn)
            };
            let due: Vec<_> = engine.cgroups.iter().filter(is_due).map(|it| Task::Measure(it.id, elapsed)).collect();
            engine.do_next(due);
        });
    }

    /// Gives a new cgroup its first figures, without waiting for a tick.
    pub(super) fn measure_newcomer(&mut self, id: Id) {
        if self.cgroups.get(id).is_some_and(|cgroup| cgroup.rule.is_some() && cgroup.meter.counters.is_none()) {
            self.read_counters(id, |_, _| {});
        }
    }

    /// `then` gets the counters that were there before.
    fn read_counters(&mut self, id: Id, then: impl FnOnce(&mut Self, Counters) + 'static) {
        self.ask(Question::ReadCounters(id), move |engine, counters: CgroupResult<Counters>| match counters {
            Ok(counters) => {
                let before = engine.cgroups.get_mut(id).and_then(|cgroup| cgroup.meter.counters.replace(counters));
                then(engine, before.unwrap_or_default());
            }
            Err(CgroupError::Gone) => engine.bury(id),
            Err(error) => engine.out.warn_once(error.to_string()),
        });
    }

    pub(super) fn measure(&mut self, id: Id, elapsed: Duration) {
        self.read_counters(id, move |engine, before| {
            let restraint = engine.tuner.restraint(id).map(Reason::label);
            let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
            let (tick, own_throttling) = cgroup.take_tick(&before, restraint, elapsed.as_secs_f64(), engine.now);
            let may_be_throttled = tick.throttled_wait > 0.0 || (cgroup.tracking != Tracking::Yes && tick.used > 0.0);
            if !may_be_throttled {
                return cgroup.meter.close_tick(tick);
            }
            let path = cgroup.path.clone();
            let unread = engine.host.throttlers.unread(path.ancestors().filter(|above| !above.is_root()));
            engine.ask(Question::ReadCpuStats(unread.clone()), move |engine, stats: Vec<CpuStat>| {
                engine.host.throttlers.learn(unread, stats);
                let throttler = engine.host.throttlers.find(&path, own_throttling);
                if let Some(cgroup) = engine.cgroups.get_mut(id) {
                    cgroup.meter.close_tick(Tick { throttler, ..tick });
                }
            });
        });
    }
}

impl Cgroup {
    /// Also gives the seconds for which its own quota throttled it.
    fn take_tick(
        &mut self,
        before: &Counters,
        restraint: Option<&'static str>,
        elapsed: f64,
        now: Time,
    ) -> (Tick, f64) {
        let meter = &mut self.meter;
        meter.note_restraint(restraint);
        let mut tick = Tick { elapsed, ..meter.take_tick() };
        // It holds into the next tick, even if the loan returns before that ends.
        meter.note_restraint(restraint);
        let grown =
            |figure: fn(&Counters) -> Option<f64>| growth(meter.counters.as_ref().and_then(figure), figure(before));
        let own_throttling = grown(|counters| counters.cpu.throttled_seconds);
        tick.used = grown(|counters| counters.cpu.usage_seconds);
        tick.memory_stall = grown(|counters| counters.memory.as_ref()?.stall_seconds);
        if self.tracking != Tracking::Yes {
            tick.throttled_wait = own_throttling;
        }
        // Where the limit is the request, a tick that holds part of one more period is no loan.
        if let Some(request) = self.spec.request.filter(|request| self.spec.limit != Some(*request)) {
            meter.borrowed += (tick.used - request * elapsed).max(0.0);
        }
        meter.profile.add(now.as_secs_f64(), elapsed, tick.used, own_throttling);
        (tick, own_throttling)
    }
}
