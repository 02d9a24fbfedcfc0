//! What a simulation is given.

use std::time::Duration;

pub use cgflex_tests::cfs::Load;
use cgflex_tests::cfs::{Demand, PERIOD};

use crate::{
    model::{Terms, Tuning},
    spec::{Spec, config::Mode},
};

#[derive(Clone, Debug)]
pub struct Workload {
    pub load: Load,
    pub threads: f64,
    /// CPU seconds in each request to a service.
    pub work: f64,
    /// From each of these times on, a service's arrivals need this many cores instead.
    pub phases: Vec<(f64, f64)>,
    /// When a service's threads stop serving, and spin.
    pub spins_from: Option<f64>,
    /// Without one it counts for the nearest tracked parent, or as untracked, unless `protect` makes it a neighbour.
    pub has_rule: bool,
    /// One of the scene's parents.
    pub parent: Option<usize>,
    pub weight: u64,
    /// In cores. With a higher limit too, the cgroup is elastic; with the same, it is strict.
    pub request: Option<f64>,
    pub limit: Option<f64>,
    pub credit: Option<f64>,
    pub priority: i8,
    pub demote: bool,
    pub protect: bool,
    /// The times at which it starts, stops, starts again and so on.
    pub switches: Vec<f64>,
    /// Every so many seconds, a reload scales its request and limit by this factor, or back.
    pub reloads: Option<(f64, f64)>,
}

impl Workload {
    /// Only its quota is tuned.
    pub fn hog(threads: f64, request: f64, limit: f64) -> Self {
        let (request, limit) = (Some(request), Some(limit));
        Self { load: Load::Spin, request, limit, demote: false, ..Self::service(threads, 0.0, vec![0.0]) }
    }

    /// Its rule only observes it.
    pub fn service(threads: f64, cores: f64, switches: Vec<f64>) -> Self {
        Self {
            load: Load::Service(cores),
            threads,
            work: 0.005,
            phases: Vec::new(),
            spins_from: None,
            has_rule: true,
            parent: None,
            weight: 100,
            request: None,
            limit: None,
            credit: None,
            priority: 0,
            demote: true,
            protect: false,
            switches,
            reloads: None,
        }
    }

    /// As a rule with these two keys alone makes it.
    pub fn ruled(self, request: f64, limit: f64) -> Self {
        let weight = ((request * 100.0).round() as u64).max(1);
        Self { request: Some(request), limit: Some(limit), weight, demote: true, ..self }
    }

    pub fn spec(&self, scale: f64) -> Spec {
        let quota = |cores: f64| (scale * cores * PERIOD * 1e6).round() as u64;
        let terms =
            self.request.zip(self.limit).filter(|(request, limit)| request < limit).map(|(request, limit)| Terms {
                request: quota(request),
                limit: quota(limit),
                period: (PERIOD * 1e6) as u64,
                credit: self.credit.map(Duration::from_secs_f64),
            });
        let [request, limit] = [self.request, self.limit].map(|cores| cores.map(|cores| scale * cores));
        let mode = limit.map(|_| if terms.is_some() { Mode::Elastic } else { Mode::Strict });
        let (priority, is_protected, keeps_weight) = (self.priority, self.protect, !self.demote);
        Spec { mode, request, limit, terms, priority, is_protected, keeps_weight, ..Spec::default() }
    }

    pub fn demand(&self) -> Demand {
        let Self { load, threads, work, phases, spins_from, switches, .. } = self.clone();
        Demand { load, threads: threads.ceil() as usize, work, phases, spins_from, switches }
    }
}

/// A cgroup that has no rule, and holds others.
#[derive(Clone, Debug)]
pub struct Parent {
    /// An earlier one.
    pub parent: Option<usize>,
    pub weight: u64,
    pub quota: Option<f64>,
}

impl Parent {
    pub const PLAIN: Self = Self { parent: None, weight: 100, quota: None };
}

#[derive(Clone, Debug)]
pub struct Scene {
    pub cpus: f64,
    pub parents: Vec<Parent>,
    pub workloads: Vec<Workload>,
    pub tuning: Tuning,
    pub has_probe: bool,
    pub manage_parents: bool,
    /// As on Linux 7.3, a cgroup's weight is multiplied by its runnable threads, up to the CPUs.
    pub concur: bool,
}

/// Short enough to read in a failure's message.
impl std::fmt::Display for Scene {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} CPUs, parents {:?}",
            self.cpus,
            Vec::from_iter(self.parents.iter().map(|it| (it.parent, it.weight)))
        )?;
        for Workload { load, threads, parent, weight, request, limit, priority, demote, switches, .. } in
            &self.workloads
        {
            let (cores, switches) =
                ([request, limit].map(|it| it.unwrap_or(f64::NAN)), &switches[..switches.len().min(4)]);
            write!(
                f,
                "; {threads} x {load:.2?} under {parent:?}, {cores:.2?} cores, weight {weight}, priority {priority}"
            )?;
            write!(f, "{}, at {switches:.2?}", if *demote { "" } else { ", no demotion" })?;
        }
        Ok(())
    }
}

impl Scene {
    pub fn flat(cpus: f64, workloads: &[Workload]) -> Self {
        Self {
            cpus,
            parents: Vec::new(),
            workloads: workloads.to_vec(),
            tuning: Tuning::default(),
            has_probe: true,
            manage_parents: false,
            concur: false,
        }
    }
}
