//! Every alert, fired by a real fault through a real Prometheus.

use std::{collections::BTreeSet, process::Command};

use cgflex_tests::{
    pods::{MockApi, Pod},
    *,
};

use crate::{
    dashboards::{ALERTS, LEAK, commits},
    fleet::{outgrow_its_limit, start_pod},
};

/// The shipped rules, with seconds for their minutes.
fn hastened() -> String {
    let line = |line: &str| match line.split_once("for: ") {
        Some((indent, _)) if indent.trim().is_empty() => format!("{indent}for: 1s\n"),
        _ => line.replace("[2m]", "[4s]").replace("[5m]", "[6s]").replace("[10m]", "[100s]") + "\n",
    };
    ALERTS.lines().map(line).collect()
}

fn faulty_rules(limit_of_full: &str) -> String {
    let rules = [
        rule("throttled", "cpu.limit = 0.05"),
        rule("victim", "cpu.weight = 1"),
        rule("hog", "cpu.weight = 10"),
        rule(
            "spent",
            "cpu.request = 0.05; cpu.limit = 0.5; cpu.credit = '200ms'; cpu.demote = false; cpu.weight = 100",
        ),
        rule("stalled", "memory.high = '8MiB'; memory.swap = 0"),
        rule("killed", "memory.limit = '8MiB'; memory.swap = 0"),
        rule("full", &format!("memory.limit = '{limit_of_full}'; memory.swap = 0")),
        rule("fought", "cpu.weight = 40"),
        rule("paused", ""),
        rule("leaking", "memory.limit = '64MiB'"),
        rule("thrashing", "memory.limit = '16MiB'"),
        rule("committing", ""),
    ];
    rules.concat() + "[[group]]\nname = 'web'\ncontainer.name = 'web'\n"
}

#[test]
fn every_alert_fires_on_real_series_whether_they_are_full_or_lean() {
    let [throttled, victim, hog, spent, stalled, killed, full, fought, _paused] =
        ["throttled", "victim", "hog", "spent", "stalled", "killed", "full", "fought", "paused"].map(Cgroup::create);
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [leaking, thrashing, committing] = ["leaking", "thrashing", "committing"].map(Cgroup::create);
    let scan = Load::Stream { file: folder.join("table"), bytes: 48 * MIB, kind: Stream::CachedRead, threads: 4 };
    let mut on_disk = [thrashing.prepare(scan), committing.prepare(commits(&folder))];
    let _unknown_container = Cgroup::create(&format!("docker/{}", "ab".repeat(32)));
    let api = MockApi::start();
    let tenant = start_pod(&api, Pod::new("tenant", 0.01, Some(0.05)));
    let mut agent = Agent::start(&(faulty_rules("64MiB") + &api.section()));
    let mut unprivileged = Command::new("cgflex");
    drop_capabilities(&mut unprivileged);
    let mut blind = Launch::by(unprivileged).config("group = []").start();
    blind.reload("nonsense");
    let prometheus = Prometheus::with_rules(&[agent.port(), blind.port(), http::free_port()], &hastened());
    prometheus.wait_for("cgflex_group_oom_kills_total");

    let mut holder = full.spawn(Load::Hold { bytes: 24 * MIB });
    holder.wait_until_holding();
    assert_eq!(agent.command("pause paused").code, Some(0));
    let _service = victim.spawn(Load::poisson(0.05, seconds(300)));
    // It shows its habit before anything crowds it.
    std::thread::sleep(seconds(3));
    let _spinners = [(&throttled, 2), (&hog, 4), (&spent, 1)].map(|(it, threads)| it.spawn(Load::Spin { threads }));
    let _leaks = [&stalled, &killed].map(|group| group.spawn(Load::Leak { bytes: 16 * MIB, interval: seconds(1) }));
    outgrow_its_limit(&tenant.containers[0]).wait();
    let _tenant = tenant.containers[0].spawn(Load::Spin { threads: 2 });
    Workload::go_together(on_disk.iter_mut().collect());
    let fight = format!("while :; do echo 900 >{}/cpu.weight; sleep 0.2; done", fought.directory().display());
    let _other_writer = Process::spawn(Command::new("sh").args(["-c", &fight]));

    let expected = [
        ("CgflexMemoryLeak", "cgroup='/leaking'"),
        ("CgflexThrashing", "cgroup='/thrashing'"),
        ("CgflexDiskContention", "cgroup='/committing'"),
        ("CgflexThrottled", "cgroup='/throttled'"),
        ("CgflexNoisyNeighbour", "cgroup='/victim'"),
        ("CgflexCulprit", "cgroup='/victim', culprit='/hog'"),
        ("CgflexCreditSpent", "cgroup='/spent'"),
        ("CgflexMemoryHighStall", "cgroup='/stalled'"),
        ("CgflexOomKill", "group='killed'"),
        ("CgflexPodOomKill", "namespace='shop', pod='tenant', severity='warning'"),
        ("CgflexThrottled", "namespace='shop', pod='tenant', name='shop/tenant/main'"),
        ("CgflexUnenforced", "cgroup='/full'"),
        ("CgflexContested", "cgroup='/fought'"),
        ("CgflexOverrideLeftOn", "cgroup='/paused', kind='pause'"),
        ("CgflexReloadFailed", ""),
        ("CgflexProbeDown", ""),
        ("CgflexSourceDown", "source='docker'"),
        ("CgflexDown", ""),
    ];
    let shipped = ALERTS.split("- alert: ").skip(1).filter_map(|alert| alert.lines().next());
    assert_eq!(BTreeSet::from_iter(shipped), expected.map(|(name, _)| name).into());
    for (detail, has_settled) in [("full", "cgflex_cpu_weight"), ("lean", "absent_over_time(cgflex_cpu_weight[8s])")] {
        agent.reload(&format!("agent.metrics = '{detail}'\n{}{}", faulty_rules("8MiB"), api.section()));
        let _leak = leaking.spawn(LEAK);
        prometheus.wait_for(has_settled);
        for (name, labels) in expected {
            prometheus.wait_for(&format!("ALERTS{{alertstate='firing', alertname='{name}', {labels}}}"));
        }
        prometheus.wait_for("absent(ALERTS{alertname='CgflexOomKill', group!='killed'})");
        prometheus.wait_for("cgflex_cpu_hungry{cgroup='/hog'} == 1 and on () absent(ALERTS{cgroup='/hog'})");
    }
}
