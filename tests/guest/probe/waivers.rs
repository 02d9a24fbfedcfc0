//! Whose waiting is never harm.

use std::{fs, time::Instant};

use cgflex_tests::*;
use nix::libc::{SCHED_FIFO, SCHED_RESET_ON_FORK};

use super::readings::{Recording, UNTRACKED, observe};

/// Shuts every ordinary task out of CPU 1 for most of the time, but not the caller.
fn occupy_cpu_1(hog: &Cgroup) -> Workload {
    set_scheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, 2);
    let mut load = hog.prepare(Load::Pulse { threads: 1, on: millis(40), off: millis(10) });
    load.pin(0b10);
    load.go();
    set_scheduler(load.pid() as i32, SCHED_FIFO, 1);
    load
}

#[test]
fn the_kernels_threads_waive_protection() {
    run_first();
    let groups @ [hog, home] = &["hog", "home"].map(Cgroup::create);
    let recording = Recording::of(Launch::by(home.command("cgflex")).config(&observe(groups)));
    let (load, start) = (occupy_cpu_1(hog), Instant::now());
    while start.elapsed() < seconds(2) {
        // It waits for a kernel thread on each CPU.
        fs::read("/proc/sys/vm/stat_refresh").unwrap();
        std::thread::sleep(millis(12));
    }
    drop(load);
    let [harm, waived] = recording.finish().delays(UNTRACKED, hog);
    assert!(harm == 0.0 && waived > 0.5, "{harm} s were harm, and {waived} s were waived");
}
