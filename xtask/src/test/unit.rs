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
const AS_FOR_TESTS: [&str; 3] = ["opt-level=0", "debug-assertions=true", "overflow-checks=true"];

/// Where a static agent is to be built, its tests share that build's hundreds of dependencies. Our own packages are
/// compiled again for their tests in any case, so there they are unoptimised and have overflow checks.
pub fn run(workspace: &Workspace, filters: &[&str], has_static_agent: bool, tally: &mut Tally) {
    let mut selection = vec!["--workspace"];
    if has_static_agent {
        selection.extend(STATIC_PACKAGES.iter().flat_map(|package| ["--exclude", package]));
        tally.step("unit tests of the static agent", |tally| {
            let mut cargo = build::static_cargo(workspace, Arch::Amd64)?;
            for (package, setting) in STATIC_PACKAGES.iter().flat_map(|it| AS_FOR_TESTS.map(|setting| (it, setting))) {
                cargo.arg(format!("--config=profile.guest.package.{package}.{setting}"));
            }
            let packages = STATIC_PACKAGES.iter().flat_map(|package| ["--package", package]);
            cargo_test(cargo, &Vec::from_iter(packages.chain(["--profile=guest"])), filters, tally)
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
