//! The loads in which several tenants share a host.

use anyhow::Result;
use cgflex_tests::{
    Load::{Service, Spin},
    arrivals::poisson,
    bench::{
        Bursts, Demand, Host, LIMIT, Management, Part,
        Policy::{self, Autothrottle, Elastic, Hindsight, Koordinator, Relaxed, Strict, Unlimited},
        REQUEST, Scenario, Tenant, Terms, Work,
    },
    millis,
};

use super::{
    arrivals::{Arrivals, Traces},
    loads::Load,
};

const RIVALS: [Policy; 4] = [Unlimited, Relaxed, Hindsight, Elastic];
/// In seconds, on the shared host.
const HOGS_HEAD_START: f64 = 2.0;

pub fn all(traces: Traces) -> Result<Vec<Load>> {
    let (host, description) = shared(&traces.bursty(840.0, 904.0, 1)?);
    let everyone = [Unlimited, Strict, Relaxed, Hindsight, Koordinator, Autothrottle, Elastic];
    let shared = Load { replays_trace: true, ..load("shared", host, &everyone, description) };
    Ok([shared].into_iter().chain(servers()).chain(requests()).collect())
}

/// A bursty service, a steady one and a hog, and their description.
pub fn shared(arrivals: &Arrivals) -> (Host, String) {
    let service = |path: &str, part, threads, arrivals, terms| {
        let work = Work::Synthetic(Service { threads, work: millis(5), arrivals });
        Tenant { path: path.to_owned(), part, work, terms, start: HOGS_HEAD_START }
    };
    let tenants = vec![
        service("api", Part::Bursty, 8, arrivals.times.clone(), Terms::derived(REQUEST, LIMIT)),
        service("web", Part::Steady, 4, poisson(100.0, arrivals.seconds, 1), Terms::derived(0.7, 1.4)),
        hog("hog", 8, REQUEST),
    ];
    let description = format!(
        "The bursty service (request {REQUEST}, limit {LIMIT}, 8 threads) serves {} requests of 5 ms from {}. The \
         steady one (request 0.7, limit 1.4, 4 threads) serves 100 a second. The hog (request {REQUEST}, limit \
         {LIMIT}) spins 8 threads from {HOGS_HEAD_START} s earlier. Weights are 100 x the requests, and p50 to p99 are \
         the bursty service's.",
        arrivals.times.len(),
        arrivals.source
    );
    (Host { tenants, lead: HOGS_HEAD_START, seconds: arrivals.seconds }, description)
}

fn servers() -> [Load; 3] {
    let server = |name: &str, work: fn(Bursts) -> Work, request, bursts: Bursts, what: &str| {
        let (terms, lead) = (Terms::derived(request, LIMIT), 1.0);
        let tenants = vec![
            Tenant { path: name.to_owned(), part: Part::Bursty, work: work(bursts), terms, start: lead },
            Tenant { work: Work::StressNg { stressor: "cpu".to_owned(), workers: 4 }, ..hog("hog", 4, REQUEST) },
        ];
        let Bursts { demand, off, on, count, client_weight } = bursts;
        let description = format!(
            "{what} It has a request of {request} and a limit of {LIMIT}, and gets {count} bursts of {on} s, each after \
             {off} s of silence, at {demand}. The hog is `stress-ng --cpu 4` (request \
             {REQUEST}, limit {LIMIT}). Weights are 100 x the requests; the client has its own cgroup, at {client_weight}."
        );
        load(name, Host { tenants, lead, seconds: bursts.seconds() }, &RIVALS, description)
    };
    let postgres = "Debian's PostgreSQL groups and sorts 500 rows for each query of `pgbench --rate`, on 4 connections. \
         Between bursts its script skips the query, and those transactions are not counted.";
    let redis = "Debian's Redis intersects two sets of 1,500 members for each command of an open-loop client.";
    let bursts = Bursts { demand: Demand::Cores(1.0), off: 2.0, on: 1.2, count: 3, client_weight: 100 };
    [
        server("postgres", Work::Postgres, 0.5, bursts, postgres),
        server("postgres-crowded", Work::Postgres, 0.5, Bursts { client_weight: 10_000, ..bursts }, postgres),
        // Redis runs commands on one thread, so it could never keep up with a whole core's worth.
        server("redis", Work::Redis, REQUEST, Bursts { demand: Demand::Cores(0.6), count: 2, ..bursts }, redis),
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

fn hog(path: &str, threads: usize, request: f64) -> Tenant {
    let (work, terms) = (Work::Synthetic(Spin { threads }), Terms::derived(request, LIMIT));
    Tenant { path: path.to_owned(), part: Part::Hog, work, terms, start: 0.0 }
}
