//! The probe among CPUs that are offline, come online, or stand idle. These tests need 4 CPUs.

use std::{fs, process::Command, thread};

use cgflex_tests::{accuracy::Waits, *};

use crate::probe::{
    assert_total_is_accurate,
    readings::{Recording, id, observe},
};

/// Runs a script when it is dropped.
struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        _ = Command::new("sh").args(["-c", self.0]).status();
    }
}

fn set_online(cpu: u32, is_online: bool) {
    require_guest();
    fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), if is_online { "1" } else { "0" }).unwrap();
}

fn take_offline(cpus: &[u32]) -> Undo {
    cpus.iter().for_each(|cpu| set_online(*cpu, false));
    Undo("for cpu in 1 2 3; do echo 1 >/sys/devices/system/cpu/cpu$cpu/online; done")
}

fn spin_on(group: &Cgroup, threads: usize, mask: u32) -> Workload {
    let load = group.prepare(Load::Spin { threads });
    load.pin(mask);
    load
}

#[test]
fn the_probe_has_room_for_online_cpus_and_follows_one_that_comes_later() {
    let groups @ [early, late] = &["early", "late"].map(Cgroup::create);
    let _online = take_offline(&[1, 2]);
    let agent = Agent::start(&observe(groups));
    let small = agent.bpf_map_bytes();
    let [waits] = Waits::of_each(&agent, [(spin_on(early, 2, 0b1000), early.path())], seconds(2));
    assert_total_is_accurate(&waits);
    let waited = || agent.metrics().sum("runqueue_wait_seconds_sum", &[("cgroup", early.path())]);
    let waited_before = waited();

    [1, 2].into_iter().for_each(|cpu| set_online(cpu, true));
    agent.wait_for_log("the probe now follows 4 CPUs");
    // Each CPU has 64 KiB of tallies, and as much for its traffic to the disks.
    let growth = agent.bpf_map_bytes() - small;
    assert!((256 << 10..384 << 10).contains(&growth), "{growth}");
    let [waits] = Waits::of_each(&agent, [(spin_on(late, 2, 0b0100), late.path())], seconds(2));
    assert_total_is_accurate(&waits);
    assert!((waited() - waited_before).abs() < 0.01, "{waited_before} s became {} s", waited());
}

#[test]
fn the_alarm_still_rings_after_a_cpu_has_come_online() {
    run_first();
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    let _online = take_offline(&[3]);
    let config = rule("hog", "cpu.request = 0.3; cpu.limit = 3; cpu.weight = 100; cpu.demote = false")
        + &rule("victim", "cpu.request = 1; cpu.weight = 100");
    let recording = Recording::start(&config);
    set_online(3, true);
    recording.agent.wait_for_log("the probe now follows 4 CPUs");
    let mut loads = [hog.prepare(Load::Spin { threads: 2 }), victim.prepare(Load::poisson(0.6, seconds(2)))];
    loads.iter().for_each(|load| load.pin(0b1000));
    loads.iter_mut().for_each(Workload::go);
    loads[1].latencies();
    drop(loads);
    assert!(recording.finish().alarms > 0);
}

#[test]
fn the_probe_follows_cpus_that_a_container_does_not_list() {
    let group = Cgroup::create("unlisted");
    let list = tempfile::NamedTempFile::new().unwrap();
    fs::write(&list, "0-1\n").unwrap();
    let mut command = Command::new("unshare");
    let script = r#"mount --bind "$0" /sys/devices/system/cpu/online && exec cgflex "$@""#;
    command.args(["-m", "sh", "-c", script]).arg(list.path());
    let agent = Launch::by(command).config(&observe([&group])).start();
    let [waits] = Waits::of_each(&agent, [(spin_on(&group, 2, 0b1000), group.path())], seconds(2));
    assert_total_is_accurate(&waits);
}

/// Tasks on CPUs 1 to 3 then stay where they are, as they may for long between the far parts of a large host.
fn stop_balancing(island: &Cgroup) -> Undo {
    if kernel_version() < (6, 1) {
        shell("mkdir /tmp/cpuset; mount -t cgroup -o cpuset none /tmp/cpuset");
        shell("echo 0 >/tmp/cpuset/cpuset.sched_load_balance");
        return Undo("echo 1 >/tmp/cpuset/cpuset.sched_load_balance; umount /tmp/cpuset; rmdir /tmp/cpuset");
    }
    Cgroup::at("/").write("cgroup.subtree_control", "+cpuset");
    island.write("cpuset.cpus", "1-3");
    island.write("cpuset.cpus.partition", "isolated");
    assert_eq!(island.read("cpuset.cpus.partition"), "isolated");
    Undo("cd /sys/fs/cgroup; echo member >island/cpuset.cpus.partition; echo -cpuset >cgroup.subtree_control")
}

#[test]
fn a_hog_on_another_cpu_is_blamed_only_while_no_cpu_that_the_victim_may_use_is_idle() {
    let groups @ [hog, with_idle, shut_out, with_offline] =
        &["hog", "with-idle", "shut-out", "with-offline"].map(|name| Cgroup::create(&format!("island/{name}")));
    let recording = Recording::start(&observe(groups));
    let island = Cgroup::at("island");
    let (_online, _balancing) = (take_offline(&[]), stop_balancing(&island));
    let spinner = hog.spawn(Load::Spin { threads: 1 });
    spinner.pin(0b0100);
    // Its two threads share CPU 1, and the hog has CPU 2.
    let crowd = |victim: &Cgroup, mask| {
        let load = victim.spawn(Load::Spin { threads: 2 });
        thread::sleep(millis(20));
        load.pin(0b0010);
        load.pin(mask);
        thread::sleep(seconds(2));
        assert!(victim.cpu_seconds() < 2.5, "its threads were spread");
    };
    crowd(with_idle, 0b1110);
    crowd(shut_out, 0b0110);
    set_online(3, false);
    thread::sleep(millis(1500));
    crowd(with_offline, 0b1110);
    drop(spinner);

    let readings = recording.finish();
    let blame = [with_idle, shut_out, with_offline].map(|victim| readings.delays(id(victim), hog)[0]);
    // Each waits for 2 s, and one of the other CPUs is looked at for each wait.
    assert!(blame[0] < 0.1 && blame[1] > 0.4 && blame[2] > 0.7, "{blame:?}");
}
