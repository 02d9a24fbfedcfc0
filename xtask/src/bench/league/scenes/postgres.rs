//! A real database on a host whose whole config is `protect = true`.

use cgflex_tests::{
    Load,
    bench::{
        Bursts, Demand, Work,
        league::{Rival, Tenant},
    },
};

use super::{Scene, Targets, hog, hog_of};

const SLICE: &str = "system.slice/system-postgresql.slice";
const CONTAINER_START: f64 = 6.0;

pub fn scene() -> Scene {
    // The client stands for other machines, so it must not be what waits.
    let surge = Bursts { demand: Demand::PerSecond(500.0), off: 1.0, on: 15.0, count: 1, client_weight: 10_000 };
    let seconds = surge.seconds();
    // To the scheduler it is the same as `--cpu`, whose arithmetic would take the emulator far longer.
    let stress = Work::StressNg { stressor: "nop".to_owned(), workers: 2 };
    let container = hog(&format!("docker-{}.scope", "0123456789abcdef".repeat(4)), 2);
    let tenants = vec![
        Tenant::new("postgresql.service", Work::Postgres(surge)).under(SLICE),
        Tenant { load: stress, ..hog("stress.service", 2) }.under("system.slice"),
        hog_of("build.service", Load::Build { jobs: 2 }).under("system.slice"),
        hog("session-1.scope", 2).under("user.slice/user-1000.slice"),
        Tenant { start: CONTAINER_START, stay: Some(seconds - CONTAINER_START), ..container }.under("system.slice"),
    ];
    let text = format!(
        "Debian's PostgreSQL is in `{SLICE}`, for which the only rule has only `protect = true`. After 1 s of silence, \
         `pgbench` sends {} for 15 s on 4 connections, from a top-level cgroup of weight 10000. Each groups and sorts \
         500 rows. `stress-ng --nop 2` and a build of 2 processes at a time run in `system.slice`, and a login spins 2 \
         threads in `user.slice`. At second {CONTAINER_START}, a container's new cgroup in `system.slice` starts to spin \
         2 threads. The other weights are 100, and nothing has a limit. Here the oracle also gives PostgreSQL and its \
         parents weight 10000, which is the most that can be set by hand.",
        surge.demand
    );
    let mut scene = Scene::new("postgres", 2, seconds, tenants, &text);
    scene.stage.config = format!("[[group]]\nname = 'db'\ncgroup = '{SLICE}'\nprotect = true\n");
    scene.stage.raises_services = true;
    scene.against(Rival::Oracle).judged_by(Targets::PROTECTED_DATABASE)
}
