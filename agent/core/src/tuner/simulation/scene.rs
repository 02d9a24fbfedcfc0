//! What a simulation is given, and what it tells.

use std::time::Duration;

use cgflex_tests::cfs::{PERIOD, Totals};

use crate::{
    model::{Terms, Tuning},
    spec::{Spec, config::Mode},
};

#[derive(Clone, Copy, Debug)]
pub enum Load {
    Spin,
    /// Poisson arrivals that need this many cores. What is left when they stop is still served.
    Service(f64),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub load: Load,
    pub threads: f64,
    /// One of the scene's parents.
    pub parent: Option<usize>,
    pub weight: u64,
    /// In cores. With a higher limit too, the cgroup is elastic; with the same, it is strict.
    pub request: Option<f64>,
    pub limit: Option<f64>,
    pub credit: Option<f64>,
    pub priority: i8,
    pub demote: bool,
    /// The times at which it starts, stops, starts again and so on.
    pub switches: Vec<f64>,
    /// Every so many seconds, a reload scales its request and limit by this factor, or back.
    pub reloads: Option<(f64, f64)>,
}

impl Workload {
    /// Only its quota is tuned.
    pub fn hog(threads: f64, request: f64, limit: f64) -> Self {
        Self { load: Load::Spin, request: Some(request), limit: Some(limit), ..Self::service(threads, 0.0, vec![0.0]) }
    }

    /// It has no rule.
    pub fn service(threads: f64, cores: f64, switches: Vec<f64>) -> Self {
        Self {
            load: Load::Service(cores),
            threads,
            parent: None,
            weight: 100,
            request: None,
            limit: None,
            credit: None,
            priority: 0,
            demote: false,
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
                weight: self.weight,
                least_weight: self.demote.then_some(1),
                credit: self.credit.map(Duration::from_secs_f64),
            });
        let [request, limit] = [self.request, self.limit].map(|cores| cores.map(|cores| scale * cores));
        let mode = limit.map(|_| if terms.is_some() { Mode::Elastic } else { Mode::Strict });
        Spec { mode, request, limit, terms, priority: self.priority, ..Spec::default() }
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
}

impl Scene {
    pub fn flat(cpus: f64, workloads: &[Workload]) -> Self {
        Self { cpus, parents: Vec::new(), workloads: workloads.to_vec(), tuning: Tuning::default(), has_probe: true }
    }
}

/// What happened to one workload.
#[derive(Clone, Default)]
pub struct History {
    /// At every [`History::GAP`].
    pub totals: Vec<Totals>,
    /// When, and to how many cores.
    pub writes: Vec<(f64, f64)>,
    /// When, and to what weight.
    pub weights: Vec<(f64, u64)>,
    /// The most CPU seconds of work that it ever had waiting.
    pub worst_backlog: f64,
}

impl History {
    pub const GAP: f64 = 0.02;

    pub fn at(&self, time: f64) -> Totals {
        self.totals[((time / Self::GAP).round() as usize).min(self.totals.len() - 1)]
    }

    pub fn cores(&self, from: f64, to: f64) -> f64 {
        (self.at(to).used - self.at(from).used) / (to - from)
    }

    fn spans(&self, from: f64, span: f64) -> impl Iterator<Item = f64> {
        let windows =
            self.totals[(from / Self::GAP).ceil() as usize..].windows((span / Self::GAP).round() as usize + 1);
        windows.map(move |window| (window[window.len() - 1].used - window[0].used) / span)
    }

    pub fn peak_cores(&self, span: f64) -> f64 {
        self.spans(0.0, span).reduce(f64::max).expect("a run that is longer than the span")
    }

    pub fn least_cores(&self, from: f64, span: f64) -> f64 {
        self.spans(from, span).reduce(f64::min).expect("a run that is longer than the span")
    }
}
