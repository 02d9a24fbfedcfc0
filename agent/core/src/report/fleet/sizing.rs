//! The requests and limits that each replica of a workload should have. No limit is ever lowered.

use serde::Serialize;

use super::{
    tally::{Revision, Tally},
    weighted_quantile,
};
use crate::{
    model::MIB,
    report::{status::Declared, words::round_up},
};

/// Requests suit this share of the replicas, by the time that each ran. A start or an odd one out then decides nothing.
const SUITED_SHARE: f64 = 0.9;
const REQUEST_MARGIN: f64 = 1.1;
/// A request is left as it is while the advised one is within these multiples of it.
const NEAR_ENOUGH: std::ops::RangeInclusive<f64> = 0.8..=1.1;
/// A CPU limit is too low if it throttles for this share of the running time, or if this share was used above it.
const THROTTLED_SHARE: f64 = 0.05;
const GAINED_SHARE: f64 = 0.01;
/// Use is seen in means over minutes, and bursts are higher.
const CPU_LIMIT_MARGIN: f64 = 2.0;
/// A memory limit is too low if the peak comes to this share of it.
const FULL_SHARE: f64 = 0.8;
const MEMORY_LIMIT_MARGIN: f64 = 1.5;
/// A first limit is a guess, and a wrong one kills.
const FIRST_MEMORY_LIMIT_MARGIN: f64 = 2.0;
const LEAST_MEMORY_LIMIT_BYTES: f64 = (32 * MIB) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Caveat {
    /// It takes whatever it gets, so its use says nothing of its need. Its CPU request is left as it is.
    Hungry,
    /// Its limit hid some of its need, so its CPU figures may be too low still.
    Throttled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Advice {
    #[serde(flatten)]
    pub resources: Declared,
    pub caveat: Option<Caveat>,
}

pub fn advise(tally: &Tally, current: &Revision) -> Advice {
    let (mut resources, seconds) = (current.declared, current.seconds);
    let is_throttled = seconds.throttled > THROTTLED_SHARE * seconds.used && resources.cpu_limit_cores.is_some();
    let caveat = tally.seconds.is_hungry().then_some(Caveat::Hungry).or(is_throttled.then_some(Caveat::Throttled));

    if caveat == Some(Caveat::Hungry) {
        // A service that is stuck at a fixed limit looks hungry too, so the advice is not withheld.
        let margin = if is_throttled && seconds.gained == 0.0 { CPU_LIMIT_MARGIN } else { 1.0 };
        resources.cpu_limit_cores = resources.cpu_limit_cores.map(|limit| margin * limit);
    } else if let Some(busy) = weighted_quantile(SUITED_SHARE, tally.busy_cores.clone()) {
        let request = unless_near(resources.cpu_request_cores, round_up(REQUEST_MARGIN * busy));
        let needed = |limit: f64| match (is_throttled, seconds.gained > GAINED_SHARE * seconds.used) {
            (true, _) => round_up(CPU_LIMIT_MARGIN * busy.max(limit)),
            (false, true) => round_up(CPU_LIMIT_MARGIN * busy),
            (false, false) => limit,
        };
        resources.cpu_request_cores = Some(request);
        resources.cpu_limit_cores = resources.cpu_limit_cores.map(|limit| needed(limit).max(limit).max(request));
    }

    let whole_mebibytes = |bytes: f64| (bytes / MIB as f64).ceil().max(1.0) * MIB as f64;
    let usual_peak = weighted_quantile(SUITED_SHARE, tally.peak_bytes.clone());
    if let Some((usual, highest)) = usual_peak.zip(weighted_quantile(1.0, tally.peak_bytes.clone())) {
        let declared = resources.memory_request_bytes.map(|bytes| bytes as f64);
        let request = unless_near(declared, whole_mebibytes(REQUEST_MARGIN * usual));
        let limit = match resources.memory_limit_bytes.map(|bytes| bytes as f64) {
            None => whole_mebibytes((FIRST_MEMORY_LIMIT_MARGIN * highest).max(LEAST_MEMORY_LIMIT_BYTES)),
            Some(limit) if current.was_killed_at_its_limit => whole_mebibytes(MEMORY_LIMIT_MARGIN * limit),
            Some(limit) if highest > FULL_SHARE * limit => whole_mebibytes(MEMORY_LIMIT_MARGIN * highest),
            Some(limit) => limit,
        };
        resources.memory_request_bytes = Some(request as u64);
        resources.memory_limit_bytes = Some(limit.max(request) as u64);
    }
    Advice { resources, caveat }
}

fn unless_near(declared: Option<f64>, advised: f64) -> f64 {
    declared.filter(|declared| NEAR_ENOUGH.contains(&(advised / declared))).unwrap_or(advised)
}
