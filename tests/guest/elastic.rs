//! Loans, and their recall.

use cgflex_tests::*;

#[test]
fn a_hogs_quota_falls_when_a_neighbour_waits_and_rises_when_it_leaves() {
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    // The limit leaves room for the agent and the test, which cost much under emulation.
    let config = rule("hog", "cpu.request = 0.3; cpu.limit = 1.5; cpu.weight = 100; cpu.demote = false")
        + &rule("victim", "cpu.request = 1.2; cpu.weight = 100")
        + PATIENT_TUNING;
    let agent = Agent::start(&config);
    let mut neighbour = victim.prepare(Load::poisson(1.0, seconds(60)));
    let _spinners = hog.spawn(Load::Spin { threads: 8 });
    hog.assert_uses(1.5);
    hog.wait_for("cpu.max", "150000 100000");

    let watch = hog.watch();
    neighbour.go();
    // Unrestrained, equal weights would give the hog one core.
    eventually(PATIENCE, "the hog's quota falls under its fair share", || hog.quota() < 0.9);
    agent.wait_for_metric("cpu_quota_cores", &[("cgroup", "/hog")], |cores| cores < 0.9);

    neighbour.kill();
    hog.wait_for("cpu.max", "150000 100000");
    hog.assert_uses(1.5);
    let writes = watch.writes_to("cpu.max");
    assert!(writes.len() >= 2, "the watch missed the cut or the raise: {writes:?}");
    for write in writes {
        let quota: u64 = write.value.split(' ').next().unwrap().parse().unwrap();
        assert!((30_000..=150_000).contains(&quota), "{write:?} is outside the request and the limit");
    }
    assert!(agent.metrics().sum("cpu_quota_changes_total", &[("cgroup", "/hog")]) >= 2.0);
}
