//! Several tenants on one host, described by data.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Figure, Point, Run, Work,
    monitor::{PERIOD, monitored_all},
    policy::{Subject, Terms},
    scenarios::Trial,
    stats::{percentile, windows},
};
use crate::Cgroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub tenants: Vec<Tenant>,
    /// Seconds before the measured span. Latency counts every request, whenever it came.
    pub lead: f64,
    /// The length of the span over which CPU use is measured.
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub path: String,
    pub part: Part,
    pub work: Work,
    pub terms: Terms,
    /// Seconds from the start of the run.
    pub start: f64,
}

/// Decides which figures a tenant counts towards.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Bursty,
    Steady,
    Hog,
    /// Always wants more than its request, and is judged by whether it gets that.
    Claimant,
}

impl Tenant {
    fn subject(&self, trial: &Trial) -> Subject {
        let left_to_agent = self.terms.management.creates() && trial.policy.takes_agent(trial.by_agent);
        let group = if left_to_agent { Cgroup::at(&self.path) } else { Cgroup::create(&self.path) };
        Subject { group, terms: self.terms, is_hog: self.part == Part::Hog }
    }

    fn is_service(&self) -> bool {
        matches!(self.part, Part::Bursty | Part::Steady)
    }
}

impl Host {
    pub(super) fn run(&self, trial: &Trial) -> Run {
        let subjects: Vec<_> = self.tenants.iter().map(|tenant| tenant.subject(trial)).collect();
        let tenants = || self.tenants.iter().zip(&subjects);
        let mut works: Vec<_> = tenants().map(|(tenant, Subject { group, .. })| tenant.work.prepare(group)).collect();
        let _agent = trial.enforce(&subjects, "");

        // Services are judged by latency, so sampling them would only cost CPU.
        let (spinners, sampled): (Vec<&Tenant>, Vec<&Cgroup>) =
            tenants().filter(|(tenant, _)| !tenant.is_service()).map(|(tenant, s)| (tenant, &s.group)).unzip();
        let mut began = BTreeMap::new();
        let (latencies, timelines) = monitored_all(&subjects, &sampled, trial.policy, PERIOD, |start| {
            let mut order: Vec<_> = self.tenants.iter().zip(&mut works).collect();
            order.sort_by(|(a, _), (b, _)| a.start.total_cmp(&b.start));
            for (tenant, work) in &mut order {
                sleep_until(start, tenant.start);
                work.go();
                began.insert(&tenant.path, start.elapsed().as_secs_f64());
            }
            sleep_until(start, self.lead + self.seconds + PERIOD.as_secs_f64());
            let services = order.into_iter().filter(|(tenant, _)| tenant.is_service());
            services.map(|(tenant, work)| (tenant.part, work.latencies())).collect::<Vec<_>>()
        });

        let mut figures = latency_figures(&latencies);
        figures.extend(works.iter().find_map(|work| work.rate()).map(|rate| (Figure::BurstRate, rate)));
        // Entering a cgroup takes a moment, which must not count as being starved.
        let uses: Vec<_> = spinners
            .into_iter()
            .zip(&timelines)
            .map(|(tenant, timeline)| (tenant, between(timeline, began[&tenant.path], f64::INFINITY)))
            .collect();
        figures.extend(self.use_figures(&uses));
        Run::new(trial.policy, figures, timelines.into_iter().next().unwrap_or_default())
    }

    fn use_figures(&self, uses: &[(&Tenant, &[Point])]) -> Vec<(Figure, f64)> {
        let end = self.lead + self.seconds;
        let playing = |part| uses.iter().filter(move |(tenant, _)| tenant.part == part);
        let least = |part, span| {
            let shares = playing(part).flat_map(|(tenant, timeline)| {
                windows(between(timeline, tenant.start, end), span).map(|(_, cores)| cores / tenant.terms.request)
            });
            shares.reduce(f64::min)
        };
        let (mut used, mut requested) = (0.0, 0.0);
        for (tenant, timeline) in playing(Part::Hog) {
            let from = tenant.start.max(self.lead);
            let [first, .., last] = between(timeline, from, end) else { panic!("{} starts too late", tenant.path) };
            used += (last.used - first.used) / (last.at - first.at) * (end - from);
            requested += tenant.terms.request * (end - from);
        }
        let figures = [
            (Figure::HogCores, playing(Part::Hog).next().map(|_| used / self.seconds)),
            (Figure::HogOverRequest, (requested > 0.0).then(|| used / requested)),
            (Figure::HogLeast, least(Part::Hog, 2.0)),
            (Figure::LeastOverTenSeconds, least(Part::Claimant, 10.0)),
            (Figure::LeastOverTwoSeconds, least(Part::Claimant, 2.0)),
        ];
        figures.into_iter().filter_map(|(figure, value)| Some((figure, value?))).collect()
    }
}

/// Each is the worst service's, where several play the part.
fn latency_figures(latencies: &[(Part, Vec<f64>)]) -> Vec<(Figure, f64)> {
    let worst = |(figure, part, percent)| {
        let services = latencies.iter().filter(|(played, _)| *played == part);
        Some((figure, 1e3 * services.map(|(_, sorted)| percentile(sorted, percent)).reduce(f64::max)?))
    };
    let figures = [
        (Figure::P50, Part::Bursty, 50.0),
        (Figure::P95, Part::Bursty, 95.0),
        (Figure::P99, Part::Bursty, 99.0),
        (Figure::SteadyP99, Part::Steady, 99.0),
    ];
    figures.into_iter().filter_map(worst).collect()
}

fn between(timeline: &[Point], from: f64, to: f64) -> &[Point] {
    &timeline[timeline.partition_point(|point| point.at < from)..timeline.partition_point(|point| point.at <= to)]
}

fn sleep_until(start: Instant, seconds: f64) {
    sleep(Duration::from_secs_f64(seconds).saturating_sub(start.elapsed()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Load;

    #[test]
    fn a_late_hog_is_judged_from_its_start() {
        let terms = Terms { request: 0.5, ..Terms::USUAL };
        let hog =
            |start| Tenant { path: String::new(), part: Part::Hog, work: Work::Synthetic(Load::Idle), terms, start };
        let timeline =
            |used: [f64; 6]| [0, 1, 2, 3, 4, 5].map(|at| Point { at: at as f64, quota: None, used: used[at] });
        let (early, late) = (timeline([0.0, 2.0, 3.0, 4.0, 5.0, 6.0]), timeline([0.0, 0.0, 0.0, 0.0, 0.25, 0.5]));
        let host = Host { tenants: Vec::new(), lead: 1.0, seconds: 4.0 };
        assert_eq!(
            host.use_figures(&[(&hog(0.0), &early), (&hog(3.0), &late)]),
            [(Figure::HogCores, 1.125), (Figure::HogOverRequest, 1.5), (Figure::HogLeast, 0.5)]
        );
    }

    #[test]
    fn the_worst_bursty_service_counts() {
        let figures = latency_figures(&[(Part::Bursty, vec![0.5]), (Part::Bursty, vec![0.25, 1.0])]);
        assert_eq!(figures, [(Figure::P50, 500.0), (Figure::P95, 1000.0), (Figure::P99, 1000.0)]);
    }
}
