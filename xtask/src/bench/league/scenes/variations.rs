//! Surges on other hosts, of other requests, and beside other kinds of hog. They show whether what works in the first
//! scenes holds in general, so the tuner is not to be fitted to them.

use cgflex_tests::{
    Load,
    arrivals::{in_phases, poisson},
    bench::league::{Cores, Rival, Tenant},
    millis, seconds,
};

use super::{HOG_START, REQUEST_MILLIS, Scene, Targets, hog, hog_of, service, service_of};

const SEED: u64 = 2;
const CALM_SECONDS: f64 = 2.0;
const SECONDS: f64 = 9.0;
const REQUEST: f64 = 1.5;
const LIMIT: f64 = 7.0;

pub fn all() -> [Scene; 6] {
    [short_requests(), long_requests(), build(), naps(), jobs(), runaway()].map(|scene| scene.against(Rival::Oracle))
}

/// The rates are requests a second.
fn surge(calm_rate: f64, surge_rate: f64) -> Vec<f64> {
    in_phases(&[(calm_rate, CALM_SECONDS), (surge_rate, SECONDS - CALM_SECONDS)], SEED)
}

fn short_requests() -> Scene {
    let api = service_of("api", Load::Service { threads: 16, work: millis(1), arrivals: surge(500.0, 2200.0) });
    let text = "`api` (0.75 to 3.5 cores, 16 threads) serves requests of 1 ms: 500 a second for 2 s, and then 2,200. The \
                hog (0.75 to 3.5) has 8 threads.";
    Scene::new("short-requests", 4, SECONDS, [api, hog("hog", 8)].map(|it| it.between(0.75, 3.5)).into(), text)
}

fn long_requests() -> Scene {
    let api = service_of("api", Load::Service { threads: 48, work: millis(100), arrivals: surge(15.0, 75.0) });
    let text = "`api` (2.25 to 10.5 cores, 48 threads) serves requests of 100 ms: 15 a second for 2 s, and then 75. The \
                hog (2.25 to 10.5) has 24 threads.";
    Scene::new("long-requests", 12, SECONDS, [api, hog("hog", 24)].map(|it| it.between(2.25, 10.5)).into(), text)
}

fn surge_beside(name: &'static str, mut hogs: Vec<Tenant>, about_hogs: &str) -> Scene {
    hogs.insert(0, service("api", 32, surge(100.0, 500.0)).between(REQUEST, LIMIT));
    let text =
        format!("`api` (1.5 to 7 cores, 32 threads) serves 100 requests a second for 2 s, and then 500. {about_hogs}");
    Scene::new(name, 8, SECONDS, hogs, &text)
}

fn build() -> Scene {
    let text =
        "The hog (1.5 to 7) is a build: 16 processes at a time, each of which ends after 50 ms to 1 s of CPU time.";
    surge_beside("build", vec![hog_of("build", Load::Build { jobs: 16 }).between(REQUEST, LIMIT)], text)
}

fn naps() -> Scene {
    let load = Load::Nap { threads: 16, work: millis(20), nap: millis(2) };
    let text = "The hog (1.5 to 7) has 16 threads, each of which sleeps for 2 ms after every 20 ms of CPU time.";
    surge_beside("naps", vec![hog_of("hog", load).between(REQUEST, LIMIT)], text)
}

fn jobs() -> Scene {
    const JOB_SECONDS: f64 = 0.7;
    let job = |number: u32| Tenant {
        start: HOG_START + f64::from(number) * JOB_SECONDS,
        stay: Some(JOB_SECONDS),
        cores: Some(Cores { request: REQUEST, limit: LIMIT }),
        ..hog(&format!("job-{number}"), 16)
    };
    let text = "The hogs are jobs of 16 threads, one after another. Each spins for 0.7 s in a new cgroup beside `api`, \
                and one rule gives every `job-*` 1.5 to 7 cores. The oracle makes each idle before it starts.";
    let mut scene = surge_beside("jobs", (0..).map(job).take_while(|job| job.start < SECONDS).collect(), text);
    scene.stage.config =
        format!("[[group]]\nname = 'jobs'\ncgroup = 'job-*'\ncpu.request = {REQUEST}\ncpu.limit = {LIMIT}\n");
    scene.judged_by(Targets::SUDDEN_HOG)
}

fn runaway() -> Scene {
    let from = seconds(7);
    let arrivals = poisson(100.0, from.as_secs_f64(), SEED + 1);
    let load = Load::Runaway { threads: 16, work: millis(REQUEST_MILLIS), arrivals, from };
    let text = "`worker` (1.5 to 7, 16 threads) serves 100 requests a second for 7 s, until second 4, and then all its \
                threads spin. It counts as the hog, which the oracle knows from the start.";
    // For its first seconds a runaway looks like a burst, and giving way in a burst would be worse than no agent.
    surge_beside("runaway", vec![hog_of("worker", load).between(REQUEST, LIMIT)], text).judged_by(Targets::NO_HARM)
}
