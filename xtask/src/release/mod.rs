//! `cargo xtask release`: every file that a release publishes, checked and summed.

mod bom;

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{
    build,
    cargo::{Arch, Workspace},
    package::{self, VERSION, debian},
    process::Run,
};

#[derive(clap::Args)]
pub struct Options {
    /// The tag, which must be `v` and the crate's version
    tag: String,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    check_version(&options.tag, VERSION, &fs::read_to_string(workspace.root.join("CHANGELOG.md"))?)?;
    // Whatever lies there is published.
    let folder = package::folder(workspace);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let deb = package::deb(workspace, &build::agent(workspace, None)?)?;
    debian::lint(&deb)?;
    debian::check_glibc(&deb)?;
    package::image_index(workspace, &[Arch::Amd64, Arch::Arm64])?;
    package::chart(workspace)?;
    package::write(workspace, &format!("cgflex-{VERSION}.cdx.json"), bom::of_agent(workspace)?)?;
    package::write(workspace, "SHA256SUMS", checksums(&folder)?).map(drop)
}

fn check_version(tag: &str, version: &str, changelog: &str) -> Result<()> {
    ensure!(tag == format!("v{version}"), "the tag is {tag}, but the version in Cargo.toml needs v{version}");
    let newest = changelog.lines().find_map(|line| line.strip_prefix("## "));
    ensure!(newest == Some(version), "the first section of CHANGELOG.md must be \"## {version}\"");
    Ok(())
}

fn checksums(folder: &Path) -> Result<String> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Command::new("sha256sum").args(names).current_dir(folder).read()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_or_a_changelog_of_another_version_is_refused() {
        let changelog = "# Changelog\n\n## 1.2.0\n\n## 1.1.0\n";
        check_version("v1.2.0", "1.2.0", changelog).unwrap();
        for tag in ["v1.2.1", "1.2.0", "v1.2.0-rc.1", "v1.2"] {
            let refusal = check_version(tag, "1.2.0", changelog).unwrap_err();
            assert!(refusal.to_string().contains("needs v1.2.0"), "{refusal}");
        }
        assert!(check_version("v1.2.0", "1.2.0", &format!("## Unreleased\n{changelog}")).is_err());
    }
}
