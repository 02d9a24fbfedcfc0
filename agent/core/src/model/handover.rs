//! What an agent tells its successor, so that a restart moves no quota and no weight. The field names are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Guarded, Id, Identity, Share};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    pub containers: BTreeMap<Id, Identity>,
    pub habits: BTreeMap<Id, HandedHabit>,
    pub loans: BTreeMap<Id, HandedLoan>,
    pub shares: BTreeMap<Id, HandedShare>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guarded: Vec<(Id, Guarded)>,
}

/// Why a cgroup gives way, or comes first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HandedCause {
    Hungry { cores: f64 },
    Protected,
    Starting,
    Harm { victim: Id, waiting: f64, threshold: f64 },
    Request { victim: Id, got: f64, request: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedHabit {
    /// Above zero for a service, and below for a hungry cgroup.
    pub standing_seconds: f64,
    /// Its recent use, and the part of that which its threads had earned by sleeping.
    pub used_cores: f64,
    pub rested_cores: f64,
    pub was_serving: bool,
    /// Whether a service calls it.
    pub is_backend: bool,
    pub demotion: Option<HandedDemotion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedDemotion {
    pub cause: HandedCause,
    /// The part of its weight that it keeps.
    pub kept: f64,
    pub is_in_force: bool,
    /// The multiple of its request that its full weight would give it, and what share of the host that is.
    pub full_pace: f64,
    pub full_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedLoan {
    pub credit_drawn_seconds: f64,
    pub is_credit_spent: bool,
    /// With the cores that it leaves.
    pub recall: Option<(HandedCause, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedShare {
    pub share: Share,
    pub cause: HandedCause,
    /// The cgroup that it is set for: itself, or one below it.
    pub subject: Id,
}
