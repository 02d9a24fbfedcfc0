//! What stays the same for as long as an engine lives.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{CgroupPath, Handover, Overrides, Unit};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub mission: Mission,
    /// Decide and report, but change nothing.
    pub dry_run: bool,
    pub has_probe: bool,
    pub has_systemd: bool,
    /// Whether a cgroup's memory protection also covers descendants that have none of their own.
    pub protects_recursively: bool,
    pub own_cgroup: Option<CgroupPath>,
    /// As many as there are file descriptors for.
    pub most_cgroups: usize,
    /// How long after the boot it started, and the overrides that were in force then.
    pub started: Duration,
    pub overrides: Overrides,
    /// What the agent before it knew, if that has just handed over.
    pub handover: Handover,
    /// For a dry run that shows what the config alone decides: every loan is open, and no write waits.
    pub is_preview: bool,
}

impl Setup {
    pub fn has_agent_in(&self, path: &CgroupPath) -> bool {
        self.own_cgroup.as_ref().is_some_and(|own| own == path || own.is_below(path))
    }

    pub fn unit_of(&self, path: &CgroupPath) -> Option<Unit> {
        self.has_systemd.then(|| Unit::of(path)).flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mission {
    /// Keep every cgroup at its spec, and give back what no spec asks for. With no rules, that is `restore`.
    #[default]
    Enforce,
    /// Put the limits of one cgroup and of those above it in force. Nothing is lent or given back.
    Launch { path: CgroupPath, create: bool, agent_runs: bool },
    /// Bring what the tuner moved to the resting values in the journal, and touch nothing else.
    CloseLoans,
}
