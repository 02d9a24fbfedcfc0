//! `cargo xtask demo`: the real agent's three kinds of limit, on a burst and beside a hog.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cgflex_tests::{
    arrivals,
    bench::{Figure, Job, LIMIT, Policy, REQUEST, Scenario},
};

use crate::{
    bench::{Rig, table},
    cargo::Workspace,
    guest::{self, Kernel},
    process::say,
    trace::Trace,
};

const SPEED: f64 = 4.0;
const TRACE_SECONDS: f64 = 80.0;
/// More would need more than the request on average, and no strict limit could keep up.
const MOST_REQUESTS: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// Replay the busiest 80 s of this CSV of arrivals, at 4x, instead of the built-in load
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// 5.10, 6.1, 6.12, 7 or a kernel image
    #[arg(long, value_name = "SERIES|IMAGE", default_value = "6.12")]
    kernel: Kernel,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let (arrivals, source) = match &options.trace {
        Some(file) => replay(file)?,
        None => (arrivals::bursty(16.0, 1), "the built-in seeded load".to_owned()),
    };
    let rig = Rig::build(workspace, &options.guest)?;
    let burst = format!("A bursty service on an idle host: {} requests of 5 ms from {source}", arrivals.len());
    let neighbour = "A steady service beside a hog of equal weight; the limit is the hog's".to_owned();
    let acts = [
        ("burst", burst, Scenario::Service { arrivals }),
        ("hog", neighbour, Scenario::Neighbour { seconds: 8, hog_weight: 100, victim_managed: true }),
    ];

    let mut summary = format!("Request {REQUEST} cores, hard limit {LIMIT}, in a guest with 2 CPUs. One run each.\n");
    summary += "strict holds a group to its request, relaxed to its limit; elastic lends what nobody waits for.\n";
    for (name, title, scenario) in acts {
        say(&title);
        let policies = vec![Policy::Strict, Policy::Relaxed, Policy::Elastic];
        let job = Job { name: name.to_owned(), scenario, policies, repeats: 1, agent_applies_all: true };
        let mut runs = rig.perform(&job, &options.kernel)?.runs;
        let shown = [Figure::P50, Figure::P95, Figure::P99, Figure::Cores, Figure::HogCores];
        runs.iter_mut().for_each(|run| run.figures.retain(|figure, _| shown.contains(figure)));
        summary += &format!("\n{title}\n\n{}", table::of_runs(&runs));
    }
    print!("\n{summary}");
    Ok(())
}

fn replay(file: &Path) -> Result<(Vec<f64>, String)> {
    let trace = Trace::read(file)?;
    let start = trace.busiest(TRACE_SECONDS);
    let arrivals = trace.window(start, TRACE_SECONDS, SPEED)?;
    let stride = arrivals.len().div_ceil(MOST_REQUESTS);
    let name = file.file_name().unwrap_or_default().display();
    let thinned = if stride > 1 { format!(", one request in {stride}") } else { String::new() };
    let source = format!("{name} (second {start:.0} to {:.0} at {SPEED}x{thinned})", start + TRACE_SECONDS);
    Ok((arrivals.into_iter().step_by(stride).collect(), source))
}
