//! The checks that run no test.

use super::tally::Tally;
use crate::{cargo::Workspace, probe, process::Run};

pub fn run(workspace: &Workspace, tally: &mut Tally) {
    tally.step("rustfmt", |_| workspace.cargo().args(["fmt", "--all", "--check"]).run());
    // Every pass takes the whole workspace, so that the dependencies keep their features and are checked once.
    // The probe's feature lints it for the host, which needs no eBPF toolchain.
    let clippy = |selection: &[&str]| {
        let mut cargo = workspace.cargo();
        cargo.args(["clippy", "--locked", "--workspace", "--features=cgflex-ebpf/probe"]);
        cargo.args(selection).args(["--", "-D", "warnings"]).run()
    };
    tally.step("clippy", |_| clippy(&["--all-targets"]));
    // `--all-targets` leaves out a test target that has `test = false`.
    tally.step("clippy on the guest tests", |_| clippy(&["--test=guest"]));
    tally.step("clippy without Kubernetes", |_| clippy(&["--no-default-features", "--bin=cgflex", "--test=guest"]));
    tally.step("the probe's stamp", |_| probe::check_fresh(&workspace.root));
}
