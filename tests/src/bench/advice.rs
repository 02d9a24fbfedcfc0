//! PostgreSQL under the installed config, under what `cgflex recommend` prints, and under hand-written ones.

use std::{fs, thread::sleep, time::Instant};

use super::{
    Bursts, Figure,
    scenarios::{HOG, WORK},
    servers::Postgres,
    stats::percentile,
    work::Running,
};
use crate::{Cgroup, Launch, Load, Signal, arrivals, cgflex, rule, seconds};

const INSTALLED: &str = include_str!("../../../agent/packaging/config.toml");
const CONFIG_FILE: &str = "/etc/cgflex/config.toml";
const DATABASE: &str = "system.slice/postgresql.service";
const NEIGHBOUR: &str = "system.slice/neighbour.service";

/// Bursts of 0.7 cores, for 1.2 s in every 2.9, so that some fall together with the database's.
fn service(span: f64, seed: u64) -> Load {
    let mut arrivals = arrivals::poisson(0.7 / WORK.as_secs_f64(), span, seed);
    arrivals.retain(|at| at % 2.9 < 1.2);
    Load::Service { threads: 4, work: WORK, arrivals }
}

/// The neighbour is a runaway, or else a second bursty service.
pub fn measure(bursts: Bursts, has_runaway: bool) -> Vec<(Figure, f64)> {
    let [database, neighbour] = [DATABASE, NEIGHBOUR].map(Cgroup::create);
    let mut postgres = Postgres::start(&database, bursts);
    let _runaway = has_runaway.then(|| neighbour.spawn(HOG));
    let install = |config: &str| fs::write(CONFIG_FILE, config).expect("a writable /etc");
    fs::create_dir_all("/etc/cgflex/conf.d").expect("a writable /etc");
    install(INSTALLED);
    let mut agent = Launch::new().start();
    // Gives the database's p95, the second service's, and the neighbour's cores.
    let mut under = |config: &str, seed| {
        install(config);
        agent.signal(Signal::SIGHUP);
        sleep(seconds(2));
        assert_eq!(cgflex(&["diff"]).code, Some(0), "the config is in force");
        let (start, used) = (Instant::now(), neighbour.cpu_seconds());
        let second = (!has_runaway).then(|| neighbour.spawn(service(bursts.seconds(), seed)));
        postgres.go();
        let p95 = |latencies: Vec<f64>| 1e3 * percentile(&latencies, 95.0);
        let latencies = (p95(postgres.latencies()), second.map_or(f64::NAN, |mut it| p95(it.latencies())));
        (latencies.0, latencies.1, (neighbour.cpu_seconds() - used) / start.elapsed().as_secs_f64())
    };
    under(INSTALLED, 1);
    let advice = cgflex(&["recommend"]);
    assert_eq!(advice.code, Some(0), "{advice:?}");
    println!("{}", advice.stdout.split("[[group]]\nname = \"services\"").next().unwrap_or_default());
    let (recommended, observing) = (under(&advice.stdout, 2), under(INSTALLED, 2));
    let mut figures = vec![(Figure::P95Observing, observing.0), (Figure::P95Recommended, recommended.0)];
    if has_runaway {
        let protected = rule(DATABASE, "cpu.request = 1.2; cpu.weight = 1000");
        let mut with = |keys| under(&(protected.clone() + &rule(NEIGHBOUR, keys)), 2).0;
        figures.extend([
            (Figure::P95HandWritten, with("cpu.request = 0.2; cpu.limit = 2")),
            (Figure::P95Revocable, with("cpu.revocable = true")),
            (Figure::HogCores, recommended.2),
        ]);
    } else {
        figures.extend([(Figure::SecondP95Observing, observing.1), (Figure::SecondP95Recommended, recommended.1)]);
    }
    drop(agent);
    assert_eq!(cgflex(&["restore"]).code, Some(0));
    figures
}
