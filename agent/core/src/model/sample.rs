//! What the tuner is told: who ran, and who waited because of whom.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::{CgroupPath, Id};

/// However often the probe calls, samples are at least this far apart.
pub const LEAST_INTERVAL: Duration = Duration::from_millis(40);

/// What the probe must know of a cgroup to tell when harm begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub protected: bool,
    pub on_loan: bool,
    pub shares_quota: bool,
    /// Whether the tuner must know whom its tasks wake, and who wakes them.
    pub hungry: bool,
}

/// Seconds spent during one sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// CPU time, sub-cgroups included.
    pub total: f64,
    /// CPU time outside tracked sub-cgroups.
    pub own: f64,
    /// The part of `own` that its threads had earned by sleeping. It is counted when they next go to sleep.
    pub rested: f64,
    /// How often those threads went to sleep or exited, and how long they waited for a CPU.
    pub sleeps: u64,
    pub waited: f64,
    pub throttled: f64,
    /// CPU pressure. Only used without the probe.
    pub stalled: f64,
}

/// Seconds that the tasks of `victim` waited while those of `culprit` ran.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delay {
    pub victim: Id,
    pub culprit: Id,
    pub seconds: f64,
}

/// How often a task of `waker` itself, and not an interrupt that arrived while it ran, woke one of `woken`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wakeups {
    pub woken: Id,
    pub waker: Id,
    pub count: u64,
}

/// Seconds that the tasks of `victim` were throttled because the quota of `ancestor` ran out.
#[derive(Clone, Debug)]
pub struct Squeeze {
    pub victim: Id,
    pub ancestor: CgroupPath,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub elapsed: Duration,
    pub cpus: f64,
    /// CPU seconds used on the whole host.
    pub busy: f64,
    /// Cgroups that did nothing may be left out.
    pub usage: FxHashMap<Id, Usage>,
    /// `None` without the probe.
    pub delays: Option<Vec<Delay>>,
    pub squeezes: Vec<Squeeze>,
    pub wakeups: Vec<Wakeups>,
}
