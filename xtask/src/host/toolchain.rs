//! What compiling for eBPF takes beyond stable Rust.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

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
    let prefix = workspace.cache("rust-src")?.join(version);
    let from_conda = prefix.join(LIBRARY);
    if let Some(library) = [&from_rustup, &from_conda].into_iter().find(|library| library.exists()) {
        return Ok(library.clone());
    }
    say("Installing rust-src with rustup");
    match Command::new("rustup").args(["component", "add", "rust-src"]).read() {
        Ok(_) if from_rustup.exists() => return Ok(from_rustup),
        Ok(_) => eprintln!("warning: rustup does not manage this rustc"),
        Err(error) => eprintln!("warning: {error:#}"),
    }
    let micromamba = find_program("micromamba").context("rust-src is missing; run `rustup component add rust-src`")?;
    say("Installing rust-src from conda-forge instead");
    let mut create = Command::new(micromamba);
    create.args(["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]).arg(&prefix);
    create.arg(format!("rust-src={version}")).read()?;
    ensure!(from_conda.exists(), "conda-forge's rust-src has no {LIBRARY}; run `rustup component add rust-src`");
    Ok(from_conda)
}

fn llvm_programs() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}
