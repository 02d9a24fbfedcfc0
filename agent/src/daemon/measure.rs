//! Reads the kernel's counters once a second, but only for the cgroups that ran.

use std::{collections::HashMap, time::Duration};

use super::{Agent, group::Group, meter::Throttler};
use crate::{
    cgroup::{self, Error, Tree},
    control::{Id, UNTRACKED},
    path::CgroupPath,
};

/// An idle cgroup's memory can still change. A prime spreads inodes evenly over the ticks.
const IDLE_TICKS: u64 = 31;

fn growth(now: Option<f64>, before: Option<f64>) -> f64 {
    now.zip(before).map_or(0.0, |(now, before)| (now - before).max(0.0))
}

/// How long the cgroups above throttled ones were throttled themselves. They need no rule.
#[derive(Default)]
pub struct Throttlers {
    before: HashMap<CgroupPath, Option<f64>>,
    now: HashMap<CgroupPath, Option<f64>>,
}

impl Throttlers {
    /// Whose quota did most of the throttling in this tick, given `own` seconds by the cgroup's own.
    fn find(&mut self, tree: &Tree, path: &CgroupPath, own: f64) -> Option<Throttler> {
        let mut worst = (own, Throttler::Own);
        for above in path.ancestors().filter(|above| !above.is_root()) {
            let read = || tree.open(&above).and_then(|cgroup| cgroup.cpu_stat()).ok()?.throttled_seconds;
            let seconds =
                growth(*self.now.entry(above.clone()).or_insert_with(read), self.before.get(&above).copied().flatten());
            if seconds > worst.0 {
                worst = (seconds, Throttler::Ancestor(above));
            }
        }
        (worst.0 > 0.0).then_some(worst.1)
    }
}

impl Agent {
    pub(super) fn measure(&mut self, elapsed: Duration) {
        self.measure_host(Some(elapsed));
        self.throttlers.before = std::mem::take(&mut self.throttlers.now);
        let mut due = Vec::new();
        for group in self.groups.iter_mut().filter(|group| group.rule.is_some()) {
            let id = group.id();
            let is_unseen = self.probe.as_ref().is_ok_and(|probe| probe.is_full() && !probe.tracks(id));
            if group.meter.is_awake() || is_unseen || (id + self.ticks).is_multiple_of(IDLE_TICKS) {
                due.push(id);
            }
            if group.limits.terms.is_some()
                || group.status.cpu.credit_seconds.is_some()
                || group.status.cpu.held_back_by.is_some()
            {
                let (credit, restraint) =
                    (self.controller.credit(id), self.controller.restraint(id).map(|reason| reason.label()));
                if (credit, restraint) != (group.status.cpu.credit_seconds, group.status.cpu.held_back_by.as_deref()) {
                    let cpu = &mut group.status_mut().cpu;
                    (cpu.credit_seconds, cpu.held_back_by) = (credit, restraint.map(str::to_owned));
                }
            }
        }
        for id in due {
            match self.measure_group(id, elapsed.as_secs_f64()) {
                Ok(()) => {}
                Err(Error::Gone) => self.drop_group(id),
                Err(error) => self.warn_once(error.to_string()),
            }
        }
    }

    pub(super) fn measure_host(&mut self, elapsed: Option<Duration>) {
        let used = self.tree.root.cpu_stat().ok().and_then(|stat| stat.usage_seconds);
        let before = std::mem::replace(&mut self.host.cpu_usage_seconds, used);
        if let Some(elapsed) = elapsed {
            self.host.recent_cpu_cores = growth(used, before) / elapsed.as_secs_f64();
        }
        if self.probe.is_ok() {
            self.host.runqueue_wait.get_or_insert_default();
        }
    }

    /// Gives a new group its first figures, without waiting for a tick.
    pub(super) fn measure_newcomer(&mut self, id: Id) -> cgroup::Result<()> {
        let tracked = self.probe.as_ref().is_ok_and(|probe| probe.tracks(id));
        match self.groups.get_mut(id) {
            Some(group) if group.rule.is_some() && group.status.cpu.counters.usage_seconds.is_none() => {
                group.read_counters(tracked)
            }
            _ => Ok(()),
        }
    }

    fn measure_group(&mut self, id: Id, elapsed: f64) -> cgroup::Result<()> {
        let tracked = self.probe.as_ref().is_ok_and(|probe| probe.tracks(id));
        let uptime = self.uptime();
        let Some(group) = self.groups.get_mut(id) else { return Ok(()) };
        let stall = |group: &Group| group.status.memory.as_ref().and_then(|memory| memory.stall_seconds);
        let (before, stall_before) = (group.status.cpu.counters, stall(group));
        group.read_counters(tracked)?;
        let counters = group.status.cpu.counters;
        let own_throttling = growth(counters.throttled_seconds, before.throttled_seconds);

        group.meter.note_restraint(group.status.cpu.held_back_by.clone());
        let mut tick = group.meter.take_tick();
        tick.elapsed = elapsed;
        tick.used = growth(counters.usage_seconds, before.usage_seconds);
        tick.memory_stall = growth(stall(group), stall_before);
        if !tracked {
            tick.throttled_wait = own_throttling;
        }
        if tick.throttled_wait > 0.0 || (!tracked && tick.used > 0.0) {
            tick.throttler = self.throttlers.find(&self.tree, group.path(), own_throttling);
        }
        // Where the limit is the request, a tick that holds part of one more period is no loan.
        let request = group.limits.request.filter(|request| group.limits.limit != Some(*request));
        if let (Some(request), Some(borrowed)) = (request, &mut group.status_mut().cpu.borrowed_seconds) {
            *borrowed += (tick.used - request * elapsed).max(0.0);
        }
        group.status_mut().profile.add(uptime, elapsed, tick.used, own_throttling);
        group.meter.close_tick(tick);

        let path_of = |id| {
            if id == UNTRACKED {
                Some(CgroupPath::root())
            } else {
                self.groups.get(id).map(|group| group.path().clone())
            }
        };
        let recent = self.groups.get(id).map(|group| group.meter.recent(path_of));
        if let (Some(group), Some(recent)) = (self.groups.get_mut(id), recent) {
            group.status_mut().recent = recent;
        }
        Ok(())
    }
}

impl Group {
    fn read_counters(&mut self, tracked: bool) -> cgroup::Result<()> {
        let (counters, memory) = (self.keeper.cgroup.cpu_stat()?, self.keeper.cgroup.memory_stat()?);
        let (waits, inflicted, suffered) = (self.meter.waits, self.meter.inflicted, self.meter.suffered);
        let status = self.status_mut();
        (status.cpu.counters, status.memory) = (counters, memory);
        status.runqueue_wait = tracked.then_some(waits);
        status.cpu.delay_inflicted_seconds = tracked.then_some(inflicted);
        status.cpu.delay_suffered_seconds = tracked.then_some(suffered);
        Ok(())
    }
}
