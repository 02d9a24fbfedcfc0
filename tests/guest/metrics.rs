//! What the agent exports, checked against the kernel and by Prometheus itself.

use std::{fs, process::Command};

use cgflex_tests::*;

/// An agent that has something to say in every family of series.
fn busy_agent() -> (Agent, Workload, Cgroup) {
    let group = Cgroup::create(r"odd\x2dname");
    let keys = "cpu.request = 0.1; cpu.limit = 0.2; cpu.credit = '60s'; cpu.burst = '5ms'; memory.limit = '64MiB'";
    let agent = Agent::start(&(rule("/", "") + &rule(r"odd\x2dname", keys)));
    let load = group.spawn(Load::Spin { threads: 1 });
    agent.wait_for_metric("cpu_throttled_periods_total", &[("cgroup", group.path())], |periods| periods > 0.0);
    (agent, load, group)
}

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

#[test]
fn prometheus_scrapes_the_agent_and_answers_a_query() {
    let (agent, _load, group) = busy_agent();
    let (directory, port) = (tempfile::tempdir().unwrap(), http::free_port());
    let job = format!(
        "{{job_name: cgflex, scrape_interval: 1s, static_configs: [{{targets: ['127.0.0.1:{}']}}]}}",
        agent.port()
    );
    fs::write(directory.path().join("prometheus.yml"), format!("scrape_configs: [{job}]\n")).unwrap();
    let mut server = Command::new("prometheus");
    server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&directory);
    let _server = Process::spawn(server.arg(format!("--web.listen-address=127.0.0.1:{port}")));

    let mut answer = serde_json::Value::Null;
    eventually(seconds(90), "Prometheus has the series", || {
        let response = http::get(port, "/api/v1/query?query=cgflex_cpu_limit_cores/cgflex_cpu_request_cores");
        answer = response
            .ok()
            .filter(|r| r.status == 200)
            .map(|r| r.json()["data"]["result"][0].clone())
            .unwrap_or_default();
        !answer.is_null()
    });
    assert_eq!(answer["metric"]["cgroup"], group.path());
    assert_eq!(answer["value"][1], "2");
}
