//! One picture of the agent, which feeds the metrics, `/api/v1/status` and the commands that ask it.
//!
//! The field names are public: add to them, but never rename or remove one.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    meter::Profile,
    model::{CgroupPath, CpuStat, Details, Knob, MemoryStat, PodNames, Source, Values, Waits, Workload},
    reconcile::{GuardDecision, QuotaDecision, WeightDecision},
    spec::{
        Setting,
        allocation::Allocation,
        config::{Detail, Mode},
    },
};
pub use crate::{
    meter::{Resource, Shortage},
    tuner::Hunger,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub uptime_seconds: f64,
    pub dry_run: bool,
    pub config: ConfigStatus,
    pub probe: ProbeStatus,
    pub host: HostStatus,
    pub agent: AgentStatus,
    pub journal_damaged_files: u64,
    /// Those that cannot be taken up for now, as for lack of file descriptors.
    pub skipped_cgroups: usize,
    /// Those that the config needs.
    pub sources: Vec<SourceStatus>,
    pub overrides: Vec<OverrideStatus>,
    pub rules: Vec<RuleStatus>,
    /// One for each cgroup that something holds back, and for each that has just died of a fault.
    #[serde(default)]
    pub held_back: Vec<Verdict>,
    /// The last figures of the cgroups that have gone in the last five minutes, oldest first.
    #[serde(default)]
    pub ended: Vec<Arc<CgroupStatus>>,
    /// In the order of their paths. It must stay last, since it is streamed after the rest.
    pub cgroups: Vec<Arc<CgroupStatus>>,
}

impl Status {
    pub fn at(&self, path: &CgroupPath) -> Option<&CgroupStatus> {
        self.cgroups.binary_search_by(|it| it.cgroup.cmp(path)).ok().map(|index| self.cgroups[index].as_ref())
    }

    pub fn pod_names(&self) -> PodNames {
        let mut names = PodNames::default();
        for container in self.ended.iter().chain(&self.cgroups).filter(|it| it.pod.is_some()) {
            names.learn(&container.cgroup, container.shown_name());
        }
        names
    }

    pub fn below(&self, parent: &CgroupPath) -> impl Iterator<Item = &CgroupStatus> + use<'_> {
        let prefix = parent.prefix();
        let first = self.cgroups.partition_point(|it| it.cgroup.as_str() <= prefix.as_str());
        self.cgroups[first..].iter().map(AsRef::as_ref).take_while(move |it| it.cgroup.as_str().starts_with(&prefix))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub cgroup: CgroupPath,
    pub group: String,
    pub resource: Resource,
    /// `own`, `parent`, `neighbour`, `host` or `gives_way`.
    pub cause: Cow<'static, str>,
    /// The neighbour. `/` stands for tasks that no rule matches.
    pub culprit: Option<CgroupPath>,
    /// In seconds for each second. A kill or a refused fork counts as 1.
    pub wait: f64,
}

/// A hold or a pause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverrideStatus {
    /// `/` stands for every cgroup.
    pub cgroup: CgroupPath,
    pub group: String,
    pub title: Option<String>,
    pub kind: Cow<'static, str>,
    /// What a hold asked for.
    pub cores: Option<f64>,
    pub io_bytes_per_second: Option<u64>,
    pub age_seconds: f64,
    /// Absent if it lasts until `cgflex resume`.
    pub remaining_seconds: Option<f64>,
}

/// A container runtime, or the Kubernetes API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: Source,
    /// Why it does not answer.
    pub error: Option<String>,
}

/// The agent itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentStatus {
    pub cpu_seconds: f64,
    /// How often each kind of work was put off or dropped.
    pub shed: BTreeMap<Cow<'static, str>, u64>,
    pub metrics: Detail,
    /// The cgroup that it runs in.
    pub cgroup: Option<CgroupPath>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigStatus {
    /// Absent for the built-in default.
    pub file: Option<String>,
    /// Why the last reload was refused.
    pub reload_error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeStatus {
    pub up: bool,
    pub error: Option<String>,
    pub lost_waits: u64,
    pub lost_delays: u64,
    pub tracked_cgroups: usize,
    /// Those that found the probe's table full.
    pub untracked_cgroups: usize,
    pub map_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostStatus {
    #[serde(flatten)]
    pub allocation: Allocation,
    /// As in the config.
    #[serde(default)]
    pub manage_parents: bool,
    pub cpu_usage_seconds: Option<f64>,
    pub recent_cpu_cores: f64,
    pub oom_kills: u64,
    /// Whether the probe shows who uses the disks.
    #[serde(default)]
    pub sees_disks: bool,
    pub runqueue_wait: Option<Waits>,
    /// Of all cgroups, living or gone, by reason.
    pub quota_changes: BTreeMap<Cow<'static, str>, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub pattern: String,
    /// Which containers it is for, if it chooses by name or label.
    pub selector: Option<String>,
    /// The included file that it is in, if it is not in the main one.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub matches: usize,
    /// Since the agent started, in the cgroups that are gone too.
    pub oom_kills: u64,
    /// Those of them that were in pods.
    #[serde(default)]
    pub pod_oom_kills: u64,
    /// Why its cgroup could not be created.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CgroupStatus {
    /// The name of the rule that matched.
    pub group: String,
    pub cgroup: CgroupPath,
    /// The name of its container or unit.
    pub title: Option<String>,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    /// What its use is remembered under.
    pub workload: Option<Workload>,
    pub owner: Option<Owner>,
    #[serde(default)]
    pub declared: Declared,
    pub mode: Option<Mode>,
    /// By its own rule, or by that of a cgroup above it.
    #[serde(default)]
    pub protected: bool,
    /// "hold" or "pause", under an override.
    pub overridden: Option<Cow<'static, str>>,
    /// Absent if the cgroup is only observed.
    pub enforced: Option<bool>,
    /// Why it is not enforced.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether another writer keeps changing its knobs.
    pub contested: bool,
    pub settings: Arc<BTreeMap<Knob, Setting>>,
    /// The lower limits of someone else that stand in place of the rule's.
    pub lowered_by_others: Values,
    pub drift: BTreeMap<Knob, u64>,
    pub cpu: CpuStatus,
    pub memory: Option<Arc<MemoryStat>>,
    /// As last read. That in `memory` is there only if the last reading had it.
    pub working_set_bytes: Option<u64>,
    /// Its counters for the disks and for tasks, and more for memory.
    pub details: Option<Arc<Details>>,
    /// Read and written. Absent where the probe does not see that.
    pub io_bytes: Option<[f64; 2]>,
    #[serde(default)]
    pub guard: GuardStatus,
    pub leak: Option<Leak>,
    /// The last time in five minutes that a process in it was killed for lack of memory.
    pub kill: Option<Kill>,
    /// Only for one that has gone.
    pub ended_at_uptime_seconds: Option<f64>,
    /// For each resource, its waiting for those who should have given way: by each of a few paths, and under "other".
    #[serde(default)]
    pub harm_seconds: BTreeMap<Resource, BTreeMap<Cow<'static, str>, f64>>,
    pub runqueue_wait: Option<Waits>,
    pub recent: Recent,
    pub profile: Profile,
    /// The last changes to its quota, oldest first.
    pub decisions: Vec<QuotaDecision>,
    /// The last changes to its weight, oldest first.
    pub weight_decisions: Vec<WeightDecision>,
    /// The last changes that `protect` has made to its memory protection, and to its limits on memory and the disks.
    #[serde(default)]
    pub guard_decisions: Vec<GuardDecision>,
}

/// The workload that a cgroup is a replica of, on any host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    /// A Kubernetes kind, or `unit`, `container`, `compose`, `swarm` or `cgroup`.
    pub kind: String,
    pub name: String,
}

/// A workload's requests and limits, as a person has written them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub cpu_request_cores: Option<f64>,
    pub cpu_limit_cores: Option<f64>,
    pub memory_request_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

/// What `protect` does to its memory and its disks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuardStatus {
    /// The limits that are lowered so that it gives way, in bytes or bytes a second.
    pub recalled: BTreeMap<Knob, u64>,
    /// Why it is not cut on a disk, if that was tried in vain.
    pub spared_because: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leak {
    pub bytes_per_second: f64,
    /// Until it reaches a limit, or the host runs out.
    pub seconds_left: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kill {
    pub at_uptime_seconds: f64,
    pub shortage: Shortage,
}

impl CgroupStatus {
    pub fn new(cgroup: CgroupPath) -> Self {
        Self { cgroup, ..Self::default() }
    }

    pub fn is_held(&self) -> bool {
        self.overridden.as_deref() == Some("hold")
    }

    pub fn is_hungry(&self) -> bool {
        self.cpu.hungry == Some(true)
    }

    pub fn shown_name(&self) -> &str {
        self.title.as_deref().unwrap_or(self.cgroup.as_str())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CpuStatus {
    pub request_cores: Option<f64>,
    pub limit_cores: Option<f64>,
    pub quota_cores: Option<f64>,
    /// Zero while cgflex has it in the idle class.
    pub weight: Option<u64>,
    pub revocable: bool,
    /// Whether a hold pins its quota.
    #[serde(default)]
    pub held: bool,
    pub borrowed_seconds: Option<f64>,
    /// Its use above the limit that its owner set, where cgflex has replaced that.
    pub gained_seconds: Option<f64>,
    pub credit_seconds: Option<f64>,
    /// Why an elastic group's quota is under its limit: one of the keys of `quota_changes`.
    pub held_back_by: Option<String>,
    pub quota_changes: BTreeMap<Cow<'static, str>, u64>,
    pub priority: i8,
    /// Whether its work never runs out. Absent where the probe does not follow it.
    pub hungry: Option<bool>,
    pub hungry_because: Option<Hunger>,
    /// Its recent use above its request, fading with time. It decides nothing.
    pub debt_seconds: Option<f64>,
    /// Why its weight is lowered, or a parent's for its sake: one of the keys of `weight_changes`.
    pub demoted_for: Option<String>,
    pub weight_changes: BTreeMap<Cow<'static, str>, u64>,
    /// The cgroup whose weight or quota keeps it from its request on a busy host.
    pub share_capped_by: Option<CgroupPath>,
    /// Waiting that tasks outside it spent behind its tasks.
    pub delay_inflicted_seconds: Option<f64>,
    /// Waiting that its tasks spent behind tasks outside it.
    pub delay_suffered_seconds: Option<f64>,
    /// The waiting that it suffered, by the path of each of a few culprits, and under "other" for the rest.
    pub delay_by_culprit_seconds: BTreeMap<Cow<'static, str>, f64>,
    #[serde(flatten)]
    pub counters: CpuStat,
}

/// Means over the last few seconds. Waits are in seconds for each second, summed over tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recent {
    pub cpu_cores: f64,
    /// From the probe, or else from `cpu.stat`.
    pub throttled_wait: f64,
    pub contention_wait: f64,
    /// The part of that spent behind other cgroups.
    pub neighbour_wait: f64,
    pub memory_stall: f64,
    /// The cgroup above this one whose quota does the throttling, if any does.
    pub throttled_by_ancestor: Option<CgroupPath>,
    /// Whether its own quota throttled it.
    pub throttled_by_own_quota: bool,
    /// Why that quota was under its limit then, as in `held_back_by`.
    pub throttled_for: Option<String>,
    /// The few that it waited behind most, worst first.
    pub delayed_by: Vec<Culprit>,
    /// Its stalls for memory, or its waits to read back what the kernel took, and their cause.
    pub memory_wait: f64,
    pub memory_shortage: Option<Shortage>,
    pub refault_bytes_per_second: f64,
    /// Read and written.
    pub io_bytes_per_second: [f64; 2],
    /// Its other waits for a disk, and the name of that disk if it is known.
    pub io_wait: f64,
    pub io_disk: Option<String>,
    /// The cgroup whose `io.max` causes them: itself, or one above it.
    pub io_limited_by: Option<CgroupPath>,
    /// The part of them that it spent behind other cgroups, and the worst of those.
    pub io_neighbour_wait: f64,
    pub io_delayed_by: Vec<Culprit>,
    /// The share of the time in which the disk worked for it.
    pub io_own_share: f64,
    pub refused_forks_per_second: f64,
}

impl Recent {
    /// What it would not wait on a host of its own with no limit.
    pub fn outside_wait(&self) -> f64 {
        self.throttled_wait + self.neighbour_wait
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// `/` stands for tasks that no rule matches.
    pub cgroup: CgroupPath,
    pub wait: f64,
}
