//! The dashboards and alert rules, run by Prometheus itself, and the page that lists the metrics.

use std::{collections::BTreeSet, fs, path::Path, process::Command, time::Duration};

use cgflex_tests::{grafana::filled_in, *};
use serde_json::Value;

const DASHBOARDS: [&str; 2] =
    [include_str!("../../dashboards/fleet.json"), include_str!("../../dashboards/group.json")];
pub const ALERTS: &str = include_str!("../../dashboards/alerts.yml");
const GROUP: &str = r"busy\x2d1.0";
const CGROUPS: [&str; 2] = [r"/system.slice/a\x2db.service", "/system.slice/c(1)+.service"];
/// It takes over a minute to reach 64 MiB, which is near enough to be announced.
pub const LEAK: Load = Load::Leak { bytes: 3 * MIB / 4, interval: Duration::from_secs(1) };

pub fn commits(folder: &Path) -> Load {
    Load::Commits { file: folder.join("log"), arrivals: arrivals::poisson(20.0, 300.0, seed()) }
}

fn flood(folder: &Path) -> Load {
    Load::Stream { file: folder.join("backup"), bytes: 8 * MIB, kind: Stream::DirectWrite, threads: 4 }
}

fn busy_config() -> String {
    let keys = "cpu.request = 0.1; cpu.limit = 0.2; cpu.credit = '60s'; cpu.burst = '5ms'; \
                memory.request = '8MiB'; memory.high = '60MiB'; memory.limit = '64MiB'; on_conflict = 'lower'; \
                io.read_limit = '50M'; io.write_limit = '50M'; tasks.limit = 100";
    let busy = rule(GROUP, keys).replace(&format!("cgroup = '{GROUP}'"), "cgroup = 'system.slice/*'");
    rule("/", "") + &busy + &rule("held", "") + "[[group]]\nname = 'web'\ncontainer.name = 'web'\n"
}

/// An agent that has something to say in every family of series.
pub fn busy_agent() -> (Agent, [Workload; 3], [Cgroup; 4]) {
    let groups = [CGROUPS[0], CGROUPS[1], "held", "system.slice/leaking.service"].map(Cgroup::create);
    // Its owner's limit, above which it gains.
    groups[1].set_quota(0.05);
    let (killed, disk) = (Cgroup::create("system.slice/killed.service"), SlowDisk::new("shared", Speed::SLOW));
    let (folder, agent) = (disk.mount(Filesystem::Ext4), Agent::start(&busy_config()));
    let (leak, _outgrown) = (groups[3].spawn(LEAK), crate::fleet::outgrow_its_limit(&killed));
    agent.wait_for_metric("oom_killed", &[], |flag| flag == 1.0);
    let on_disk = [groups[0].spawn(commits(&folder)), groups[2].spawn(flood(&folder))];
    let harm = [("cgroup", CGROUPS[0]), ("resource", "io"), ("culprit", "/held")];
    agent.wait_for_metric("harm_seconds_total", &harm, |seconds| seconds > 0.0);
    // The counters stay, and so do the limits on the guest's own disk.
    drop((on_disk, disk));
    groups[0].write("memory.max", "62M");
    agent.wait_for_metric("lowered_by_others", &[("cgroup", CGROUPS[0])], |flag| flag == 1.0);
    assert_eq!(agent.command("hold held --cpu 1").code, Some(0));
    let [first, second] = [0, 1].map(|index| groups[index].spawn(Load::Spin { threads: 2 }));
    agent.wait_for_metric("cpu_throttled_periods_total", &[("cgroup", CGROUPS[0])], |periods| periods > 0.0);
    let verdict = [("cgroup", CGROUPS[0]), ("resource", "cpu")];
    agent.wait_for_metric("held_back", &verdict, |wait| wait > 0.0);
    agent.wait_for_metric("memory_left_seconds", &[("cgroup", groups[3].path())], |left| left > 0.0);
    (agent, [first, second, leak], groups)
}

fn queries_of(dashboard: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let variables = list(&dashboard["templating"]["list"]).into_iter().filter(|variable| variable["type"] == "query");
    let mut queries: Vec<_> = variables.map(|variable| variable["query"].clone()).collect();
    // A row that is folded up holds its panels.
    let panels = list(&dashboard["panels"]).into_iter().flat_map(|it| list(&it["panels"]).into_iter().chain([it]));
    for panel in panels.filter(|panel| panel["type"] != "row") {
        let has_unit =
            panel["fieldConfig"]["defaults"]["unit"].is_string() || panel["options"]["yAxis"]["unit"].is_string();
        assert!(has_unit && panel["description"].is_string() && panel["targets"][0].is_object(), "{}", panel["title"]);
        queries.extend(list(&panel["targets"]).iter().map(|target| target["expr"].clone()));
    }
    assert!(queries.len() > 15);
    queries.iter().map(|query| query.as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_real_prometheus_scrapes_the_agent_and_every_dashboard_query_returns_data() {
    let (mut agent, [_spin, _other_spin, leak], [_first, _second, held, leaking]) = busy_agent();
    // Some panels leave out the hungry, and one needs a neighbour that is to blame.
    let (calm, disk) = (Cgroup::create("system.slice/calm.service"), SlowDisk::new("second", Speed::SLOW));
    let folder = disk.mount(Filesystem::Ext4);
    let _on_disk = [calm.spawn(commits(&folder)), held.spawn(flood(&folder))];
    let (prometheus, [fleet, group]) =
        (Prometheus::scraping(&agent), DASHBOARDS.map(|it| serde_json::from_str(it).unwrap()));
    let ratio = prometheus.wait_for("cgflex_cpu_limit_cores / cgflex_cpu_request_cores");
    assert_eq!((&ratio[0]["metric"]["group"], &ratio[0]["value"][1]), (&GROUP.into(), &"2".into()));

    let chosen = |cgroups: &[&'static str]| [("group", vec![GROUP]), ("cgroup", cgroups.to_vec())].into();
    for (dashboard, cgroups) in [(&fleet, &CGROUPS[..]), (&group, &CGROUPS[..1]), (&group, &CGROUPS)] {
        for query in queries_of(dashboard).iter().map(|query| filled_in(query, dashboard, &chosen(cgroups))) {
            prometheus.wait_for(&query);
            // A count that falls back to zero would hide a misspelled metric.
            if let Some((counted, _)) = query.strip_suffix(" or vector(0)").and_then(|count| count.split_once(" ==")) {
                prometheus.wait_for(&format!("{counted})"));
            }
        }
        let found = prometheus.wait_for(&filled_in("cgflex_cpu_weight{cgroup=~\"$cgroup\"}", &group, &chosen(cgroups)));
        assert_eq!(found.len(), cgroups.len());
    }

    // With every cgroup chosen, the other variables must still narrow the panels.
    let query = queries_of(&group).into_iter().find(|query| query.starts_with("cgflex_cpu_weight")).unwrap();
    let of_all = |pod: &[&'static str]| {
        let chosen = [("group", vec![GROUP])].into_iter().chain(pod.iter().map(|pod| ("pod", vec![*pod])));
        filled_in(&query, &group, &chosen.collect())
    };
    prometheus.wait_for(&format!("({}) and on () absent({})", of_all(&[]), of_all(&["another"])));

    agent.reload(&format!("agent.metrics = 'lean'\n{}", busy_config()));
    drop(leak);
    let _leak = leaking.spawn(LEAK);
    // The kernel starts each cgroup's periods at a random offset, so the two busy ones may never meet.
    let _victim = held.spawn(Load::poisson(0.4, seconds(120)));
    prometheus.wait_for("absent_over_time(cgflex_cpu_weight[4s])");
    for query in queries_of(&fleet) {
        prometheus.wait_for(&filled_in(&query.replace("$__rate_interval", "4s"), &fleet, &chosen(&CGROUPS)));
    }
    let (scrape, label) = (agent.get("/metrics"), "cgroup=\"/system.slice/c(1)+.service\"");
    assert!((10..=17).contains(&scrape.text().matches(label).count()), "{}", scrape.text());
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
