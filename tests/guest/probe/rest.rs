//! Telling threads that sleep from threads whose work never runs out.

use std::{fs, thread};

use cgflex_tests::*;

use super::readings::{Readings, Recording, observe};

fn rested_share(readings: &Readings, group: &Cgroup) -> f64 {
    let [ran, rested, sleeps] = ["run_seconds", "rested_seconds", "sleeps"].map(|it| readings.activity(group, it));
    println!("{} ran {ran:.3} s, {rested:.3} s of it rested, and slept {sleeps} times", group.path());
    assert!(ran > 0.3, "{} hardly ran", group.path());
    rested / ran
}

/// Requests of 10 ms, one in every 25 ms.
fn pool(threads: usize, requests: u32) -> Load {
    Load::Service { threads, work: millis(10), arrivals: (1..=requests).map(|it| 0.025 * f64::from(it)).collect() }
}

#[test]
fn a_pool_is_rested_and_a_spinner_that_naps_is_rested_in_part() {
    let groups @ [service, napper] = &["service", "napper"].map(Cgroup::create);
    // Before the probe, which would count the sleep in which it awaits its start.
    let napping = napper.spawn(Load::Nap { threads: 1, work: millis(80), nap: millis(4) });
    let recording = Recording::start(&observe(groups));
    service.spawn(pool(2, 80)).latencies();
    drop(napping);
    let readings = recording.finish();
    assert!((0.93..=1.01).contains(&rested_share(&readings, service)));
    assert!((0.17..=0.23).contains(&rested_share(&readings, napper)));
    assert!((80.0..=95.0).contains(&readings.activity(service, "sleeps")));
}

#[test]
fn being_preempted_or_throttled_is_no_sleep() {
    let groups @ [crowded, throttled] = &["crowded", "throttled"].map(Cgroup::create);
    throttled.set_quota(0.3);
    let recording = Recording::start(&observe(groups));
    // Each worker is a new thread, which has earned nothing, and its second request is never due.
    let loads = [(crowded, 3), (throttled, 1)].map(|(group, threads)| {
        let arrivals = [vec![0.0; threads], vec![1e3; threads]].concat();
        let mut load = group.prepare(Load::Service { threads, work: millis(700), arrivals });
        load.pin(if threads == 1 { 0b01 } else { 0b10 });
        load.go();
        load
    });
    thread::sleep(seconds(3));
    let readings = recording.finish();
    drop(loads);
    assert!(throttled.cpu_stat("nr_throttled") >= 20);
    // Each worker sleeps once. The main thread may have begun to sleep before it was seen.
    for (group, workers) in [(crowded, 3.0), (throttled, 1.0)] {
        assert!(rested_share(&readings, group) < 0.01);
        assert!((workers..=12.0).contains(&readings.activity(group, "sleeps")));
    }
}

#[test]
fn a_thread_starts_with_nothing_saves_only_so_much_and_does_not_rest_by_exiting() {
    let group = Cgroup::create("long");
    let recording = Recording::start(&observe([&group]));
    // Only the second request both follows a sleep and ends in one.
    group.spawn(Load::Service { threads: 1, work: millis(400), arrivals: vec![0.0, 0.8, 1.6] }).latencies();
    let rested = recording.finish().activity(&group, "rested_seconds");
    assert!((0.25..0.26).contains(&rested), "{rested}");
}

#[test]
fn threads_whose_ids_collide_are_not_credited_with_each_others_time() {
    let groups @ [busy, quiet] = &["busy", "quiet"].map(Cgroup::create);
    let recording = Recording::start(&observe(groups));
    fs::write("/proc/sys/kernel/pid_max", "4194304").unwrap();
    let loads = [(busy, 300_000, 30), (quiet, 300_000 + (1 << 16), 1)].map(|(group, pid, on)| {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let load = group.spawn(Load::Pulse { threads: 1, on: millis(on), off: millis(47) });
        assert_eq!(load.pid(), pid);
        load
    });
    thread::sleep(seconds(2));
    drop(loads);
    let readings = recording.finish();
    for group in groups {
        let [ran, rested] = ["run_seconds", "rested_seconds"].map(|field| readings.activity(group, field));
        assert!(rested > 0.0 && rested <= 1.05 * ran, "{} ran {ran} s, with {rested} s rested", group.path());
    }
}
