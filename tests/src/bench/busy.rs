//! What the agent costs, and whether it still does its job, while its cgroups are busy and it is kept busy too.

use std::{
    collections::VecDeque,
    fs,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Figure,
    cost::LONGEST_START,
    monitor::SetOnDrop,
    scenarios::{HOG, millis_to_first_cut},
    stats::percentile,
};
use crate::{
    Agent, Cgroup, Launch, Load, PATIENCE, Signal, Workload, eventually, http, millis, rule, run_first, seconds,
};

const ELASTIC: &str = "cpu.request = '1m'; cpu.limit = 1; cpu.period = '1s'; memory.limit = '64MiB'";
/// Long enough for a disturbance to use up the bursts that the agent's budget allows.
const WARM_UP: Duration = Duration::from_secs(6);
const SPAN: Duration = Duration::from_secs(12);
const NEIGHBOURS_SPAN: Duration = Duration::from_secs(10);
const STORM_GAP: Duration = Duration::from_millis(17);
const STORM_LIFETIME: Duration = Duration::from_secs(5);
const PATTERN_RULES: usize = 2000;
const REPAIRS_AFTER_RELOAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Disturbance {
    None,
    /// Two clients ask for the metrics again as soon as they have them.
    Scrapers,
    /// Cgroups are made and removed without end.
    Storm,
    /// A reload brings thousands of patterns.
    Reload,
}

pub fn measure(cgroups: usize, disturbance: Disturbance) -> Vec<(Figure, f64)> {
    let [home, many, storm, hog, victim] = ["agent", "many", "storm", "hog", "victim"].map(Cgroup::create);
    // As under the packaged unit.
    home.write("cpu.weight", 1000);
    storm.write("cgroup.subtree_control", "+cpu +memory");
    let directories = many.create_children(cgroups);
    let config = rule("many/*", ELASTIC)
        + &rule("storm/*", ELASTIC)
        + &rule("hog", "cpu.request = 0.2; cpu.limit = 1.8; cpu.weight = 100; cpu.demote = false")
        + &rule("victim", "cpu.request = 1.2; cpu.weight = 100");
    let mut agent = Launch::by(home.command("cgflex")).config(&config).env("RUST_LOG", "warn").spawn();
    agent.wait_ready(LONGEST_START);
    let mut dozers = Workload::spawn(Load::Doze { directories: directories.clone(), interval: seconds(2) });
    dozers.wait_until_holding();
    if disturbance == Disturbance::Reload {
        return vec![(Figure::RepairDelay, longest_repair_during_reload(&mut agent, &config, &directories))];
    }

    let (done, port) = (AtomicBool::new(false), agent.port());
    let mut figures = thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        match disturbance {
            Disturbance::Scrapers => (0..2).for_each(|_| _ = scope.spawn(|| scrape_until(&done, port))),
            Disturbance::Storm => _ = scope.spawn(|| storm_until(&done, &storm)),
            _ => {}
        }
        sleep(WARM_UP);
        let (before, start) = (agent.cpu_seconds(), Instant::now());
        let median = || 1e3 * percentile(&victim.spawn(Load::poisson(0.7, NEIGHBOURS_SPAN)).latencies(), 50.0);
        // Scrapes come seldom once they are slowed, and each is costly.
        sleep(if disturbance == Disturbance::Scrapers { 2 * SPAN } else { SPAN });
        // The agent has more to do once a neighbour waits, so its CPU is measured through that too.
        let beside_agent = (disturbance != Disturbance::None).then(median);
        let mut figures = vec![(Figure::AgentCores, (agent.cpu_seconds() - before) / start.elapsed().as_secs_f64())];
        if let Some(beside_agent) = beside_agent {
            figures.push((Figure::NeighbourMedian, beside_agent));
            figures.push((Figure::RecallDelay, millis_to_recall(&hog, &victim)));
            figures.push((Figure::NeighbourMedianAlone, agent.while_stopped(median)));
        }
        figures
    });
    // Asked once the scrapers are gone: on a slow machine, the wait behind them outlasts the connection.
    let shed = agent.get("/api/v1/status").json()["agent"]["shed"].as_object().expect("counts").clone();
    figures.push((Figure::Shed, shed.values().filter_map(|count| count.as_f64()).sum()));
    agent.kill();
    figures
}

fn scrape_until(done: &AtomicBool, port: u16) {
    while !done.load(Relaxed) {
        _ = http::get(port, "/metrics");
    }
}

fn storm_until(done: &AtomicBool, parent: &Cgroup) {
    let (start, mut living) = (Instant::now(), VecDeque::new());
    for number in (0..).take_while(|_| !done.load(Relaxed)) {
        sleep((start + STORM_GAP * number).saturating_duration_since(Instant::now()));
        let directory = parent.directory().join(number.to_string());
        fs::create_dir(&directory).expect("room for a cgroup");
        living.push_back(directory);
        if STORM_GAP * number > STORM_LIFETIME {
            fs::remove_dir(living.pop_front().expect("one was just added")).expect("an empty cgroup");
        }
    }
}

fn millis_to_recall(hog: &Cgroup, victim: &Cgroup) -> f64 {
    let (watch, mut service) = (hog.watch(), victim.prepare(Load::poisson(1.0, seconds(2))));
    let mut spinners = hog.spawn(HOG);
    sleep(millis(1500));
    let (quota, came) = (hog.quota(), Instant::now());
    service.go();
    service.latencies();
    spinners.signal(Signal::SIGKILL);
    millis_to_first_cut(&watch.writes(), came, quota, 100)
}

/// Changes a knob of one cgroup after another, from the signal until a while after the new config is in force.
fn longest_repair_during_reload(agent: &mut Agent, config: &str, directories: &[PathBuf]) -> f64 {
    run_first();
    let patterns = (0..PATTERN_RULES).map(|number| rule(&format!("**/team-{number}-*.scope"), "cpu.limit = 1"));
    agent.reload(&(patterns.collect::<String>() + config));
    let repair = |directory: &PathBuf| {
        sleep(millis(200));
        let knob = directory.join("cpu.weight");
        let weight = || fs::read_to_string(&knob).expect("the cgroup is there");
        let (right, start) = (weight(), Instant::now());
        fs::write(&knob, "777").expect("a valid weight");
        eventually(4 * PATIENCE, "the weight is repaired", || weight() == right);
        1e3 * start.elapsed().as_secs_f64()
    };
    // The last cgroups are the last that the reload's own pass would reach.
    let (mut delays, mut longest) = (directories.iter().rev().map(repair), 0.0);
    while !agent.log().contains("team-0-") {
        longest = delays.next().expect("the reload takes effect").max(longest);
    }
    delays.take(REPAIRS_AFTER_RELOAD).fold(longest, f64::max)
}
