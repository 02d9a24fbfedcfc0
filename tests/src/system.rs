//! Facts about the machine that the tests run on.

use std::{fs, os::unix::process::CommandExt, process::Command, sync::LazyLock, thread};

use nix::{
    libc,
    unistd::{SysconfVar, sysconf},
};

/// On the kernel command line of every guest that `cargo xtask` boots.
pub const GUEST_MARKER: &str = "cgflex.guest=1";

pub fn in_guest() -> bool {
    static IN_GUEST: LazyLock<bool> =
        LazyLock::new(|| read("/proc/cmdline").split_whitespace().any(|option| option == GUEST_MARKER));
    *IN_GUEST
}

#[track_caller]
pub fn require_guest() {
    assert!(in_guest(), "this changes cgroups and mounts, so it runs only in a guest; use `cargo xtask test`");
}

pub fn kernel_release() -> String {
    read("/proc/sys/kernel/osrelease").trim().to_owned()
}

/// Like `(6, 12)`.
pub fn kernel_version() -> (u32, u32) {
    let release = kernel_release();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).expect("a release that starts with two numbers")
}

pub fn cpus() -> usize {
    thread::available_parallelism().expect("the number of CPUs").get()
}

/// Summed over all CPUs, since boot.
pub fn idle_seconds() -> f64 {
    let stat = read("/proc/stat");
    let ticks: f64 = stat.split_whitespace().nth(4).and_then(|idle| idle.parse().ok()).expect("idle time");
    ticks / sysconf(SysconfVar::CLK_TCK).ok().flatten().expect("the tick rate") as f64
}

/// Gives the calling thread real-time priority, so that it keeps time beside a hog and is never
/// taken for the hog's victim. Threads and processes that it starts are ordinary again.
pub fn run_first() {
    require_guest();
    set_scheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, 1);
}

/// Task 0 is the caller. This makes the system call itself, since musl's function of the name always fails.
pub fn set_scheduler(task: i32, policy: i32, priority: i32) {
    // SAFETY: the kernel's `sched_param` is one `int`. The call only reads it, and it outlives the call.
    let status = unsafe { libc::syscall(libc::SYS_sched_setscheduler, task, policy, &raw const priority) };
    assert_eq!(status, 0, "cannot set the scheduling policy: {}", std::io::Error::last_os_error());
}

/// The command will run as root, but with no capability.
pub fn drop_capabilities(command: &mut Command) {
    // SAFETY: between fork and exec the closure only makes a system call that takes numbers.
    unsafe {
        command.pre_exec(|| {
            (0..64).for_each(|capability: libc::c_ulong| _ = libc::prctl(libc::PR_CAPBSET_DROP, capability));
            Ok(())
        });
    }
}

#[track_caller]
pub(crate) fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// The number after `key` in a file of lines like `key 12` or `Key: 12 kB`.
pub(crate) fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == key).then(|| words.next()?.parse().ok())?
    })
}
