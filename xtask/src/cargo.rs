//! The workspace, and the binaries that cargo builds from it.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    host,
    process::{Run, say},
};

/// By the names that Debian and OCI give them.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn name(self) -> &'static str {
        if self == Self::Amd64 { "amd64" } else { "arm64" }
    }

    /// For the names of what is cached.
    pub fn suffix(self) -> &'static str {
        if self == Self::Amd64 { "" } else { "-arm64" }
    }

    /// As `uname -m` says it.
    pub fn machine(self) -> &'static str {
        if self == Self::Amd64 { "x86_64" } else { "aarch64" }
    }
}

#[derive(Deserialize)]
pub struct Workspace {
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
    #[serde(rename = "target_directory")]
    pub target: PathBuf,
}

impl Workspace {
    pub fn find() -> Result<Self> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        serde_json::from_str(&metadata).context("cannot understand `cargo metadata`")
    }

    pub fn cargo(&self) -> Command {
        let mut command = cargo();
        command.current_dir(&self.root);
        command
    }

    /// A directory of ours under the target directory, made if need be.
    pub fn cache(&self, name: &str) -> Result<PathBuf> {
        let directory = self.target.join("xtask").join(name);
        fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        Ok(directory)
    }

    /// The given binary, or else one built the way users install it.
    pub fn agent(&self, ready_made: Option<&Path>) -> Result<PathBuf> {
        if let Some(file) = ready_made {
            return Ok(file.to_owned());
        }
        say("Building the agent with `cargo install --locked --path agent`");
        self.install(self.cargo(), "install")
    }

    fn install(&self, mut install: Command, directory: &str) -> Result<PathBuf> {
        let prefix = self.cache(directory)?;
        install.args(["install", "--locked", "--force", "--no-track", "--path", "agent"]);
        install.arg("--root").arg(&prefix).arg("--target-dir").arg(&self.target);
        // Otherwise cargo advises the user to put our scratch directory on PATH.
        install.env("PATH", path_with(&prefix.join("bin"))?).run()?;
        Ok(prefix.join("bin/cgflex"))
    }

    /// It needs no library, so it runs in an empty image.
    pub fn static_agent(&self, arch: Arch) -> Result<PathBuf> {
        say(format!("Building a static agent for {}", arch.name()));
        self.install(self.for_musl(arch)?, &format!("install-{}", arch.name()))
    }

    /// Binaries of the `cgflex-tests` crate by target name; `selection` is like `--bins`.
    /// They are optimised, because emulation makes everything slow enough.
    pub fn harness(&self, arch: Arch, selection: &[&str]) -> Result<BTreeMap<String, PathBuf>> {
        say("Building the programs that run in guests");
        let mut build = if arch == Arch::NATIVE { self.cargo() } else { self.for_musl(arch)? };
        build.args(["build", "--locked", "--release", "--package", "cgflex-tests"]).args(selection);
        let mut binaries = BTreeMap::new();
        let status = build.arg("--message-format=json-render-diagnostics").follow(|line| {
            if let Ok(Artifact { target, executable }) = serde_json::from_str(line) {
                binaries.insert(target.name, executable);
            }
        })?;
        ensure!(status.success(), "cgflex-tests does not compile");
        Ok(binaries)
    }

    /// A `cargo` command that builds static programs.
    fn for_musl(&self, arch: Arch) -> Result<Command> {
        let target = format!("{}-unknown-linux-musl", arch.machine());
        Command::new("rustup").args(["target", "add", &target]).current_dir(&self.root).read()?;
        let (mut build, variable) = (self.cargo(), target.replace('-', "_"));
        build.env("CARGO_BUILD_TARGET", &target);
        // The TLS library has some C in it.
        if arch == Arch::NATIVE {
            build.env(format!("CC_{variable}"), host::installed_program("musl-gcc", "musl-tools")?);
        } else {
            let (gcc, package) =
                (format!("{}-linux-gnu-gcc", arch.machine()), format!("crossbuild-essential-{}", arch.name()));
            let gcc = host::installed_program(&gcc, &package)?;
            build
                .env(format!("CC_{variable}"), &gcc)
                .env(format!("CARGO_TARGET_{}_LINKER", variable.to_uppercase()), gcc);
        }
        Ok(build)
    }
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

/// PATH, with `directory` in front.
pub fn path_with(directory: &Path) -> Result<std::ffi::OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([directory.to_owned()].into_iter().chain(env::split_paths(&path)))?)
}

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}
