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
fn the_host_never_shows_less_use_than_a_cgroup_in_it() {
    let (group, agent) = (Cgroup::create("pulsing"), Agent::start(&(rule("/", "") + &rule("pulsing", ""))));
    let _load = group.spawn(Load::Pulse { threads: 2, on: millis(1300), off: millis(900) });
    let mut most = 0.0;
    holds_for(seconds(5), "the whole is no less than its part", || {
        let status: serde_json::Value = serde_json::from_slice(&agent.get("/api/v1/status").body).unwrap();
        let [host, part] = [0, 1].map(|index| status["cgroups"][index]["recent"]["cpu_cores"].as_f64().unwrap());
        most = part.max(most);
        host >= 0.98 * part
    });
    assert!(most > 0.5);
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
