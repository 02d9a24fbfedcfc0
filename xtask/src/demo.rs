//! `cargo xtask demo`: the real agent on a shared host, and then on a burst with the host to itself.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cgflex_tests::bench::{
    Figure, Job, LIMIT,
    Policy::{Elastic, Hindsight, Relaxed, Strict, Unlimited},
    REQUEST, Scenario,
};

use crate::{
    bench::{
        Rig,
        arrivals::{Arrivals, SPEED, Traces},
        hosts, table,
    },
    cargo::Workspace,
    guest::{self, Kernel},
    process::say,
    trace::Trace,
};

const TRACE_SECONDS: f64 = 64.0;
/// More would need more than the request on average, and no strict limit could keep up.
const MOST_REQUESTS: usize = 800;
const LEGEND: &str = "\
Each policy runs once, in a guest with 2 CPUs whose clock counts instructions.
  strict     holds every group to its request, and relaxed to its limit
  hindsight  holds the hog to its request and the services to their limits, knowing which is which
  elastic    is cgflex, which is told only requests and limits
";

#[derive(clap::Args)]
pub struct Options {
    /// Replay the busiest 64 s of this CSV of arrivals, at 4x, instead of the built-in load
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// 5.10, 6.1, 6.12, 7 or a kernel image
    #[arg(long, value_name = "SERIES|IMAGE", default_value = "6.12")]
    kernel: Kernel,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let arrivals = match &options.trace {
        Some(file) => replay(file)?,
        None => Traces(None).bursty(0.0, TRACE_SECONDS, 1)?,
    };
    let rig = Rig::build(workspace, &options.guest)?;
    let (host, description) = hosts::shared(&arrivals);
    let shared = format!("A shared host. {description}");
    let burst = format!("The same bursty service (request {REQUEST}, limit {LIMIT}) on an idle host.");
    let acts = vec![
        ("shared", shared, Scenario::Shared(host), vec![Unlimited, Strict, Hindsight, Elastic]),
        ("burst", burst, Scenario::Service { arrivals: arrivals.times }, vec![Strict, Relaxed, Elastic]),
    ];

    let summaries = guest::side_by_side(acts, |(name, title, scenario, policies)| {
        say(&title);
        let job = Job { name: name.to_owned(), scenario, policies, repeats: 1, agent_applies_all: true };
        let mut runs = rig.perform(&job, &options.kernel)?.runs;
        let shown = [Figure::P50, Figure::P95, Figure::P99, Figure::SteadyP99, Figure::Cores, Figure::HogCores];
        runs.iter_mut().for_each(|run| run.figures.retain(|figure, _| shown.contains(figure)));
        Ok(format!("\n{title}\n\n{}", table::of_runs(&runs)))
    });
    print!("\n{LEGEND}{}", summaries.into_iter().collect::<Result<String>>()?);
    Ok(())
}

fn replay(file: &Path) -> Result<Arrivals> {
    let trace = Trace::read(file)?;
    let start = trace.busiest(TRACE_SECONDS);
    let arrivals = trace.window(start, TRACE_SECONDS, SPEED)?;
    let stride = arrivals.len().div_ceil(MOST_REQUESTS);
    let name = file.file_name().unwrap_or_default().display();
    let thinned = if stride > 1 { format!(", one request in {stride}") } else { String::new() };
    let source = format!("{name} (second {start:.0} to {:.0} at {SPEED}x{thinned})", start + TRACE_SECONDS);
    Ok(Arrivals { times: arrivals.into_iter().step_by(stride).collect(), seconds: TRACE_SECONDS / SPEED, source })
}
