//! Runs the real tuner against a model of the scheduler and the probe, standing in for the engine.

mod cgroups;
mod harness;
mod history;
mod promise;
mod ranks;
mod sampling;
mod scene;
mod sharing;

use std::time::Duration;

use cgflex_tests::cfs::{self, PERIOD};
use cgroups::Cgroups;
use history::History;
use sampling::Sampler;
use scene::{Load, Parent, Scene, Workload};

use super::{Adjustment, Grant, Proposal, Reason, Tuner};
use crate::{
    model::{LEAST_INTERVAL, Role, Share},
    spec::shares::Outlook,
};

const MICROS: f64 = PERIOD * 1e6;
const NEVER: f64 = f64::INFINITY;
/// Past the end, so that the totals at the end are logged.
const LAST_MOMENT: f64 = 1e-6;

/// The model's groups, the cgroups and the histories have the same indices.
struct Simulation<'a> {
    scene: &'a Scene,
    cgroups: Cgroups,
    host: cfs::Host,
    tuner: Tuner,
    sampler: Sampler,
    histories: Vec<History>,
}

fn simulate(cpus: f64, workloads: &[Workload], has_probe: bool, seconds: f64, seed: u64) -> Vec<History> {
    Scene { has_probe, ..Scene::flat(cpus, workloads) }.run(seconds, seed)
}

impl Scene {
    /// For each workload.
    fn run(&self, seconds: f64, seed: u64) -> Vec<History> {
        self.run_with_parents(seconds, seed).1
    }

    /// For each parent, and for each workload.
    fn run_with_parents(&self, seconds: f64, seed: u64) -> (Vec<History>, Vec<History>) {
        let (cgroups, mut tuner) = (Cgroups::of(self), Tuner::default());
        tuner.set_tuning(self.tuning);
        let mut quotas: Vec<_> = cgroups.all.iter().map(|cgroup| cgroup.hard_limit).collect();
        for (index, cgroup) in cgroups.all.iter().enumerate().filter(|(_, cgroup)| cgroup.is_tracked) {
            tuner.set_entitlement(cgroup.id, cgroups.entitlement(index));
            tuner.set_lever(cgroup.id, &cgroup.path, Some(cgroups.lever(index)));
            let lent = cgroup.spec.terms.map(|terms| terms.cores(tuner.lend(cgroup.id, terms, None, self.has_probe)));
            quotas[index] = lent.or(cgroup.hard_limit);
        }
        let (host, histories) = (self.host(&cgroups, &quotas, seed), vec![History::default(); quotas.len()]);
        let sampler = Sampler::new(self, &host);
        let mut simulation = Simulation { scene: self, cgroups, host, tuner, sampler, histories };
        simulation.run(seconds + LAST_MOMENT);
        self.complete(simulation.histories, simulation.host)
    }

    /// With the weights and the first hard limits alone. The same seed gives the same arrivals as with the tuner.
    fn run_without_agent(&self, seconds: f64, seed: u64) -> Vec<History> {
        let cgroups = Cgroups::of(self);
        let quotas: Vec<_> = cgroups.all.iter().map(|cgroup| cgroup.hard_limit).collect();
        let mut host = self.host(&cgroups, &quotas, seed);
        host.run_until(seconds + LAST_MOMENT, NEVER);
        self.complete(vec![History::default(); quotas.len()], host).1
    }

    /// For each workload.
    fn outlooks(&self) -> Vec<Outlook> {
        Cgroups::of(self).all.into_iter().skip(self.parents.len()).map(|cgroup| cgroup.outlook).collect()
    }

    fn host(&self, cgroups: &Cgroups, quotas: &[Option<f64>], seed: u64) -> cfs::Host {
        let demands =
            self.parents.iter().map(|_| cfs::Demand::default()).chain(self.workloads.iter().map(Workload::demand));
        let group = |(index, demand): (usize, _)| {
            let (cgroup, quota) = (&cgroups.all[index], quotas[index].unwrap_or(f64::INFINITY));
            let mut group = cfs::Group::new(cgroup.weight, quota, cgroup.parent, demand);
            group.slot = cgroups.tracked_from(index).next().map_or(cfs::UNTRACKED, |nearest| nearest.id as usize);
            group
        };
        let machine = cfs::Machine { cpus: self.cpus as usize, concur: self.concur, kernel_threads: 2 };
        let mut host = cfs::Host::new(machine, demands.enumerate().map(group).collect(), seed);
        host.probe.tolerated_per_run = self.tuning.tolerated_slowdown;
        host.probe.tolerated_per_wall = self.tuning.tolerated_wait.as_secs_f64();
        host
    }

    fn complete(&self, mut histories: Vec<History>, host: cfs::Host) -> (Vec<History>, Vec<History>) {
        for (history, group) in histories.iter_mut().zip(host.groups) {
            (history.requests, history.worst_backlog) = (group.requests().clone(), group.requests().worst_backlog);
            history.totals = group.log;
        }
        let workloads = histories.split_off(self.parents.len());
        (histories, workloads)
    }
}

impl Simulation<'_> {
    fn run(&mut self, seconds: f64) {
        let has_reloads = self.scene.workloads.iter().any(|workload| workload.reloads.is_some());
        let (mut sample_at, mut reload_at) = (self.next_sample(), if has_reloads { History::GAP } else { NEVER });
        while self.host.now < seconds {
            self.send_roles();
            let gap = if self.scene.has_probe { self.tuner.alarm_gap().as_secs_f64() } else { NEVER };
            let heed_from = self.sampler.sampled_at + gap;
            self.host.run_until(seconds.min(sample_at).min(reload_at), heed_from);
            if self.host.now >= sample_at || (self.host.probe.has_rung && self.host.now >= heed_from) {
                self.sample();
                sample_at = self.next_sample();
            }
            if self.host.now >= reload_at {
                reload_at += History::GAP;
                let put_off = (0..self.scene.workloads.len()).filter(|workload| !self.reload(*workload)).count();
                if put_off > 0 {
                    // A sample may show that the earlier grants went unused.
                    sample_at = sample_at.min(self.sampler.sampled_at + LEAST_INTERVAL.as_secs_f64());
                }
            }
        }
    }

    fn next_sample(&self) -> f64 {
        let least = if self.scene.has_probe { 0.0 } else { 0.1 };
        self.sampler.sampled_at + self.tuner.next_sample_within().map_or(1.0, |it| it.as_secs_f64().clamp(least, 1.0))
    }

    fn since_sample(&self) -> Duration {
        Duration::from_secs_f64(self.host.now - self.sampler.sampled_at)
    }

    fn send_roles(&mut self) {
        for (id, Role { protected, on_loan, shares_quota, .. }) in self.tuner.take_roles() {
            self.host.probe.roles[id as usize] = cfs::Role { protected, on_loan, shares_quota };
        }
    }

    /// Puts the limits of the moment in force, and says whether the quota is at the limit now.
    fn reload(&mut self, workload: usize) -> bool {
        let (index, workload) = (self.scene.parents.len() + workload, &self.scene.workloads[workload]);
        let Some((gap, factor)) = workload.reloads else { return true };
        let spec = workload.spec(if (self.host.now / gap) as u64 % 2 == 1 { factor } else { 1.0 });
        let (id, before) = (self.cgroups.all[index].id, micros(self.host.groups[index].quota()));
        let (terms, limit) = (spec.terms, spec.limit);
        if std::mem::replace(&mut self.cgroups.all[index].spec, spec).limit != limit {
            self.tuner.set_entitlement(id, self.cgroups.entitlement(index));
        }
        let lent = terms.map(|terms| self.tuner.lend(id, terms, Some(before), self.scene.has_probe));
        let quota = lent.or(limit.map(micros)).expect("a limit");
        if quota != before && self.tuner.may_write(id, &self.grant(index, quota), self.since_sample()) {
            self.write_quota(index, quota);
        }
        limit.map(micros) == Some(micros(self.host.groups[index].quota()))
    }

    fn grant(&self, index: usize, quota: u64) -> Grant {
        let limit = self.cgroups.all[index].spec.limit.map(micros).expect("a limit");
        Grant { before: Some(micros(self.host.groups[index].quota())), quota, limit, period: MICROS as u64 }
    }

    fn write_quota(&mut self, index: usize, quota: u64) {
        let (id, grant, cores) = (self.cgroups.all[index].id, self.grant(index, quota), quota as f64 / MICROS);
        self.host.write_quota(index, cores);
        self.histories[index].writes.push((self.host.now, cores));
        self.tuner.granted(id, grant, self.since_sample());
        self.tuner.note_quota(id, quota, self.since_sample());
    }

    fn write_share(&mut self, index: usize, share: Share) {
        let lever = self.cgroups.lever(index);
        assert!(lever.allows(share) || share == Share::Weight(lever.weight), "{share:?} with {lever:?}");
        let weight = if let Share::Weight(weight) = share { weight } else { 0 };
        self.host.write_weight(index, weight);
        self.histories[index].weights.push((self.host.now, weight));
    }

    fn sample(&mut self) {
        let sample = self.sampler.sample(&mut self.host, &self.cgroups);
        for Proposal { id, adjustment, reason, .. } in self.tuner.step(&sample) {
            check_figures(reason);
            match adjustment {
                Adjustment::Quota(quota) => self.write_quota(id as usize - 1, quota),
                Adjustment::Share(share) => self.write_share(id as usize - 1, share),
            }
        }
    }
}

fn micros(cores: f64) -> u64 {
    (cores * MICROS).round() as u64
}

/// In every simulation, a reason's figure must be on the side of its threshold that it claims.
fn check_figures(reason: Reason) {
    let is_true = match reason {
        Reason::Harm { waiting, threshold, .. } => waiting > threshold,
        Reason::HarmEased { waiting, threshold, .. } => waiting < threshold,
        Reason::Request { got, request, .. } | Reason::OwnRequest { got, needed: request } => got < request,
        Reason::OwnRequestPassed { got, request } => got > request,
        Reason::CreditSpent { left, reserve } => left <= reserve,
        Reason::CreditRefilled { left, enough } => left >= enough,
        _ => true,
    };
    assert!(is_true, "{reason:?}");
}
