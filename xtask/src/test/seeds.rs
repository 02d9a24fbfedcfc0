//! The core's random tests, under many seeds.

use std::{collections::BTreeMap, ops::RangeInclusive, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use cgflex_tests::SEED_VARIABLE;

use super::tally::failed_test;
use crate::{
    build,
    cargo::Workspace,
    guest::side_by_side,
    process::{Run, say},
};

/// Each gives 50 cases of each of the tuner's properties.
const SEEDS: RangeInclusive<u32> = 1..=20;

pub fn run(workspace: &Workspace, filters: &[&str]) -> Result<()> {
    let mut cargo = workspace.cargo();
    cargo.args(["test", "--locked", "--no-run", "--package=cgflex-core", "--lib", "--profile=seeds"]);
    let program = build::programs_of(cargo)?.remove("cgflex_core").context("cargo built no tests of the core")?;

    // A seed that is no number stops exactly the tests that read it.
    let random = failures(workspace, &program, "none", filters)?;
    ensure!(!random.is_empty() || !filters.is_empty(), "no test reads {SEED_VARIABLE}");
    if random.is_empty() {
        return Ok(());
    }
    let selection = Vec::from_iter(random.iter().map(String::as_str).chain(["--exact"]));
    let outcomes = side_by_side(SEEDS.collect(), |seed| {
        let failed = failures(workspace, &program, &seed.to_string(), &selection)?;
        say(format!("Seed {seed}: {} of {} random tests failed", failed.len(), random.len()));
        Ok((seed, failed))
    });

    let mut seeds_by_test = BTreeMap::<_, Vec<_>>::new();
    for (seed, failed) in outcomes.into_iter().collect::<Result<Vec<_>>>()? {
        failed.into_iter().for_each(|test| seeds_by_test.entry(test).or_default().push(seed));
    }
    let lines = seeds_by_test.iter().map(|(test, seeds)| format!("{test} fails with {SEED_VARIABLE} in {seeds:?}"));
    let faults: Vec<_> = lines.collect();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// The names of the tests that fail.
fn failures(workspace: &Workspace, program: &Path, seed: &str, selection: &[&str]) -> Result<Vec<String>> {
    let mut tests = Command::new(program);
    tests.args(selection).env(SEED_VARIABLE, seed).current_dir(workspace.root.join("agent/core"));
    // Shrinking takes far longer than finding, and only the verdict is kept.
    tests.env("PROPTEST_MAX_SHRINK_ITERS", "0");
    let (mut failed, mut has_finished) = (Vec::new(), false);
    let status = tests.follow(|line| {
        failed.extend(failed_test(line).map(str::to_owned));
        has_finished |= line.starts_with("test result: ");
    })?;
    ensure!(has_finished && status.success() == failed.is_empty(), "with seed {seed}, the tests ended with {status}");
    Ok(failed)
}
