//! Other writers.

use std::thread::sleep;

use cgflex_tests::*;

#[test]
fn changed_values_are_repaired_and_counted_but_page_rounding_is_no_drift() {
    let group = Cgroup::create("drifting");
    let agent = Agent::start(&rule("drifting", "cpu.limit = 0.5; cpu.weight = 40; memory.limit = 50000001"));
    for (knob, foreign) in [("cpu.max", "max"), ("cpu.weight", "900"), ("memory.max", "1G")] {
        let ours = group.read(knob);
        assert_eq!(agent.metrics().value("drift_total", &[("knob", knob)]), 0.0);
        group.write(knob, foreign);
        group.wait_for(knob, &ours);
        agent.wait_for_metric("drift_total", &[("knob", knob)], |count| count == 1.0);
    }
    let watch = group.watch();
    holds_for(seconds(2), "nothing more is written", || watch.writes().is_empty());
}

#[test]
fn a_writer_that_keeps_fighting_is_reported_and_not_matched() {
    let group = Cgroup::create("contested");
    let agent = Agent::start(&rule("contested", "cpu.limit = 0.5; cpu.weight = 40"));
    for _ in 0..30 {
        group.write("cpu.max", "70000");
        sleep(millis(100));
    }
    agent.wait_for_metric("contested", &[], |flag| flag == 1.0);
    assert!(agent.log().contains("another writer keeps changing cpu.max"));
    assert!(agent.metrics().value("cpu_quota_changes_total", &[("reason", "drift")]) <= 6.0);
    group.write("cpu.weight", 900);
    group.wait_for("cpu.weight", "40");
    group.wait_for("cpu.max", "50000 100000");
}

#[test]
fn a_disabled_controller_shows_as_unenforced_and_comes_back() {
    let [group, parent] = [Cgroup::create("parent/child"), Cgroup::at("parent")];
    let agent = Agent::start(&rule("parent/child", "cpu.limit = 0.5"));
    parent.write("cgroup.subtree_control", "-cpu");
    agent.wait_for_log("not enforced: the cpu controller is off");
    group.wait_for("cpu.max", "50000 100000");
    agent.wait_for_metric("enforced", &[], |flag| flag == 1.0);
    assert_eq!(agent.metrics().value("drift_total", &[]), 1.0);
}

#[test]
fn a_parent_that_holds_processes_is_explained_and_left_whole() {
    let [child, parent] = [Cgroup::create_bare("crowded/child"), Cgroup::at("crowded")];
    let mut tenant = parent.spawn(Load::Idle);
    let agent = Agent::start(&rule("crowded/child", "cpu.limit = 0.5"));
    assert!(agent.log().contains(&format!("/crowded holds processes, such as {}", tenant.pid())), "{}", agent.log());
    assert_eq!(agent.metrics().value("enforced", &[]), 0.0);
    assert_eq!([parent.read("cgroup.type"), parent.read("cgroup.subtree_control")], ["domain", ""]);
    tenant.kill();
    child.wait_for("cpu.max", "50000 100000");
}
