//! A weight that cgflex lowers, and each way in which it comes back.

use cgflex_tests::*;

const HOG: Load = Load::Spin { threads: 4 };
const FULL_WEIGHT: &str = "30";

fn config(hogs_keys: &str) -> String {
    rule("hog", &format!("cpu.request = 0.3; cpu.limit = 1.2; {hogs_keys}")) + &rule("api", "cpu.request = 0.3")
}

#[track_caller]
fn wait_for_demotion(hog: &Cgroup) {
    eventually(PATIENCE, "the hog is idle-class", || hog.weight() == 0);
}

#[test]
fn a_hog_loses_weight_but_no_cpu_and_that_is_no_drift() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    let mut agent = Agent::start(&config(""));
    let mut spinners = hog.spawn(HOG);
    wait_for_demotion(&hog);
    hog.assert_uses(1.2);
    let metrics = agent.metrics();
    assert!(metrics.value("cpu_debt_seconds", &[("group", "hog")]) > 2.0);
    assert!(metrics.value("cpu_weight_changes_total", &[("group", "hog"), ("reason", "debt")]) >= 1.0);
    assert_eq!(metrics.value("cpu_weight", &[("group", "hog")]), 0.0);
    assert_eq!((metrics.sum("drift_total", &[]), metrics.value("enforced", &[("group", "hog")])), (0.0, 1.0));
    let said = cgflex(&["explain", "--config", &agent.config_file(), "hog"]).stdout;
    assert!(said.contains("the weight went from 30 to 0 (debt): it is hungry"), "{said}");

    // systemd does this at a reload.
    hog.write("cpu.idle", 0);
    wait_for_demotion(&hog);

    spinners.kill();
    hog.wait_for("cpu.weight", FULL_WEIGHT);
    let _spinners = hog.spawn(HOG);
    wait_for_demotion(&hog);
    agent.stop();
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], [FULL_WEIGHT, "120000 100000"]);
}

#[test]
fn after_a_kill_the_weight_comes_back_by_a_restart_and_by_restore() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    let original = hog.knobs();
    let mut agent = Agent::start(&config(""));
    let kill_while_demoted = |agent: &mut Agent| {
        let _spinners = hog.spawn(HOG);
        wait_for_demotion(&hog);
        agent.kill();
        assert_eq!(hog.weight(), 0);
    };

    kill_while_demoted(&mut agent);
    agent.restart();
    assert_eq!(hog.read("cpu.weight"), FULL_WEIGHT);
    assert_eq!(agent.metrics().sum("drift_total", &[]), 0.0);

    kill_while_demoted(&mut agent);
    assert_eq!(cgflex(&["restore", "--loans", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], [FULL_WEIGHT, "120000 100000"]);

    agent.restart();
    kill_while_demoted(&mut agent);
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!(hog.knobs(), original);
}

#[test]
fn a_containers_weight_is_lowered_but_stays_its_runtimes_to_write() {
    let path = format!("docker/{}", "ab".repeat(32));
    let [hog, _api] = [&path, "docker/api"].map(Cgroup::create);
    hog.set_quota(0.3);
    hog.write("cpu.weight", 240);
    let mut agent = Agent::start(&(rule(&path, "cpu.request = 'inherit'; cpu.relax = 4") + &rule("docker/api", "")));
    let _spinners = hog.spawn(HOG);
    eventually(PATIENCE, "the weight is lowered", || hog.weight() == 1);
    hog.write("cpu.weight", 600);
    eventually(PATIENCE, "the new weight is lowered", || hog.weight() == 1);
    agent.restart();
    agent.stop();
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], ["600", "30000 100000"]);
}

#[test]
fn a_cgroup_that_its_owner_made_idle_stays_so_and_a_paused_one_takes_a_weight() {
    let [hog, _api] = ["hog", "api"].map(Cgroup::create);
    hog.set_quota(0.3);
    hog.write("cpu.idle", 1);
    let mut agent = Agent::start(&(rule("hog", "cpu.request = 'inherit'; cpu.relax = 4") + &rule("api", "")));
    let mut spinners = hog.spawn(HOG);
    agent.wait_for_metric("cpu_hungry", &[("group", "hog")], |flag| flag == 1.0);
    spinners.kill();
    agent.wait_for_metric("cpu_hungry", &[("group", "hog")], |flag| flag == 0.0);
    assert_eq!((hog.weight(), agent.metrics().value("enforced", &[("group", "hog")])), (0, 1.0));

    hog.write("cpu.idle", 0);
    hog.write("cpu.weight", 70);
    let _spinners = hog.spawn(HOG);
    wait_for_demotion(&hog);
    assert_eq!((agent.command("pause hog").code, hog.weight()), (Some(0), 1));
    assert_eq!(agent.command("resume hog").code, Some(0));
    wait_for_demotion(&hog);
    agent.stop();
    assert_eq!(hog.weight(), 70);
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
