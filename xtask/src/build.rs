//! The binaries that cargo builds from the workspace.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    cargo::{Arch, Workspace, path_with},
    host,
    process::{Run, say},
};

/// By the names of their targets.
pub type Programs = BTreeMap<String, PathBuf>;

/// The given binary, or else one built the way users install it.
pub fn agent(workspace: &Workspace, ready_made: Option<&Path>) -> Result<PathBuf> {
    if let Some(file) = ready_made {
        return Ok(file.to_owned());
    }
    say("Building the agent with `cargo install --locked --path agent`");
    install(workspace, workspace.cargo(), "install")
}

/// It needs no library, so it runs in an empty image.
pub fn static_agent(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    say(format!("Building a static agent for {}", arch.name()));
    install(workspace, static_cargo(workspace, arch)?, &format!("install-{}", arch.name()))
}

/// Binaries of the `cgflex-tests` crate for this machine; `selection` is like `--bins`.
pub fn harness(workspace: &Workspace, selection: &[&str]) -> Result<Programs> {
    for_guests(workspace.cargo(), &[&["--release", "--package=cgflex-tests"], selection].concat())
}

/// `selection` should name an optimising profile, because every instruction has to be emulated.
pub fn for_guests(mut cargo: Command, selection: &[&str]) -> Result<Programs> {
    say("Building the programs that run in guests");
    cargo.args(["build", "--locked"]).args(selection);
    programs_of(cargo)
}

/// Runs a command of cargo's that compiles.
pub fn programs_of(mut cargo: Command) -> Result<Programs> {
    let mut programs = Programs::new();
    let status = cargo.arg("--message-format=json-render-diagnostics").follow(|line| {
        if let Ok(Artifact { target, executable }) = serde_json::from_str(line) {
            programs.insert(target.name, executable);
        }
    })?;
    ensure!(status.success(), "the build ended with {status}");
    Ok(programs)
}

/// A `cargo` command that builds static programs.
pub fn static_cargo(workspace: &Workspace, arch: Arch) -> Result<Command> {
    let target = format!("{}-unknown-linux-musl", arch.machine());
    Command::new("rustup").args(["target", "add", &target]).current_dir(&workspace.root).read()?;
    let (mut cargo, variable) = (workspace.cargo(), target.replace('-', "_"));
    cargo.env("CARGO_BUILD_TARGET", &target);
    // The TLS library has some C in it.
    if arch == Arch::NATIVE {
        cargo.env(format!("CC_{variable}"), host::installed_program("musl-gcc", "musl-tools")?);
    } else {
        let (gcc, package) =
            (format!("{}-linux-gnu-gcc", arch.machine()), format!("crossbuild-essential-{}", arch.name()));
        let gcc = host::installed_program(&gcc, &package)?;
        cargo.env(format!("CC_{variable}"), &gcc).env(format!("CARGO_TARGET_{}_LINKER", variable.to_uppercase()), gcc);
    }
    Ok(cargo)
}

fn install(workspace: &Workspace, mut cargo: Command, directory: &str) -> Result<PathBuf> {
    let prefix = workspace.cache(directory)?;
    cargo.args(["install", "--locked", "--force", "--no-track", "--path", "agent"]);
    cargo.arg("--root").arg(&prefix).arg("--target-dir").arg(&workspace.target);
    // Otherwise cargo advises the user to put our scratch directory on PATH.
    cargo.env("PATH", path_with(&prefix.join("bin"))?).run()?;
    Ok(prefix.join("bin/cgflex"))
}

#[derive(Deserialize)]
struct Artifact {
    target: Target,
    executable: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}
