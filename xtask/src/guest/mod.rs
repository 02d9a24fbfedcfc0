//! Boots a kernel under QEMU with a [`Tree`] as its whole system, and judges the outcome.
//!
//! Any tree will do whose `/init` ends by printing [`verdict::MARKER`] and a status, and reboots.
//! A guest has no network, a blank NVMe disk, and a second serial port for its results.

mod debian;
mod kernel;
mod modules;
mod tree;
mod verdict;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use kernel::Kernel;
pub use tree::Tree;
use verdict::Judge;

use crate::{
    cargo::{Arch, Workspace},
    host, process,
};

const DISK_BYTES: u64 = 1 << 30;
const KERNEL_OPTIONS: &str = "loglevel=3 panic=-1 oops=panic mitigations=off tsc=reliable no_timer_check skew_tick=1";
/// Told that string instructions are fast, a guest copies memory a byte at a time, and under a counted clock QEMU
/// takes a whole turn for each. A fifth level of page tables slows every miss of its TLB.
const COUNTED_AMD64_CPU: &str = "max,-erms,-fsrm,-la57";
/// They spare the emulator work that nothing here looks at.
const COUNTED_KERNEL_OPTIONS: &str = "init_on_alloc=0 cryptomgr.notests";

/// What every command that boots guests accepts.
#[derive(clap::Args)]
#[group(id = "guest")]
pub struct Options {
    /// Use this cgflex binary instead of building one
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    pub agent: Option<PathBuf>,
    /// How to run the guests that need real time; auto takes KVM where it is usable and not nested
    #[arg(long, value_enum, env = "CGFLEX_ACCEL", default_value_t = Accel::Auto)]
    pub accel: Accel,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Accel {
    Auto,
    Kvm,
    /// Software emulation
    Tcg,
}

impl Accel {
    pub fn uses_kvm(self) -> bool {
        // Nested KVM often opens and then hangs or keeps bad time.
        let on_metal = || fs::read_to_string("/proc/cpuinfo").is_ok_and(|cpus| !cpus.contains(" hypervisor"));
        let opens = || File::options().read(true).write(true).open("/dev/kvm").is_ok();
        self == Self::Kvm || (self == Self::Auto && on_metal() && opens())
    }

    pub fn description(self) -> &'static str {
        if self.uses_kvm() { "KVM" } else { "software emulation" }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    /// One instruction of any CPU is one nanosecond, and idle time is skipped, so this machine's speed and noise
    /// do not reach the guest. It needs one core, however many CPUs it has.
    Counted,
    Real(Accel),
}

impl Clock {
    pub fn description(self) -> &'static str {
        match self {
            Self::Counted => "a clock that counts instructions",
            Self::Real(accel) => accel.description(),
        }
    }
}

pub struct Guest<'a> {
    /// Stands before each line of its console, since several guests may run at once.
    pub name: &'a str,
    pub kernel: &'a Kernel,
    pub tree: &'a Tree,
    pub clock: Clock,
    pub cpus: u32,
    /// It counts as hung once it has printed nothing for this long...
    pub longest_silence: Duration,
    /// ...or has run for this long.
    pub longest_run: Duration,
}

impl Guest<'_> {
    /// Shows the console as it comes, hands each line to `listen`, and returns what the guest
    /// wrote to its second serial port.
    pub fn run(&self, workspace: &Workspace, mut listen: impl FnMut(&str)) -> Result<String> {
        host::require_x86_64()?;
        let scratch = tempfile::tempdir_in(workspace.cache("guests")?)?;
        let mut qemu = self.qemu(workspace, scratch.path())?;
        let modules = self.kernel.modules(workspace, self.tree.arch)?;
        self.tree.pack(modules.as_deref(), &scratch.path().join("initramfs"))?;
        File::create(scratch.path().join("disk"))?.set_len(DISK_BYTES)?;

        let Self { name, kernel, cpus, .. } = self;
        process::say(format!("Booting {name}: {kernel} on {cpus} CPUs, with {}", self.clock.description()));
        let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
        let console = qemu.stdout.take().expect("piped above");
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || process::lines(console).try_for_each(|line| sender.send(line)));

        let deadline = Instant::now() + self.longest_run;
        let mut judge = Judge::default();
        let timed_out = loop {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break true };
            match lines.recv_timeout(left.min(self.longest_silence)) {
                Ok(line) => {
                    judge.hear(&line);
                    listen(&line);
                    if !line.starts_with(verdict::MARKER) && !line.contains("] reboot: ") {
                        println!("[{name}] {line}");
                    }
                }
                Err(reason) => break reason == RecvTimeoutError::Timeout,
            }
        };
        if timed_out {
            qemu.kill()?;
        }
        qemu.wait()?;
        judge.verdict(timed_out).into_result()?;
        Ok(fs::read_to_string(scratch.path().join("results"))?)
    }

    fn qemu(&self, workspace: &Workspace, scratch: &Path) -> Result<Command> {
        let arch = self.tree.arch;
        let mut qemu = Command::new(host::qemu(workspace, arch)?);
        let (cpu, machine, console) = match arch {
            Arch::Amd64 => ("max", "pc", "ttyS0"),
            Arch::Arm64 => ("cortex-a72", "virt", "ttyAMA0"),
        };
        match self.clock {
            Clock::Counted => {
                let cpu = if arch == Arch::Amd64 { COUNTED_AMD64_CPU } else { cpu };
                qemu.args(["-icount", "shift=0,sleep=off", "-cpu", cpu])
            }
            Clock::Real(accel) if arch == Arch::Amd64 && accel.uses_kvm() => {
                qemu.args(["-accel", "kvm", "-cpu", "host"])
            }
            Clock::Real(_) => qemu.args(["-accel", "tcg,thread=multi", "-cpu", cpu]),
        };
        qemu.current_dir(scratch).args(["-machine", machine, "-name", &self.name.replace(',', ",,").replace('=', " ")]);
        qemu.args(["-smp", &self.cpus.to_string(), "-m", &self.tree.memory_mib.to_string()]);
        qemu.args(["-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"]);
        qemu.args(["-serial", "stdio", "-serial", "file:results"]);
        // Debian's cloud kernels have NVMe and ext4 built in, so no modules are needed.
        qemu.args(["-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe"]);
        qemu.args(["-device", "nvme,drive=disk,serial=scratch"]);
        qemu.arg("-kernel")
            .arg(std::path::absolute(self.kernel.image(workspace, arch)?)?)
            .args(["-initrd", "initramfs"]);
        let of_clock = if self.clock == Clock::Counted { COUNTED_KERNEL_OPTIONS } else { "" };
        let marker = cgflex_tests::GUEST_MARKER;
        qemu.arg("-append").arg(format!("console={console} {KERNEL_OPTIONS} {of_clock} {marker}"));
        Ok(qemu)
    }
}

/// Does the jobs in their order, on one thread for each of this machine's cores, and returns their results in that
/// order. Only guests whose clock is [`Clock::Counted`] may share the machine like this.
pub fn side_by_side<J: Send, R: Send>(jobs: Vec<J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
    use rayon::iter::{ParallelBridge, ParallelIterator};
    let mut results: Vec<_> =
        jobs.into_iter().enumerate().par_bridge().map(|(index, job)| (index, work(job))).collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn existing_file(text: &str) -> Result<PathBuf, String> {
    let file = fs::canonicalize(text).ok().filter(|file| file.is_file());
    file.ok_or_else(|| "there is no such file; give the path of a built cgflex binary".to_owned())
}
