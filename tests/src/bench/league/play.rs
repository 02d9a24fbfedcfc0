//! Plays one scene of the league under one rival after another.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use super::{Fixture, Latency, OUTCOME_MARKER, Outcome, Rival, Stage, Tenant};
use crate::{
    Agent, Cgroup, PATIENCE,
    bench::{stats::percentile, work::go_together},
    eventually,
    pods::{MockApi, Pod},
    rule, run_first,
};

/// A visitor's process starts this much earlier, outside its cgroup.
const PREPARATION_SECONDS: f64 = 0.5;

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
        let first = cast[0].start.min(0.0);
        let visitors: Vec<_> = cast.iter().filter_map(|&tenant| Some((tenant, tenant.stay?))).collect();
        cast.retain(|tenant| tenant.stay.is_none());
        let groups: Vec<_> = cast.iter().map(|tenant| Cgroup::create(&tenant.path)).collect();
        let placed = || cast.iter().zip(&groups);
        placed().for_each(|(tenant, group)| self.set_knobs(tenant, group, rival));
        let mut loads: Vec<_> = placed().map(|(tenant, group)| tenant.load.prepare(group)).collect();
        let _agent = (rival == Rival::Cgflex).then(|| self.start_agent());

        let began = Instant::now();
        let sleep_until =
            &|second: f64| sleep(Duration::from_secs_f64((second - first).max(0.0)).saturating_sub(began.elapsed()));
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
            let mut meters = vec![meter];
            for &(visitor, stay) in &visitors {
                meters.push(scope.spawn(move || self.visit(visitor, stay, rival, sleep_until) / self.seconds));
            }
            let mut waiting: Vec<_> = cast.iter().zip(&mut loads).collect();
            for together in waiting.chunk_by_mut(|(a, _), (b, _)| a.start == b.start) {
                sleep_until(together[0].0.start);
                go_together(together.iter_mut().map(|(_, load)| &mut **load));
            }
            meters.into_iter().map(|meter| meter.join().expect("a meter")).sum::<f64>()
        });

        let services = cast.iter().zip(&mut loads).filter(|(tenant, _)| !tenant.is_hog);
        let latencies = services.map(|(tenant, load)| (tenant.name.clone(), Latency::of(&load.latencies()))).collect();
        Outcome { rival, kernel: crate::kernel_release(), latencies, hog_cores: (hog_cores * 1e3).round() / 1e3 }
    }

    /// Gives the CPU seconds that the visitor used within the measured span.
    fn visit(&self, visitor: &Tenant, stay: f64, rival: Rival, sleep_until: impl Fn(f64)) -> f64 {
        run_first();
        let future_group = Cgroup::at(&visitor.path);
        sleep_until(visitor.start - PREPARATION_SECONDS);
        let mut load = visitor.load.prepare(&future_group);
        sleep_until(visitor.start);
        let group = Cgroup::create(&visitor.path);
        // The agent is running by now, and a write of ours could undo one of its own.
        if rival != Rival::Cgflex {
            self.set_knobs(visitor, &group, rival);
        }
        load.go();
        let end = visitor.start + stay;
        let [before, after] = [0.0, self.seconds].map(|second| {
            sleep_until(second.min(end));
            group.cpu_seconds()
        });
        sleep_until(end);
        after - before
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
