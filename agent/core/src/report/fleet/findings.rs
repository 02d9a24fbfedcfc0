//! What the report says. The field names are public: add to them, but never rename or remove one.

use serde::Serialize;

use super::{
    Advice, Trouble, WorkloadName,
    sizing::advise,
    survey::Survey,
    tally::{Seconds, Tally},
};
use crate::report::status::Declared;

#[derive(Debug, Serialize)]
pub struct Report {
    /// Since 1970.
    pub end_seconds: f64,
    pub range_seconds: f64,
    /// For how much of the range there is data, and for how much of the range before.
    pub covered_seconds: f64,
    pub covered_seconds_before: f64,
    pub nodes: usize,
    pub dry_run_nodes: usize,
    pub totals: Totals,
    /// In the order of their names.
    pub workloads: Vec<WorkloadReport>,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub used_seconds: f64,
    pub gained_seconds: f64,
    /// These leave out hungry work that borrows, which is meant to be recalled.
    pub throttled_seconds: f64,
    pub throttled_needlessly_seconds: f64,
    /// Of the workloads that are not hungry. If some of them ran in both ranges, only those count.
    pub waiting: Option<f64>,
    pub waiting_before: Option<f64>,
    /// Times the mean number of replicas.
    pub cpu_request_cores: f64,
    pub advised_cpu_request_cores: f64,
    pub memory_request_bytes: f64,
    pub advised_memory_request_bytes: f64,
}

#[derive(Debug, Serialize)]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub name: WorkloadName,
    /// The mean number.
    pub replicas: f64,
    pub hungry: bool,
    pub used_seconds: f64,
    /// CPU time above its old limit.
    pub gained_seconds: f64,
    pub throttled_seconds: f64,
    /// The part of that in which its node had CPU to spare.
    pub throttled_needlessly_seconds: f64,
    /// Behind other cgroups.
    pub delayed_seconds: f64,
    /// The seconds that it was throttled or delayed, for each that it ran.
    pub waiting: Option<f64>,
    pub waiting_before: Option<f64>,
    pub attention: Vec<Trouble>,
    pub declared: Declared,
    pub advised: Advice,
}

impl WorkloadReport {
    fn new(name: WorkloadName, tally: Tally, before: Option<&Tally>, covered_seconds: f64) -> Self {
        let sizes = tally.current().map(|current| (current.declared, advise(&tally, current)));
        let ((declared, advised), seconds) = (sizes.unwrap_or_default(), tally.seconds);
        Self {
            name,
            replicas: seconds.watched / covered_seconds,
            hungry: seconds.is_hungry(),
            used_seconds: seconds.used,
            gained_seconds: seconds.gained,
            throttled_seconds: seconds.throttled,
            throttled_needlessly_seconds: seconds.throttled_needlessly,
            delayed_seconds: seconds.delayed,
            waiting: seconds.waiting(),
            waiting_before: before.and_then(|before| before.seconds.waiting()),
            attention: tally.troubles.worst_first(),
            declared,
            advised,
        }
    }

    /// Whether its throttling is a cost. That of a hog which borrows is how it gives way.
    pub fn is_held_by_its_limit(&self) -> bool {
        self.throttled_seconds > 0.0 && !(self.hungry && self.gained_seconds > 0.0)
    }
}

impl Report {
    pub(super) fn new(present: Survey, before: &Survey, range_seconds: f64, end_seconds: f64) -> Self {
        let (waiting, waiting_before) = waiting_like_for_like(&present, before);
        let Survey { nodes, dry_run_nodes, covered_seconds, workloads } = present;
        let workloads = Vec::from_iter(workloads.into_iter().map(|(name, tally)| {
            let before = before.workloads.get(&name);
            WorkloadReport::new(name, tally, before, covered_seconds)
        }));
        let mut totals = Totals { waiting, waiting_before, ..Totals::default() };
        workloads.iter().for_each(|workload| totals.add(workload));
        let covered_seconds_before = before.covered_seconds;
        Self {
            end_seconds,
            range_seconds,
            covered_seconds,
            covered_seconds_before,
            nodes,
            dry_run_nodes,
            totals,
            workloads,
        }
    }
}

impl Totals {
    fn add(&mut self, it: &WorkloadReport) {
        self.used_seconds += it.used_seconds;
        self.gained_seconds += it.gained_seconds;
        if it.is_held_by_its_limit() {
            self.throttled_seconds += it.throttled_seconds;
            self.throttled_needlessly_seconds += it.throttled_needlessly_seconds;
        }
        let cores = |resources: Declared| it.replicas * resources.cpu_request_cores.unwrap_or(0.0);
        let bytes = |resources: Declared| it.replicas * resources.memory_request_bytes.unwrap_or(0) as f64;
        self.cpu_request_cores += cores(it.declared);
        self.advised_cpu_request_cores += cores(it.advised.resources);
        self.memory_request_bytes += bytes(it.declared);
        self.advised_memory_request_bytes += bytes(it.advised.resources);
    }
}

/// A workload that came or went between the ranges would pass for a gain or a loss.
fn waiting_like_for_like(present: &Survey, before: &Survey) -> (Option<f64>, Option<f64>) {
    let [mut all, mut lasting, mut lasting_before] = [Seconds::default(); 3];
    for (name, tally) in present.workloads.iter().filter(|(_, tally)| !tally.seconds.is_hungry()) {
        all += tally.seconds;
        if let Some(before) = before.workloads.get(name) {
            lasting += tally.seconds;
            lasting_before += before.seconds;
        }
    }
    match (lasting.waiting(), lasting_before.waiting()) {
        both @ (Some(_), Some(_)) => both,
        _ => (all.waiting(), None),
    }
}
