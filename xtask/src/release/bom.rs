//! The bill of materials: every crate that the agent is built from, with its licence and checksum.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    cargo::Workspace,
    host::cache,
    process::{Run, say},
};

const TOOL: &str = "cargo-cyclonedx";
const TOOL_VERSION: &str = "0.5.10";

/// In CycloneDX's JSON. It covers every architecture and C library, and the crates that are compiled into the probe.
pub fn of_agent(workspace: &Workspace) -> Result<String> {
    // The tool writes beside each manifest of a workspace, so it gets a copy.
    let copy = tempfile::tempdir()?;
    let root = copy.path().display().to_string();
    let mut git = Command::new("git");
    git.args(["checkout-index", "--all", &format!("--prefix={root}/")]).current_dir(&workspace.root).run()?;
    let mut tool = Command::new(installed_tool(workspace)?);
    tool.args(["cyclonedx", "--format=json", "--spec-version=1.5", "--target=all", "--all-features"]);
    tool.current_dir(&copy).read()?;
    Ok(fs::read_to_string(copy.path().join("agent/cgflex.cdx.json"))?.replace(&root, "/cgflex"))
}

/// Only a release needs it, so the minutes that it takes to compile do not slow the tests.
fn installed_tool(workspace: &Workspace) -> Result<PathBuf> {
    let prefix = workspace.cache(&format!("{TOOL}-{TOOL_VERSION}"))?;
    fs::create_dir_all(prefix.join("bin"))?;
    cache::made_once(prefix.join("bin").join(TOOL), |_| {
        say(format!("Installing {TOOL} {TOOL_VERSION} with cargo"));
        let mut install = workspace.cargo();
        install.args(["install", "--locked", "--debug", TOOL, "--version", TOOL_VERSION]);
        install.arg("--root").arg(&prefix).read().map(drop)
    })
}
