//! `cargo xtask bench startup`: what a start-up loan gains a JVM, and what it costs a neighbour.

use anyhow::{Context, Result};
use cgflex_tests::bench::{
    startup::{Fixture, Outcome, Rival},
    stats::Spread,
};

use super::{MANUAL, Rig, publish, rig::Boot, table};
use crate::{
    cargo::Workspace,
    guest::{self, Tree},
};

const KERNEL: &str = "6.12";
const RUNS: u64 = 3;
/// The host's CPUs, and the cores that the neighbour uses.
const SCENES: [(u32, f64); 2] = [(2, 0.5), (4, 1.0)];
const RIVALS: [(Rival, &str); 3] =
    [(Rival::Unlimited, "no limit"), (Rival::Limited, "0.5 cores"), (Rival::Loan, "0.5 cores and a loan")];

#[derive(clap::Args)]
#[group(id = "startup")]
pub struct Options {
    /// Rewrite its block in docs/performance.md
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let rig = Rig::build(workspace, &options.guest)?;
    let played = guest::side_by_side(SCENES.to_vec(), |(cpus, neighbours_cores)| {
        let runs = Vec::from_iter((1..=RUNS).flat_map(|seed| RIVALS.map(|(rival, _)| (rival, seed))));
        let (name, mut outcomes) = (&format!("startup-{cpus}"), Vec::new());
        let boot = Boot { suite: "startup", name, kernel: KERNEL, cpus, system: Tree::java, runs: runs.len() };
        rig.play(&boot, &Fixture { neighbours_cores, runs }, |outcome| outcomes.push(outcome))?;
        rows(cpus, &outcomes)
    });
    let header = ["CPUs", "Limit", "Ready after, s", "x no limit", "Neighbour's p99, ms", "x 0.5 cores"];
    let text =
        table::markdown(header.map(String::from).into(), played.into_iter().collect::<Result<Vec<_>>>()?.concat());
    println!("\n{text}");
    if options.publish { publish(&workspace.root, MANUAL, &[("startup".to_owned(), text)]) } else { Ok(()) }
}

/// Every run in the order of the seeds, and the ratios of the medians.
fn rows(cpus: u32, outcomes: &[Outcome]) -> Result<Vec<Vec<String>>> {
    let cells = |rival, baseline, figure: fn(&Outcome) -> f64| {
        let runs = |rival| outcomes.iter().filter(move |it| it.rival == rival).map(figure);
        let median = |rival| Spread::of(runs(rival)).map(|it| it.median).context("a rival has no runs");
        let all = Vec::from_iter(runs(rival).map(|value| format!("{value:.1}"))).join(", ");
        anyhow::Ok([all, format!("{:.2}", median(rival)? / median(baseline)?)])
    };
    let row = |&(rival, label): &(Rival, &str)| {
        let ready = cells(rival, Rival::Unlimited, |it| it.ready_seconds)?;
        let p99 = cells(rival, Rival::Limited, |it| it.neighbours_p99_seconds * 1e3)?;
        Ok([[cpus.to_string(), label.to_owned()], ready, p99].concat())
    };
    RIVALS.iter().map(row).collect()
}
