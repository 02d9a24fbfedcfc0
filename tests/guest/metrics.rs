//! What the agent exports, checked against the kernel and by Prometheus itself.

use std::{fs, process::Command};

use cgflex_tests::*;

use crate::dashboards::busy_agent;

#[test]
fn counters_agree_with_cpu_stat() {
    let group = Cgroup::create("counted");
    let agent = Agent::start(&rule("counted", "cpu.limit = 0.3; cpu.burst = '20ms'"));
    let mut load = group.spawn(Load::Pulse { threads: 2, on: millis(300), off: millis(300) });
    eventually(PATIENCE, "it bursts and is throttled", || {
        group.cpu_stat("nr_throttled") >= 5 && group.cpu_stat("nr_bursts") > 0
    });
    load.kill();

    for (name, key, unit) in [
        ("cpu_usage_seconds_total", "usage_usec", 1e6),
        ("cpu_periods_total", "nr_periods", 1.0),
        ("cpu_throttled_periods_total", "nr_throttled", 1.0),
        ("cpu_throttled_seconds_total", "throttled_usec", 1e6),
        ("cpu_bursts_total", "nr_bursts", 1.0),
        ("cpu_burst_seconds_total", "burst_usec", 1e6),
    ] {
        let labels = [("group", "counted"), ("cgroup", "/counted")];
        agent.wait_for_metric(name, &labels, |value| (value * unit).round() as u64 == group.cpu_stat(key));
    }
}

#[test]
fn promtool_finds_nothing_wrong() {
    let (agent, _load, _group) = busy_agent();
    assert_promtool_accepts(&agent);
}

pub fn assert_promtool_accepts(agent: &Agent) {
    fs::write("/tmp/metrics.txt", agent.get("/metrics").body).unwrap();
    let mut check = Command::new("promtool");
    let output = check.args(["check", "metrics"]).stdin(fs::File::open("/tmp/metrics.txt").unwrap()).output().unwrap();
    let findings = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && findings.trim().is_empty(), "{}: {findings}", output.status);
}
