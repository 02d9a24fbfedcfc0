//! The scenes of the league. A new one needs only an entry in [`all`].

mod harms;
mod postgres;
mod variations;

use anyhow::Result;
use cgflex_tests::{
    Load,
    arrivals::{in_phases, poisson, repeated},
    bench::{
        Work,
        league::{Cores, Rival, Stage, Tenant},
    },
    millis, pods,
};

use super::targets::Targets;
use crate::bench::arrivals::{SPEED, Traces};

/// How often cgflex and a scene's yardstick are run.
const RUNS_OF_THE_JUDGED: usize = 5;
/// Every service must also do as well as it does with no agent.
const RUNS_WITH_NO_AGENT: usize = 3;
const RUNS_OF_THE_OTHERS: usize = 1;
const REQUEST_MILLIS: u64 = 10;
const HOG_START: f64 = -3.0;
const BURSTS_SECONDS: f64 = 8.0;

pub struct Scene {
    pub name: &'static str,
    pub description: String,
    pub kernel: &'static str,
    pub cpus: u32,
    pub stage: Stage,
    pub rivals: Vec<Rival>,
    /// The rival that cgflex is judged against.
    pub yardstick: Rival,
    pub targets: Targets,
}

impl Scene {
    fn new(name: &'static str, cpus: u32, seconds: f64, tenants: Vec<Tenant>, description: &str) -> Self {
        Self {
            name,
            description: description.to_owned(),
            kernel: "6.12",
            cpus,
            stage: Stage { seconds, tenants, ..Stage::default() },
            rivals: Rival::ALL.to_vec(),
            yardstick: Rival::Oracle,
            targets: Targets::STEADY_HOG,
        }
    }

    /// With no rivals but this one and no agent.
    fn against(self, yardstick: Rival) -> Self {
        let plays = |rival: &Rival| [Rival::NoAgent, yardstick, Rival::Cgflex].contains(rival);
        Self { rivals: Rival::ALL.into_iter().filter(plays).collect(), yardstick, ..self }
    }

    fn judged_by(self, targets: Targets) -> Self {
        Self { targets, ..self }
    }

    pub fn runs_of(&self, rival: Rival) -> usize {
        match rival {
            _ if !self.rivals.contains(&rival) => 0,
            _ if rival == Rival::Cgflex || rival == self.yardstick => RUNS_OF_THE_JUDGED,
            Rival::NoAgent => RUNS_WITH_NO_AGENT,
            _ => RUNS_OF_THE_OTHERS,
        }
    }
}

pub fn all(traces: Traces) -> Result<Vec<Scene>> {
    let (burst, source) = bursts_from(traces, 848)?;
    let trio = |times: usize| {
        let scale = times as f64;
        vec![
            service("api", 32 * times, repeated(&burst, 2 * times, 1)).between(1.2 * scale, 7.2 * scale),
            service("web", 16 * times, poisson(200.0 * scale, BURSTS_SECONDS, 1)).between(2.8 * scale, 5.6 * scale),
            hog("hog", 16 * times).between(1.2 * scale, 7.2 * scale),
        ]
    };
    let bursts = |name, times: usize, text: &str| Scene::new(name, 8 * times as u32, BURSTS_SECONDS, trio(times), text);
    let text = format!(
        "`api` (1.2 to 7.2 cores, 32 threads) serves {source}, with each arrival repeated within 50 ms. `web` (2.8 to \
         5.6, 16 threads) serves 200 requests a second. The hog (1.2 to 7.2) has 16 threads."
    );
    let mut scenes = vec![
        bursts("bursts-8", 1, &text),
        bursts("bursts-16", 2, "Every figure of `bursts-8` is doubled."),
        Scene { kernel: "7", ..bursts("bursts-linux-7", 1, "This is `bursts-8` on Linux 7.") },
        surge(),
        late_hog().judged_by(Targets::SUDDEN_HOG),
        on_off().judged_by(Targets::SUDDEN_HOG),
        wide(traces)?,
        slices(trio(1)),
        in_pods(trio(1)),
        protect().judged_by(Targets::SUDDEN_HOG),
    ];
    scenes.extend(variations::all());
    scenes.extend(harms::all());
    scenes.push(postgres::scene());
    Ok(scenes)
}

fn surging_api() -> Tenant {
    service("api", 32, in_phases(&[(100.0, 2.0), (500.0, 13.0), (100.0, 1.0)], 1))
}

fn surge() -> Scene {
    let text = "`api` (1.5 to 7 cores, 32 threads) serves 100 requests a second for 2 s, 500 for 13 s and 100 for 1 s. \
                The hog (1.5 to 7) has 16 threads.";
    Scene::new("surge", 8, 16.0, vec![surging_api().between(1.5, 7.0), hog("hog", 16).between(1.5, 7.0)], text)
}

fn late_hog() -> Scene {
    let api = service("api", 32, in_phases(&[(100.0, 2.0), (450.0, 16.0)], 1)).between(1.5, 7.0);
    let text = "`api` (1.5 to 7 cores, 32 threads) serves 100 requests a second for 2 s, and then 450. The hog (1.5 to \
                7, 16 threads) starts at second 13.";
    Scene::new("late-hog", 8, 18.0, vec![api, Tenant { start: 13.0, ..hog("hog", 16).between(1.5, 7.0) }], text)
}

fn on_off() -> Scene {
    let phases = [[(100.0, 2.0), (450.0, 1.5)].repeat(3), vec![(100.0, 1.5)]].concat();
    let load = Load::Pulse { threads: 16, on: millis(1100), off: millis(1100) };
    let tenants = [service("api", 32, in_phases(&phases, 1)), hog_of("hog", load)];
    let text = "`api` (1.2 to 7.2 cores, 32 threads) three times serves 100 requests a second for 2 s and 450 for 1.5 s, \
                and then 100. The hog (1.2 to 7.2, 16 threads) spins for 1.1 s and rests for 1.1 s.";
    Scene::new("on-off", 8, 12.0, tenants.map(|tenant| tenant.between(1.2, 7.2)).into(), text)
}

fn wide(traces: Traces) -> Result<Scene> {
    let (mut tenants, mut sources) = (Vec::new(), Vec::new());
    for second in [192, 548, 848, 1400] {
        let (arrivals, source) = bursts_from(traces, second)?;
        tenants
            .extend(["a", "b"].map(|twin| service(&format!("{second}{twin}"), 8, arrivals.clone()).between(0.5, 4.0)));
        sources.push(source);
    }
    tenants.extend(["hog-a", "hog-b", "hog-c"].map(|name| hog(name, 8).between(0.5, 16.0)));
    let text = format!(
        "Three hogs (0.5 to 16 cores, 8 threads) run beside eight services (0.5 to 4, 8 threads). Two serve each of \
         these: {}.",
        sources.join("; ")
    );
    Ok(Scene::new("wide", 16, BURSTS_SECONDS, tenants, &text))
}

fn slices(trio: Vec<Tenant>) -> Scene {
    let place = |tenant: Tenant| if tenant.is_hog { tenant.under("user.slice") } else { tenant.under("system.slice") };
    let text = "This is `bursts-8` with the services under `system.slice` and the hog under `user.slice`, both of weight \
                100. cgflex has `host.manage_parents = true`.";
    let mut scene = Scene::new("slices", 8, BURSTS_SECONDS, trio.into_iter().map(place).collect(), text);
    scene.stage.config = "host.manage_parents = true\n".to_owned();
    scene
}

fn in_pods(trio: Vec<Tenant>) -> Scene {
    const RELAX: f64 = 6.0;
    let pod = |tenant: Tenant| Tenant {
        path: pods::container_path(&tenant.name, "main"),
        cores: tenant.cores.map(|Cores { request, .. }| Cores { request, limit: RELAX * request }),
        keys: None,
        ..tenant
    };
    let text = "This is `bursts-8` as Burstable pods with kubelet's weights, named by a mock of the API. Each has its \
                request as both its Kubernetes request and limit, which cgflex inherits with `cpu.relax = 6`. The \
                rivals' limits are 6 times the requests too. There is no oracle.";
    let mut scene = Scene::new("pods", 8, BURSTS_SECONDS, trio.into_iter().map(pod).collect(), text);
    scene.stage.has_pods = true;
    scene.stage.config =
        format!("[[group]]\nname = 'pods'\npod.namespace = '*'\ncpu.request = 'inherit'\ncpu.relax = {RELAX}\n");
    scene.rivals.retain(|rival| *rival != Rival::Oracle);
    Scene { yardstick: Rival::WeightOne, ..scene }
}

fn protect() -> Scene {
    let observed = |tenant| Tenant { keys: Some(String::new()), ..tenant };
    let tenants = vec![
        Tenant { keys: Some("protect = true".to_owned()), ..surging_api().under("system.slice") },
        observed(hog("hog", 16).under("system.slice")),
        observed(Tenant { start: 6.0, ..hog("login", 8).under("user.slice") }),
    ];
    let text = "The service of `surge` is in `system.slice`, beside a hog of 16 threads. One of 8 threads starts in \
                `user.slice` at second 6. All weights are 100, and nothing has a limit. The service's rule has only \
                `protect = true`, and the hogs' rules only observe.";
    let rivals = vec![Rival::Alone, Rival::NoAgent, Rival::Oracle, Rival::Cgflex];
    Scene { rivals, ..Scene::new("protect", 8, 16.0, tenants, text) }
}

/// The arrivals from that second of the bursty trace, and where they are from.
fn bursts_from(traces: Traces, second: u32) -> Result<(Vec<f64>, String)> {
    let arrivals = traces.bursty(second.into(), f64::from(second) + SPEED * BURSTS_SECONDS, second.into())?;
    Ok((arrivals.times, arrivals.source))
}

fn service(name: &str, threads: usize, arrivals: Vec<f64>) -> Tenant {
    service_of(name, Load::Service { threads, work: millis(REQUEST_MILLIS), arrivals })
}

fn service_of(name: &str, load: Load) -> Tenant {
    Tenant::new(name, Work::Synthetic(load))
}

fn hog(name: &str, threads: usize) -> Tenant {
    hog_of(name, Load::Spin { threads })
}

fn hog_of(name: &str, load: Load) -> Tenant {
    Tenant { is_hog: true, start: HOG_START, ..service_of(name, load) }
}
