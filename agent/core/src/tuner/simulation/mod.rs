//! Runs the real tuner against a model of CFS, standing in for the probe and the daemon.

mod promise;
mod scene;
mod sharing;

use std::time::Duration;

use cgflex_tests::cfs::{self, PERIOD, STEP, Totals};
use scene::{History, Load, Parent, Scene, Workload};

use super::*;
use crate::model::Squeeze;
use crate::spec::{
    Spec,
    shares::{self, Found},
};

/// CPU seconds in each request to a service.
const WORK: f64 = 0.005;
/// Like the probe's memory of who ran, blame reaches only so many.
const MOST_CULPRITS: usize = 8;
/// Seconds of waiting past the tolerable at which the probe calls.
const ALARM: f64 = 0.005;
const MICROS: f64 = PERIOD * 1e6;

/// A workload while it runs.
struct Tenant<'a> {
    id: Id,
    workload: &'a Workload,
    spec: Spec,
    shared_quota: Option<CgroupPath>,
    /// Its own, so that its arrivals are the same whatever else happens.
    random: fastrand::Rng,
    /// CPU seconds of work that have arrived.
    arrived: f64,
    sampled: Totals,
    /// As in the probe: the waiting past what is tolerable, and the totals when that was last worked out.
    excess: f64,
    weighed: Totals,
    has_called: bool,
    history: History,
}

struct Simulation<'a> {
    scene: &'a Scene,
    /// The parents, and then a cgroup for each tenant.
    host: cfs::Host,
    tuner: Tuner,
    tenants: Vec<Tenant<'a>>,
    sampled_at: f64,
}

fn simulate(cpus: f64, workloads: &[Workload], has_probe: bool, seconds: f64, seed: u64) -> Vec<History> {
    Scene { has_probe, ..Scene::flat(cpus, workloads) }.run(seconds, seed)
}

impl Scene {
    fn run(&self, seconds: f64, seed: u64) -> Vec<History> {
        let mut simulation = Simulation::new(self, seed);
        simulation.run(seconds);
        simulation.tenants.into_iter().map(|tenant| tenant.history).collect()
    }

    /// The path and knobs of each parent, and then of each workload.
    fn cgroups(&self) -> Vec<(CgroupPath, Found)> {
        let parents = self.parents.iter().map(|parent| (parent.parent, parent.weight, parent.quota));
        let mut cgroups = Vec::<(CgroupPath, Found)>::new();
        for (parent, weight, quota) in parents.chain(self.workloads.iter().map(|it| (it.parent, it.weight, None))) {
            let above = parent.map_or(CgroupPath::root(), |parent| cgroups[parent].0.clone());
            cgroups.push((above.child(cgroups.len().to_string().as_ref()), Found { weight: Some(weight), quota }));
        }
        cgroups
    }

    /// For each workload.
    fn outlooks(&self) -> Vec<shares::Outlook> {
        let (cgroups, spec): (_, Vec<_>) = (self.cgroups(), self.workloads.iter().map(|it| it.spec(1.0)).collect());
        let paths = || cgroups[self.parents.len()..].iter().map(|(path, _)| path);
        let knobs: BTreeMap<_, _> = cgroups.iter().cloned().collect();
        let found = |path: &CgroupPath| knobs.get(path).copied().unwrap_or_default();
        let mut outlooks = shares::outlooks(self.cpus, &paths().zip(&spec).collect(), found);
        paths().map(|path| outlooks.remove(path).unwrap_or_default()).collect()
    }
}

impl<'a> Simulation<'a> {
    fn new(scene: &'a Scene, seed: u64) -> Self {
        let (mut tuner, mut random) = (Tuner::default(), fastrand::Rng::with_seed(seed));
        tuner.set_tuning(scene.tuning);
        let (mut groups, mut tenants, cgroups) = (Vec::new(), Vec::new(), scene.cgroups());
        let mut add_group = |parent, weight: u64, quota: Option<f64>, phase| {
            let mut group = cfs::Group::new(weight as f64, quota.unwrap_or(f64::INFINITY), phase);
            group.parent = parent;
            groups.push(group);
            groups.len() - 1
        };
        scene.parents.iter().for_each(|it| _ = add_group(it.parent, it.weight, it.quota, random.f64()));
        for ((workload, outlook), (path, _)) in
            scene.workloads.iter().zip(scene.outlooks()).zip(&cgroups[scene.parents.len()..])
        {
            let (id, spec) = (tenants.len() as Id + 1, workload.spec(1.0));
            let entitlement = Entitlement {
                path: path.clone(),
                request: workload.request,
                priority: workload.priority,
                assured: outlook.assured,
                shares_quota: !outlook.shared_quotas.is_empty(),
                ..Entitlement::default()
            };
            tuner.set_entitlement(id, entitlement);
            let lent = spec.terms.map(|terms| terms.cores(tuner.lend(id, terms, None, scene.has_probe)));
            add_group(workload.parent, workload.weight, lent.or(spec.limit), random.f64());
            let (shared_quota, random) = (outlook.shared_quotas.first().cloned(), random.fork());
            let (arrived, sampled, excess, weighed, has_called, history) = Default::default();
            tenants.push(Tenant {
                id,
                workload,
                spec,
                shared_quota,
                random,
                arrived,
                sampled,
                excess,
                weighed,
                has_called,
                history,
            });
        }
        Self { scene, host: cfs::Host { cpus: scene.cpus, now: 0.0, groups }, tuner, tenants, sampled_at: 0.0 }
    }

    fn with_groups(&mut self) -> impl Iterator<Item = (&mut Tenant<'a>, &mut cfs::Group)> {
        self.tenants.iter_mut().zip(&mut self.host.groups[self.scene.parents.len()..])
    }

    fn group(&mut self, id: Id) -> &mut cfs::Group {
        &mut self.host.groups[self.scene.parents.len() + id as usize - 1]
    }

    fn run(&mut self, seconds: f64) {
        let (mut due, mut roles) = (self.next_due(), self.tuner.roles().collect());
        for step in 0..=(seconds / STEP) as usize {
            if step % (History::GAP / STEP).round() as usize == 0 {
                self.with_groups().for_each(|(tenant, group)| tenant.history.totals.push(group.totals));
                self.reload();
            }
            self.advance();
            let elapsed = self.host.now - self.sampled_at;
            if (self.alarm(&roles) && elapsed >= self.tuner.alarm_gap().as_secs_f64()) || elapsed >= due {
                self.sample(elapsed);
                (due, roles) = (self.next_due(), self.tuner.roles().collect());
            }
        }
    }

    fn next_due(&self) -> f64 {
        let least = if self.scene.has_probe { 0.0 } else { 0.1 };
        self.tuner.next_sample_within().map_or(1.0, |delay| delay.as_secs_f64().clamp(least, 1.0))
    }

    fn alarm(&mut self, roles: &BTreeMap<Id, Role>) -> bool {
        let (slowdown, has_probe) = (self.scene.tuning.tolerated_slowdown, self.scene.has_probe);
        for (tenant, group) in self.with_groups() {
            let (role, spent) =
                (roles[&tenant.id], since(group.totals, std::mem::replace(&mut tenant.weighed, group.totals)));
            let excess = (tenant.excess - slowdown * spent.used).max(0.0) + spent.behind_others;
            tenant.excess = excess.min(ALARM);
            tenant.has_called |=
                (role.protected && excess > ALARM) || (role.shares_quota && spent.throttled + spent.squeezed > 0.0);
        }
        has_probe && self.tenants.iter().any(|tenant| tenant.has_called)
    }

    fn advance(&mut self) {
        let now = self.host.now;
        for (tenant, group) in self.with_groups() {
            let workload = tenant.workload;
            let is_on = workload.switches.partition_point(|at| *at <= now) % 2 == 1;
            let Load::Service(cores) = workload.load else {
                group.runnable = if is_on { workload.threads } else { 0.0 };
                continue;
            };
            if is_on {
                let mut gap = || -(1.0 - tenant.random.f64()).ln() * WORK / cores;
                let arrivals = std::iter::successors(Some(gap()), |at| Some(at + gap())).take_while(|at| *at < STEP);
                tenant.arrived += arrivals.count() as f64 * WORK;
            }
            let left = (tenant.arrived - group.totals.used).max(0.0);
            tenant.history.worst_backlog = tenant.history.worst_backlog.max(left);
            group.runnable = (left / WORK).ceil().min(workload.threads).min(left / STEP);
        }
        self.host.step();
    }

    /// Puts the limits of the moment in force, as far as the tuner allows.
    fn reload(&mut self) {
        let since_sample = Duration::from_secs_f64(self.host.now - self.sampled_at);
        for index in 0..self.tenants.len() {
            let Tenant { id, workload, .. } = self.tenants[index];
            let Some((gap, factor)) = workload.reloads else { continue };
            let spec = workload.spec(if (self.host.now / gap) as u64 % 2 == 1 { factor } else { 1.0 });
            let before = (self.group(id).quota() * MICROS).round() as u64;
            let lent = spec.terms.map(|terms| self.tuner.lend(id, terms, Some(before), true));
            let quota = lent.or(spec.limit.map(|cores| (cores * MICROS).round() as u64)).expect("a limit");
            self.tenants[index].spec = spec;
            let grant = self.grant(id, quota);
            if quota != before && self.tuner.may_write(id, &grant, since_sample) {
                self.write_quota(id, quota, since_sample);
            }
        }
    }

    fn grant(&mut self, id: Id, quota: u64) -> Grant {
        let micros = |cores: f64| (cores * MICROS).round() as u64;
        let limit = self.tenants[id as usize - 1].spec.limit.map(micros).expect("a limit");
        Grant { before: Some(micros(self.group(id).quota())), quota, limit, period: MICROS as u64 }
    }

    fn write_quota(&mut self, id: Id, quota: u64, since_sample: Duration) {
        let (grant, cores) = (self.grant(id, quota), quota as f64 / MICROS);
        self.group(id).write_quota(cores);
        self.tenants[id as usize - 1].history.writes.push((self.host.now, cores));
        self.tuner.granted(id, grant, since_sample);
        self.tuner.note_quota(id, quota, since_sample);
    }

    fn sample(&mut self, elapsed: f64) {
        let mut sample =
            Sample { elapsed: Duration::from_secs_f64(elapsed), cpus: self.host.cpus, ..Sample::default() };
        let mut spending = Vec::new();
        for (tenant, group) in self.with_groups() {
            let spent = since(group.totals, std::mem::replace(&mut tenant.sampled, group.totals));
            let (throttled, stalled) = (spent.throttled + spent.squeezed, spent.behind_others.min(elapsed));
            tenant.has_called = false;
            sample.busy += spent.used;
            if spent.used + throttled > 0.0 {
                sample
                    .usage
                    .insert(tenant.id, Usage { total: spent.used, own: spent.used, throttled, stalled, rested: 0.0 });
            }
            let squeeze = |ancestor| Squeeze { victim: tenant.id, ancestor, seconds: spent.squeezed };
            sample.squeezes.extend(tenant.shared_quota.clone().filter(|_| spent.squeezed > 0.0).map(squeeze));
            spending.push((tenant.id, spent));
        }
        sample.delays = self.scene.has_probe.then(|| blame(&spending));
        self.sampled_at = self.host.now;
        for Proposal { id, adjustment, reason } in self.tuner.step(&sample) {
            check_figures(reason);
            match adjustment {
                Adjustment::Quota(quota) => self.write_quota(id, quota, Duration::ZERO),
                Adjustment::Weight(weight) => {
                    self.group(id).weight = weight as f64;
                    self.tenants[id as usize - 1].history.weights.push((self.host.now, weight));
                }
            }
        }
    }
}

/// In every simulation, a reason's figure must be on the side of its threshold that it claims.
fn check_figures(reason: Reason) {
    let is_true = match reason {
        Reason::Harm { waiting, threshold, .. } => waiting > threshold,
        Reason::HarmEased { predicted, threshold } | Reason::HarmEnded { predicted, threshold } => {
            predicted < threshold
        }
        Reason::Request { got, request, .. } | Reason::OwnRequest { got, needed: request } => got < request,
        Reason::OwnRequestPassed { got, request } => got > request,
        Reason::CreditSpent { left, reserve } => left <= reserve,
        Reason::CreditRefilled { left, enough } => left >= enough,
        _ => true,
    };
    assert!(is_true, "{reason:?}");
}

fn since(now: Totals, before: Totals) -> Totals {
    Totals {
        used: now.used - before.used,
        throttled: now.throttled - before.throttled,
        squeezed: now.squeezed - before.squeezed,
        behind_others: now.behind_others - before.behind_others,
    }
}

/// Shares each cgroup's waiting among the others by how much they ran.
fn blame(spending: &[(Id, Totals)]) -> Vec<Delay> {
    let mut busiest: Vec<_> = spending.iter().filter(|(_, spent)| spent.used > 0.0).collect();
    busiest.sort_by(|(_, first), (_, second)| second.used.total_cmp(&first.used));
    let mut delays = Vec::new();
    for &(victim, waited) in spending.iter().filter(|(_, spent)| spent.behind_others > 1e-6) {
        let culprits = || busiest.iter().filter(|(culprit, _)| *culprit != victim).take(MOST_CULPRITS);
        let ran: f64 = culprits().map(|(_, spent)| spent.used).sum();
        let share = |&&(culprit, spent): &&(Id, Totals)| Delay {
            victim,
            culprit,
            seconds: waited.behind_others * spent.used / ran,
        };
        delays.extend(culprits().map(share));
    }
    delays
}
