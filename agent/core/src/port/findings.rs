//! What a host tells of itself when it is asked.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{
    CgroupPath, CgroupResult, Change, Controller, CpuStat, Delay, Details, Device, Entry, Id, MemoryStat, Problem,
    Usage, Values, Waits, Wakeups,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub id: Id,
    pub children: CgroupResult<Vec<(CgroupPath, Id)>>,
    /// The user who may make children in it.
    pub owner: u32,
    pub is_journalled: bool,
    /// Why it is not watched.
    pub unwatched: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: Id,
    /// The entry and the title are left out if the cgroup was open already.
    pub entry: Option<Entry>,
    pub title: Option<String>,
    /// Whether nobody else may make cgroups where it lies. It is known only for one that is named like a container.
    pub is_made_by_root: bool,
    pub unwatched: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Created {
    /// Parents first.
    pub made: Vec<(CgroupPath, Id)>,
    pub failure: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notice {
    /// The kernel dropped notices.
    Overflow,
    /// It dropped some of one user's, which have a queue of their own.
    TenantsOverflow,
    /// It has been given to this user.
    Delegated(CgroupPath, u32),
    Removed(CgroupPath),
    Created(CgroupPath),
    /// This cgroup's children may have gained or lost a controller.
    ControllersChanged(CgroupPath),
    KnobWritten(CgroupPath),
    /// It met a memory limit, or lost a process to the OOM killer.
    MemoryEvent(CgroupPath),
    /// It met a limit on tasks.
    ForkRefused(CgroupPath),
    /// It may have got its first task, or lost its last.
    Occupancy(CgroupPath),
}

/// Whether a cgroup has tasks, in it or below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occupancy {
    Empty,
    /// How long after the boot the oldest started, unless they are outside the agent's pid namespace.
    Since(Option<Duration>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notices {
    pub taken: Vec<Notice>,
    /// A flood is taken a part at a time.
    pub are_more_waiting: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// A knob that has no file is left out.
    pub values: Values,
    /// Among those of the missing knobs.
    pub controllers_off: Vec<Controller>,
    pub note: Option<String>,
    /// How many CPUs its cpuset leaves it.
    pub cpus: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub change: Change,
    pub condition: Condition,
}

/// Checked at the last moment. A write whose condition fails is declined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// The knob still holds the value that it is changed from.
    Unchanged,
    /// The cgroup uses at most this many bytes.
    MemoryAtMost(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// For each write, whether it was made or declined.
    pub results: Vec<CgroupResult<bool>>,
    pub reread: Values,
}

/// What the probe saw since it was last read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub activity: Vec<Activity>,
    pub delays: Vec<Delay>,
    /// Of victims that asked to run last.
    pub waived_delays: Vec<Delay>,
    pub wakeups: Vec<Wakeups>,
}

/// What the tasks of one cgroup did, leaving out tracked sub-cgroups.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub id: Id,
    pub run_seconds: f64,
    /// See [`Usage::rested`].
    pub rested_seconds: f64,
    pub sleeps: u64,
    /// In a sleep that no signal ends, as for a disk. It is counted when it is over.
    pub blocked_seconds: f64,
    pub waits: Waits,
}

/// What the tasks of one cgroup sent to a block device, leaving out tracked sub-cgroups.
#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub id: Id,
    pub device: Device,
    pub is_write: bool,
    pub bytes: u64,
    pub operations: u64,
}

/// What a disk has done since it appeared.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DiskStat {
    /// Read, and written.
    pub bytes: [u64; 2],
    /// The time in which it had any request, to the nearest tick of the kernel's clock.
    pub busy_seconds: f64,
    /// The sum of the times that its requests took.
    pub request_seconds: f64,
}

/// Seconds since boot, or since each cgroup was made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Totals {
    pub host: Option<f64>,
    pub cgroups: Vec<(Id, Usage)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub cpu: CpuStat,
    pub memory: Option<Arc<MemoryStat>>,
    pub details: Option<Arc<Details>>,
}

/// Of the host as a whole.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub cpu_seconds: Option<f64>,
    /// Since boot.
    pub oom_kills: u64,
    /// What could be had without swapping, the page cache included.
    pub available_bytes: Option<u64>,
    /// Heaps, stacks and shared memory, in all cgroups.
    pub anonymous_bytes: Option<u64>,
    /// Grows whenever the host as a whole runs short of free memory.
    pub reclaims: u64,
    /// The name of the `sched_ext` scheduler that has taken the kernel's place, if one has.
    pub other_scheduler: Option<String>,
}
