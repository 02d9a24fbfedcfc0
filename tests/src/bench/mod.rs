//! The measuring half of `cargo xtask bench` and `demo`: xtask sends a [`Job`] to the `bench`
//! program, which answers with a [`Run`] for each policy and repeat.

mod advice;
mod busy;
mod ceiling;
mod cost;
pub mod disks;
pub mod faults;
mod figure;
pub mod fleet;
pub mod league;
mod monitor;
mod peers;
mod policy;
mod postgres;
mod scenarios;
mod servers;
mod shared;
mod small_read;
pub mod startup;
pub mod stats;
mod switch;
mod upgrade;
mod work;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

pub use busy::Disturbance;
pub use figure::Figure;
pub use policy::{Management, Policy, Terms};
use serde::{Deserialize, Serialize};
pub use servers::{Bursts, Demand};
pub use shared::{Host, Part, Tenant};
pub use work::Work;

/// Begins the line of the console that holds an outcome, which is printed at once so that a guest that is
/// stopped loses only one run.
pub const OUTCOME_MARKER: &str = "outcome: ";

/// In cores, for the group under test unless a scenario says otherwise.
pub const REQUEST: f64 = 0.3;
pub const LIMIT: f64 = 1.8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scenario {
    /// Services and hogs side by side.
    Shared(Host),
    /// Eight threads serve these arrivals, at 5 ms of CPU each.
    Service { arrivals: Vec<f64> },
    /// The same under a strict limit while the agent observes, and then under what it recommends.
    Recommend { arrivals: Vec<f64> },
    /// PostgreSQL beside a runaway or a second service, under one config after another.
    Advice { bursts: Bursts, has_runaway: bool },
    /// Eight threads spin under the policy, and a service that needs one core comes and goes.
    Neighbour { warm_up: f64, seconds: u64, hog: Terms, victim_managed: bool },
    /// Eight threads spin with `credit` seconds to spend.
    Runaway { seconds: u64, credit: f64 },
    /// Three groups spin, with weights of 100, 200 and 300.
    Borrowers { warm_up: f64, seconds: u64 },
    /// Eight threads spin under a strict limit, which reloads change back and forth.
    Reloads { seconds: u64, limits: [f64; 2], every: Duration },
    /// A container borrows beside a hog, while the package is restarted and then upgraded.
    Upgrade { seconds: u64 },
    /// The agent watches this many idle elastic cgroups.
    Scale { cgroups: usize, seconds: u64 },
    /// The probe's figures against the kernel's.
    Accuracy { seconds: u64 },
    /// What the probe and `runqlat` add to a context switch. Within one cgroup the agent only observes, so that
    /// needs no guest.
    Switch { agent: PathBuf, runqlat: PathBuf, between_cgroups: bool },
    /// What the probe adds to a direct read from a disk with no delay.
    SmallRead,
    /// This many elastic cgroups each wake every two seconds.
    Busy { cgroups: usize, disturbance: Disturbance },
}

impl Scenario {
    /// What a switch costs depends on caches and locked instructions, which a count of instructions leaves out.
    pub fn needs_real_time(&self) -> bool {
        matches!(self, Self::Switch { .. })
    }

    /// Whether its guest must have PostgreSQL, Redis and stress-ng.
    pub fn needs_servers(&self) -> bool {
        matches!(self, Self::Advice { .. })
            || matches!(self, Self::Shared(host) if host.tenants.iter().any(|tenant| tenant.work.needs_servers()))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    pub scenario: Scenario,
    pub policies: Vec<Policy>,
    pub repeats: usize,
    /// Has the agent apply strict and relaxed limits too, instead of their being written directly.
    pub agent_applies_all: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub kernel: String,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub policy: Policy,
    /// `None` is a delay whose end never came.
    pub figures: BTreeMap<Figure, Option<f64>>,
    /// Of the group under test.
    pub timeline: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    /// Seconds from the start.
    pub at: f64,
    /// In cores; `None` is no limit.
    pub quota: Option<f64>,
    /// CPU seconds so far.
    pub used: f64,
}

impl Run {
    pub fn new(policy: Policy, figures: impl IntoIterator<Item = (Figure, f64)>, timeline: Vec<Point>) -> Self {
        let figures = figures.into_iter().map(|(figure, value)| (figure, value.is_finite().then_some(value))).collect();
        Self { policy, figures, timeline }
    }

    /// Infinite for a delay whose end never came.
    pub fn figure(&self, figure: Figure) -> Option<f64> {
        self.figures.get(&figure).map(|value| value.unwrap_or(f64::INFINITY))
    }
}

impl Job {
    /// Policies take turns, from a different one in each repeat, so that drift favours none.
    pub fn perform(&self) -> Answer {
        let mut runs = Vec::new();
        for repeat in 0..self.repeats {
            for &policy in self.policies.iter().cycle().skip(repeat).take(self.policies.len()) {
                let start = Instant::now();
                let run = self.run(policy);
                let shown = |&figure: &Figure| Some(format!("{} {}", figure.label(), figure.show(run.figure(figure)?)));
                let figures: Vec<_> = run.figures.keys().filter_map(shown).collect();
                let (done, all) = (runs.len() + 1, self.repeats * self.policies.len());
                let took = start.elapsed().as_secs_f64();
                println!("[{} {done}/{all}, {took:.0} s] {}: {}", self.name, policy.name(), figures.join("; "));
                runs.push(run);
            }
        }
        Answer { kernel: crate::kernel_release(), runs }
    }

    fn run(&self, policy: Policy) -> Run {
        let trial = scenarios::Trial { policy, by_agent: self.agent_applies_all };
        match &self.scenario {
            Scenario::Shared(host) => host.run(&trial),
            Scenario::Service { arrivals } => trial.service(arrivals),
            Scenario::Recommend { arrivals } => trial.recommend(arrivals),
            Scenario::Advice { bursts, has_runaway } => {
                Run::new(policy, advice::measure(*bursts, *has_runaway), Vec::new())
            }
            Scenario::Neighbour { warm_up, seconds, hog, victim_managed } => {
                trial.neighbour(*warm_up, *seconds, *hog, *victim_managed)
            }
            Scenario::Runaway { seconds, credit } => trial.runaway(*seconds, *credit),
            Scenario::Borrowers { warm_up, seconds } => trial.borrowers(*warm_up, *seconds),
            Scenario::Reloads { seconds, limits, every } => trial.reloads(*seconds, *limits, *every),
            Scenario::Scale { cgroups, seconds } => Run::new(policy, cost::scale(*cgroups, *seconds), Vec::new()),
            Scenario::Upgrade { seconds } => Run::new(policy, upgrade::measure(*seconds), Vec::new()),
            Scenario::Accuracy { seconds } => Run::new(policy, cost::accuracy(*seconds), Vec::new()),
            Scenario::Switch { agent, runqlat, between_cgroups } => {
                Run::new(policy, switch::measure(agent, runqlat, *between_cgroups), Vec::new())
            }
            Scenario::SmallRead => Run::new(policy, small_read::measure(), Vec::new()),
            Scenario::Busy { cgroups, disturbance } => {
                Run::new(policy, busy::measure(*cgroups, *disturbance), Vec::new())
            }
        }
    }
}
