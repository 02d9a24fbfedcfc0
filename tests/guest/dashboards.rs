//! The dashboards and alert rules, run by Prometheus itself, and the page that lists the metrics.

use std::{collections::BTreeSet, fs, process::Command};

use cgflex_tests::*;
use serde_json::Value;

const DASHBOARDS: [&str; 2] =
    [include_str!("../../dashboards/fleet.json"), include_str!("../../dashboards/group.json")];
const ALERTS: &str = include_str!("../../dashboards/alerts.yml");
const GROUP: &str = "busy";
const BY_NAME: &str = "[[group]]\nname = 'web'\ncontainer.name = 'web'\n";

/// An agent that has something to say in every family of series.
pub fn busy_agent() -> (Agent, [Workload; 2], [Cgroup; 2]) {
    let groups = [GROUP, r"odd\x2dname"].map(Cgroup::create);
    let keys = "cpu.request = 0.1; cpu.limit = 0.2; cpu.credit = '60s'; cpu.burst = '5ms'; \
                memory.request = '8MiB'; memory.high = '60MiB'; memory.limit = '64MiB'; on_conflict = 'lower'";
    let agent =
        Agent::start(&(rule("/", "") + &rule(GROUP, keys) + &rule(r"odd\x2dname", "cpu.limit = 0.1") + BY_NAME));
    groups[0].write("memory.max", "62M");
    agent.wait_for_metric("lowered_by_others", &[], |flag| flag == 1.0);
    let loads = groups.each_ref().map(|group| group.spawn(Load::Spin { threads: 2 }));
    agent.wait_for_metric("cpu_throttled_periods_total", &[("group", GROUP)], |periods| periods > 0.0);
    (agent, loads, groups)
}

/// As Grafana would send it, with one group chosen.
fn filled_in(query: &str) -> String {
    let selector = query.strip_prefix("label_values(").and_then(|rest| rest.rsplit_once(", "));
    let query = selector
        .map_or(query.to_owned(), |(series, label)| format!("count by ({label} ({series}{{}})").replace("}{}", "}"));
    let all = ["$instance", "$namespace", "$pod", "$container"].map(|variable| (variable, ".*"));
    let values = [("$group", GROUP), ("$cgroup", "/busy"), ("$__rate_interval", "1m")];
    values.into_iter().chain(all).fold(query, |query, (variable, value)| query.replace(variable, value))
}

#[test]
fn a_real_prometheus_scrapes_the_agent_and_every_dashboard_query_returns_data() {
    let (agent, _loads, _groups) = busy_agent();
    let prometheus = Prometheus::scraping(&agent);
    let ratio = prometheus.wait_for("cgflex_cpu_limit_cores / cgflex_cpu_request_cores");
    assert_eq!((&ratio[0]["metric"]["cgroup"], &ratio[0]["value"][1]), (&"/busy".into(), &"2".into()));

    for dashboard in DASHBOARDS.map(|json| serde_json::from_str::<Value>(json).unwrap()) {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let variables = list(&dashboard["templating"]["list"]);
        let mut queries: Vec<_> = variables
            .iter()
            .filter(|variable| variable["type"] == "query")
            .map(|variable| variable["query"].clone())
            .collect();
        for panel in list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
            let has_unit =
                panel["fieldConfig"]["defaults"]["unit"].is_string() || panel["options"]["yAxis"]["unit"].is_string();
            assert!(
                has_unit && panel["description"].is_string() && panel["targets"][0].is_object(),
                "{}",
                panel["title"]
            );
            queries.extend(list(&panel["targets"]).iter().map(|target| target["expr"].clone()));
        }
        assert!(queries.len() > 15);
        for query in queries {
            // A count that falls back to zero would hide a misspelled metric.
            let query = filled_in(query.as_str().unwrap());
            prometheus.wait_for(&query);
            if let Some((counted, _)) = query.strip_suffix(" or vector(0)").and_then(|count| count.split_once(" ==")) {
                prometheus.wait_for(&format!("{counted})"));
            }
        }
    }
}

#[test]
fn each_alert_fires_on_its_fault_alone_and_has_a_runbook_entry() {
    require_guest();
    let (cases, directory) = (include_str!("../../dashboards/alerts_test.yml"), tempfile::tempdir().unwrap());
    for (name, text) in [
        ("alerts.yml", ALERTS),
        ("alerts_test.yml", cases),
        ("prometheus.yml", include_str!("../../dashboards/prometheus.yml")),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    for arguments in [["test", "rules", "alerts_test.yml"], ["check", "config", "prometheus.yml"]] {
        let output = Command::new("promtool").args(arguments).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
    let headings = include_str!("../../docs/runbook.md").lines().filter_map(|line| line.strip_prefix("## "));
    let anchors: Vec<_> =
        headings.map(|heading| format!("runbook.md#{}\n", heading.to_lowercase().replace(' ', "-"))).collect();
    for alert in ALERTS.split("- alert: ").skip(1) {
        let name = alert.lines().next().unwrap();
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
        assert!(anchors.iter().any(|anchor| alert.contains(anchor)), "{name} has no runbook entry");
    }
}

#[test]
fn the_metrics_page_and_the_alerts_match_a_real_scrape() {
    let (agent, _loads, _groups) = busy_agent();
    let (response, metrics) = (agent.get("/metrics"), agent.metrics());
    let describe = |line: &str| {
        let (name, kind) = line.strip_prefix("# TYPE cgflex_")?.split_once(' ')?;
        let sample = metrics.all(&if kind == "histogram" { format!("{name}_sum") } else { name.to_owned() }, &[])[0];
        let own: Vec<_> = sample
            .labels
            .keys()
            .filter(|label| !sample.labels.contains_key("cgroup") || !["cgroup", "group"].contains(&label.as_str()))
            .cloned()
            .collect();
        Some(format!("{name}{} {kind}", if own.is_empty() { String::new() } else { format!("{{{}}}", own.join(",")) }))
    };
    let scraped: BTreeSet<_> = response.text().lines().filter_map(describe).collect();
    let rows = include_str!("../../docs/metrics.md").lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        Some(format!(
            "{name} {}",
            rest.split(' ').next().filter(|kind| ["counter", "gauge", "histogram"].contains(kind))?
        ))
    });
    assert_eq!(rows.collect::<BTreeSet<_>>(), scraped);

    let words = ALERTS.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("cgflex_")) {
        assert!(!metrics.all(name, &[]).is_empty(), "an alert uses {name}, which is not exported");
    }
}
