//! `cargo xtask bench faults`: whether an agent that only observes names the right resource and culprit.

mod list;
mod page;
mod steps;

use std::fs;

use anyhow::{Result, ensure};
use cgflex_tests::bench::faults::{Fixture, Outcome};
use list::Fault;
use page::Trial;

use super::{Rig, rig::Boot};
use crate::{
    cargo::Workspace,
    guest::{self, Tree},
    process::say,
};

const PAGE: &str = "xtask/results/faults.md";
const KERNEL: &str = "6.12";
const CPUS: u32 = 2;
/// Fewer are not worth a second boot.
const FAULTS_FOR_TWO_GUESTS: usize = 12;

#[derive(clap::Args)]
#[group(id = "faults")]
pub struct Options {
    /// Inject only the faults whose names contain one of these [default: all]
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// List the faults, and run nothing
    #[arg(long)]
    list: bool,
    /// Write xtask/results/faults.md
    #[arg(long, conflicts_with_all = ["words", "list"])]
    publish: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let mut faults = list::all();
    for word in &options.words {
        ensure!(faults.iter().any(|it| it.name.contains(word)), "no fault's name contains {word:?}; see --list");
    }
    faults.retain(|it| options.words.is_empty() || options.words.iter().any(|word| it.name.contains(word)));
    if options.list {
        faults.iter().for_each(|fault| println!("{}\n    {}", fault.name, fault.description));
        return Ok(());
    }

    let rig = Rig::build(workspace, &options.guest)?;
    // Faults of one kind cost about the same and stand together, so they are dealt out in turn.
    let guests = if faults.len() < FAULTS_FOR_TWO_GUESTS { 1 } else { 2 };
    let shares = (0..guests).map(|first| (first, Vec::from_iter(faults.iter().skip(first).step_by(guests))));
    let played = guest::side_by_side(shares.collect(), |(number, share)| play(&rig, number, &share));
    let mut trials = Vec::from_iter(played.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten());
    trials.sort_by_key(|trial| faults.iter().position(|fault| fault.name == trial.fault.name));

    for Trial { fault, outcome } in trials.iter().filter(|trial| !trial.is_right()) {
        println!("\nThe agent's figures for {}: {}", fault.name, outcome.figures);
    }
    println!("\n{}\n{}", page::verdicts(&trials), page::targets(&trials));
    if options.publish {
        fs::write(workspace.root.join(PAGE), page::page(&trials, &rig.agent_version()?))?;
        say(format!("Wrote {PAGE}"));
    }
    Ok(())
}

fn play<'a>(rig: &Rig, number: usize, faults: &[&'a Fault]) -> Result<Vec<Trial<'a>>> {
    let fixture = Fixture(faults.iter().map(|fault| (fault.name.to_owned(), fault.stage.clone())).collect());
    let (name, mut outcomes) = (&format!("faults-{number}"), Vec::new());
    let boot =
        Boot { suite: "faults", name, kernel: KERNEL, cpus: CPUS, system: Tree::with_disk_tools, runs: faults.len() };
    rig.play(&boot, &fixture, |outcome: Outcome| outcomes.push(outcome))?;
    Ok(faults.iter().zip(outcomes).map(|(fault, outcome)| Trial { fault, outcome }).collect())
}
