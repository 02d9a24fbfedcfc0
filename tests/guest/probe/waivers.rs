//! Whose waiting is never harm.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
    time::Instant,
};

use cgflex_tests::*;
use nix::{
    libc::{SCHED_FIFO, SCHED_RESET_ON_FORK},
    sys::signal::kill,
    unistd::Pid,
};

use super::readings::{Recording, UNTRACKED, id, observe};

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

#[test]
fn in_a_pid_namespace_the_agent_waives_protection_and_its_namesakes_do_not() {
    run_first();
    let groups @ [hog, home, namesake] = &["hog", "home", "namesake"].map(Cgroup::create);
    // Each is process 1 of its own namespace.
    let contained = |group: &Cgroup, program: &str| {
        let mut command = Command::new("unshare");
        let enter = r#"echo 0 >"$0/cgroup.procs" && exec "$@""#;
        command.args(["-pf", "taskset", "2", "sh", "-c", enter]).arg(group.directory()).arg(program);
        command
    };
    let recording = Recording::of(Launch::by(contained(home, "cgflex")).config(&observe(groups)));
    let (input, mut feed) = std::io::pipe().unwrap();
    let mut reader = contained(namesake, "cat").stdin(input).stdout(Stdio::null()).spawn().unwrap();
    let (load, start) = (occupy_cpu_1(hog), Instant::now());
    while start.elapsed() < seconds(2) {
        feed.write_all(b"?").unwrap();
        recording.agent.get("/healthz");
        std::thread::sleep(millis(12));
    }
    drop((load, feed));
    reader.wait().unwrap();
    let readings = recording.finish_by(|wrapper| {
        kill(Pid::from_raw(home.processes()[0] as i32), Signal::SIGTERM).unwrap();
        assert!(wrapper.wait().success());
    });
    let [of_agent, of_namesake] = [home, namesake].map(|victim| readings.delays(id(victim), hog));
    assert!(of_agent[0] == 0.0 && of_agent[1] > 0.5, "{of_agent:?}");
    assert!(of_namesake[0] > 0.5 && of_namesake[1] == 0.0, "{of_namesake:?}");
}
