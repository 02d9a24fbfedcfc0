//! A fault as a guest knows it, which is without its truth, and what the agent says of it.

mod play;

use serde::{Deserialize, Serialize};

use crate::{Filesystem, Load, Speed};

/// The cgroup whose verdict is read.
pub const VICTIM: &str = "/apps/victim";
/// From the start of the services to the injection, and from there to the reading.
pub const CALM_SECONDS: u64 = 3;
pub const FAULT_SECONDS: u64 = 8;
/// A stage's disks are called so in turn, and mounted under `/disks`.
pub const DISK_NAMES: [&str; 2] = ["a", "b"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    pub disks: Vec<(Speed, Filesystem)>,
    /// The memory that the host has to spare before any step. `None` is plenty.
    pub free_mib: Option<u64>,
    pub calm: Vec<Step>,
    pub injection: Vec<Step>,
}

/// What is done in the cgroup at this path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step(pub String, pub Act);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Start(Load),
    /// A shell script that is left running.
    Script(String),
    /// A shell script whose end is awaited, however it ends.
    Finish(String),
    /// A knob and its value.
    Set(String, String),
    /// Keys of `io.max`, for the first disk.
    LimitDisk(String),
    /// As a service manager does when the main process has died.
    Remove,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fixture(pub Vec<(String, Stage)>);

/// In the words of the status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub resource: String,
    pub cause: String,
    pub culprit: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub fault: String,
    pub verdict: Option<Verdict>,
    /// The victim's stalls for CPU, memory and I/O by the kernel's own figures, in seconds for each second of the
    /// fault. They show that a fault took hold, whatever the agent says. A cgroup that has gone has none.
    pub stalls: Option<[f64; 3]>,
    /// The victim's `recent` in the status, to explain a wrong verdict.
    pub figures: serde_json::Value,
}
