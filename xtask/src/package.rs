//! `cargo xtask package`: a `.deb` and a tarball with the same files, and what Kubernetes needs.

#[cfg(test)]
mod chart_tests;
pub mod debian;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
pub use debian::deb;

use crate::{
    build,
    cargo::{Arch, Workspace},
    image::{self, Image},
    process::{Run, say},
};

const CHART: &str = "agent/packaging/helm";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const IMAGE_NAME: &str = concat!("localhost/cgflex:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
pub struct Options {
    /// Make only the .deb and the tarball, from this cgflex binary
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Make only the static binary, the image and the chart, for this architecture; `amd64,arm64` gives one image for both
    #[arg(long, value_enum, value_delimiter = ',', conflicts_with = "agent")]
    arch: Vec<Arch>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    if options.arch.is_empty() {
        deb(workspace, &build::agent(workspace, options.agent.as_deref())?)?;
    }
    if options.agent.is_none() {
        match options.arch[..] {
            [] => image(workspace, Arch::NATIVE),
            [arch] => image(workspace, arch),
            _ => image_index(workspace, &options.arch),
        }?;
        chart(workspace)?;
    }
    Ok(())
}

/// Where every package is written.
pub fn folder(workspace: &Workspace) -> PathBuf {
    workspace.target.join("package")
}

/// Also puts the static binary beside it.
pub fn image(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let archive = image_of(arch, &static_binary(workspace, arch)?).archive()?;
    write(workspace, &format!("cgflex-{VERSION}-{}-image.tar", arch.machine()), archive)
}

/// One image for all of these. It also puts their static binaries beside it.
pub fn image_index(workspace: &Workspace, arches: &[Arch]) -> Result<PathBuf> {
    let programs = arches.iter().map(|arch| static_binary(workspace, *arch)).collect::<Result<Vec<_>>>()?;
    let images = Vec::from_iter(arches.iter().zip(&programs).map(|(arch, program)| image_of(*arch, program)));
    write(workspace, &format!("cgflex-{VERSION}-image.tar"), image::index(IMAGE_NAME, &images)?)
}

fn image_of(arch: Arch, program: &Path) -> Image<'_> {
    Image { name: IMAGE_NAME, arch, program, entrypoint: &["cgflex"], arguments: &["run"] }
}

fn static_binary(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let file = folder(workspace).join(format!("cgflex-{VERSION}-{}-static", arch.machine()));
    install(&build::static_agent(workspace, arch)?, &file, 0o755)?;
    say(format!("Wrote {}", file.display()));
    Ok(file)
}

pub fn write(workspace: &Workspace, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
    let file = folder(workspace).join(name);
    fs::write(&file, content).with_context(|| format!("cannot write {}", file.display()))?;
    say(format!("Wrote {}", file.display()));
    Ok(file)
}

/// The chart's links become files.
pub fn chart(workspace: &Workspace) -> Result<PathBuf> {
    let (scratch, file) = (tempfile::tempdir()?, workspace.target.join(format!("package/cgflex-{VERSION}.tgz")));
    let chart = scratch.path().join("cgflex");
    install(&workspace.root.join(CHART), &chart, 0o644)?;
    write_tarball(&file, &chart)?;
    Ok(file)
}

fn write_tarball(file: &Path, tree: &Path) -> Result<()> {
    let (above, name) = tree.parent().zip(tree.file_name()).context("a tree has a name")?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(file).arg("-C").arg(above).arg(name).run()?;
    say(format!("Wrote {}", file.display()));
    Ok(())
}

fn install(from: &Path, to: &Path, mode: u32) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            entry.map_err(Into::into).and_then(|entry| install(&entry.path(), &to.join(entry.file_name()), mode))
        });
    }
    fs::create_dir_all(to.parent().context("a path below the tree")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(fs::set_permissions(to, fs::Permissions::from_mode(mode))?)
}
