//! From the config's text, and from what is known of a cgroup, to one [`Spec`] for that cgroup: the kernel's
//! values, each with the reason for it.

pub mod allocation;
pub mod config;
#[cfg(test)]
mod container_tests;
mod cpu;
mod hold;
mod io;
mod memory;
mod pods;
mod policy;
pub mod protection;
pub mod review;
pub mod selection;
pub mod shares;
mod startup;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Bandwidth, Diagnostic, Knob, Milli, Problem, Severity, Terms, Value, Values},
    spec::config::{Config, Lines, Mode, OnConflict, Request, Rule},
};
use allocation::Claim;
pub use policy::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub value: Value,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// `None` leaves `cpu.max` alone.
    pub mode: Option<Mode>,
    /// An elastic cgroup's `cpu.max` stands here at its request.
    pub settings: Arc<BTreeMap<Knob, Setting>>,
    /// Whether its limits depend on the quota that the cgroup's owner set.
    pub inherits: bool,
    /// Whether its request is the limit that its owner set, which is no claim on others.
    pub is_inherited: bool,
    /// The owner's quota, where that is not its request. It gets this whenever no agent tunes it.
    pub resting: Option<Bandwidth>,
    /// Whether it is a container in a pod. Its own weight and its systemd properties are then left to kubelet, and all
    /// its values go back when the agent stops.
    pub is_in_pod: bool,
    /// Whether only cgroups that have a request can get its loan recalled.
    pub heeds_only_requests: bool,
    /// What is wrong with its pod's annotation, or with its keys under its owner's quota.
    pub warning: Option<String>,
    /// What keeps a part of its rule from working on this host, and no write could mend.
    pub obstacles: Vec<Problem>,
    /// The limits that only a hold sets, which must not raise those of the cgroup's owner.
    pub capped_by_owner: Vec<Knob>,
    /// The soft and hard limits in cores, floors included.
    pub request: Option<f64>,
    pub limit: Option<f64>,
    pub terms: Option<Terms>,
    pub priority: i8,
    pub is_protected: bool,
    /// Whether its weight is never lowered.
    pub keeps_weight: bool,
    pub claim: Claim,
    pub kill_to_fit: bool,
    pub on_conflict: OnConflict,
    pub startup: Option<config::Startup>,
    /// During a start-up loan, the spec that follows it. That is all that systemd and a stop know of.
    pub after_startup: Option<Arc<Spec>>,
}

impl Spec {
    pub fn values(&self) -> Values {
        self.settings.iter().map(|(knob, setting)| (*knob, setting.value)).collect()
    }

    /// The most that `cpu.max` may be given.
    pub fn highest_quota(&self) -> Option<u64> {
        self.terms.map(|terms| terms.limit).or_else(|| self.settings.get(&Knob::CpuMax)?.value.bound().amount())
    }

    /// What an elastic cgroup's `cpu.max` is while nothing tunes it. With the hard limit it is no worse off than with no
    /// agent, but that would be more than its owner allows, or than its credit does.
    pub fn untuned_quota(&self) -> Option<Value> {
        if let Some(after) = &self.after_startup {
            return after.untuned_quota().or(self.settings.get(&Knob::CpuMax).map(|setting| setting.value));
        }
        let terms = self.terms?;
        let is_bounded = self.inherits || terms.credit.is_some();
        Some(Value::quota(if is_bounded { terms.request } else { terms.limit }, terms.period))
    }

    /// The most that a limiting knob may hold, if the rule decides that.
    pub fn ceiling(&self, knob: Knob) -> Option<Value> {
        match (knob, self.terms) {
            _ if let Some(after) = &self.after_startup => after.ceiling(knob),
            (Knob::CpuMax, _) if self.inherits => None,
            (Knob::CpuMax, Some(terms)) => Some(Value::quota(terms.limit, terms.period)),
            _ => self.settings.get(&knob).filter(|_| knob.is_limit()).map(|setting| setting.value),
        }
    }

    /// Whether a value is the `memory.high` that slows the cgroup while a lower limit of its rule must wait.
    pub fn is_stopgap(&self, knob: Knob, value: Value) -> bool {
        let is_awaited = |limit| self.ceiling(limit).is_some_and(|limit| limit.is_below(value));
        knob == Knob::MemoryHigh
            && self.ceiling(knob) != Some(value)
            && (is_awaited(knob) || is_awaited(Knob::MemoryMax))
    }

    pub fn is_starting(&self) -> bool {
        self.after_startup.is_some()
    }

    /// The bytes in a protecting knob; zero if it is not set.
    pub fn protection(&self, knob: Knob) -> u64 {
        self.settings.get(&knob).map_or(0, |setting| setting.value.bound().amount().unwrap_or(u64::MAX))
    }

    fn set(&mut self, knob: Knob, value: Value, reason: impl Into<String>) {
        Arc::make_mut(&mut self.settings).insert(knob, Setting { value, reason: reason.into() });
    }
}

/// What the owner of a cgroup has said of its CPU. None of it is known until a cgroup is at hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub quota: Option<Bandwidth>,
    /// From Kubernetes: the container's request, and the pod's annotation.
    pub request: Option<Milli>,
    pub relax: Option<Milli>,
}

pub fn resolve(rule: &Rule, config: &Config, owner: Owner) -> (Spec, Vec<Diagnostic>) {
    let mut spec =
        Spec { inherits: matches!(rule.cpu.request, Some(Request::Inherit | Request::Pod)), ..Spec::default() };
    (spec.on_conflict, spec.is_protected, spec.startup) = (rule.on_conflict, rule.protect, rule.cpu.startup);
    spec.is_inherited = rule.cpu.request == Some(Request::Inherit);
    let mut findings = Findings { lines: &rule.lines, diagnostics: Vec::new() };
    cpu::resolve(&rule.cpu, config, owner, &mut spec, &mut findings);
    startup::review(&rule.cpu, config, &spec, &mut findings);
    memory::resolve(&rule.memory, config, &mut spec, &mut findings);
    io::resolve(rule, &config.disks, &mut spec, &mut findings);
    (spec, findings.diagnostics)
}

struct Findings<'a> {
    lines: &'a Lines,
    diagnostics: Vec<Diagnostic>,
}

impl Findings<'_> {
    fn refuse(&mut self, key: &str, cause: impl Into<String>, remedy: impl Into<String>) {
        self.diagnostics.push(self.lines.diagnose(Severity::Error, key, Problem::new(cause, remedy)));
    }

    fn warn(&mut self, key: &str, cause: impl Into<String>, remedy: impl Into<String>) {
        self.diagnostics.push(self.lines.diagnose(Severity::Warning, key, Problem::new(cause, remedy)));
    }
}

/// The larger of a value and its floor, and a few words for the reason if the floor won.
fn floored<T: Ord>(value: T, floor: Option<T>, floor_key: &str) -> (T, String) {
    match floor {
        Some(floor) if floor > value => (floor, format!(", raised to {floor_key}")),
        _ => (value, String::new()),
    }
}
