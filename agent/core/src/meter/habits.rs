//! Keeps what outlasts a cgroup's last few ticks: its profile, its culprits, and its workload's history.

use super::{Figures, Standing, Tick};
use crate::{
    inventory::{Cgroup, Inventory},
    model::{IDLE_CORES, Observation, Placement, Workload},
    port::{Action, Context},
    spec::config::Detail,
};

impl Figures {
    /// `throttled` is the time for which its own quota throttled it.
    pub(super) fn note_habits(
        &mut self,
        cgroup: &Cgroup,
        (tick, throttled): (&Tick, f64),
        standing: &Standing,
        inventory: &Inventory,
        cx: &mut Context,
    ) {
        let Tick { elapsed, used, memory_stall, .. } = *tick;
        let waits = tick.delayed_by.iter().map(|(id, seconds)| (inventory.cgroups().path_of_culprit(*id), *seconds));
        let places = if inventory.policy().config.agent.metrics == Detail::Lean { 2 } else { super::culprits::PLACES };
        let watched = self.profile.add(cx.now().as_secs_f64(), elapsed, used, throttled);
        self.culprits.add(waits.collect(), elapsed, watched, places);

        let delayed: f64 = tick.delayed_by.values().sum();
        let queued = tick.throttled_wait + (tick.contention_wait - delayed).max(0.0);
        let threads = [used, queued, delayed.min(tick.contention_wait)].map(|seconds| seconds / elapsed);
        let is_flat_out = standing
            .is_hungry
            .map_or_else(|| self.flat_out.judge(elapsed, threads), |is| is && used > IDLE_CORES * elapsed);
        // What it does under a hold is not its habit.
        let is_held = inventory.overrides().of(&cgroup.path).is_some_and(|kind| kind.cores().is_some());
        let Some(workload) = Workload::of(&cgroup.path, &cgroup.identity).filter(|_| !is_held) else { return };
        let memory = self.counters.as_ref().and_then(|counters| counters.memory.as_deref());
        let placement = Placement {
            cgroup: cgroup.path.clone(),
            weight: standing.own_weight,
            quota_cores: standing.quota,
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
            memory_bytes: memory.map_or(0, |memory| memory.usage_bytes.max(memory.peak_bytes.unwrap_or(0))),
        };
        cx.act(Action::Observed(workload, Box::new(observation)));
    }
}
