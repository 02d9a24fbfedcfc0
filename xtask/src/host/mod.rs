//! Getting what this machine lacks.

pub mod apt;
pub mod cache;
pub mod sources;
pub mod toolchain;

use std::{fs, path::PathBuf, process::Command, sync::Mutex};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{Arch, Workspace},
    process::{Run, find_program, say},
};

/// QEMU 7.2 crashes a guest that patches its own code, as the first write to `cpu.max` does.
const LEAST_QEMU: u32 = 10;

pub fn qemu(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    // A QEMU that another thread is installing may answer before it is whole.
    static LOOKING: Mutex<()> = Mutex::new(());
    let _alone = LOOKING.lock().expect("no install panics");
    let program = format!("qemu-system-{}", arch.machine());
    let package = if arch == Arch::Amd64 { "qemu-system-x86" } else { "qemu-system-arm" };
    let usable = || {
        let qemu = find_program(&program)?;
        let version = major_version(&Command::new(&qemu).arg("--version").read().ok()?)?;
        (version >= LEAST_QEMU).then_some(qemu)
    };
    if let Some(qemu) = usable() {
        return Ok(qemu);
    }
    let remedy = || format!("guests need QEMU {LEAST_QEMU} or newer; install it and put {program} on PATH");
    match sources::codename().as_deref() {
        Some("bookworm") => apt::install_backport(workspace, "bookworm", package),
        _ => apt::install(package),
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
pub fn guest_program(workspace: &Workspace, arch: Arch, name: &str, package: &str) -> Result<PathBuf> {
    let tree = workspace.cache("packages")?.join(format!("{package}{}", arch.suffix()));
    if !tree.exists() && !apt::has_debian_mirror() {
        return find_program(name).with_context(|| format!("{name} is missing; install your system's {package}"));
    }
    let tree = cache::made_once(tree, |tree| apt::Suite::open(workspace, arch, "bookworm")?.unpack(package, tree))?;
    let file = ["usr/bin", "bin", "usr/sbin", "sbin"].iter().map(|bin| tree.join(bin).join(name)).find(|f| f.exists());
    file.with_context(|| format!("{} holds no {name}; delete it to fetch it again", tree.display()))
}

pub const HELM: &str = "kubernetes-helm=4.2.0";

/// A folder under `name` with the files of packages from conda-forge, less what they depend on.
pub fn conda_tree(workspace: &Workspace, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let tree = workspace.cache("conda")?.join(name);
    let _alone = cache::claim(&tree)?;
    let stamp = tree.join("packages");
    if fs::read_to_string(&stamp).ok() != Some(packages.join(" ")) {
        let micromamba = find_program("micromamba")
            .with_context(|| format!("{name} comes from conda-forge; install micromamba and put it on PATH"))?;
        say(format!("Downloading {} from conda-forge", packages.join(", ")));
        let mut create = Command::new(micromamba);
        create.args(["create", "--quiet", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]);
        create.arg("--prefix").arg(&tree).args(packages).read()?;
        fs::write(stamp, packages.join(" "))?;
    }
    Ok(tree)
}

/// The files of one package of a Debian release.
pub fn package_tree(workspace: &Workspace, release: &str, package: &str) -> Result<PathBuf> {
    let tree = workspace.cache("packages")?.join(format!("{release}-{package}"));
    cache::made_once(tree, |tree| apt::Suite::open(workspace, Arch::Amd64, release)?.unpack(package, tree))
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
