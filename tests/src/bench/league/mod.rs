//! A scene of the league as a guest knows it, and what comes of a run.

mod knobs;
mod play;

use std::{collections::BTreeMap, ops::Not};

use serde::{Deserialize, Serialize};

use super::{OUTCOME_MARKER, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rival {
    /// No hogs and no limits.
    Alone,
    /// The weights, and no limits unless the stage keeps them.
    NoAgent,
    /// Hogs are fixed at their requests, and services at their limits.
    Hindsight,
    /// Everyone is at its limit, and each hog's branch has weight 1 where it parts from the services'.
    WeightOne,
    /// Everyone is at its limit, and each hog's branch has `cpu.idle` where it parts from the services'.
    Oracle,
    Cgflex,
}

impl Rival {
    pub const ALL: [Self; 6] =
        [Self::Alone, Self::NoAgent, Self::Hindsight, Self::WeightOne, Self::Oracle, Self::Cgflex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::NoAgent => "no-agent",
            Self::Hindsight => "hindsight",
            Self::WeightOne => "weight-1",
            Self::Oracle => "oracle",
            Self::Cgflex => "cgflex",
        }
    }
}

/// All that a guest needs to know of a scene.
///
/// Saved runs are matched by its JSON. So a new field, here or in a tenant, is left out while it has its default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    /// The span over which the hogs' CPU is measured. Latency counts every request, however late its answer.
    pub seconds: f64,
    pub tenants: Vec<Tenant>,
    /// The tenants are Burstable pods, whose Kubernetes request and limit are both their request.
    pub has_pods: bool,
    /// The agent's config, apart from the tenants' own rules.
    pub config: String,
    /// The tenants have weight 100 and their request as their owner's quota, as with Docker's `cpus`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_containers: bool,
    /// The hard limits hold with no agent too.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub keeps_limits: bool,
    /// The rivals that hold the hogs' branches down also give the services and their parents the highest weight.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub raises_services: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub path: String,
    /// A service's load must report latencies. Only the rivals are told which tenants are hogs, and cgflex is not.
    pub is_hog: bool,
    pub load: Work,
    /// Seconds from the start of the measured span; negative for a head start.
    pub start: f64,
    /// Without them it has weight 100 and no limit.
    pub cores: Option<Cores>,
    /// The keys of its rule, if it has one of its own.
    pub keys: Option<String>,
    /// Makes a hog a visitor, whose cgroup is made only at its start and removed after so many seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stay: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cores {
    pub request: f64,
    pub limit: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fixture {
    pub stage: Stage,
    /// A run for each entry.
    pub rivals: Vec<Rival>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub rival: Rival,
    pub kernel: String,
    /// By the name of the service.
    pub latencies: BTreeMap<String, Latency>,
    pub hog_cores: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
}

impl Stage {
    /// Whether its guest must have PostgreSQL, Redis and stress-ng.
    pub fn needs_servers(&self) -> bool {
        self.tenants.iter().any(|tenant| tenant.load.needs_servers())
    }
}

impl Tenant {
    /// A service in a top-level cgroup of this name, which starts with the measured span and has no rule.
    pub fn new(name: &str, load: Work) -> Self {
        let (name, path) = (name.to_owned(), name.to_owned());
        Self { name, path, is_hog: false, load, start: 0.0, cores: None, keys: None, stay: None }
    }

    /// With this request and hard limit, which are all that its rule says.
    pub fn between(self, request: f64, limit: f64) -> Self {
        let keys = format!("cpu.request = {request}; cpu.limit = {limit}");
        Self { cores: Some(Cores { request, limit }), keys: Some(keys), ..self }
    }

    pub fn under(self, parent: &str) -> Self {
        Self { path: format!("{parent}/{}", self.path), ..self }
    }
}
