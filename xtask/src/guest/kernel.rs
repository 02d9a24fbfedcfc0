//! The kernels that guests boot: Debian's cloud builds, or any image.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result};

use super::modules;
use crate::{
    cargo::{Arch, Workspace},
    host::{apt::Suite, cache},
};

#[derive(Debug, PartialEq)]
pub struct Series {
    name: &'static str,
    suite: &'static str,
    /// Packages are named prefix, series, the rest of the version, suffix.
    prefix: &'static str,
    suffix: &'static str,
    /// They take the prefix's place, where the modules and the list of built-in ones have packages of their own.
    module_prefixes: &'static [&'static str],
}

const IMAGE: &str = "vmlinuz";
const MODULES: &str = "modules";

const SERIES: [Series; 4] = [
    Series::in_one_package("5.10", "bullseye"),
    Series::in_one_package("6.1", "bookworm"),
    Series::in_one_package("6.12", "bookworm-backports"),
    Series {
        name: "7",
        suite: "trixie-backports",
        prefix: "linux-binary-",
        suffix: "-cloud-amd64",
        module_prefixes: &["linux-modules-", "linux-base-"],
    },
];

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    Series(&'static Series),
    Image(PathBuf),
}

impl FromStr for Kernel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match SERIES.iter().find(|series| series.name == text.trim_end_matches(".x")) {
            Some(series) => Ok(Self::Series(series)),
            None if Path::new(text).is_file() => Ok(Self::Image(text.into())),
            None => Err(format!("give a kernel image's path, or one of {}", SERIES.map(|s| s.name).join(", "))),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Series(series) => write!(f, "Linux {}", series.name),
            Self::Image(file) => write!(f, "{}", file.display()),
        }
    }
}

impl Kernel {
    pub fn series(name: &str) -> Self {
        name.parse().expect("a listed series")
    }

    /// The file to boot.
    pub fn image(&self, workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
        match self {
            Self::Series(series) => Ok(series.folder(workspace, arch)?.join(IMAGE)),
            Self::Image(file) => Ok(file.clone()),
        }
    }

    /// A folder to lay over a guest's root. Only a series for amd64 has one.
    pub fn modules(&self, workspace: &Workspace, arch: Arch) -> Result<Option<PathBuf>> {
        match self {
            Self::Series(series) if arch == Arch::Amd64 => Ok(Some(series.folder(workspace, arch)?.join(MODULES))),
            _ => Ok(None),
        }
    }
}

impl Series {
    const fn in_one_package(name: &'static str, suite: &'static str) -> Self {
        Self { name, suite, prefix: "linux-image-", suffix: "-cloud-amd64-unsigned", module_prefixes: &[] }
    }

    /// The image and its modules are fetched together and then kept, since they must be of one version.
    fn folder(&self, workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
        let folder = workspace.cache("kernels")?.join(format!("linux-{}{}", self.name, arch.suffix()));
        cache::made_once(folder, |folder| self.fetch(workspace, arch, folder))
            .with_context(|| format!("cannot fetch Linux {} (`--kernel IMAGE` boots one of your own)", self.name))
    }

    fn fetch(&self, workspace: &Workspace, arch: Arch, folder: &Path) -> Result<()> {
        let suite = Suite::open(workspace, arch, self.suite)?;
        // A name differs from amd64's only in that word.
        let packages = suite.names_starting_with(self.prefix)?;
        let packages: Vec<_> = packages.iter().map(|name| name.replace(arch.name(), "amd64")).collect();
        let package = self.newest(&packages).with_context(|| format!("{} offers no such kernel", self.suite))?;
        let scratch = tempfile::tempdir_in(workspace.cache("kernels")?)?;
        let tree = scratch.path().join("tree");
        suite.unpack(&package.replace("amd64", arch.name()), &tree)?;

        let list = |directory| fs::read_dir(tree.join(directory)).into_iter().flatten().flatten().map(|e| e.path());
        let in_boot = list("boot").filter(|file| file.to_string_lossy().contains("/boot/vmlinuz-"));
        let beside_modules = list("usr/lib/modules").flat_map(|d| ["vmlinuz", "vmlinuz.unsigned"].map(|f| d.join(f)));
        let found = beside_modules.chain(in_boot).find(|file| file.is_file() && !file.is_symlink());
        let draft = scratch.path().join("draft");
        fs::create_dir(&draft)?;
        fs::rename(found.with_context(|| format!("{package} holds no vmlinuz"))?, draft.join(IMAGE))?;

        if arch == Arch::Amd64 {
            for prefix in self.module_prefixes {
                suite.unpack(&package.replace(self.prefix, prefix), &tree.join(prefix))?;
            }
            modules::extract(&tree, &draft.join(MODULES))?;
        }
        Ok(fs::rename(draft, folder)?)
    }

    fn newest<'a>(&self, packages: &'a [String]) -> Option<&'a String> {
        let version = |package: &str| -> Option<Vec<u64>> {
            let rest = package.strip_prefix(self.prefix)?.strip_prefix(self.name)?.strip_prefix('.')?;
            let upstream = rest.strip_suffix(self.suffix)?.split('+').next()?;
            Some(upstream.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect())
        };
        packages.iter().filter_map(|package| Some((version(package)?, package))).max().map(|(_, package)| package)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_of_a_series_is_chosen_by_number() {
        let packages = ["6.1.0-9-cloud", "6.1.0-40-cloud", "6.1.0-41-rt", "6.12.9+bpo-cloud", "6.12.43+deb12-cloud"]
            .map(|middle| format!("linux-image-{middle}-amd64-unsigned"));
        assert_eq!(SERIES[0].newest(&packages), None);
        assert_eq!(SERIES[1].newest(&packages), Some(&packages[1]));
        assert_eq!(SERIES[2].newest(&packages), Some(&packages[4]));
    }

    #[test]
    fn an_unknown_kernel_is_refused_with_the_choices() {
        assert_eq!("7.x".parse(), Ok(Kernel::Series(&SERIES[3])));
        assert!("4.4".parse::<Kernel>().unwrap_err().contains("5.10, 6.1, 6.12, 7"));
    }
}
