//! Plays one scene of the league under one rival after another.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::stats::percentile;
use crate::{
    Agent, Cgroup, Load, PATIENCE, Workload, eventually,
    pods::{self, MockApi, Pod},
    rule, run_first,
};

/// Begins the line of the console that holds an [`Outcome`], which is printed at once so that a guest that is
/// stopped loses only one run.
pub const OUTCOME_MARKER: &str = "outcome: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rival {
    /// No hogs and no limits.
    Alone,
    /// The weights, and no limits.
    NoAgent,
    /// Hogs are fixed at their requests, and services at their limits.
    Hindsight,
    /// Everyone is at its limit, and each hog's branch has weight 1 where it parts from the services'.
    WeightOne,
    /// Everyone is at its limit, and each hog's branch has `cpu.idle` where it parts from the services'.
    Oracle,
    Cgflex,
}

impl Rival {
    pub const ALL: [Self; 6] =
        [Self::Alone, Self::NoAgent, Self::Hindsight, Self::WeightOne, Self::Oracle, Self::Cgflex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::NoAgent => "no-agent",
            Self::Hindsight => "hindsight",
            Self::WeightOne => "weight-1",
            Self::Oracle => "oracle",
            Self::Cgflex => "cgflex",
        }
    }
}

/// All that a guest needs to know of a scene.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    /// The span over which the hogs' CPU is measured. Latency counts every request, however late its answer.
    pub seconds: f64,
    pub tenants: Vec<Tenant>,
    /// The tenants are Burstable pods, whose Kubernetes request and limit are both their request.
    pub has_pods: bool,
    /// The agent's config, apart from the tenants' own rules.
    pub config: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub path: String,
    /// A service's load must report latencies. Only the rivals are told which tenants are hogs, and cgflex is not.
    pub is_hog: bool,
    pub load: Load,
    /// Seconds from the start of the measured span; negative for a head start.
    pub start: f64,
    /// Without them it has weight 100 and no limit.
    pub cores: Option<Cores>,
    /// The keys of its rule, if it has one of its own.
    pub keys: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cores {
    pub request: f64,
    pub limit: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fixture {
    pub stage: Stage,
    /// A run for each entry.
    pub rivals: Vec<Rival>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub rival: Rival,
    pub kernel: String,
    /// By the name of the service.
    pub latencies: BTreeMap<String, Latency>,
    pub hog_cores: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
}

impl Tenant {
    /// With this request and hard limit, which are all that its rule says.
    pub fn between(self, request: f64, limit: f64) -> Self {
        let keys = format!("cpu.request = {request}; cpu.limit = {limit}");
        Self { cores: Some(Cores { request, limit }), keys: Some(keys), ..self }
    }

    pub fn under(self, parent: &str) -> Self {
        Self { path: format!("{parent}/{}", self.path), ..self }
    }
}

impl Fixture {
    pub fn play(&self) {
        run_first();
        for &rival in &self.rivals {
            println!("{OUTCOME_MARKER}{}", serde_json::to_string(&self.stage.play(rival)).expect("plain data"));
        }
    }
}

impl Stage {
    fn play(&self, rival: Rival) -> Outcome {
        let mut cast: Vec<_> = self.tenants.iter().filter(|tenant| !(tenant.is_hog && rival == Rival::Alone)).collect();
        cast.sort_by(|a, b| a.start.total_cmp(&b.start));
        let groups: Vec<_> = cast.iter().map(|tenant| Cgroup::create(&tenant.path)).collect();
        let placed = || cast.iter().zip(&groups);
        placed().for_each(|(tenant, group)| self.set_knobs(tenant, group, rival));
        let mut loads: Vec<_> = placed().map(|(tenant, group)| group.prepare(tenant.load.clone())).collect();
        let _agent = (rival == Rival::Cgflex).then(|| self.start_agent());

        let (began, first) = (Instant::now(), cast[0].start.min(0.0));
        let sleep_until = |second: f64| sleep(Duration::from_secs_f64(second - first).saturating_sub(began.elapsed()));
        let hog_cores = thread::scope(|scope| {
            let meter = scope.spawn(|| {
                run_first();
                let [(from, before), (to, after)] = [0.0, self.seconds].map(|second| {
                    sleep_until(second);
                    let hogs = placed().filter(|(tenant, _)| tenant.is_hog);
                    (Instant::now(), hogs.fold(0.0, |sum, (_, group)| sum + group.cpu_seconds()))
                });
                (after - before) / (to - from).as_secs_f64()
            });
            let mut waiting: Vec<(&&Tenant, &mut Workload)> = cast.iter().zip(&mut loads).collect();
            for together in waiting.chunk_by_mut(|(a, _), (b, _)| a.start == b.start) {
                sleep_until(together[0].0.start);
                Workload::go_together(together.iter_mut().map(|(_, load)| &mut **load).collect());
            }
            meter.join().expect("the meter")
        });

        let services = cast.iter().zip(&mut loads).filter(|(tenant, _)| !tenant.is_hog);
        let latencies = services.map(|(tenant, load)| (tenant.name.clone(), Latency::of(&load.latencies()))).collect();
        Outcome { rival, kernel: crate::kernel_release(), latencies, hog_cores: (hog_cores * 1e3).round() / 1e3 }
    }

    fn set_knobs(&self, tenant: &Tenant, group: &Cgroup, rival: Rival) {
        if let Some(Cores { request, limit }) = tenant.cores {
            let quota = match rival {
                Rival::Alone | Rival::NoAgent => None,
                Rival::Hindsight if tenant.is_hog => Some(request),
                Rival::Hindsight | Rival::WeightOne | Rival::Oracle => Some(limit),
                Rival::Cgflex => self.has_pods.then_some(request),
            };
            if self.has_pods {
                self.write_as_kubelet(group, request, quota);
            } else {
                group.write("cpu.weight", (100.0 * request).round());
                quota.into_iter().for_each(|cores| group.set_quota(cores));
            }
        }
        let knob = match rival {
            Rival::WeightOne if tenant.is_hog => "cpu.weight",
            Rival::Oracle if tenant.is_hog => "cpu.idle",
            _ => return,
        };
        let branch = group.directory().ancestors().nth(self.levels_to_branch(tenant)).expect("a parent of the hog");
        fs::write(branch.join(knob), "1").expect("a writable knob");
    }

    /// How far above a hog the highest cgroup lies that holds no service.
    fn levels_to_branch(&self, hog: &Tenant) -> usize {
        let holds_service =
            |parent: &Path| self.tenants.iter().any(|it| !it.is_hog && Path::new(&it.path).starts_with(parent));
        Path::new(&hog.path).ancestors().skip(1).take_while(|parent| !holds_service(parent)).count()
    }

    /// Kubelet weights the container, the pod, the class and `kubepods`, and limits the first two.
    fn write_as_kubelet(&self, container: &Cgroup, request: f64, quota: Option<f64>) {
        let requests = self.tenants.iter().filter_map(|tenant| tenant.cores).map(|cores| cores.request).sum();
        for (levels, cores) in [request, request, requests, crate::cpus() as f64].into_iter().enumerate() {
            pods::write_above(container, levels, "cpu.weight", pods::weight_for(cores));
        }
        for (levels, cores) in quota.into_iter().flat_map(|cores| [(0, cores), (1, cores)]) {
            pods::write_above(container, levels, "cpu.max", format!("{:.0} 100000", cores * 1e5));
        }
    }

    fn start_agent(&self) -> Agent {
        let rules = self.tenants.iter().filter_map(|tenant| Some(rule(&tenant.path, tenant.keys.as_ref()?)));
        let config = self.config.clone() + &rules.collect::<String>();
        if !self.has_pods {
            return Agent::start(&config);
        }
        let api = MockApi::start();
        for tenant in &self.tenants {
            let request = tenant.cores.expect("a Burstable pod has a request").request;
            api.put(&Pod::new(&tenant.name, request, Some(request)));
        }
        let agent = Agent::start(&(config + &api.section()));
        eventually(PATIENCE, "every pod is known", || {
            agent.metrics().all("cpu_limit_cores", &[]).len() == self.tenants.len()
        });
        agent
    }
}

impl Latency {
    fn of(sorted_seconds: &[f64]) -> Self {
        let [p50_ms, p95_ms, p99_ms] =
            [50.0, 95.0, 99.0].map(|percent| (1e4 * percentile(sorted_seconds, percent)).round() / 10.0);
        Self { p50_ms, p95_ms, p99_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hog_gives_way_where_its_branch_parts_from_the_services() {
        let tenant = |path: &str, is_hog| Tenant {
            name: String::new(),
            path: path.to_owned(),
            is_hog,
            load: Load::Idle,
            start: 0.0,
            cores: None,
            keys: None,
        };
        let tenants = vec![tenant("system/api", false)];
        let stage = Stage { seconds: 1.0, tenants, has_pods: false, config: String::new() };
        let hogs = ["hog", "system/hog", "system/jobs/hog", "sys/hog", "user/1000/hog"];
        assert_eq!(hogs.map(|path| stage.levels_to_branch(&tenant(path, true))), [0, 0, 1, 1, 2]);
    }
}
