//! What compiling for eBPF takes beyond stable Rust.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::apt;
use crate::{
    cargo::{Workspace, path_with},
    process::{Run, find_program, say},
};

/// The linker must read the bitcode of rustc's own LLVM.
const LLVM: &str = "22";
const LINKER_VERSION: &str = "0.13.0";

pub fn ensure_linker(workspace: &Workspace) -> Result<()> {
    if find_program("bpf-linker").is_some() {
        return Ok(());
    }
    if !Path::new(&format!("/usr/include/llvm-{LLVM}")).exists() {
        apt::install(&format!("llvm-{LLVM}-dev"))?;
    }
    say(format!("Installing bpf-linker {LINKER_VERSION} with cargo"));
    let mut install = workspace.cargo();
    install.args(["install", "bpf-linker", "--locked", "--version", LINKER_VERSION, "--no-default-features"]);
    install.arg(format!("--features=llvm-{LLVM}")).env("PATH", path_with(&llvm_programs())?).run()
}

pub fn objcopy() -> Result<PathBuf> {
    let matching = llvm_programs().join("llvm-objcopy");
    if matching.exists() { Ok(matching) } else { super::installed_program("llvm-objcopy", "llvm") }
}

/// The source of the standard library, since `core` is compiled along with the probe.
pub fn library_source(workspace: &Workspace) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let rustc = |argument| Command::new("rustc").arg(argument).current_dir(&workspace.root).read();
    let banner = rustc("--version")?;
    let version = banner.split_whitespace().nth(1).context("cannot understand `rustc --version`")?;
    let from_rustup = Path::new(rustc("--print=sysroot")?.trim()).join(LIBRARY);
    if !from_rustup.exists() {
        say("Installing rust-src with rustup");
        if let Err(error) = Command::new("rustup").args(["component", "add", "rust-src"]).read() {
            eprintln!("warning: {error:#}");
        }
    }
    if from_rustup.exists() {
        return Ok(from_rustup);
    }
    Ok(super::conda_tree(workspace, "rust-src", &[&format!("rust-src={version}")])?.join(LIBRARY))
}

fn llvm_programs() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}
