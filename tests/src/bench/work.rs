//! What a tenant runs: a synthetic load or a real program.

use serde::{Deserialize, Serialize};

use super::servers::{Bursts, Postgres, Redis};
use crate::{Cgroup, Load, Process, Workload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// `stress-ng --STRESSOR WORKERS`
    StressNg {
        stressor: String,
        workers: usize,
    },
    Postgres(Bursts),
    Redis(Bursts),
    #[serde(untagged)]
    Synthetic(Load),
}

/// A tenant's work, from being ready to begin until it is dropped.
pub(super) trait Running {
    fn go(&mut self);

    /// Waits for a service to finish. Seconds, ascending.
    fn latencies(&mut self) -> Vec<f64>;

    /// Requests a second in a burst, where that is fitted to the machine.
    fn rate(&self) -> Option<f64> {
        None
    }

    fn as_workload(&mut self) -> Option<&mut Workload> {
        None
    }
}

impl Running for Workload {
    fn go(&mut self) {
        Workload::go(self);
    }

    fn latencies(&mut self) -> Vec<f64> {
        Workload::latencies(self)
    }

    fn as_workload(&mut self) -> Option<&mut Workload> {
        Some(self)
    }
}

struct StressNg<'a> {
    group: &'a Cgroup,
    arguments: [String; 2],
    process: Option<Process>,
}

impl Running for StressNg<'_> {
    fn go(&mut self) {
        self.process = Some(Process::spawn(self.group.command("stress-ng").args(&self.arguments)));
    }

    fn latencies(&mut self) -> Vec<f64> {
        panic!("stress-ng serves no requests, so it can only be a hog")
    }
}

impl Work {
    pub fn needs_servers(&self) -> bool {
        !matches!(self, Self::Synthetic(_))
    }

    pub(super) fn prepare<'a>(&self, group: &'a Cgroup) -> Box<dyn Running + 'a> {
        match self {
            Self::Synthetic(load) => Box::new(group.prepare(load.clone())),
            Self::StressNg { stressor, workers } => {
                Box::new(StressNg { group, arguments: [format!("--{stressor}"), workers.to_string()], process: None })
            }
            Self::Postgres(bursts) => Box::new(Postgres::start(group, *bursts)),
            Self::Redis(bursts) => Box::new(Redis::start(group, *bursts)),
        }
    }
}

/// Starts them all, and none waits for the one before it.
pub(super) fn go_together<'a, 'b: 'a>(works: impl Iterator<Item = &'a mut Box<dyn Running + 'b>>) {
    let mut workloads = Vec::new();
    for work in works {
        if work.as_workload().is_none() {
            work.go();
        }
        workloads.extend(work.as_workload());
    }
    Workload::go_together(workloads);
}
