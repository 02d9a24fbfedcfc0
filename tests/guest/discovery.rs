//! Finding and making cgroups, and carrying on when one of them cannot be limited.

use cgflex_tests::*;

#[test]
fn cgroups_that_appear_later_are_limited() {
    let config = rule("late/exact", "cpu.limit = 0.2") + &rule("late/**/job-*", "cpu.limit = 0.3");
    let _agent = Agent::start(&config);
    let [other, exact, deep] = ["late/other", "late/exact", "late/a/b/job-1"].map(Cgroup::create_bare);
    exact.wait_for("cpu.max", "20000 100000");
    deep.wait_for("cpu.max", "30000 100000");
    assert_eq!(other.read("cpu.max"), "max 100000");
}

#[test]
fn a_cgroup_made_again_is_limited_again() {
    let first = Cgroup::create("again");
    let _agent = Agent::start(&rule("again", "cpu.limit = 0.2"));
    first.wait_for("cpu.max", "20000 100000");
    drop(first);
    Cgroup::create("again").wait_for("cpu.max", "20000 100000");
}

#[test]
fn a_cgroup_is_created_only_if_its_rule_asks() {
    let [made, unmade] = ["made/with/parents", "unmade"].map(Cgroup::at);
    let config = rule("made/with/parents", "create = true; cpu.limit = 0.2") + &rule("unmade", "cpu.limit = 0.2");
    let _agent = Agent::start(&config);
    assert_eq!(made.read("cpu.max"), "20000 100000");
    assert!(!unmade.exists());
}

#[test]
fn one_groups_failure_is_reported_and_stops_no_other() {
    // The kernel gives no memory controller to the children of a cgroup that holds processes.
    let [earlier, busy, later] = ["earlier", "busy", "later"].map(Cgroup::create);
    let _occupant = busy.spawn(Load::Idle);
    let child = Cgroup::create_bare("busy/child");
    let config = ["earlier", "busy/child", "later"].map(|path| rule(path, "memory.limit = '32MiB'")).concat();
    let agent = Agent::start(&config);

    for group in [&earlier, &later] {
        group.wait_for("memory.max", &(32 * MIB).to_string());
    }
    assert!(child.try_read("memory.max").is_err());
    eventually(PATIENCE, "a warning or an error names the group", || {
        let is_complaint = |line: &str| ["WARN", "ERROR"].iter().any(|level| line.contains(level));
        agent.log().lines().any(|line| line.contains("busy/child") && is_complaint(line))
    });
    assert_eq!(agent.get("/healthz").status, 200);
}
