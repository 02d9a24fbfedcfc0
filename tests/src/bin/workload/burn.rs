//! Uses up CPU time at the least cost to an emulator, which counts a `nop` but has nothing to do for it.

use std::{arch::asm, sync::LazyLock, time::Duration};

use nix::{
    time::ClockId,
    unistd::{SysconfVar, sysconf},
};

/// QEMU runs a turn as one block that jumps straight back to itself, provided that it lies within one page. It
/// translates the block again for each place at which a time slice ends, so a longer one would cost more.
const INSTRUCTIONS_A_TURN: u64 = 128;
/// A shorter step would spend its time on reading the clock.
const SHORTEST_STEP: Duration = Duration::from_micros(100);

/// All of them, whereas `available_parallelism` would follow this cgroup's quota.
static CPUS: LazyLock<u64> =
    LazyLock::new(|| sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().expect("the number of CPUs") as u64);

/// By the calling thread's own clock, which stands still while the thread waits.
pub fn cpu_time(span: Duration) {
    let thread_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("the thread's clock"));
    until(thread_time() + span, thread_time);
}

pub fn forever() -> ! {
    loop {
        at_most(Duration::from_secs(1));
    }
}

/// Reads the clock the less often, the further off the end is.
pub fn until(end: Duration, clock: impl Fn() -> Duration) {
    while let Some(left) = end.checked_sub(clock()) {
        at_most((left / 2).max(SHORTEST_STEP));
    }
}

/// Instructions are slowest where the clock counts them and every CPU is busy: each takes a nanosecond for each CPU.
pub fn at_most(span: Duration) {
    let turns = (span.as_nanos() as u64 / *CPUS / INSTRUCTIONS_A_TURN).max(1);
    // SAFETY: it changes only its own register and the flags.
    unsafe {
        asm!(
            ".balign 512",
            "2:",
            ".rept {nops}",
            "nop",
            ".endr",
            cfg_select! {
                target_arch = "x86_64" => "dec {turns}; jnz 2b",
                target_arch = "aarch64" => "subs {turns}, {turns}, 1; b.ne 2b",
            },
            nops = const INSTRUCTIONS_A_TURN - 2,
            turns = inout(reg) turns => _,
            options(nomem, nostack),
        );
    }
}
