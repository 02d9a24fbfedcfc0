//! What has been done to one cgroup's knobs, and why. The status shows these records, so their field names are public.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::Knob;

const KEPT_STEPS: usize = 8;

#[derive(Default)]
pub struct WriteLog {
    /// How often someone else changed each knob.
    pub drift: BTreeMap<Knob, u64>,
    pub quota: Steps<QuotaDecision>,
    pub weight: Steps<WeightDecision>,
    /// Kept apart, so that a working set which moves often does not push out the recalls.
    pub protection: Steps<GuardDecision>,
    pub recalls: Steps<GuardDecision>,
}

#[derive(smart_default::SmartDefault)]
pub struct Steps<T> {
    /// Oldest first.
    pub latest: Vec<T>,
    pub counts: Vec<(&'static str, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaDecision {
    pub at_uptime_seconds: f64,
    pub from_cores: Option<f64>,
    pub to_cores: Option<f64>,
    /// One of the keys of the status's `quota_changes`.
    pub reason: Cow<'static, str>,
    pub evidence: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WeightDecision {
    pub at_uptime_seconds: f64,
    pub from_weight: Option<u64>,
    pub to_weight: Option<u64>,
    /// One of the keys of the status's `weight_changes`.
    pub reason: Cow<'static, str>,
    pub evidence: Arc<str>,
}

/// A change to its memory protection, or to a limit on memory or a disk, that `protect` has brought about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuardDecision {
    pub at_uptime_seconds: f64,
    pub knob: Knob,
    /// In bytes, or in bytes a second. Absent for no limit.
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub reason: Cow<'static, str>,
    pub evidence: Arc<str>,
}

impl<T> Steps<T> {
    pub(super) fn add(&mut self, reason: &'static str, step: T) {
        // Most cgroups take one step in their lives, so no room is kept for more.
        match self.counts.iter_mut().find(|(counted, _)| *counted == reason) {
            Some((_, count)) => *count += 1,
            None => {
                self.counts.reserve_exact(1);
                self.counts.push((reason, 1));
            }
        }
        if self.latest.len() == KEPT_STEPS {
            self.latest.remove(0);
        }
        self.latest.reserve_exact(1);
        self.latest.push(step);
    }
}
