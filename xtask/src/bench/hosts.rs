//! The loads in which several tenants share a host.

use anyhow::Result;
use cgflex_tests::{
    Load::{Service, Spin},
    arrivals::poisson,
    bench::{
        Bursts, Host, LIMIT, Management, Part,
        Policy::{self, Autothrottle, Elastic, Hindsight, Koordinator, Relaxed, Strict, Unlimited},
        REQUEST, Scenario, Tenant, Terms, Work,
    },
    millis, pods,
};

use super::{
    arrivals::{Arrivals, Traces},
    loads::Load,
};

const RIVALS: [Policy; 4] = [Unlimited, Relaxed, Hindsight, Elastic];

pub fn all(traces: Traces) -> Result<Vec<Load>> {
    let replays = trios(traces)?.into_iter().chain([crowd(traces)?]).chain(quotas_only(traces)?).chain([pods(traces)?]);
    let replays = replays.chain([unmanaged_hog(traces)?]).map(|load| Load { replays_trace: true, ..load });
    Ok(replays.chain(servers()).chain(requests()).collect())
}

/// A bursty service, a steady one and a hog.
pub struct Trio {
    pub api_threads: usize,
    pub hog_threads: usize,
    /// Seconds from the start of the run.
    pub api_start: f64,
    pub web_start: f64,
    pub hog_start: f64,
}

impl Trio {
    pub const USUAL: Self = Self { api_threads: 8, hog_threads: 8, api_start: 2.0, web_start: 2.0, hog_start: 0.0 };

    pub fn host(&self, arrivals: &Arrivals) -> Host {
        let web = steady(100.0, self.api_start + arrivals.seconds - self.web_start, Terms::derived(0.7, 1.4));
        let tenants = vec![
            Tenant { start: self.api_start, ..bursty("api", self.api_threads, arrivals) },
            Tenant { start: self.web_start, ..web },
            Tenant { start: self.hog_start, ..hog("hog", self.hog_threads, REQUEST) },
        ];
        Host { tenants, lead: self.api_start, seconds: arrivals.seconds }
    }

    pub fn describe(&self, arrivals: &Arrivals) -> String {
        let Self { api_threads, hog_threads, api_start, web_start, hog_start } = self;
        format!(
            "The bursty service (request {REQUEST}, limit {LIMIT}, {api_threads} threads) starts at {api_start} s and \
             serves {} requests of 5 ms from {}. The steady one (request 0.7, limit 1.4, 4 threads) starts at \
             {web_start} s and serves 100 a second. The hog (request {REQUEST}, limit {LIMIT}) spins {hog_threads} \
             threads from {hog_start} s.",
            arrivals.times.len(),
            arrivals.source
        )
    }
}

fn trios(traces: Traces) -> Result<[Load; 3]> {
    let trio = |name, trio: Trio, arrivals: Arrivals, policies: &[Policy]| {
        load(name, trio.host(&arrivals), policies, trio.describe(&arrivals) + " Weights are 100 x the requests.")
    };
    let everyone = [Unlimited, Strict, Relaxed, Hindsight, Koordinator, Autothrottle, Elastic];
    let services_first = Trio { api_threads: 4, hog_threads: 32, web_start: 0.0, hog_start: 1.0, api_start: 3.0 };
    let small_hog = Trio { api_threads: 16, hog_threads: 2, ..Trio::USUAL };
    Ok([
        trio("shared", Trio::USUAL, traces.bursty(840.0, 904.0, 1)?, &everyone),
        trio("shared-2", small_hog, traces.bursty(548.0, 588.0, 2)?, &RIVALS),
        trio("shared-3", services_first, traces.bursty(1400.0, 1432.0, 3)?, &RIVALS),
    ])
}

fn crowd(traces: Traces) -> Result<Load> {
    let (api, search) = (traces.bursty(840.0, 888.0, 1)?, traces.bursty(540.0, 588.0, 2)?);
    let mut tenants =
        vec![bursty("api", 8, &api), bursty("search", 8, &search), steady(80.0, api.seconds, Terms::derived(0.6, 1.2))];
    tenants.extend([0.0, 3.0, 7.0].map(|start| Tenant { start, ..hog(&format!("hog-{start}"), 4, 0.2) }));
    let description = format!(
        "Two bursty services (request {REQUEST}, limit {LIMIT}, 8 threads) serve {} and {}; latency is the worse \
         one's. A steady service (request 0.6, limit 1.2) serves 80 requests a second. Three hogs (request 0.2, limit \
         {LIMIT}, 4 threads) start at 0, 3 and 7 s. Weights are 100 x the requests.",
        api.source, search.source
    );
    Ok(load("crowd", Host { tenants, lead: 0.0, seconds: api.seconds }, &RIVALS, description))
}

/// Where no weight is cgflex's to lower, or lowering one does nothing.
fn quotas_only(traces: Traces) -> Result<[Load; 2]> {
    let (trio, arrivals) = (Trio { api_start: 4.0, web_start: 4.0, ..Trio::USUAL }, traces.bursty(848.0, 880.0, 1)?);
    let variant = |name, change: fn(&mut Tenant), remark| {
        let mut host = trio.host(&arrivals);
        host.tenants.iter_mut().for_each(change);
        load(name, host, &RIVALS, format!("{} {remark}", trio.describe(&arrivals)))
    };
    Ok([
        variant(
            "inherited",
            |tenant| tenant.terms = Terms { weight: 100, management: Management::Inherited, ..tenant.terms },
            "Each request is a quota that the owner wrote and cgflex inherits. All weights are 100 under every policy.",
        ),
        variant(
            "parents",
            |tenant| tenant.path += "/main",
            "Each is alone under a parent of weight 100 that cgflex did not create.",
        ),
    ])
}

fn pods(traces: Traces) -> Result<Load> {
    let (trio, arrivals) = (Trio { api_start: 4.0, web_start: 4.0, ..Trio::USUAL }, traces.bursty(848.0, 880.0, 1)?);
    let mut host = trio.host(&arrivals);
    for tenant in &mut host.tenants {
        (tenant.path, tenant.terms.management) = (pods::container_path(&tenant.path, "main"), Management::Pod);
    }
    let description = format!(
        "{} Each is a pod, in cgroups that are laid out and weighted as kubelet does it, and is named by a mock of the \
         API. Its request is both its Kubernetes request and, under strict and elastic, its Kubernetes limit.",
        trio.describe(&arrivals)
    );
    Ok(load("pods", host, &[Unlimited, Strict, Hindsight, Elastic], description))
}

fn unmanaged_hog(traces: Traces) -> Result<Load> {
    let arrivals = traces.bursty(848.0, 880.0, 1)?;
    let terms = Terms { management: Management::NoRule, ..Terms::USUAL };
    let tenants =
        vec![Tenant { start: 1.0, ..bursty("api", 8, &arrivals) }, Tenant { terms, ..hog("hog", 8, REQUEST) }];
    let description = format!(
        "A bursty service (request {REQUEST}, limit {LIMIT}, weight 30, 8 threads) serves {}, beside 8 spinning \
         threads with no rule, no limit and weight 100.",
        arrivals.source
    );
    Ok(load("unmanaged-hog", Host { tenants, lead: 1.0, seconds: arrivals.seconds }, &[Relaxed, Elastic], description))
}

fn servers() -> [Load; 3] {
    let server = |name: &str, work: fn(Bursts) -> Work, request, bursts: Bursts, what: &str| {
        let (terms, lead) = (Terms::derived(request, LIMIT), 1.0);
        let tenants = vec![
            Tenant { path: name.to_owned(), part: Part::Bursty, work: work(bursts), terms, start: lead },
            Tenant { work: Work::StressNg { workers: 4 }, ..hog("hog", 4, REQUEST) },
        ];
        let Bursts { cores, off, on, count, client_weight } = bursts;
        let description = format!(
            "{what} It has a request of {request} and a limit of {LIMIT}, and gets {count} bursts of {on} s, each after \
             {off} s of silence, at a rate that needs {cores:.1} cores. The hog is `stress-ng --cpu 4` (request \
             {REQUEST}, limit {LIMIT}). Weights are 100 x the requests; the client has its own cgroup, at {client_weight}."
        );
        load(name, Host { tenants, lead, seconds: bursts.seconds() }, &RIVALS, description)
    };
    let postgres =
        "Debian's PostgreSQL groups and sorts 500 rows for each query of `pgbench --rate`, on 4 connections.";
    let redis = "Debian's Redis intersects two sets of 1,500 members for each command of an open-loop client.";
    let bursts = Bursts { cores: 1.0, off: 2.0, on: 1.2, count: 3, client_weight: 100 };
    [
        server("postgres", Work::Postgres, 0.5, bursts, postgres),
        server("postgres-crowded", Work::Postgres, 0.5, Bursts { client_weight: 10_000, ..bursts }, postgres),
        // Redis runs commands on one thread, so it could never keep up with a whole core's worth.
        server("redis", Work::Redis, REQUEST, Bursts { cores: 0.6, count: 2, ..bursts }, redis),
    ]
}

fn requests() -> [Load; 2] {
    let request = |name, path: &str, [ours, theirs]: [Management; 2], setting: &str| {
        let spinner = |path, request, management| Tenant {
            terms: Terms { management, ..Terms::derived(request, 2.0) },
            ..hog(path, 4, request)
        };
        let tenants =
            vec![Tenant { part: Part::Claimant, ..spinner(path, 1.5, ours) }, spinner("jobs/one", 0.3, theirs)];
        let description = format!(
            "`{path}` (request 1.5, limit 2) and the hog `jobs/one` (request 0.3) each spin 4 threads. {setting} The \
             least use is that of `{path}`."
        );
        load(name, Host { tenants, lead: 0.0, seconds: 11.5 }, &[Unlimited, Elastic], description)
    };
    let foreign = "The hog is elastic up to 2 cores, and both parents have weight 100 and are not cgflex's.";
    let created = "The hog is in shared mode, and cgflex creates all parents; without it they have weight 100.";
    [
        request("request", "apps/db", [Management::Derived; 2], foreign),
        request("request-created", "apps/shop/eu/db", [Management::Created, Management::CreatedShared], created),
    ]
}

fn load(name: &str, host: Host, policies: &[Policy], description: String) -> Load {
    Load::new(name, Scenario::Shared(host), policies, description)
}

fn bursty(path: &str, threads: usize, arrivals: &Arrivals) -> Tenant {
    let work = Work::Synthetic(Service { threads, work: millis(5), arrivals: arrivals.times.clone() });
    Tenant { path: path.to_owned(), part: Part::Bursty, work, terms: Terms::derived(REQUEST, LIMIT), start: 0.0 }
}

fn steady(per_second: f64, seconds: f64, terms: Terms) -> Tenant {
    let work = Work::Synthetic(Service { threads: 4, work: millis(5), arrivals: poisson(per_second, seconds, 1) });
    Tenant { path: "web".to_owned(), part: Part::Steady, work, terms, start: 0.0 }
}

fn hog(path: &str, threads: usize, request: f64) -> Tenant {
    let (work, terms) = (Work::Synthetic(Spin { threads }), Terms::derived(request, LIMIT));
    Tenant { path: path.to_owned(), part: Part::Hog, work, terms, start: 0.0 }
}
