//! The made-up past of a fleet, in those of the lean series that `cgflex report` reads.
//!
//! It has two ranges. In the first, every container is throttled at its limit, and in the second it borrows. Two pods in
//! five have a sidecar. Each pod is replaced twice in a range, and the first on each node often waits behind the second.

mod remote_write;

use std::{
    f64::consts::TAU,
    ops::Range,
    time::{Duration, UNIX_EPOCH},
};

use remote_write::Series;
use serde::{Deserialize, Serialize};

use crate::{MIB, Prometheus};

pub const MEAN_CORES: f64 = 0.2;
/// As shares of the CPU time used. The first is for each of the two ranges.
pub const THROTTLED_SHARES: [f64; 2] = [0.3, 0.02];
pub const DELAYED_SHARE: f64 = 0.03;
pub const GAINED_SHARE: f64 = 0.1;
const REPLICAS: usize = 25;
const NODE_CORES: f64 = 32.0;
/// In each range, as a week has days.
const WAVES: f64 = 7.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fleet {
    pub nodes: usize,
    pub pods_on_a_node: usize,
    pub scrape_seconds: u64,
    pub range_seconds: u64,
    /// Since 1970.
    pub end_seconds: u64,
}

/// A place on a node, which one pod after another of the same Deployment takes.
#[derive(Clone, Copy)]
struct Seat {
    node: usize,
    index: usize,
}

impl Fleet {
    /// What Prometheus needs to take samples of any age. It then keeps them all in its head block.
    pub const FLAGS: [&str; 4] = [
        "--web.enable-remote-write-receiver",
        "--storage.tsdb.min-block-duration=90d",
        "--storage.tsdb.max-block-duration=90d",
        "--storage.tsdb.retention.time=1y",
    ];

    /// Those for `cgflex report` on the second range.
    pub fn arguments(&self, url: &str) -> Vec<String> {
        let end = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(self.end_seconds));
        let options = format!("--range={}s --end={end} --json", self.range_seconds);
        ["report", "--prometheus", url].into_iter().chain(options.split(' ')).map(str::to_owned).collect()
    }

    /// Gives the number of samples.
    pub fn write_to(&self, prometheus: &Prometheus) -> usize {
        let mut random = fastrand::Rng::with_seed(crate::seed());
        let mut samples = 0;
        for node in 0..self.nodes {
            samples += remote_write::send(prometheus.port(), self.of_node(node));
            for index in 0..self.pods_on_a_node {
                samples += remote_write::send(prometheus.port(), self.of_seat(Seat { node, index }, &mut random));
            }
        }
        samples
    }

    fn whole(&self) -> Range<u64> {
        self.end_seconds - 2 * self.range_seconds..self.end_seconds + 1
    }

    fn scrapes(&self, span: Range<u64>) -> impl Iterator<Item = u64> + Clone + use<> {
        (span.start.next_multiple_of(self.scrape_seconds)..span.end).step_by(self.scrape_seconds as usize)
    }

    fn of_node(&self, node: usize) -> Vec<Series> {
        let (instance, start) = (instance(node), self.whole().start);
        let series = |metric, more: &[_], level: f64, slope: f64| {
            let samples = self.scrapes(self.whole()).map(|at| (at, level + slope * (at - start) as f64));
            Series::new(metric, &[&[("instance", instance.as_str()), ("job", "cgflex")], more].concat(), samples)
        };
        vec![
            series("host_cpu_usage_seconds_total", &[], 0.0, NODE_CORES / 2.0),
            series("host_cpu_capacity_cores", &[], NODE_CORES, 0.0),
            series("host_runqueue_wait_seconds_sum", &[("cause", "throttled")], 0.0, 1.0),
            series("dry_run", &[], 0.0, 0.0),
        ]
    }

    fn deployment(&self, seat: Seat) -> usize {
        seat.node / REPLICAS * self.pods_on_a_node + seat.index
    }

    fn lifetime(&self) -> u64 {
        self.range_seconds / 2
    }

    /// Each Deployment is rolled out at times of its own.
    fn phase(&self, seat: Seat) -> u64 {
        self.deployment(seat) as u64 * 7919 % self.lifetime()
    }

    fn generation(&self, seat: Seat, at: u64) -> u64 {
        (at + self.phase(seat)) / self.lifetime()
    }

    fn of_seat(&self, seat: Seat, random: &mut fastrand::Rng) -> Vec<Series> {
        let (whole, containers) = (self.whole(), if seat.index % 5 < 2 { &["main", "proxy"][..] } else { &["main"] });
        let mut series = Vec::new();
        for generation in self.generation(seat, whole.start)..=self.generation(seat, self.end_seconds) {
            let birth = generation * self.lifetime() - self.phase(seat);
            let life = birth.max(whole.start)..(birth + self.lifetime()).min(whole.end);
            series.extend(containers.iter().flat_map(|name| self.of_container(seat, name, life.clone(), random)));
        }
        series
    }

    fn of_container(&self, seat: Seat, name: &str, life: Range<u64>, random: &mut fastrand::Rng) -> Vec<Series> {
        let (change, generation) = (self.end_seconds - self.range_seconds, self.generation(seat, life.start));
        let used = Vec::from_iter(self.scrapes(life.clone()).map(|at| {
            let wave = (TAU * WAVES * (at % self.range_seconds) as f64 / self.range_seconds as f64).sin();
            (at, MEAN_CORES * (0.9 + 0.5 * wave + 0.2 * random.f64()) * self.scrape_seconds as f64)
        }));
        let counter = |shares: [f64; 2]| {
            used.iter().scan(0.0, move |sum, &(at, seconds)| {
                *sum += seconds * shares[usize::from(at > change)];
                Some((at, *sum))
            })
        };
        let (instance, path) = (instance(seat.node), path(seat, generation, name));
        let place = [("instance", instance.as_str()), ("job", "cgflex"), ("cgroup", &path), ("group", "pods")];
        let throttled = [&place[..], &[("cause", "throttled")]].concat();

        let deployment = self.deployment(seat);
        let (namespace, workload) = (format!("team-{}", deployment / 10), format!("app-{deployment}"));
        let pod = format!("{workload}-{generation:x}-{}", seat.node);
        let title = format!("{namespace}/{pod}/{name}");
        let names = [("name", title.as_str()), ("namespace", &namespace), ("pod", &pod), ("container", name)];
        let owner = [("workload", workload.as_str()), ("workload_kind", "Deployment")];
        let declared = [("cpu_request", "0.1"), ("cpu_limit", "0.25"), ("memory_limit", "536870912")];
        let info = [&place[..], &names, &owner, &declared].concat();

        // The report reads the last three only in the second range.
        let later = || self.scrapes(life.start.max(change)..life.end);
        let working_set = later().map(|at| (at, (200 * MIB + 4096 * random.u64(..2560)) as f64));
        let mut series = vec![
            Series::new("cgroup_info", &info, used.iter().map(|(at, _)| (*at, 1.0))),
            Series::new("cpu_usage_seconds_total", &place, counter([1.0; 2])),
            Series::new("runqueue_wait_seconds_sum", &throttled, counter(THROTTLED_SHARES)),
            Series::new("runqueue_delay_suffered_seconds_total", &place, counter([DELAYED_SHARE; 2])),
            Series::new("cpu_gained_seconds_total", &place, counter([0.0, GAINED_SHARE]).filter(|it| it.0 >= change)),
            Series::new("memory_working_set_bytes", &place, working_set),
        ];
        if seat.index == 0 && name == "main" {
            let neighbour = Seat { index: 1, ..seat };
            for turn in self.generation(neighbour, life.start)..=self.generation(neighbour, life.end - 1) {
                let culprit = self::path(neighbour, turn, name);
                let verdict = [("resource", "cpu"), ("cause", "neighbour"), ("culprit", &culprit)];
                let times = later().step_by(4).filter(|at| self.generation(neighbour, *at) == turn);
                series.push(Series::new("held_back", &[&place[..], &verdict].concat(), times.map(|at| (at, 0.2))));
            }
        }
        series
    }
}

fn instance(node: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", node / 250, node % 250)
}

/// As long as a real one.
fn path(Seat { node, index }: Seat, generation: u64, container: &str) -> String {
    let uid = format!("{generation:08x}_{node:04x}_{index:04x}_0000_000000000000");
    let id = format!("{:0>64}", format!("{}{}", uid.replace('_', ""), container.len()));
    format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice/cri-containerd-{id}.scope")
}
