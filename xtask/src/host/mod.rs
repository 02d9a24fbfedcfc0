//! Getting what this machine lacks.

pub mod apt;
pub mod sources;
pub mod toolchain;

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::Workspace,
    process::{Run, find_program},
};

const QEMU: &str = "qemu-system-x86_64";
/// QEMU 7.2 crashes a guest that patches its own code, as the first write to `cpu.max` does.
const LEAST_QEMU: u32 = 10;

pub fn qemu(workspace: &Workspace) -> Result<PathBuf> {
    let usable = || {
        let qemu = find_program(QEMU)?;
        let version = major_version(&Command::new(&qemu).arg("--version").read().ok()?)?;
        (version >= LEAST_QEMU).then_some(qemu)
    };
    if let Some(qemu) = usable() {
        return Ok(qemu);
    }
    let remedy = || format!("guests need QEMU {LEAST_QEMU} or newer; install it and put {QEMU} on PATH");
    match sources::codename().as_deref() {
        Some("bookworm") => apt::install_backport(workspace, "bookworm", "qemu-system-x86"),
        _ => apt::install("qemu-system-x86"),
    }
    .with_context(remedy)?;
    usable().with_context(remedy)
}

/// A program for this machine, from a package that starts no service.
pub fn installed_program(name: &str, package: &str) -> Result<PathBuf> {
    if find_program(name).is_none() {
        apt::install(package)?;
    }
    find_program(name).with_context(|| format!("{name} is not on PATH although {package} is installed"))
}

/// A program for guests. Its package is only unpacked, so it starts no service and displaces nothing.
pub fn guest_program(workspace: &Workspace, name: &str, package: &str) -> Result<PathBuf> {
    let tree = workspace.cache("packages")?.join(package);
    if !tree.exists() {
        if !apt::has_debian_mirror() {
            return find_program(name).with_context(|| format!("{name} is missing; install your system's {package}"));
        }
        apt::Suite::open(workspace, "bookworm")?.unpack(package, &tree)?;
    }
    let file = ["usr/bin", "bin", "usr/sbin", "sbin"].iter().map(|bin| tree.join(bin).join(name)).find(|f| f.exists());
    file.with_context(|| format!("{} holds no {name}; delete it to fetch it again", tree.display()))
}

/// The files of one package of a Debian release.
pub fn package_tree(workspace: &Workspace, release: &str, package: &str) -> Result<PathBuf> {
    let tree = workspace.cache("packages")?.join(format!("{release}-{package}"));
    if !tree.exists() {
        apt::Suite::open(workspace, release)?.unpack(package, &tree)?;
    }
    Ok(tree)
}

pub fn require_x86_64() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "guests run this machine's binaries on x86-64 kernels; use an x86-64 host");
    Ok(())
}

fn major_version(banner: &str) -> Option<u32> {
    banner.split_once("version ")?.1.split('.').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_qemu_versions() {
        assert_eq!(major_version("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)"), Some(10));
        assert_eq!(major_version("QEMU emulator version 7.2.19"), Some(7));
        assert_eq!(major_version("no such program"), None);
    }
}
