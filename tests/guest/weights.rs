//! A weight that a recall lowers, and each way in which it comes back.

use cgflex_tests::*;

const HOG: Load = Load::Spin { threads: 4 };
const FULL_WEIGHT: &str = "30";

fn config(hogs_keys: &str) -> String {
    rule("hog", &format!("cpu.request = 0.3; cpu.limit = 1.2; {hogs_keys}")) + &rule("api", "cpu.request = 0.3")
}

fn weight(group: &Cgroup) -> u64 {
    group.read("cpu.weight").parse().unwrap()
}

#[track_caller]
fn wait_for_demotion(hog: &Cgroup, most: u64) {
    eventually(PATIENCE, "the hog's weight is lowered", || weight(hog) <= most);
}

#[test]
fn a_lasting_borrower_loses_weight_but_no_cpu_and_that_is_no_drift() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    let mut agent = Agent::start(&config(""));
    let mut spinners = hog.spawn(HOG);
    wait_for_demotion(&hog, 5);
    hog.assert_uses(1.2);
    let metrics = agent.metrics();
    assert!(metrics.value("cpu_debt_seconds", &[("group", "hog")]) > 2.0);
    assert!(metrics.value("cpu_weight_changes_total", &[("group", "hog"), ("reason", "debt")]) >= 1.0);
    assert_eq!(metrics.value("cpu_weight", &[("group", "hog")]), weight(&hog) as f64);
    assert_eq!((metrics.sum("drift_total", &[]), metrics.value("enforced", &[("group", "hog")])), (0.0, 1.0));
    let said = cgflex(&["explain", "--config", &agent.config_file(), "hog"]).stdout;
    assert!(said.contains("the weight went from 30 to 3 (debt): it has borrowed for"), "{said}");

    hog.write("cpu.weight", 500);
    agent.wait_for_metric("drift_total", &[("group", "hog"), ("knob", "cpu.weight")], |count| count == 1.0);
    wait_for_demotion(&hog, 5);

    spinners.kill();
    hog.wait_for("cpu.weight", FULL_WEIGHT);
    let _spinners = hog.spawn(HOG);
    wait_for_demotion(&hog, 5);
    agent.stop();
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], [FULL_WEIGHT, "30000 100000"]);
}

#[test]
fn after_a_kill_the_weight_comes_back_by_a_restart_and_by_restore() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    let original = hog.knobs();
    let mut agent = Agent::start(&config(""));
    let kill_while_demoted = |agent: &mut Agent| {
        let _spinners = hog.spawn(HOG);
        wait_for_demotion(&hog, 5);
        agent.kill();
        assert!(weight(&hog) < 30);
    };

    kill_while_demoted(&mut agent);
    agent.restart();
    assert_eq!(hog.read("cpu.weight"), FULL_WEIGHT);
    assert_eq!(agent.metrics().sum("drift_total", &[]), 0.0);

    kill_while_demoted(&mut agent);
    assert_eq!(cgflex(&["restore", "--loans", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], [FULL_WEIGHT, "30000 100000"]);

    agent.restart();
    kill_while_demoted(&mut agent);
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!(hog.knobs(), original);
}

#[test]
fn an_owners_weight_is_lowered_only_on_request_and_stays_the_owners() {
    run_first();
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    hog.set_quota(0.3);
    hog.write("cpu.weight", 240);
    let inherit = |keys: &str| {
        rule("hog", &format!("cpu.request = 'inherit'; cpu.relax = 4; {keys}")) + &rule("api", "cpu.request = 0.3")
    };
    let mut agent = Agent::start(&inherit(""));
    let (watch, _spinners) = (hog.watch(), hog.spawn(HOG));
    agent.wait_for_metric("cpu_debt_seconds", &[("group", "hog")], |debt| debt > 4.0);
    assert!(watch.writes_to("cpu.weight").is_empty(), "{:?}", watch.writes());

    agent.reload(&inherit("cpu.demote = true"));
    hog.wait_for("cpu.weight", "20");
    hog.write("cpu.weight", 600);
    hog.wait_for("cpu.weight", "50");
    agent.restart();
    agent.stop();
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], ["600", "30000 100000"]);
}

#[test]
fn a_reload_that_forbids_demotion_returns_the_weight() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    let mut agent = Agent::start(&format!("floor.cpu_weight = 10\n{}", config("")));
    let _spinners = hog.spawn(HOG);
    hog.wait_for("cpu.weight", "10");
    agent.reload(&config("cpu.demote = false"));
    hog.wait_for("cpu.weight", FULL_WEIGHT);
}
