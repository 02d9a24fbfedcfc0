//! What holds a cgroup back now.

use super::{
    hunger::is_mostly_hungry,
    status::{CgroupStatus, Resource, Shortage, Status, Verdict},
};
use crate::{
    model::{CgroupPath, Knob},
    tuner::Reason,
};

/// Waiting counts once it passes this many seconds a second, and this share of the CPU used.
const LEAST_WAIT: f64 = 0.02;
const LEAST_SHARE: f64 = 0.1;

/// Any work waits for its own I/O, so that holds it back only from this many seconds a second on.
const LEAST_OWN_DISK_WAIT: f64 = 0.3;

/// For so long a kill outweighs any waiting. After that it is told only if nothing outside holds the cgroup back.
const FRESH_KILL_SECONDS: f64 = 30.0;

pub(super) fn matters(wait: f64, cgroup: &CgroupStatus) -> bool {
    wait > LEAST_WAIT.max(LEAST_SHARE * cgroup.recent.cpu_cores)
}

/// In a queue of its own making a cgroup waits behind whoever else runs, but would gain little if they left. Hungry
/// work would queue on an empty host too, so there the others must account for most of the waiting.
fn is_own_queue(status: &Status, cgroup: &CgroupStatus) -> bool {
    let is_less_than = |share: f64| cgroup.recent.neighbour_wait < share * cgroup.recent.contention_wait;
    matters(cgroup.recent.neighbour_wait, cgroup)
        && (is_less_than(LEAST_SHARE) || is_less_than(0.5) && is_mostly_hungry(status, cgroup))
        && status.below(&cgroup.cgroup).chain([cgroup]).all(|it| it.cpu.demoted_for.is_none())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause<'a> {
    Nothing,
    OwnLimit,
    /// An operator's.
    Hold,
    ParentLimit(&'a CgroupPath),
    /// The quota of a cgroup below it.
    ChildLimit,
    SpentCredit,
    /// Its loan was recalled because it made others wait.
    Recalled,
    /// Without the probe, only plainly spare CPU is lent.
    BusyHost,
    Neighbour(&'a CgroupPath),
    /// It is hungry, and waits behind others or is recalled, as it is meant to.
    GivesWay,
    OwnThreads,
    Memory(&'a Shortage),
    /// A process in it has lately been killed for lack of memory.
    Killed(&'a Shortage),
    /// It leaks or fills the cache, and is held back for the sake of protected work.
    MemoryRecall,
    /// The `io.max` of this cgroup: itself, or one above it.
    DiskLimit(&'a CgroupPath),
    /// Its `io.max` is cut for the sake of protected work.
    DiskRecall,
    DiskNeighbour(&'a CgroupPath),
    /// It keeps the disk busy itself.
    OwnDiskLoad,
    /// Who has the disk is not known.
    Disk,
    TaskLimit,
}

impl<'a> Cause<'a> {
    pub fn of(status: &Status, cgroup: &'a CgroupStatus) -> Self {
        let cause = Self::of_longest_wait(status, cgroup);
        let is_unhindered =
            matches!(cause, Self::Nothing | Self::OwnThreads) || cgroup.ended_at_uptime_seconds.is_some();
        match &cgroup.kill {
            Some(kill) if is_unhindered || status.uptime_seconds < kill.at_uptime_seconds + FRESH_KILL_SECONDS => {
                Self::Killed(&kill.shortage)
            }
            _ if cgroup.recent.refused_forks_per_second > 0.0 => Self::TaskLimit,
            _ => cause.given_hunger(status, cgroup),
        }
    }

    pub(super) fn given_hunger(self, status: &Status, cgroup: &CgroupStatus) -> Self {
        match self {
            Self::Neighbour(_) | Self::Recalled if is_mostly_hungry(status, cgroup) => Self::GivesWay,
            cause => cause,
        }
    }

    fn of_longest_wait(status: &Status, cgroup: &'a CgroupStatus) -> Self {
        let recent = &cgroup.recent;
        let neighbour = recent.delayed_by.first().map_or(Self::Nothing, |worst| Self::Neighbour(&worst.cgroup));
        let outside = [
            (recent.throttled_wait, Self::of_throttling(cgroup)),
            (if is_own_queue(status, cgroup) { 0.0 } else { recent.neighbour_wait }, neighbour),
            (recent.memory_wait, Self::of_memory(cgroup)),
            Self::of_disk(cgroup),
        ];
        let outside = outside.into_iter().filter(|(wait, _)| matters(*wait, cgroup));
        // Threads always queue behind each other once something else has held them up.
        match outside.max_by(|(first, _), (second, _)| first.total_cmp(second)) {
            Some((_, cause)) => cause,
            None if matters(recent.contention_wait - recent.neighbour_wait, cgroup) => Self::OwnThreads,
            None => Self::Nothing,
        }
    }

    fn of_memory(cgroup: &'a CgroupStatus) -> Self {
        match &cgroup.recent.memory_shortage {
            Some(Shortage::OwnLimit) if cgroup.guard.recalled.contains_key(&Knob::MemoryHigh) => Self::MemoryRecall,
            shortage => Self::Memory(shortage.as_ref().unwrap_or(&Shortage::Host)),
        }
    }

    /// With the waiting that it accounts for.
    fn of_disk(cgroup: &'a CgroupStatus) -> (f64, Self) {
        let recent = &cgroup.recent;
        let is_recalled = cgroup.guard.recalled.keys().any(|knob| knob.disk().is_some());
        match (&recent.io_limited_by, recent.io_delayed_by.first()) {
            (Some(limited), _) if *limited == cgroup.cgroup && is_recalled => (recent.io_wait, Self::DiskRecall),
            (Some(limited), _) => (recent.io_wait, Self::DiskLimit(limited)),
            // The disk's time went to others more than to itself.
            (None, Some(worst)) if recent.io_neighbour_wait > recent.io_wait * recent.io_own_share.max(0.25) => {
                (recent.io_neighbour_wait, Self::DiskNeighbour(&worst.cgroup))
            }
            _ if recent.io_wait < LEAST_OWN_DISK_WAIT => (0.0, Self::Nothing),
            _ => (recent.io_wait, if recent.io_disk.is_some() { Self::OwnDiskLoad } else { Self::Disk }),
        }
    }

    /// The same in the terms of the status and the metrics.
    pub fn verdict(self, cgroup: &CgroupStatus) -> Option<Verdict> {
        let recent = &cgroup.recent;
        let of_shortage = |shortage: &'a Shortage| match shortage {
            Shortage::OwnLimit | Shortage::OwnSize => ("own", None),
            Shortage::ParentLimit(_) => ("parent", None),
            Shortage::Neighbour(culprit) => ("neighbour", Some(culprit)),
            Shortage::Host => ("host", None),
        };
        let (resource, wait, (cause, culprit)) = match self {
            Self::Nothing => return None,
            Self::OwnLimit | Self::Hold | Self::ChildLimit | Self::SpentCredit => {
                (Resource::Cpu, recent.throttled_wait, ("own", None))
            }
            Self::ParentLimit(_) => (Resource::Cpu, recent.throttled_wait, ("parent", None)),
            Self::BusyHost => (Resource::Cpu, recent.throttled_wait, ("host", None)),
            Self::Recalled | Self::GivesWay => (Resource::Cpu, recent.outside_wait(), ("gives_way", None)),
            Self::Neighbour(culprit) => (Resource::Cpu, recent.neighbour_wait, ("neighbour", Some(culprit))),
            Self::OwnThreads => (Resource::Cpu, recent.contention_wait, ("own", None)),
            Self::Memory(shortage) => (Resource::Memory, recent.memory_wait, of_shortage(shortage)),
            Self::Killed(shortage) => (Resource::Memory, 1.0, of_shortage(shortage)),
            Self::MemoryRecall => (Resource::Memory, recent.memory_wait, ("gives_way", None)),
            Self::DiskLimit(above) if *above != cgroup.cgroup => (Resource::Io, recent.io_wait, ("parent", None)),
            Self::DiskLimit(_) | Self::OwnDiskLoad => (Resource::Io, recent.io_wait, ("own", None)),
            Self::DiskRecall => (Resource::Io, recent.io_wait, ("gives_way", None)),
            Self::DiskNeighbour(culprit) => (Resource::Io, recent.io_neighbour_wait, ("neighbour", Some(culprit))),
            Self::Disk => (Resource::Io, recent.io_wait, ("host", None)),
            Self::TaskLimit => (Resource::Tasks, 1.0, ("own", None)),
        };
        let (group, culprit) = (cgroup.group.clone(), culprit.cloned());
        Some(Verdict { cgroup: cgroup.cgroup.clone(), group, resource, cause: cause.into(), culprit, wait })
    }

    pub(super) fn of_throttling(cgroup: &'a CgroupStatus) -> Self {
        match (&cgroup.recent.throttled_by_ancestor, cgroup.recent.throttled_for.as_deref()) {
            (Some(ancestor), _) => Self::ParentLimit(ancestor),
            _ if !cgroup.recent.throttled_by_own_quota => Self::ChildLimit,
            _ if cgroup.cpu.held => Self::Hold,
            (_, Some(label)) if label == Reason::CREDIT_SPENT => Self::SpentCredit,
            (_, Some(label)) if label == Reason::HOST_BUSY => Self::BusyHost,
            (_, Some(_)) => Self::Recalled,
            (_, None) => Self::OwnLimit,
        }
    }

    /// A word or two, for a table.
    pub fn brief(self) -> &'static str {
        match self {
            Self::Nothing => "-",
            Self::OwnLimit => "own limit",
            Self::Hold => "hold",
            Self::ParentLimit(_) => "parent limit",
            Self::ChildLimit => "child limit",
            Self::SpentCredit => "spent credit",
            Self::Recalled => "recall",
            Self::BusyHost => "busy host",
            Self::Neighbour(_) => "neighbour",
            Self::GivesWay => "gives way",
            Self::OwnThreads => "own threads",
            Self::Memory(Shortage::OwnLimit) => "memory limit",
            Self::Memory(Shortage::ParentLimit(_)) => "parent memory",
            Self::Memory(Shortage::Neighbour(_)) => "memory neighbour",
            Self::Memory(Shortage::OwnSize) => "own memory",
            Self::Memory(Shortage::Host) => "host memory",
            Self::Killed(_) => "OOM kill",
            Self::MemoryRecall => "memory recall",
            Self::DiskLimit(_) => "disk limit",
            Self::DiskRecall => "disk recall",
            Self::DiskNeighbour(_) => "disk neighbour",
            Self::OwnDiskLoad => "own disk load",
            Self::Disk => "disk",
            Self::TaskLimit => "task limit",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::status::{Culprit, Kill, Recent};

    #[test]
    fn the_largest_outside_wait_wins_if_it_matters() {
        let brief = |throttled_wait, neighbour_wait, contention_wait| {
            let delayed_by = vec![Culprit { cgroup: CgroupPath::new("hog"), wait: neighbour_wait }];
            let recent = Recent {
                cpu_cores: 1.0,
                throttled_wait,
                neighbour_wait,
                contention_wait,
                delayed_by,
                throttled_by_own_quota: true,
                ..Recent::default()
            };
            Cause::of(&Status::default(), &CgroupStatus { recent, ..CgroupStatus::default() }).brief()
        };
        assert_eq!(brief(0.05, 0.05, 0.1), "-");
        assert_eq!(brief(0.5, 0.2, 3.0), "own limit");
        assert_eq!(brief(0.2, 0.5, 3.0), "neighbour");
        assert_eq!(brief(0.0, 0.05, 3.0), "own threads");
        assert_eq!(brief(0.0, 1.0, 18.0), "own threads");
    }

    #[test]
    fn a_kill_outweighs_waiting_while_it_is_fresh_and_a_queue_of_its_own_threads_always() {
        let brief = |uptime_seconds, throttled_wait| {
            let recent =
                Recent { throttled_wait, contention_wait: 0.5, throttled_by_own_quota: true, ..Recent::default() };
            let kill = Some(Kill { at_uptime_seconds: 0.0, shortage: Shortage::OwnLimit });
            let status = Status { uptime_seconds, ..Status::default() };
            Cause::of(&status, &CgroupStatus { recent, kill, ..CgroupStatus::default() }).brief()
        };
        assert_eq!([brief(10.0, 0.5), brief(100.0, 0.5), brief(100.0, 0.0)], ["OOM kill", "own limit", "OOM kill"]);
    }
}
