//! Loads the probe into the kernel.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, Pod, programs::BtfTracePoint};
use cgflex_core::model::Problem;
use cgflex_ebpf::{ABSENT, Offsets, TALLIES, TRAFFIC_CELLS};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::{hotplug::CpuSet, offsets};

pub const VMLINUX: &str = "/sys/kernel/btf/vmlinux";
pub const SCALED_THROTTLE_CLOCK: &str =
    "below its top frequency, a CPU of this kernel makes some throttling look like contention";
/// The switch comes first, so that no wait begins whose end would be missed.
const HOOKS: [&str; 4] = ["sched_switch", "softirq_raise", "sched_wakeup", "sched_wakeup_new"];

type DiskPrograms = [&'static str; 3];

#[derive(Clone, Copy)]
#[repr(transparent)]
struct PlainOffsets(Offsets);

// SAFETY: `Offsets` is `repr(C)` and holds only `u64`s.
unsafe impl Pod for PlainOffsets {}

/// With room for these CPUs. Nothing runs until [`attach`]. It also gives the programs that count traffic, if they load.
pub fn load(cpus: &CpuSet) -> Result<(Ebpf, Option<DiskPrograms>)> {
    make_room_for_maps();
    // The loader parses the kernel's BTF for itself. Dropping that copy first halves the peak.
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    let vmlinux = fs::read(VMLINUX).map_err(|error| {
        Problem::new(format!("cannot read {VMLINUX}: {error}"), "use a kernel built with CONFIG_DEBUG_INFO_BTF")
    })?;
    let (offsets, pid) = (PlainOffsets(offsets::read(&vmlinux)?), std::process::id());
    let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino() as u32);
    let (rows, highest) = (cpus.len() as u32, cpus.last().context("no CPU is online")?);
    let mut ebpf = loader
        .override_global("OFFSETS", &offsets, true)
        .override_global("AGENT_PID", &pid, true)
        .override_global("AGENT_NAMESPACE", &namespace, true)
        .map_max_entries("CPUS", highest + 1)
        .map_max_entries("ONLINE", rows)
        .map_max_entries("TALLIES", rows * TALLIES)
        .map_max_entries("TRAFFIC", rows * TRAFFIC_CELLS)
        .map_max_entries("PAIRS", rows * pair_cells_of_each(rows))
        .load(aya::include_bytes_aligned!("../../../../ebpf/prebuilt/probe.o"))?;
    let btf = Btf::parse(&vmlinux, Endianness::default())?;
    drop(vmlinux);
    for hook in HOOKS {
        program(&mut ebpf, hook)?.load(hook, &btf)?;
    }
    // The CPU is tuned whether or not the disks can be seen.
    let of_disks = load_for_disks(&mut ebpf, &offsets.0, &btf).inspect_err(|error| {
        let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
        log::warn!("the probe cannot see who uses the disks ({cause}), so protect does not cover them");
    });
    Ok((ebpf, of_disks.ok()))
}

/// Before Linux 5.11 maps count as locked memory. Only `CAP_SYS_RESOURCE` can pass the hard limit.
fn make_room_for_maps() {
    let raise_to = |limit| setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit);
    _ = raise_to(RLIM_INFINITY).or_else(|_| raise_to(getrlimit(Resource::RLIMIT_MEMLOCK)?.1));
}

fn load_for_disks(ebpf: &mut Ebpf, offsets: &Offsets, btf: &Btf) -> Result<DiskPrograms> {
    anyhow::ensure!(offsets.bio_flags != ABSENT, "this kernel has no block layer with cgroups that cgflex knows");
    let of_bios = if offsets.bio_argument == 0 { "block_bio_queue" } else { "block_bio_queue_second" };
    // The end of a flush comes before its start, so that none is missed.
    let programs = ["writeback_written", "writeback_start", of_bios];
    for name in programs {
        program(ebpf, name)?.load(name.trim_end_matches("_second"), btf)?;
    }
    Ok(programs)
}

pub fn attach(ebpf: &mut Ebpf, of_disks: Option<DiskPrograms>) -> Result<()> {
    for hook in HOOKS.into_iter().chain(of_disks.into_iter().flatten()) {
        program(ebpf, hook)?.attach()?;
    }
    Ok(())
}

fn program<'a>(ebpf: &'a mut Ebpf, hook: &str) -> Result<&'a mut BtfTracePoint> {
    Ok(ebpf.program_mut(hook).context("the probe lacks a program")?.try_into()?)
}

/// With few CPUs, each sees more pairs of cgroups.
fn pair_cells_of_each(cpus: u32) -> u32 {
    ((1 << 16) / cpus).next_power_of_two().max(1 << 12)
}

/// Before Linux 6.6 the only throttle clock slows down with the CPU, wherever its frequency is scaled.
pub fn has_scaled_throttle_clock() -> bool {
    fs::exists("/sys/devices/system/cpu/cpufreq/policy0").unwrap_or(false)
        && kernel_has_field("cfs_rq.throttled_clock_self") == Some(false)
        && kernel_has_field("cfs_rq.throttled_clock_pelt") == Some(true)
}

/// `None` without BTF.
pub fn kernel_has_field(path: &str) -> Option<bool> {
    Some(super::btf::Btf::parse(&fs::read(VMLINUX).ok()?)?.field(path).is_some())
}
