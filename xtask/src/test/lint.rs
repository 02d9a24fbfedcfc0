//! The checks that run no test.

use super::tally::Tally;
use crate::{
    audit, build,
    cargo::{Arch, Workspace},
    probe,
    process::Run,
};

/// Where a static agent is to be built, clippy shares that build's macros and build scripts.
pub fn run(workspace: &Workspace, has_static_agent: bool, tally: &mut Tally) {
    tally.step("rustfmt", |_| workspace.cargo().args(["fmt", "--all", "--check"]).run());
    // Every pass takes the whole workspace, so that the dependencies keep their features and are checked once.
    // The probe's feature lints it for the host, which needs no eBPF toolchain.
    let clippy = |selection: &[&str]| {
        let mut cargo = if has_static_agent { build::static_cargo(workspace, Arch::Amd64)? } else { workspace.cargo() };
        cargo.args(["clippy", "--locked", "--workspace", "--features=cgflex-ebpf/probe"]);
        cargo.args(has_static_agent.then_some("--profile=guest"));
        cargo.args(selection).args(["--", "-D", "warnings"]).run()
    };
    tally.step("clippy", |_| clippy(&["--all-targets"]));
    // `--all-targets` leaves out a test target that has `test = false`.
    tally.step("clippy on the guest tests", |_| clippy(&["--test=guest"]));
    tally.step("clippy without Kubernetes", |_| clippy(&["--no-default-features", "--bin=cgflex", "--test=guest"]));
    tally.step("the probe's stamp", |_| probe::check_fresh(&workspace.root));
    tally.step("cargo-deny", |_| audit::dependencies(workspace));
    tally.step("actionlint", |_| audit::workflows(workspace));
}
