//! Finds what keeps the probe out of the kernel. Most causes give the same error, so each is tested for by itself.

use std::fs;

use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
    util::KernelVersion,
};
use cgflex_core::model::Problem;
use nix::{
    errno::Errno,
    libc,
    sys::resource::{RLIM_INFINITY, Resource, getrlimit},
};
use procfs::process::{Process, Status};

use crate::host::machine;

pub fn diagnose(error: anyhow::Error) -> Problem {
    if let Some(problem) = error.downcast_ref::<Problem>() {
        return problem.clone();
    }
    log::debug!("loading the probe: {error:#}");
    let errno = error.root_cause().downcast_ref().and_then(std::io::Error::raw_os_error).map(Errno::from_raw);
    // Capabilities come first, since a runtime's seccomp profile allows bpf() only to those who have them.
    let obstacle = lacking_capabilities().or_else(seccomp).or_else(|| locked_memory(errno?)).or_else(lockdown);
    obstacle.unwrap_or_else(|| {
        // A verifier's log runs to thousands of lines.
        let cause: String = format!("{error:#}").lines().next().unwrap_or_default().chars().take(200).collect();
        let remedy = "use Linux 5.10 or later, and look in the audit log for a denial by SELinux; \
                      RUST_LOG=debug shows the details";
        Problem::new(cause, remedy)
    })
}

/// Of those that loading needs. `CAP_SYS_ADMIN` stands for both.
pub fn lacking_capabilities() -> Option<Problem> {
    const SYS_ADMIN: u32 = 21;
    if is_in_user_namespace() {
        let cause = "capabilities in a user namespace do not permit loading eBPF";
        return Some(Problem::new(cause, "run cgflex in the host's user namespace"));
    }
    let effective = own_status()?.capeff;
    let needed = [("BPF", 39), ("PERFMON", 38)].into_iter();
    let lacking = Vec::from_iter(needed.filter(|(_, bit)| effective & (1 << bit | 1 << SYS_ADMIN) == 0));
    let names = |prefix| Vec::from_iter(lacking.iter().map(|(name, _)| format!("{prefix}{name}"))).join(" and ");
    let remedy = if machine::is_pod() {
        format!("add {} to the chart's value `capabilities`", names(""))
    } else {
        format!("run as root, with {}", names("CAP_"))
    };
    (!lacking.is_empty()).then(|| Problem::new(format!("not permitted to load eBPF without {}", names("CAP_")), remedy))
}

fn is_in_user_namespace() -> bool {
    const EVERY_USER_AS_ITSELF: [&str; 3] = ["0", "0", "4294967295"];
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.split_whitespace().ne(EVERY_USER_AS_ITSELF))
}

/// The kernel answers an unknown command with `EINVAL`, so a refusal is the filter's.
fn seccomp() -> Option<Problem> {
    // Its higher bits would be flags to Linux 7.
    const UNKNOWN_COMMAND: libc::c_int = 1000;
    own_status()?.seccomp.filter(|mode| *mode == libc::SECCOMP_MODE_FILTER)?;
    // SAFETY: the call is given no memory.
    let answer = Errno::result(unsafe { libc::syscall(libc::SYS_bpf, UNKNOWN_COMMAND, 0_usize, 0_usize) });
    let remedy = if machine::is_pod() {
        "set the chart's value `seccompProfile.type` to Unconfined, or give it a profile that allows bpf, \
         which the default of CRI-O before 1.31 does not"
    } else {
        "allow bpf in the unit's SystemCallFilter, or in the container's seccomp profile"
    };
    matches!(answer, Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS))
        .then(|| Problem::new("a seccomp filter refuses the system call bpf()", remedy))
}

fn locked_memory(errno: Errno) -> Option<Problem> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let is_counted = KernelVersion::current().ok()? < KernelVersion::new(5, 11, 0);
    let cause = format!(
        "the limit on locked memory, {} KiB, is too low, since before Linux 5.11 it covers all of root's eBPF maps",
        limit / 1024
    );
    let remedy = if machine::is_pod() {
        "add SYS_RESOURCE to the chart's value `capabilities`, so that the agent can raise it"
    } else {
        "set LimitMEMLOCK=infinity in the unit, or give cgflex CAP_SYS_RESOURCE so that it can raise it"
    };
    (errno == Errno::EPERM && is_counted && limit != RLIM_INFINITY).then(|| Problem::new(cause, remedy))
}

/// A container has no `/sys/kernel/security/lockdown`, so this asks for the helper that lockdown takes away.
fn lockdown() -> Option<Problem> {
    let should_have_it = KernelVersion::current().ok()? >= KernelVersion::new(5, 5, 0);
    let has_it = is_helper_supported(ProgramType::TracePoint, BpfHelper::BPF_FUNC_probe_read_kernel).ok()?;
    let cause = "the kernel is in lockdown=confidentiality, which forbids the helper bpf_probe_read_kernel";
    (should_have_it && !has_it).then(|| Problem::new(cause, "boot with lockdown=integrity, which permits it"))
}

fn own_status() -> Option<Status> {
    Process::myself().and_then(|process| process.status()).ok()
}
