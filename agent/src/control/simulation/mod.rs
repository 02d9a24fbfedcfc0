//! Runs the real controller against a model of CFS, standing in for the probe and the daemon.

mod promise;

use std::time::Duration;

use cgflex_tests::cfs::{self, PERIOD, STEP, Totals};

use super::*;

/// CPU seconds in each request to a service.
const WORK: f64 = 0.005;
/// Like the probe's memory of who ran, blame reaches only so many.
const MOST_CULPRITS: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Load {
    Spin,
    /// Poisson arrivals that need this many cores.
    Service(f64),
}

#[derive(Clone, Debug)]
struct Workload {
    load: Load,
    threads: f64,
    weight: u64,
    /// In cores. With a limit too, the group is elastic.
    request: Option<f64>,
    limit: Option<f64>,
    credit: Option<f64>,
    /// The times at which it starts, stops, starts again and so on.
    switches: Vec<f64>,
}

impl Workload {
    fn hog(threads: f64, request: f64, limit: f64) -> Self {
        Self {
            load: Load::Spin,
            threads,
            weight: 100,
            request: Some(request),
            limit: Some(limit),
            credit: None,
            switches: vec![0.0],
        }
    }

    fn service(threads: f64, cores: f64, switches: Vec<f64>) -> Self {
        Self { load: Load::Service(cores), threads, weight: 100, request: None, limit: None, credit: None, switches }
    }

    fn terms(&self) -> Option<Terms> {
        let quota = |cores: f64| (cores * PERIOD * 1e6).round() as u64;
        let (request, limit) = (quota(self.request?), quota(self.limit?));
        Some(Terms {
            request,
            limit,
            period: quota(1.0),
            weight: self.weight,
            credit: self.credit.map(Duration::from_secs_f64),
        })
    }
}

/// What happened to one group.
#[derive(Clone, Default)]
struct History {
    /// At every [`History::GAP`].
    totals: Vec<Totals>,
    /// When, and to how many cores.
    writes: Vec<(f64, f64)>,
}

impl History {
    const GAP: f64 = 0.02;

    fn at(&self, time: f64) -> Totals {
        self.totals[((time / Self::GAP).round() as usize).min(self.totals.len() - 1)]
    }

    fn cores(&self, from: f64, to: f64) -> f64 {
        (self.at(to).used - self.at(from).used) / (to - from)
    }

    fn peak_cores(&self, span: f64) -> f64 {
        let windows = self.totals.windows((span / Self::GAP).round() as usize + 1);
        windows.map(|window| (window[window.len() - 1].used - window[0].used) / span).fold(0.0, f64::max)
    }
}

struct Simulation<'a> {
    workloads: &'a [Workload],
    has_probe: bool,
    host: cfs::Host,
    controller: Controller,
    random: fastrand::Rng,
    /// CPU seconds of work that each service has yet to do.
    backlogs: Vec<f64>,
    sampled: Vec<Totals>,
    sampled_at: f64,
    histories: Vec<History>,
}

fn id(index: usize) -> Id {
    index as Id + 1
}

fn simulate(cpus: f64, workloads: &[Workload], has_probe: bool, seconds: f64, seed: u64) -> Vec<History> {
    simulate_tuned(Tuning::default(), cpus, workloads, has_probe, seconds, seed)
}

fn simulate_tuned(
    tuning: Tuning,
    cpus: f64,
    workloads: &[Workload],
    has_probe: bool,
    seconds: f64,
    seed: u64,
) -> Vec<History> {
    let (mut controller, mut random) = (Controller::default(), fastrand::Rng::with_seed(seed));
    controller.set_tuning(tuning);
    let groups = workloads.iter().enumerate().map(|(index, workload)| {
        controller.set_standing(id(index), Standing { request: workload.request, ..Standing::default() });
        let quota = workload.terms().map(|terms| terms.cores(controller.lend(id(index), terms, None, has_probe)));
        cfs::Group::new(workload.weight as f64, quota.unwrap_or(f64::INFINITY), random.f64())
    });
    let (host, count) = (cfs::Host { cpus, now: 0.0, groups: groups.collect() }, workloads.len());
    let (backlogs, sampled, histories) =
        (vec![0.0; count], vec![Totals::default(); count], vec![History::default(); count]);
    let mut simulation =
        Simulation { workloads, has_probe, host, controller, random, backlogs, sampled, sampled_at: 0.0, histories };
    simulation.run(seconds);
    simulation.histories
}

impl Simulation<'_> {
    fn run(&mut self, seconds: f64) {
        let mut due = self.next_due();
        for step in 0..=(seconds / STEP) as usize {
            if step % (History::GAP / STEP).round() as usize == 0 {
                self.histories
                    .iter_mut()
                    .zip(&self.host.groups)
                    .for_each(|(history, group)| history.totals.push(group.totals));
            }
            self.advance();
            let elapsed = self.host.now - self.sampled_at;
            if elapsed >= due || (elapsed >= LEAST_INTERVAL.as_secs_f64() && self.alarm()) {
                self.sample(elapsed);
                due = self.next_due();
            }
        }
    }

    fn next_due(&self) -> f64 {
        let least = if self.has_probe { 0.0 } else { 0.1 };
        self.controller.next_sample_within().map_or(1.0, |delay| delay.as_secs_f64().clamp(least, 1.0))
    }

    fn alarm(&self) -> bool {
        let waited =
            |(group, before): (&cfs::Group, &Totals)| group.totals.behind_others - before.behind_others > 0.005;
        self.has_probe && self.host.groups.iter().zip(&self.sampled).any(waited)
    }

    fn advance(&mut self) {
        for ((workload, group), backlog) in self.workloads.iter().zip(&mut self.host.groups).zip(&mut self.backlogs) {
            let is_on = workload.switches.partition_point(|at| *at <= self.host.now) % 2 == 1;
            group.runnable = match workload.load {
                _ if !is_on => {
                    *backlog = group.totals.used;
                    0.0
                }
                Load::Spin => workload.threads,
                Load::Service(cores) => {
                    let mut gap = || -(1.0 - self.random.f64()).ln() * WORK / cores;
                    let arrivals =
                        std::iter::successors(Some(gap()), |at| Some(at + gap())).take_while(|at| *at < STEP).count();
                    *backlog += arrivals as f64 * WORK;
                    let left = (*backlog - group.totals.used).max(0.0);
                    (left / WORK).ceil().min(workload.threads).min(left / STEP)
                }
            };
        }
        self.host.step();
    }

    fn sample(&mut self, elapsed: f64) {
        let since = |(group, before): (&cfs::Group, &mut Totals)| {
            let (now, before) = (group.totals, std::mem::replace(before, group.totals));
            Totals {
                used: now.used - before.used,
                throttled: now.throttled - before.throttled,
                behind_others: now.behind_others - before.behind_others,
            }
        };
        let spent: Vec<_> = self.host.groups.iter().zip(&mut self.sampled).map(since).collect();
        let usage = |spent: &Totals| Usage {
            total: spent.used,
            own: spent.used,
            throttled: spent.throttled,
            stalled: spent.behind_others.min(elapsed),
        };
        let sample = Sample {
            elapsed: Duration::from_secs_f64(elapsed),
            cpus: self.host.cpus,
            busy: spent.iter().map(|spent| spent.used).sum(),
            usage: spent
                .iter()
                .enumerate()
                .filter(|(_, spent)| spent.used > 0.0)
                .map(|(index, spent)| (id(index), usage(spent)))
                .collect(),
            delays: self.has_probe.then(|| blame(&spent)),
        };
        self.sampled_at = self.host.now;
        for proposal in self.controller.step(&sample) {
            let (index, cores) = (proposal.id as usize - 1, proposal.quota as f64 / (PERIOD * 1e6));
            self.host.groups[index].write_quota(cores);
            self.histories[index].writes.push((self.host.now, cores));
            self.controller.wrote(proposal.id, proposal.quota, Duration::ZERO);
        }
    }
}

/// Shares each group's waiting among the others by how much they ran.
fn blame(spent: &[Totals]) -> Vec<Delay> {
    let mut busiest: Vec<_> = (0..spent.len()).filter(|index| spent[*index].used > 0.0).collect();
    busiest.sort_by(|first, second| spent[*second].used.total_cmp(&spent[*first].used));
    let mut delays = Vec::new();
    for (victim, waited) in
        spent.iter().map(|spent| spent.behind_others).enumerate().filter(|(_, waited)| *waited > 1e-6)
    {
        let culprits = || busiest.iter().copied().filter(|culprit| *culprit != victim).take(MOST_CULPRITS);
        let ran: f64 = culprits().map(|culprit| spent[culprit].used).sum();
        delays.extend(culprits().map(|culprit| Delay {
            victim: id(victim),
            culprit: id(culprit),
            seconds: waited * spent[culprit].used / ran,
        }));
    }
    delays
}
