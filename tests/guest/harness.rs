//! The instruments themselves, checked against the bare kernel.

use std::process::Command;

use cgflex_tests::*;

#[test]
fn a_quota_is_measured_as_set() {
    let group = Cgroup::create("measured");
    group.set_quota(0.5);
    let _load = group.spawn(Load::Spin { threads: 2 });
    group.assert_uses(0.5);
}

#[test]
fn a_pulsed_load_uses_its_share() {
    let group = Cgroup::create("pulsed");
    let _load = group.spawn(Load::Pulse { threads: 1, on: millis(250), off: millis(250) });
    group.assert_uses(0.5);
}

#[test]
fn a_watch_sees_a_write_that_changes_nothing() {
    let group = Cgroup::create("watched");
    let watch = group.watch();
    group.write("cpu.weight", 100);
    eventually(PATIENCE, "the write is seen", || !watch.writes().is_empty());
    let seen: Vec<_> = watch.writes().into_iter().map(|write| (write.knob, write.value)).collect();
    assert_eq!(seen, [("cpu.weight".to_owned(), "100".to_owned())]);
}

#[test]
fn a_dropped_cgroup_takes_its_processes_and_parents_along() {
    let group = Cgroup::create("outer/inner");
    let outer = group.directory().parent().unwrap().to_owned();
    let mut load = group.spawn(Load::Idle);
    assert_eq!(group.processes(), [load.pid()]);
    drop(group);
    assert!(!outer.exists());
    assert!(!load.wait().success());
}

#[test]
fn files_on_the_disk_are_cache_that_can_be_reclaimed() {
    let disk = Disk::mount();
    let group = Cgroup::create("cached");
    let mut fill = group.command("dd");
    fill.args(["if=/dev/zero", "bs=1M", "count=16"]).arg(format!("of={}", disk.path("file").display()));
    assert!(Process::spawn(&mut fill).wait().success());
    assert!(Command::new("sync").status().unwrap().success());
    assert!(group.read("memory.current").parse::<u64>().unwrap() >= 16 * MIB);

    group.write("memory.max", 4 * MIB);
    assert!(group.read("memory.current").parse::<u64>().unwrap() <= 4 * MIB);
}
