//! Completes a cgroup's tick with what it lost for memory, a disk or tasks, and counts what neighbours caused.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Figures, Flow, Meter, Shortage, Tick, disk_waits::LEAST_WAIT, growth::Growth};
use crate::{
    inventory::{Cgroup, Inventory},
    model::{Details, Id, IoLimit, MemoryStat, Time, layout},
    port::{Context, Counters},
};

/// By this time the cgroups that were there at the agent's start have been read.
const FIRST_READINGS: Time = Time::from_secs(5);

/// The names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
    Io,
    Tasks,
}

/// What the details of two readings differ by.
#[derive(Default)]
pub struct Changes {
    pub io_stall_seconds: f64,
    pub refaults: f64,
    pub reclaimed_pages: f64,
    pub refused_forks: f64,
}

impl Figures {
    /// To be called with each new reading.
    pub(super) fn note_details(&mut self, counters: &Counters, now: Time) -> Changes {
        let Some(details) = counters.details.clone() else { return Changes::default() };
        self.detailed_usage_bytes = counters.memory.as_ref().map_or(0, |memory| memory.usage_bytes);
        self.working_set_bytes = counters.memory.as_ref().and_then(|memory| memory.working_set_bytes);
        let before = self.details.replace(Arc::clone(&details)).unwrap_or_default();
        if let Some(bytes) = self.unreclaimable_bytes() {
            // One that came after the agent has gained all that it has.
            let first_bytes = if now > FIRST_READINGS { 0 } else { bytes };
            self.growth.get_or_insert_with(|| Growth::new(now.as_secs_f64(), first_bytes).into());
        }
        let counted = |count: fn(&Details) -> Option<u64>| {
            count(&details).zip(count(&before)).map_or(0.0, |(now, before)| now.saturating_sub(before) as f64)
        };
        Changes {
            io_stall_seconds: crate::model::growth(details.io_stall_seconds, before.io_stall_seconds),
            refaults: counted(|it| it.refaults),
            reclaimed_pages: counted(|it| it.reclaimed_pages),
            refused_forks: counted(|it| it.refused_forks),
        }
    }
}

impl Meter {
    pub(super) fn judge_pressure(
        &mut self,
        cgroup: &Cgroup,
        tick: &mut Tick,
        (before, changes): (Option<&MemoryStat>, Changes),
        inventory: &Inventory,
        cx: &mut Context,
    ) {
        let (id, page_size) = (cgroup.id, inventory.policy().config.machine.page_size as f64);
        (tick.refault_bytes, tick.refused_forks) = (changes.refaults * page_size, changes.refused_forks);
        self.follow_memory(cgroup, tick, before, changes.reclaimed_pages * page_size, cx.now());
        // The details may have gone unread for several ticks.
        let waits = [changes.io_stall_seconds.min(tick.elapsed), tick.blocked, tick.elapsed];
        tick.disk = self.judge_disk_wait(cgroup, waits, inventory.cgroups(), cx);

        // Reading back what was taken from it is waiting for memory, though it is spent at a disk.
        let flow = self.disks.used_by(id).fold(Flow::default(), |sum, (.., flow)| sum.plus(flow));
        let read_bytes = tick.disk_bytes[0].max(flow.of(IoLimit::ReadBytes) * tick.elapsed / 2.0);
        let reading = if flow.work() > 0.0 { flow.work_each_way()[0] / flow.work() } else { 1.0 };
        let rereading = reading * (tick.refault_bytes / read_bytes.max(page_size)).min(1.0);
        let wait = tick.memory_stall.max(rereading * tick.disk.seconds);
        if wait < LEAST_WAIT * tick.elapsed {
            return;
        }
        tick.shortage = self.shortage_of(&cgroup.path, &self.figures[id], cx);
        let behind_others: f64 = tick.disk.behind.values().sum();
        match tick.shortage {
            None => tick.memory_wait = (tick.memory_stall - tick.disk.seconds).max(0.0),
            // It would read as much with the host to itself, so whoever slows that down is to blame.
            Some(Shortage::OwnSize) if behind_others > wait / 2.0 || tick.disk.limiter.is_some() => {}
            Some(_) => {
                tick.memory_wait = wait;
                tick.disk.seconds *= 1.0 - rereading;
                tick.disk.behind.values_mut().for_each(|seconds| *seconds *= 1.0 - rereading);
            }
        }
    }

    fn follow_memory(
        &mut self,
        cgroup: &Cgroup,
        tick: &mut Tick,
        before: Option<&MemoryStat>,
        reclaimed_bytes: f64,
        now: Time,
    ) {
        let figures = &mut self.figures[cgroup.id];
        let Some((memory, before)) = figures.memory().zip(before) else { return };
        let has_had = |event| memory.events.get(event) > before.events.get(event);
        let has_met_its_limit = memory.is_at_ceiling() || has_had("high") || has_had("max");
        // At its limit, it takes from nobody but itself.
        let replaced = if has_met_its_limit { 0.0 } else { reclaimed_bytes };
        tick.intake_bytes = memory.usage_bytes as f64 - before.usage_bytes as f64 + replaced;
        figures.has_met_its_limit = has_met_its_limit;
        if let Some((bytes, growth)) = figures.unreclaimable_bytes().zip(figures.growth.as_mut()) {
            growth.note(now.as_secs_f64(), bytes);
        }
        match figures.leaks().next() {
            Some(_) => _ = self.memory.growing.insert(cgroup.id, cgroup.path.clone()),
            None => _ = self.memory.growing.remove(&cgroup.id),
        }
    }

    /// `outranks` tells whether a culprit should have given way for the CPU.
    pub(super) fn count_harm(
        &mut self,
        id: Id,
        tick: &Tick,
        outranks: impl Fn(Id) -> bool,
        inventory: &Inventory,
        now: Time,
    ) {
        let (cgroups, is_protected) = (inventory.cgroups(), inventory.is_protected(id));
        // Among the unprotected, the one that takes far more is the hungry one.
        let should_yield = |culprit: Id, takes_far_more: bool| {
            let is_daemon =
                cgroups.get(culprit).is_some_and(|it| !it.path.is_root() && layout::is_host_daemon(&it.path));
            !is_daemon && !inventory.is_protected(culprit) && (is_protected || takes_far_more)
        };
        let of_cpu = tick.delayed_by.iter().filter(|(culprit, _)| outranks(**culprit));
        let of_disk = tick.disk.behind.iter().filter(|(culprit, seconds)| {
            should_yield(**culprit, **seconds > 2.0 * tick.disk.own_share * tick.disk.seconds)
        });
        let taker = if let Some(Shortage::Neighbour(path)) = &tick.shortage { cgroups.id_at(path) } else { None };
        let held = |id| self.figures.get(id).and_then(Figures::memory).map_or(0, |memory| memory.usage_bytes);
        let of_memory = taker.filter(|culprit| should_yield(*culprit, held(*culprit) > held(id)));
        let harms: [(_, Vec<(&Id, &f64)>); 3] = [
            (Resource::Cpu, of_cpu.collect()),
            (Resource::Io, of_disk.collect()),
            (Resource::Memory, of_memory.iter().map(|culprit| (culprit, &tick.memory_wait)).collect()),
        ];
        for (resource, waits) in harms.into_iter().filter(|(_, waits)| !waits.is_empty()) {
            let waits = waits.into_iter().map(|(culprit, seconds)| (cgroups.path_of_culprit(*culprit), *seconds));
            let (culprits, counted_at) = self.figures[id].harms.entry(resource).or_default();
            let gap = now - std::mem::replace(counted_at, now);
            culprits.add(waits.collect(), tick.elapsed, gap.as_secs_f64(), super::culprits::PLACES);
        }
    }
}
