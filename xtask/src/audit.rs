//! Checks of the supply chain: the crates that we depend on, and the workflows that build a release.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{cargo::Workspace, host, process::Run};

/// conda-forge's builds, since compiling them would take minutes.
const TOOLS: [&str; 2] = ["cargo-deny=0.19.0", "actionlint=1.7.12"];

/// All that `deny.toml` asks which can be told without the internet.
pub fn dependencies(workspace: &Workspace) -> Result<()> {
    deny(workspace, &["licenses", "bans", "sources"])
}

pub fn advisories(workspace: &Workspace) -> Result<()> {
    deny(workspace, &["advisories"])
}

pub fn workflows(workspace: &Workspace) -> Result<()> {
    // It would also run these two wherever they happen to be installed.
    Command::new(tool(workspace, "actionlint")?).args(["-shellcheck=", "-pyflakes="]).current_dir(&workspace.root).run()
}

fn deny(workspace: &Workspace, checks: &[&str]) -> Result<()> {
    let mut deny = Command::new(tool(workspace, "cargo-deny")?);
    deny.args(["--locked", "--workspace", "check"]).args(checks).current_dir(&workspace.root).run()
}

fn tool(workspace: &Workspace, name: &str) -> Result<PathBuf> {
    Ok(host::conda_tree(workspace, "audit", &TOOLS)?.join("bin").join(name))
}
