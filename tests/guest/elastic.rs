//! Loans, and their recall, on any number of CPUs.

use cgflex_tests::*;

#[test]
fn a_hogs_quota_falls_when_a_neighbour_waits_and_rises_when_it_leaves() {
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    let percent_of_host = |percent: usize| (percent * cpus()) as f64 / 100.0;
    let [request, limit, victims_request, victims_use, fair_share] = [15, 90, 60, 50, 50].map(percent_of_host);
    let config =
        rule("hog", &format!("cpu.request = {request}; cpu.limit = {limit}; cpu.weight = 100; cpu.demote = false"))
            + &rule("victim", &format!("cpu.request = {victims_request}; cpu.weight = 100"));
    let agent = Agent::start(&config);
    let arrivals = arrivals::poisson(victims_use * 200.0, 60.0, seed());
    let mut neighbour = victim.prepare(Load::Service { threads: 2 * cpus(), work: millis(5), arrivals });
    let _spinners = hog.spawn(Load::Spin { threads: 4 * cpus() });
    let whole_loan = format!("{:.0} 100000", limit * 1e5);
    hog.assert_uses(limit);
    hog.wait_for("cpu.max", &whole_loan);

    let watch = hog.watch();
    neighbour.go();
    eventually(PATIENCE, "the hog's quota falls under what its weight gives", || hog.quota() < 0.9 * fair_share);
    agent.wait_for_metric("cpu_quota_cores", &[("cgroup", "/hog")], |cores| cores < 0.9 * fair_share);

    neighbour.kill();
    hog.wait_for("cpu.max", &whole_loan);
    hog.assert_uses(limit);
    let writes = watch.writes_to("cpu.max");
    assert!(writes.len() >= 2, "the watch missed the cut or the raise: {writes:?}");
    for write in writes {
        assert!((request..=limit).contains(&cores_of(&write.value)), "{write:?} is outside the request and the limit");
    }
    assert!(agent.metrics().sum("cpu_quota_changes_total", &[("cgroup", "/hog")]) >= 2.0);
}
