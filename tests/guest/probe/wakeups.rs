//! Who wakes whom. It is counted only for the hungry, so each scene has spinners.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Child,
    thread,
};

use cgflex_tests::*;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};

use super::readings::{Recording, UNTRACKED, id, observe};

const CALLS: u32 = 100;
const STEERING: &str = "/sys/class/net/lo/queues/rx-0/rps_cpus";

/// Debian's Linux 5.10 does not, and there the probe cannot tell a task from an interrupt.
fn btf_has_per_cpu_variables() -> bool {
    let name = b"\0.data..percpu\0";
    let has_them = fs::read("/sys/kernel/btf/vmlinux").unwrap().windows(name.len()).any(|bytes| bytes == name);
    assert!(has_them || kernel_version() < (6, 1), "Linux {} should have them", kernel_release());
    has_them
}

#[track_caller]
fn assert_counted(count: f64, most_per_call: f64) {
    let expected = if btf_has_per_cpu_variables() { 0.5..=most_per_call + 0.1 } else { 0.0..=0.0 };
    assert!(expected.contains(&(count / f64::from(CALLS))), "{count} wake-ups in {CALLS} calls");
}

/// Spins on every CPU until it is found hungry.
fn start_beside(hog: &Cgroup, other_rules: &str) -> (Recording, Workload) {
    let config = rule(hog.path(), &format!("cpu.request = 0.1; cpu.limit = {}", cpus())) + other_rules;
    let (recording, spinners) = (Recording::start(&config), hog.spawn(Load::Spin { threads: cpus() }));
    eventually(PATIENCE, "the hog is found hungry", || {
        let status = recording.agent.get("/api/v1/status").json();
        status["cgroups"].as_array().unwrap().iter().any(|it| it["cgroup"] == hog.path() && it["cpu"]["hungry"] == true)
    });
    (recording, spinners)
}

/// A process that sends back what it gets, until its input ends.
fn echo(group: &Cgroup, input: impl Into<OwnedFd>, output: impl Into<OwnedFd>) -> Child {
    group.command("cat").stdin(input.into()).stdout(output.into()).spawn().unwrap()
}

fn call(mut requests: impl Write, mut answers: impl Read) {
    for _ in 0..CALLS {
        thread::sleep(millis(5));
        requests.write_all(b"?").unwrap();
        answers.read_exact(&mut [0]).unwrap();
    }
}

fn call_through_pipes(backend: &Cgroup) {
    let ((input, requests), (answers, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let mut child = echo(backend, input, output);
    call(requests, answers);
    child.wait().unwrap();
}

fn call_over_tcp(backend: &Cgroup, before: impl FnOnce(&Child)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (near, (far, _)) = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap());
    let mut child = echo(backend, far.try_clone().unwrap(), far);
    before(&child);
    call(near.try_clone().unwrap(), near);
    child.wait().unwrap();
}

#[track_caller]
fn assert_seen_both_ways(most_per_call: f64, make_calls: impl FnOnce(&Cgroup)) {
    // A caller that the backend preempts finds its answer without sleeping.
    run_first();
    let backend = Cgroup::create("backend");
    let (recording, spinners) = start_beside(&backend, "");
    make_calls(&backend);
    drop(spinners);
    let readings = recording.finish();
    assert_counted(readings.wakeups(UNTRACKED, id(&backend)), most_per_call);
    assert_counted(readings.wakeups(id(&backend), UNTRACKED), most_per_call);
}

#[test]
fn calls_through_pipes_are_seen() {
    assert_seen_both_ways(1.0, call_through_pipes);
}

#[test]
fn calls_over_a_unix_socket_are_seen() {
    // Reading frees room, which wakes the other side too.
    assert_seen_both_ways(2.0, |backend| {
        let (near, far) = UnixStream::pair().unwrap();
        let mut child = echo(backend, far.try_clone().unwrap(), far);
        call(near.try_clone().unwrap(), near);
        child.wait().unwrap();
    });
}

#[test]
fn calls_over_loopback_tcp_are_seen() {
    assert_seen_both_ways(1.0, |backend| call_over_tcp(backend, |_| ()));
}

fn pin(task: u32, cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu).unwrap();
    sched_setaffinity(Pid::from_raw(task as i32), &set).unwrap();
}

/// While it lives, loopback packets reach CPU 1 as a network card's do: by an interrupt, and then a softirq.
struct Steering;

impl Steering {
    fn start() -> Self {
        fs::write(STEERING, "2").unwrap();
        Self
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        fs::write(STEERING, "0").unwrap();
    }
}

#[test]
fn interrupts_that_arrive_while_a_hog_runs_are_not_its_doing() {
    let hog = Cgroup::create("hog");
    let woken @ [by_timer, by_soft_timer, by_network] = &["timer", "soft-timer", "network"].map(Cgroup::create);
    let (recording, spinners) = start_beside(&hog, &observe(woken));

    let arrivals = (1..=CALLS).map(|call| 0.005 * f64::from(call)).collect();
    by_timer.spawn(Load::Service { threads: 1, work: millis(1), arrivals }).latencies();

    // A socket's timeout runs in a softirq.
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    silent.set_read_timeout(Some(millis(5))).unwrap();
    by_soft_timer.command("cat").args(["-"; CALLS as usize]).stdin(OwnedFd::from(silent)).output().unwrap();

    thread::scope(|scope| {
        scope.spawn(|| {
            let _steering = Steering::start();
            pin(0, 0);
            call_over_tcp(by_network, |child| pin(child.id(), 1));
        });
    });

    // This shows that the hog's true wake-ups were being counted.
    run_first();
    call_through_pipes(&hog);
    drop(spinners);
    let readings = recording.finish();
    assert_counted(readings.wakeups(id(&hog), UNTRACKED), 1.0);
    for group in woken {
        let (sleeps, wakeups) = (readings.activity(group, "sleeps"), readings.wakeups(id(&hog), id(group)));
        assert!(sleeps >= f64::from(CALLS / 2) && wakeups == 0.0, "{}: {wakeups} of {sleeps}", group.path());
    }
}
