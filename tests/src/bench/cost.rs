//! What the agent costs while its cgroups are idle, and how true the probe's figures are.

use std::{
    fs::{self, File},
    io::Read,
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::time::ClockId;

use super::{Figure, stats::Spread};
use crate::{
    Cgroup, Launch, MIB,
    accuracy::{Cause, Waits},
    rule, seconds,
};

/// The kernel walks every cgroup at each write of `cpu.max`, so ten thousand take a while.
pub const LONGEST_START: Duration = Duration::from_secs(900);
/// Time for the agent to notice that the groups are idle.
const SETTLE: Duration = Duration::from_secs(3);

pub fn scale(cgroups: usize, span: u64) -> Vec<(Figure, f64)> {
    let parent = Cgroup::create("many");
    parent.write("cgroup.subtree_control", "+cpu");
    let directories: Vec<PathBuf> = (0..cgroups).map(|index| parent.directory().join(format!("job-{index}"))).collect();
    directories.iter().for_each(|directory| fs::create_dir(directory).expect("room for a cgroup"));

    let launched = Instant::now();
    let mut agent = Launch::new().config(&rule("many/*", "cpu.request = '10m'; cpu.limit = 1")).spawn();
    agent.wait_ready(LONGEST_START);
    let is_limited = |directory: &PathBuf| !fs::read(directory.join("cpu.max")).expect("cpu.max").starts_with(b"max");
    let start_up = launched.elapsed().as_secs_f64();
    assert!(directories.iter().all(is_limited), "the agent is ready, but some cgroups have no limit");
    sleep(SETTLE);

    let (before, start) = (agent.cpu_seconds(), Instant::now());
    sleep(seconds(span));
    let agent_cpu = (agent.cpu_seconds() - before) / start.elapsed().as_secs_f64();

    let scraping = Instant::now();
    let page = agent.get("/metrics");
    let scrape = scraping.elapsed();
    let quotas = page.text().lines().filter(|line| line.starts_with("cgflex_cpu_quota_cores{")).count();
    assert_eq!(quotas, cgroups, "every cgroup should be in the scrape");
    let [memory, maps] = [agent.peak_memory_bytes(), agent.bpf_map_bytes()].map(|bytes| bytes as f64 / MIB as f64);
    agent.kill();

    vec![
        (Figure::StartUp, start_up),
        (Figure::BareWrites, seconds_to_write(&directories)),
        (Figure::AgentCpu, 1e3 * agent_cpu),
        (Figure::PollingCpu, 1e3 * cpu_seconds_to_poll(&directories)),
        (Figure::Scrape, 1e3 * scrape.as_secs_f64()),
        (Figure::PeakMemory, memory),
        (Figure::MapMemory, maps),
    ]
}

/// What the kernel takes for one write of each `cpu.max`, judged from a sample.
fn seconds_to_write(directories: &[PathBuf]) -> f64 {
    const SAMPLE: usize = 200;
    let start = Instant::now();
    for directory in directories.iter().cycle().take(SAMPLE) {
        fs::write(directory.join("cpu.max"), "50000").expect("cpu.max");
    }
    start.elapsed().as_secs_f64() * directories.len() as f64 / SAMPLE as f64
}

/// To open, read and close each `cpu.stat` once, parsing nothing; the median of three passes.
fn cpu_seconds_to_poll(directories: &[PathBuf]) -> f64 {
    let files: Vec<PathBuf> = directories.iter().map(|directory| directory.join("cpu.stat")).collect();
    let spent = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("the thread's clock")).as_secs_f64();
    let mut buffer = [0; 1024];
    let pass = |_| {
        let before = spent();
        for file in &files {
            File::open(file).and_then(|mut file| file.read(&mut buffer)).expect("cpu.stat");
        }
        spent() - before
    };
    Spread::of((0..3).map(pass)).expect("three passes").median
}

pub fn accuracy(span: u64) -> Vec<(Figure, f64)> {
    let causes = [
        (Cause::Throttling, Figure::ThrottlingError, Figure::ThrottlingShare),
        (Cause::Contention, Figure::ContentionError, Figure::ContentionShare),
    ];
    let measure = |(cause, error, share)| {
        let waits = Waits::measure(cause, seconds(span));
        // A probe that saw nothing gave none of it to the right cause.
        [(error, 100.0 * waits.error()), (share, 100.0 * waits.share_of(cause).max(0.0))]
    };
    causes.into_iter().flat_map(measure).collect()
}
