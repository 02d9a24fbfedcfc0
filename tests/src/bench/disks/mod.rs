//! PostgreSQL beside a neighbour that takes its disk or its memory: the scene as a guest knows it, and what comes
//! of a run.

mod database;
pub(super) mod host;
mod play;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Filesystem, Speed, Stream};

/// The seconds after the client's end over which the neighbour's return is measured.
pub const RETURN_SPAN: [f64; 2] = [7.0, 10.0];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rival {
    Alone,
    NoAgent,
    /// The neighbour's `io.max` is three quarters of its rate with no agent.
    Fixed75,
    Fixed50,
    /// `io.cost` is enabled for the disk, and nothing else is set.
    IoCost,
    Cgflex,
}

impl Rival {
    pub const ALL: [Self; 6] = [Self::Alone, Self::NoAgent, Self::Fixed75, Self::Fixed50, Self::IoCost, Self::Cgflex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::NoAgent => "no-agent",
            Self::Fixed75 => "fixed-75",
            Self::Fixed50 => "fixed-50",
            Self::IoCost => "io-cost",
            Self::Cgflex => "cgflex",
        }
    }

    /// Of the neighbour's rate with no agent.
    pub fn fixed_share(self) -> Option<f64> {
        match self {
            Self::Fixed75 => Some(0.75),
            Self::Fixed50 => Some(0.5),
            _ => None,
        }
    }
}

/// Saved runs are matched by its JSON.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub filesystem: Filesystem,
    pub speed: Speed,
    pub client: Client,
    pub per_second: f64,
    /// The client runs for so many seconds before the window, which begins as the neighbour starts.
    pub warm_up: f64,
    pub window: f64,
    pub neighbour: Option<Neighbour>,
    /// The memory that the host has to spare, with no cache and no neighbour. `None` is plenty.
    pub free_mib: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Client {
    /// Each transaction inserts a small row.
    Commits,
    /// Each transaction reads a run of pages, anywhere in the table.
    Reads { table_mib: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Neighbour {
    Stream { kind: Stream, file_mib: u64, threads: usize },
    Leak { mib_per_second: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fixture {
    /// The scene's name, its stage and a rival, for each run.
    pub runs: Vec<(String, Stage, Rival)>,
    /// The neighbour's MiB/s with no agent, by scene. A fixed rival needs it from here or from an earlier run.
    pub free_rates: BTreeMap<String, f64>,
    /// With this filter, the agent's log and each second's figures are shown.
    pub log: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub rival: Rival,
    pub kernel: String,
    pub p50_ms: f64,
    pub p95_ms: f64,
    /// What the disk completed for the neighbour in the window.
    pub neighbour_mib_per_second: f64,
    /// That rate over [`RETURN_SPAN`], for no agent and for cgflex.
    pub later_mib_per_second: Option<f64>,
    /// The database's `file` in `memory.stat`.
    pub least_cache_mib: f64,
    pub mean_cache_mib: f64,
    /// A name for each process that the OOM killer ended.
    pub killed: Vec<String>,
}
