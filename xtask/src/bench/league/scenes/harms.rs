//! Scenes in which holding a borrower back can hurt a service, so that an agent may do worse than none.

use std::path::PathBuf;

use cgflex_tests::{
    Load,
    arrivals::poisson,
    bench::league::{Cores, Rival, Tenant},
    millis,
};

use super::{Scene, Targets, hog, hog_of, service_of};

const CPUS: u32 = 2;
const SECONDS: f64 = 10.0;

pub fn all() -> [Scene; 3] {
    [caller(), lock(), compose()]
}

fn scene(name: &'static str, tenants: Vec<Tenant>, text: &str) -> Scene {
    let text = format!("{text} The hard limits hold with no agent too.");
    let mut scene = Scene::new(name, CPUS, SECONDS, tenants, &text);
    scene.stage.keeps_limits = true;
    scene.against(Rival::NoAgent).judged_by(Targets::NO_HARM)
}

/// Only its quota can be cut, which stops the threads that a service waits for along with the rest.
fn undemoted_hog(name: &str, load: Load) -> Tenant {
    let hog = hog_of(name, load).between(0.3, 1.8);
    Tenant { keys: hog.keys.map(|keys| keys + "; cpu.demote = false"), ..hog }
}

fn caller() -> Scene {
    let (port, arrivals) = (7000, poisson(100.0, SECONDS, 1));
    let client = service_of("client", Load::Caller { threads: 4, work: millis(1), arrivals, port });
    let backend = undemoted_hog("backend", Load::Backend { port, work: millis(5), spinners: 2 });
    let text = "`client` (0.3 to 1.8 cores, 4 threads) serves 100 requests a second, each with 1 ms of its own and a call \
                over TCP that costs `backend` 5 ms. `backend` (0.3 to 1.8, `cpu.demote = false`) also spins 2 threads, \
                and counts as the hog.";
    scene("caller", vec![client.between(0.3, 1.8), backend], text).judged_by(Targets::CALLER)
}

fn lock() -> Scene {
    let (file, held, arrivals) = (PathBuf::from("/tmp/lock"), millis(1), poisson(100.0, SECONDS, 1));
    let api = Load::LockingService { threads: 4, work: millis(4), arrivals, file: file.clone(), held: held / 10 };
    let hog = Load::LockingHog { threads: 4, file, held, free: millis(4) };
    let text = "`api` (0.6 to 1.8 cores, 4 threads) serves 100 requests a second, each of which holds an `flock` for \
                0.1 ms and then works for 4 ms. Each of the 4 threads of the hog (0.3 to 1.8, `cpu.demote = false`) \
                holds that lock for 1 ms in every 5 ms of its CPU time.";
    scene("lock", vec![service_of("api", api).between(0.6, 1.8), undemoted_hog("hog", hog)], text)
}

/// The rules are those of `docs/containers.md`, chosen by path since no runtime gives labels.
fn compose() -> Scene {
    /// The containers have long been borrowing when the database gets busy.
    const HEAD_START: f64 = 10.0;
    let service = |name, threads, arrivals| service_of(name, Load::Service { threads, work: millis(5), arrivals });
    let container = |tenant: Tenant, cpus: f64, relax: f64, key: &str| Tenant {
        cores: Some(Cores { request: cpus, limit: relax * cpus }),
        keys: Some(format!("cpu.request = 'inherit'; cpu.relax = {relax}; {key}")),
        start: -HEAD_START,
        ..tenant
    };
    let tenants = [
        container(service("web", 4, poisson(80.0, HEAD_START + SECONDS, 1)), 0.3, 3.0, "cpu.demote = true"),
        container(hog("worker", 2), 0.5, 2.0, "cpu.priority = -10"),
        Tenant { keys: Some(String::new()), ..service("db", 8, poisson(260.0, SECONDS, 2)) },
    ];
    let text = "The Compose example of the manual, as plain cgroups of weight 100 in `system.slice`. `web` (an inherited \
                0.3 to 0.9 cores, 4 threads) serves 80 requests of 5 ms a second. The hog `worker` (an inherited 0.5 to \
                1, `cpu.priority = -10`) has 2 threads. Both start 10 s before the host's `db` (only observed, 8 \
                threads), which serves 260 such requests a second.";
    let mut scene = scene("compose", tenants.map(|tenant| tenant.under("system.slice")).into(), text);
    scene.stage.has_containers = true;
    scene
}
