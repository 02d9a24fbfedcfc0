//! The tests that run on this machine.

use std::process::Command;

use anyhow::{Result, ensure};

use super::tally::Tally;
use crate::{
    build,
    cargo::{Arch, Workspace},
    process::Run,
};

/// What guests run is built from these.
const STATIC_PACKAGES: [&str; 2] = ["cgflex", "cgflex-tests"];

/// Where a static agent has been built, its tests share that build, which spares compiling its hundreds of
/// dependencies again. The core is always tested with overflow checks.
pub fn run(workspace: &Workspace, filters: &[&str], has_static_agent: bool, tally: &mut Tally) {
    let mut selection = vec!["--workspace"];
    if has_static_agent {
        selection.extend(STATIC_PACKAGES.iter().flat_map(|package| ["--exclude", package]));
        tally.step("unit tests of the static agent", |tally| {
            let packages = STATIC_PACKAGES.iter().flat_map(|package| ["--package", package]);
            let selection = Vec::from_iter(packages.chain(["--profile=guest"]));
            cargo_test(build::static_cargo(workspace, Arch::Amd64)?, &selection, filters, tally)
        });
    }
    tally.step("unit tests", |tally| cargo_test(workspace.cargo(), &selection, filters, tally));
}

fn cargo_test(mut cargo: Command, selection: &[&str], filters: &[&str], tally: &mut Tally) -> Result<()> {
    cargo.args(["test", "--locked", "--no-fail-fast"]).args(selection).arg("--").args(filters);
    let status = cargo.follow(|line| {
        println!("{line}");
        tally.count(line);
    })?;
    ensure!(status.success(), "`cargo test` ended with {status}");
    Ok(())
}
