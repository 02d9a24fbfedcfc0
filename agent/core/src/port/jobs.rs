//! Work that can block for long, and so is done on another thread.

use serde::{Deserialize, Serialize};

use crate::model::{Change, Id, Knob, Problem, Unit, Values};

/// Names one state of what is wanted for one cgroup. No two are alike in an engine's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Generation(u64);

impl Generation {
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub generation: Generation,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// Lowers a memory limit towards what is in use, unless someone else writes it first.
    Shrink {
        change: Change,
        may_kill: bool,
        may_reclaim: bool,
    },
    TellUnit(UnitChange),
    /// Gives a stopped unit its own values back. systemd may have unloaded it, so settings are erased even if it does not answer.
    ReleaseUnit(UnitChange),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitChange {
    pub unit: Unit,
    /// Limits, and the originals of the knobs that are released.
    pub values: Values,
    pub released: Vec<Knob>,
    /// The released knobs that had no runtime setting before ours.
    pub erased: Vec<Knob>,
    /// Limits that are not cgflex's. systemd would lift any that was written past it, so they are put back.
    pub untouched: Vec<Knob>,
}

impl UnitChange {
    /// One that changes nothing.
    pub fn of(unit: Unit) -> Self {
        Self { unit, values: Values::new(), released: Vec::new(), erased: Vec::new(), untouched: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// It was out of date by the time that its turn came, and wrote nothing.
    Dropped,
    /// More memory is in use than the limit, and it cannot be reclaimed.
    WouldKill {
        bytes_in_use: u64,
        has_reclaimed: bool,
    },
    Failed(Problem),
}
