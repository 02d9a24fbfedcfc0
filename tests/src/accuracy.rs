//! The probe's account of a wait with a known cause, beside the kernel's own.

use std::time::{Duration, Instant};

use crate::{Agent, Cgroup, Load, PATIENCE, Signal, Workload, cpus, eventually, millis, rule};

#[derive(Clone, Copy)]
pub enum Cause {
    /// One thread under a small quota, in an otherwise idle guest.
    Throttling,
    /// More threads than CPUs, and no quota.
    Contention,
}

/// In seconds.
#[derive(Debug)]
pub struct Waits {
    pub throttled: f64,
    pub contention: f64,
    pub by_schedstat: f64,
}

impl Waits {
    pub fn measure(cause: Cause, span: Duration) -> Self {
        let group = Cgroup::create("waiting");
        let threads = match cause {
            Cause::Throttling => {
                group.set_quota(0.2);
                1
            }
            Cause::Contention => 3 * cpus(),
        };
        Self::of(&Agent::start(&rule("waiting", "")), &group, threads, group.path(), span)
    }

    /// Spins in `group` for `span`, and reads the series whose `cgroup` label is `reported_as`.
    pub fn of(agent: &Agent, group: &Cgroup, threads: usize, reported_as: &str, span: Duration) -> Self {
        let [waits] = Self::of_each(agent, [(group.prepare(Load::Spin { threads }), reported_as)], span);
        waits
    }

    /// Runs prepared loads side by side. Each comes with the `cgroup` label of its series.
    pub fn of_each<const N: usize>(agent: &Agent, mut loads: [(Workload, &str); N], span: Duration) -> [Self; N] {
        let before = loads.each_ref().map(|(load, _)| load.waited_seconds());
        loads.iter_mut().for_each(|(load, _)| load.go());
        std::thread::sleep(span);
        // Stopped threads keep their `schedstat`, and have no wait that is still open.
        loads.iter_mut().for_each(|(load, _)| load.signal(Signal::SIGSTOP));
        let totals = settled(agent, loads.each_ref().map(|(_, cgroup)| *cgroup));
        std::array::from_fn(|index| {
            let [throttled, contention] = totals[index];
            Self { throttled, contention, by_schedstat: loads[index].0.waited_seconds() - before[index] }
        })
    }

    /// How far the probe's total is from the kernel's, as a share of the kernel's.
    pub fn error(&self) -> f64 {
        ((self.throttled + self.contention) / self.by_schedstat - 1.0).abs()
    }

    pub fn share_of(&self, cause: Cause) -> f64 {
        let part = match cause {
            Cause::Throttling => self.throttled,
            Cause::Contention => self.contention,
        };
        part / (self.throttled + self.contention)
    }
}

/// The agent publishes about once a second, so its totals are final once they outlast that.
fn settled<const N: usize>(agent: &Agent, cgroups: [&str; N]) -> [[f64; 2]; N] {
    let (mut last, mut changed) = ([[0.0; 2]; N], Instant::now());
    eventually(PATIENCE, "the exported wait stops growing", || {
        let metrics = agent.metrics();
        // The benchmark reports a probe that is down as one that saw nothing.
        let total = |cgroup, cause| {
            metrics.get("runqueue_wait_seconds_sum", &[("cgroup", cgroup), ("cause", cause)]).unwrap_or(0.0)
        };
        let now = cgroups.map(|cgroup| ["throttled", "contention"].map(|cause| total(cgroup, cause)));
        if now != last {
            (last, changed) = (now, Instant::now());
        }
        changed.elapsed() > millis(1500)
    });
    last
}
