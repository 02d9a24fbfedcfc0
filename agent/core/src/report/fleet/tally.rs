//! Adds up the replicas of one workload, whether they ran side by side or one after another.

use std::fmt;

use serde::Serialize;

use super::{
    Series,
    attention::Troubles,
    replicas::{Replica, declared},
};
use crate::report::status::Declared;

/// Work is taken for a hog's if it was judged hungry for this share of its life.
const HUNGRY_SHARE: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct WorkloadName {
    pub namespace: Option<String>,
    pub kind: String,
    pub name: String,
    /// Each of a pod's containers has resources of its own.
    pub container: Option<String>,
}

impl WorkloadName {
    pub(super) fn of(series: &Series) -> Option<Self> {
        let label = |name| Some(series.label(name).to_owned()).filter(|value| !value.is_empty());
        let (kind, name) = (label("workload_kind")?, label("workload")?);
        // Prometheus may put a namespace on any target's series, but only Kubernetes has kinds with capitals.
        let of_pod = |name| label(name).filter(|_| kind.starts_with(char::is_uppercase));
        Some(Self { namespace: of_pod("namespace"), container: of_pod("container"), kind, name })
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let parts = self.namespace.iter().chain([&self.name]).chain(&self.container);
        write!(out, "{} ({})", Vec::from_iter(parts.map(String::as_str)).join("/"), self.kind)
    }
}

/// Waits are summed over tasks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seconds {
    pub watched: f64,
    pub hungry: f64,
    pub used: f64,
    /// Above its old limit.
    pub gained: f64,
    pub throttled: f64,
    /// While its node had CPU to spare.
    pub throttled_needlessly: f64,
    /// Behind other cgroups.
    pub delayed: f64,
}

impl std::ops::AddAssign for Seconds {
    fn add_assign(&mut self, other: Self) {
        self.watched += other.watched;
        self.hungry += other.hungry;
        self.used += other.used;
        self.gained += other.gained;
        self.throttled += other.throttled;
        self.throttled_needlessly += other.throttled_needlessly;
        self.delayed += other.delayed;
    }
}

impl Seconds {
    pub fn is_hungry(&self) -> bool {
        self.hungry > HUNGRY_SHARE * self.watched
    }

    /// For each second that it ran. Under a second of running says nothing.
    pub fn waiting(&self) -> Option<f64> {
        (self.used >= 1.0).then(|| (self.throttled + self.delayed) / self.used)
    }
}

/// The replicas that were declared alike.
#[derive(Default)]
pub struct Revision {
    pub declared: Declared,
    pub running: f64,
    pub seconds: Seconds,
    pub was_killed_at_its_limit: bool,
}

#[derive(Default)]
pub struct Tally {
    pub seconds: Seconds,
    /// Each replica's figure, and for how long it was watched.
    pub busy_cores: Vec<(f64, f64)>,
    pub peak_bytes: Vec<(f64, f64)>,
    pub troubles: Troubles,
    revisions: Vec<Revision>,
}

impl Tally {
    pub fn add(&mut self, replica: Replica) {
        let Replica { declared, seconds, busy_cores, peak_bytes, losses } = replica;
        self.seconds += seconds;
        self.busy_cores.extend(busy_cores.map(|cores| (cores, seconds.watched)));
        self.peak_bytes.extend(peak_bytes.map(|bytes| (bytes, seconds.watched)));
        let revision = self.revision(declared);
        revision.seconds += seconds;
        revision.was_killed_at_its_limit |= losses.iter().any(|loss| loss.is_kill() && loss.cause == "own");
        self.troubles.add(losses, &seconds);
    }

    pub fn add_running(&mut self, series: &Series) {
        self.revision(declared(series)).running += series.value;
    }

    fn revision(&mut self, declared: Declared) -> &mut Revision {
        let index = self.revisions.iter().position(|it| it.declared == declared).unwrap_or_else(|| {
            self.revisions.push(Revision { declared, ..Revision::default() });
            self.revisions.len() - 1
        });
        &mut self.revisions[index]
    }

    /// That of most replicas at the end. If none ran then, it is the one that ran longest.
    pub fn current(&self) -> Option<&Revision> {
        let order = |first: &&Revision, second: &&Revision| {
            first.running.total_cmp(&second.running).then(first.seconds.watched.total_cmp(&second.seconds.watched))
        };
        self.revisions.iter().max_by(order)
    }
}
