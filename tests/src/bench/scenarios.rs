//! One run of a load under one policy.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    Figure, Point, Policy, Run,
    monitor::{PERIOD, monitored},
    policy::{Subject, Terms},
    stats::{percentile, windows},
};
use crate::{
    Agent, Cgroup, Launch, Load, PATIENCE, Watch, Write, cgflex, cores_of, eventually, rule, run_first, seconds,
};

pub const WORK: Duration = Duration::from_millis(5);
pub const HOG: Load = Load::Spin { threads: 8 };
/// A loan that is not back this long after the victim left is reported as never back.
const RETURN_WATCHED: Duration = Duration::from_secs(3);
/// A hog is back once it has used 90% of its limit over this many seconds, which are counted in.
const RETURN_WINDOW: f64 = 0.28;

pub struct Trial {
    pub policy: Policy,
    pub by_agent: bool,
}

impl Trial {
    pub fn service(&self, arrivals: &[f64]) -> Run {
        let subjects = [Subject::service("service", Terms::USUAL)];
        let group = &subjects[0].group;
        let mut service = group.prepare(Load::Service { threads: 8, work: WORK, arrivals: arrivals.to_vec() });
        let _agent = self.enforce(&subjects, "");
        let watch = group.watch();
        let ((latencies, elapsed), timeline) = monitored(&subjects, self.policy, PERIOD, |start| {
            service.go();
            (service.latencies(), start.elapsed())
        });
        let others = [(Figure::Cores, group.cpu_seconds() / elapsed.as_secs_f64()), writes_per_minute(&watch, elapsed)];
        Run::new(self.policy, latency_figures(&latencies).into_iter().chain(others), timeline)
    }

    pub fn recommend(&self, arrivals: &[f64]) -> Run {
        let group = Cgroup::create("service");
        group.set_quota(Terms::USUAL.request);
        let p99 = || {
            let mut service = group.spawn(Load::Service { threads: 8, work: WORK, arrivals: arrivals.to_vec() });
            1e3 * percentile(&service.latencies(), 99.0)
        };
        let observer = Launch::new().start();
        let watched = p99();
        let mut config = String::new();
        eventually(4 * PATIENCE, "the agent has seen enough", || {
            config = cgflex(&["recommend"]).stdout;
            !config.is_empty()
        });
        drop(observer);
        println!("{config}");
        let agent = Agent::start(&config);
        assert_eq!(cgflex(&["check", "--config", &agent.config_file()]).code, Some(0));
        Run::new(self.policy, [(Figure::P99Watched, watched), (Figure::P99Recommended, p99())], Vec::new())
    }

    pub fn neighbour(&self, warm_up: f64, span: u64, terms: Terms, victim_managed: bool) -> Run {
        let subjects = [Subject::hog("hog", terms)];
        let (hog, victim) = (&subjects[0].group, Cgroup::create("victim"));
        let (mut spinners, mut service) = (hog.prepare(HOG), victim.prepare(Load::poisson(1.0, seconds(span))));
        let victims_rule =
            if victim_managed { rule("victim", "cpu.request = 1.2; cpu.weight = 100") } else { String::new() };
        let _agent = self.enforce(&subjects, &victims_rule);
        let watch = hog.watch();

        let ((mut figures, left), timeline) = monitored(&subjects, self.policy, PERIOD, |start| {
            spinners.go();
            sleep(Duration::from_secs_f64(warm_up));
            let (quota, used, came) = (hog.quota(), hog.cpu_seconds(), Instant::now());
            service.go();
            let mut figures = latency_figures(&service.latencies()).to_vec();
            figures.push((Figure::HogCores, (hog.cpu_seconds() - used) / came.elapsed().as_secs_f64()));
            let left = start.elapsed().as_secs_f64();
            if self.policy.is_tuned() {
                figures.push((Figure::RecallDelay, millis_to_first_cut(&watch.writes(), came, quota, terms.weight)));
                sleep(RETURN_WATCHED);
            }
            (figures, left)
        });
        if self.policy.is_tuned() {
            figures.push((Figure::ReturnDelay, millis_to_return(&timeline, left, terms.limit)));
        }
        Run::new(self.policy, figures, timeline)
    }

    pub fn borrowers(&self, warm_up: f64, span: u64) -> Run {
        let create = |weight| Subject::hog(&format!("weight-{weight}"), Terms { request: 0.2, weight, ..Terms::USUAL });
        let subjects = [100, 200, 300].map(create);
        let mut loads = subjects.each_ref().map(|subject| subject.group.prepare(Load::Spin { threads: 4 }));
        let _agent = self.enforce(&subjects, "");
        let used = || subjects.each_ref().map(|subject| subject.group.cpu_seconds());
        let (cores, timeline) = monitored(&subjects, self.policy, PERIOD, |_| {
            loads.iter_mut().for_each(|load| load.go());
            sleep(Duration::from_secs_f64(warm_up));
            let (before, start) = (used(), Instant::now());
            sleep(seconds(span));
            let (after, elapsed) = (used(), start.elapsed().as_secs_f64());
            [0, 1, 2].map(|index| (after[index] - before[index]) / elapsed)
        });
        let figures = [Figure::CoresAtWeight100, Figure::CoresAtWeight200, Figure::CoresAtWeight300];
        Run::new(self.policy, figures.into_iter().zip(cores), timeline)
    }

    pub fn enforce(&self, subjects: &[Subject], other_rules: &str) -> Option<Agent> {
        // This thread reads the clock at each change of phase.
        run_first();
        self.policy.enforce(subjects, other_rules, self.by_agent)
    }
}

fn latency_figures(sorted: &[f64]) -> [(Figure, f64); 3] {
    let figures = [(Figure::P50, 50.0), (Figure::P95, 95.0), (Figure::P99, 99.0)];
    figures.map(|(figure, percent)| (figure, 1e3 * percentile(sorted, percent)))
}

pub fn writes_per_minute(watch: &Watch, elapsed: Duration) -> (Figure, f64) {
    (Figure::WritesPerMinute, watch.writes_to("cpu.max").len() as f64 * 60.0 / elapsed.as_secs_f64())
}

/// From the victim's start, which is the earliest that harm can begin, until the quota or the
/// weight is lowered. It is 0 if the weight was low already.
pub fn millis_to_first_cut(writes: &[Write], came: Instant, mut quota: f64, weight: u64) -> f64 {
    let demotes = |write: &Write| match write.knob.as_str() {
        "cpu.weight" => write.value.parse().is_ok_and(|new: u64| new < weight),
        knob => knob == "cpu.idle" && write.value == "1",
    };
    let (before, after) = writes.split_at(writes.partition_point(|write| write.at < came));
    if before.iter().rfind(|write| ["cpu.weight", "cpu.idle"].contains(&write.knob.as_str())).is_some_and(demotes) {
        return 0.0;
    }
    for write in after {
        let written = if write.knob == "cpu.max" { cores_of(&write.value) } else { quota };
        if written < quota || demotes(write) {
            return 1e3 * (write.at - came).as_secs_f64();
        }
        quota = written;
    }
    f64::INFINITY
}

fn millis_to_return(timeline: &[Point], left: f64, limit: f64) -> f64 {
    let afterwards = &timeline[timeline.partition_point(|point| point.at < left)..];
    let back = windows(afterwards, RETURN_WINDOW).find(|(_, cores)| *cores >= 0.9 * limit);
    back.map_or(f64::INFINITY, |(at, _)| 1e3 * (at - left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_weight_or_the_idle_class_is_a_cut_too() {
        let start = Instant::now();
        let cut = |writes: &[(u64, &str, &str)]| {
            let write = |&(at, knob, value): &(u64, &str, &str)| Write {
                at: start + seconds(at),
                knob: knob.into(),
                value: value.into(),
            };
            millis_to_first_cut(&writes.iter().map(write).collect::<Vec<_>>(), start + seconds(2), 1.8, 100)
        };
        assert_eq!(cut(&[(0, "cpu.weight", "7")]), 0.0);
        assert_eq!(cut(&[(0, "cpu.weight", "7"), (1, "cpu.weight", "100")]), f64::INFINITY);
        assert_eq!(cut(&[(0, "cpu.idle", "1")]), 0.0);
        assert_eq!(cut(&[(0, "cpu.idle", "1"), (1, "cpu.idle", "0"), (3, "cpu.idle", "1")]), 1000.0);
        assert_eq!(cut(&[(3, "cpu.weight", "7"), (4, "cpu.max", "30000 100000")]), 1000.0);
        assert_eq!(cut(&[(3, "cpu.max", "180000 100000"), (4, "cpu.max", "30000 100000")]), 2000.0);
    }

    #[test]
    fn a_hog_is_back_when_it_uses_its_limit_after_the_victim_left() {
        let points = [(0.0, 0.0), (1.0, 2.0), (2.0, 2.5), (2.5, 3.0), (3.0, 4.0)];
        let timeline = points.map(|(at, used)| Point { at, used, quota: None });
        assert_eq!(millis_to_return(&timeline, 2.0, 2.0), 1000.0);
        assert_eq!(millis_to_return(&timeline, 2.0, 3.0), f64::INFINITY);
    }
}
