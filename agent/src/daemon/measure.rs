//! Reads the kernel's counters once a second, but only for the cgroups that ran.

use std::time::Duration;

use super::{Agent, group::Group};
use crate::{
    cgroup::{self, Error},
    control::{Id, UNTRACKED},
    path::CgroupPath,
};

/// An idle cgroup's memory can still change. A prime spreads inodes evenly over the ticks.
const IDLE_TICKS: u64 = 31;

pub(super) fn growth(now: Option<f64>, before: Option<f64>) -> f64 {
    now.zip(before).map_or(0.0, |(now, before)| (now - before).max(0.0))
}

impl Agent {
    pub(super) fn measure(&mut self, elapsed: Duration) {
        self.measure_host(Some(elapsed));
        self.throttlers.next_tick();
        let mut due = Vec::new();
        for group in self.groups.iter_mut().filter(|group| group.rule.is_some()) {
            let id = group.id();
            if group.meter.is_awake() || group.unseen || (id + self.ticks).is_multiple_of(IDLE_TICKS) {
                due.push(id);
            }
            group.show_loan(&self.controller);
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
