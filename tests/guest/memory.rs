//! Memory limits.

use std::os::unix::process::ExitStatusExt;

use cgflex_tests::*;

#[test]
fn only_the_process_that_passes_its_limit_is_killed() {
    let [modest, greedy] = ["oom/modest", "oom/greedy"].map(Cgroup::create_bare);
    let agent = Agent::start(&rule("oom/*", "memory.limit = '32MiB'; memory.swap = 0"));
    let mut under = modest.spawn(Load::Hold { bytes: 16 * MIB });
    under.wait_until_holding();
    let mut over = greedy.spawn(Load::Hold { bytes: 64 * MIB });

    assert_eq!(over.wait().signal(), Some(Signal::SIGKILL as i32));
    agent.wait_for_metric("memory_events_total", &[("cgroup", greedy.path()), ("event", "oom_kill")], |n| n == 1.0);
    agent.wait_for_metric("memory_usage_bytes", &[("cgroup", modest.path())], |bytes| bytes >= (16 * MIB) as f64);
    let metrics = agent.metrics();
    assert_eq!(metrics.value("memory_events_total", &[("cgroup", modest.path()), ("event", "oom_kill")]), 0.0);
    assert_eq!(metrics.value("memory_limit_bytes", &[("cgroup", modest.path())]), (32 * MIB) as f64);
    assert!(under.is_running());
}

#[test]
fn every_memory_key_reaches_its_knob() {
    let group = Cgroup::at("sized");
    let keys = "create = true; memory.min = '8MiB'; memory.request = '16MiB'; memory.high = '48MiB'; \
                memory.limit = '64MiB'; memory.swap = 0; memory.oom_group = true";
    let _agent = Agent::start(&rule("sized", keys));
    for (knob, mib) in [("min", 8), ("low", 16), ("high", 48), ("max", 64), ("swap.max", 0)] {
        group.wait_for(&format!("memory.{knob}"), &(mib * MIB).to_string());
    }
    group.wait_for("memory.oom.group", "1");
}

#[test]
fn a_kill_is_counted_for_its_rule_although_the_cgroup_dies_with_it() {
    let [_anchor, calm] = ["jobs/anchor", "jobs/calm"].map(Cgroup::create);
    let limited = "memory.limit = '16MiB'; memory.swap = 0";
    let agent = Agent::start(&(rule("jobs/calm", "") + &rule("jobs/*", limited) + &rule("top-*", limited)));
    let counts = || {
        let metrics = agent.metrics();
        let of_rule = |name| metrics.value("group_oom_kills_total", &[("group", name)]);
        [of_rule("jobs/calm"), of_rule("jobs/*"), of_rule("top-*"), metrics.value("host_oom_kills_total", &[])]
    };
    assert_eq!(counts(), [0.0; 4]);
    let mut calm = Some(calm);
    for (path, outlives_it) in [("jobs/a", false), ("jobs/a", false), ("top-b", false), ("jobs/c", true)] {
        let group = Cgroup::create(path);
        group.wait_for("memory.max", "16777216");
        let (before, _) = (counts()[3], group.spawn(Load::Hold { bytes: 64 * MIB }).wait());
        // A sibling that ends well at the same moment is no suspect.
        let _kept = (drop(calm.take()), Some(group).filter(|_| outlives_it));
        eventually(PATIENCE, "the kill is counted", || counts()[3] == before + 1.0);
    }
    holds_for(millis(2500), "each is counted once", || counts() == [0.0, 3.0, 1.0, 4.0]);
}
