//! Installing and downloading Debian packages. The system's own source lists are never changed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{cache, sources};
use crate::{
    cargo::{Arch, Workspace},
    process::{Run, as_root, find_program, say},
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// Mirrors drop superseded versions, so an older index may name files that are gone.
const INDEX_LIFETIME: Duration = Duration::from_secs(3600);
/// Downloads go on beside the build, which installs packages too, and `apt-get update` does not wait for its lock.
static INSTALLING: Mutex<()> = Mutex::new(());

pub fn has_debian_mirror() -> bool {
    find_program("apt-get").is_some() && sources::mirror().is_some()
}

pub fn install(package: &str) -> Result<()> {
    ensure!(find_program("apt-get").is_some(), "this is not a Debian system; install its equivalent of {package}");
    let _alone = INSTALLING.lock().expect("no install panics");
    say(format!("Installing {package} with apt"));
    // One unreachable vendor repository should not stop us, and the install fails if it mattered.
    if let Err(error) = as_root("apt-get")?.args(["update", "-qq"]).read() {
        eprintln!("warning: {error:#}");
    }
    installer()?.arg(package).read().map(drop)
}

pub fn install_backport(workspace: &Workspace, release: &str, package: &str) -> Result<()> {
    let backports = format!("{release}-backports");
    let suite = Suite::with(workspace, Arch::Amd64, &[release, &format!("{release}-updates"), &backports])?;
    let _alone = INSTALLING.lock().expect("no install panics");
    say(format!("Installing {package} from {backports} with apt"));
    installer()?.args(suite.options()).args(["--target-release", &backports, package]).read().map(drop)
}

fn installer() -> Result<Command> {
    let mut command = as_root("env")?;
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes", "--no-install-recommends"]);
    command.args(["--no-remove", "-o", "DPkg::Lock::Timeout=300"]);
    Ok(command)
}

/// An index of packages that is private to us.
pub struct Suite {
    state: PathBuf,
    arch: Arch,
    /// Nobody may update the index while it is in use.
    _claim: File,
}

impl Suite {
    pub fn open(workspace: &Workspace, arch: Arch, name: &str) -> Result<Self> {
        Self::with(workspace, arch, &[name])
    }

    fn with(workspace: &Workspace, arch: Arch, names: &[&str]) -> Result<Self> {
        ensure!(find_program("apt-get").is_some(), "this is not a Debian system, so it has no apt-get");
        let mirror = sources::mirror().context("apt's sources name no Debian mirror; set CGFLEX_DEBIAN_MIRROR")?;
        ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing; install debian-archive-keyring");
        let state = workspace.cache(&format!("apt/{}{}", names.join("+"), arch.suffix()))?;
        let suite = Self { _claim: cache::claim(&state)?, state, arch };
        let updated = suite.state.join("updated");
        let age = fs::metadata(&updated).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age < INDEX_LIFETIME) {
            return Ok(suite);
        }
        for directory in ["lists/partial", "cache/archives/partial"] {
            fs::create_dir_all(suite.state.join(directory))?;
        }
        let line = |name| format!("deb [arch={} signed-by={KEYRING}] {mirror} {name} main\n", arch.name());
        fs::write(suite.state.join("sources.list"), names.iter().map(line).collect::<String>())?;
        say(format!("Reading the package index of {}", names.join(", ")));
        suite.apt("apt-get").args(["update", "--error-on=any", "-o", "Acquire::Languages=none"]).read()?;
        fs::write(updated, "")?;
        Ok(suite)
    }

    pub fn names_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.apt("apt-cache").args(["pkgnames", prefix]).read()?.lines().map(str::to_owned).collect())
    }

    /// Puts the package's files in `tree`, which appears only once it is whole.
    pub fn unpack(&self, package: &str, tree: &Path) -> Result<()> {
        say(format!("Downloading {package}"));
        let scratch = tempfile::tempdir_in(&self.state)?;
        self.apt("apt-get").args(["download", package]).current_dir(&scratch).read()?;
        let archive = fs::read_dir(&scratch)?.next().with_context(|| format!("apt did not deliver {package}"))??;
        let unpacked = scratch.path().join("tree");
        Command::new("dpkg-deb").arg("-x").arg(archive.path()).arg(&unpacked).run()?;
        fs::rename(unpacked, tree).with_context(|| format!("cannot create {}", tree.display()))
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // Without the system's list of installed packages, only what the mirror offers is seen.
        command.args(self.options()).args(["-o", "Dir::State::status=/dev/null"]);
        command
    }

    fn options(&self) -> Vec<String> {
        let state = self.state.display();
        let settings = [
            format!("Dir::Etc::sourcelist={state}/sources.list"),
            "Dir::Etc::sourceparts=/dev/null".to_owned(),
            format!("Dir::State::lists={state}/lists"),
            format!("Dir::Cache={state}/cache"),
            format!("APT::Architecture={}", self.arch.name()),
            "Acquire::Retries=3".to_owned(),
        ];
        settings.into_iter().flat_map(|setting| ["-o".to_owned(), setting]).collect()
    }
}
