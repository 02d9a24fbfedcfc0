//! Keeps what outlasts a cgroup's last few ticks: its profile, its culprits, and its workload's history.

use super::{Engine, meter::Tick, protocol::Effect};
use crate::{
    model::{
        Id, UNTRACKED,
        path::CgroupPath,
        usage::{Observation, Placement, Workload},
    },
    spec::config::Detail,
};

impl Engine {
    /// The root stands for the tasks that no rule matches.
    pub fn path_of_culprit(&self, id: Id) -> Option<CgroupPath> {
        if id == UNTRACKED { Some(CgroupPath::root()) } else { self.cgroups.get(id).map(|it| it.path.clone()) }
    }

    /// `throttled` is the time for which its own quota throttled it.
    pub(super) fn remember(&mut self, id: Id, tick: &Tick, throttled: f64) {
        let Tick { elapsed, used, memory_stall, .. } = *tick;
        let waits =
            tick.delayed_by.iter().map(|(culprit, seconds)| (self.path_of_culprit(*culprit), *seconds)).collect();
        let places = if self.policy.config.agent.metrics == Detail::Lean { 2 } else { 4 };
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        let meter = &mut cgroup.meter;
        let watched = meter.profile.add(self.now.as_secs_f64(), elapsed, used, throttled);
        meter.culprits.add(waits, elapsed, watched, places);

        let delayed: f64 = tick.delayed_by.values().sum();
        let queued = tick.throttled_wait + (tick.contention_wait - delayed).max(0.0);
        let threads = [used, queued, delayed.min(tick.contention_wait)].map(|seconds| seconds / elapsed);
        let is_flat_out = meter.appetite.is_flat_out(elapsed, threads);
        // What it does under a hold is not its habit.
        let is_held = self.overrides.of(&cgroup.path).is_some_and(|kind| kind.cores().is_some());
        let Some(workload) = Workload::of(&cgroup.path, &cgroup.identity).filter(|_| !is_held) else { return };
        let memory = meter.counters.as_ref().and_then(|counters| counters.memory.as_deref());
        let placement = Placement {
            cgroup: cgroup.path.clone(),
            weight: cgroup.in_force.weight,
            quota_cores: cgroup.in_force.quota,
            memory_request_bytes: memory.and_then(|memory| memory.request_bytes),
            memory_limit_bytes: memory.and_then(|memory| memory.limit_bytes),
        };
        let observation = Observation {
            placement,
            watched,
            elapsed,
            used,
            throttled,
            delayed,
            memory_stall,
            is_flat_out,
            working_set_bytes: memory.and_then(|memory| memory.working_set_bytes),
            memory_bytes: memory.map_or(0, |memory| memory.usage_bytes),
        };
        self.out.push(Effect::Observed(workload, Box::new(observation)));
    }
}
