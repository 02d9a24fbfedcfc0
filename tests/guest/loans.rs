//! The finer points of lending: who is recalled, who is blamed, credit, and life without the probe.

use std::process::Command;

use cgflex_tests::*;

const BORROWER: &str = "cpu.request = 0.3; cpu.limit = 1.8; cpu.weight = 100; cpu.demote = false";
const HOG: Load = Load::Spin { threads: 8 };

#[test]
fn tasks_under_no_rule_are_protected_and_only_the_culprit_is_recalled_and_blamed() {
    let [hog, bystander, unnamed] = ["hog", "bystander", "unnamed"].map(Cgroup::create);
    let agent = Agent::start(&(rule("hog", BORROWER) + &rule("bystander", BORROWER)));
    let watch = bystander.watch();
    let _loads = [hog.spawn(HOG), unnamed.spawn(Load::poisson(1.0, seconds(60)))];
    agent.wait_for_metric("cpu_quota_changes_total", &[("group", "hog"), ("reason", "harm")], |count| count > 0.0);
    agent.wait_for_log("tasks that no rule matches waited");
    agent.wait_for_metric("runqueue_delay_inflicted_seconds_total", &[("group", "hog")], |seconds| seconds > 0.05);
    assert_eq!(agent.metrics().value("runqueue_delay_inflicted_seconds_total", &[("group", "bystander")]), 0.0);
    assert!(watch.writes().is_empty(), "{:?}", watch.writes());
}

#[test]
fn waiting_behind_its_own_threads_and_quota_costs_a_borrower_nothing() {
    run_first();
    let hog = Cgroup::create("hog");
    let _agent = Agent::start(&rule("hog", "cpu.request = 0.3; cpu.limit = 1; cpu.weight = 100"));
    // The threads that set these up are ordinary ones, whose waiting would count.
    let (watch, mut spinners) = (hog.watch(), hog.prepare(HOG));
    std::thread::sleep(millis(100));
    spinners.go();
    hog.assert_uses(1.0);
    assert!(watch.is_untuned(), "{:?}", watch.writes());
}

#[test]
fn a_runaway_spends_its_credit_and_earns_it_back_at_rest() {
    let runaway = Cgroup::create("runaway");
    let agent =
        Agent::start(&rule("runaway", "cpu.request = 0.5; cpu.limit = 1.8; cpu.weight = 100; cpu.credit = '1.5s'"));
    let mut spinners = runaway.spawn(HOG);
    agent.wait_for_metric("cpu_quota_changes_total", &[("reason", "credit_spent")], |count| count > 0.0);
    runaway.assert_uses(0.5);
    assert!(agent.metrics().value("cpu_credit_seconds", &[]) < 0.5);
    assert!((0.8..2.2).contains(&agent.metrics().value("cpu_borrowed_seconds_total", &[])));
    spinners.kill();
    runaway.wait_for("cpu.max", "180000 100000");
}

#[test]
fn throttling_by_an_ancestor_is_reported_as_such() {
    let [child, parent] = [Cgroup::create("parent/child"), Cgroup::at("parent")];
    parent.set_quota(0.3);
    let agent = Agent::start(&rule("parent/child", BORROWER));
    let _spinners = child.spawn(HOG);
    agent.wait_for_metric("cpu_throttled_by_ancestor", &[], |flag| flag == 1.0);
    parent.write("cpu.max", "max");
    agent.wait_for_metric("cpu_throttled_by_ancestor", &[], |flag| flag == 0.0);
}

#[test]
fn without_leave_to_load_the_probe_limits_hold_and_tuning_goes_on() {
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    let mut unprivileged = Command::new("cgflex");
    drop_capabilities(&mut unprivileged);
    let agent =
        Launch::by(unprivileged).config(&rule("hog", "cpu.request = 0.3; cpu.limit = 1.2; cpu.weight = 100")).start();
    assert!(agent.log().contains("without CAP_BPF and CAP_PERFMON"), "{}", agent.log());
    let metrics = agent.metrics();
    assert_eq!((metrics.value("probe_up", &[]), metrics.all("runqueue_wait_seconds_sum", &[]).len()), (0.0, 0));

    let _spinners = hog.spawn(HOG);
    hog.wait_for("cpu.max", "120000 100000");
    let mut neighbour = victim.spawn(Load::poisson(1.0, seconds(60)));
    hog.wait_for("cpu.max", "30000 100000");
    neighbour.kill();
    hog.wait_for("cpu.max", "120000 100000");
}

#[test]
fn the_hungry_are_demoted_in_proportion_and_still_share_the_host_by_weight() {
    run_first();
    let (groups, _modest) = (["120", "240", "360"].map(Cgroup::create), Cgroup::create("modest"));
    let rules = ["120", "240", "360"]
        .map(|weight| rule(weight, &format!("cpu.request = 0.1; cpu.limit = 1.8; cpu.weight = {weight}")));
    let mut loads = groups.each_ref().map(|group| group.prepare(Load::Spin { threads: 4 }));
    let _agent = Agent::start(&(rules.concat() + &rule("modest", "cpu.request = 0.3")));
    loads.iter_mut().for_each(Workload::go);
    let weights = || groups.each_ref().map(|group| group.read("cpu.weight"));
    assert!(within(PATIENCE, || weights() == ["1", "2", "3"]), "{:?}", weights());
    for (index, group) in groups.iter().enumerate() {
        group.assert_gets_by_weight(cpus() as f64 * (index + 1) as f64 / 6.0);
    }
    assert_eq!(weights(), ["1", "2", "3"]);
    assert_eq!(groups.each_ref().map(Cgroup::quota), [1.8; 3]);
}

/// The kernel shares by weight on its own, so this goes by the quotas.
#[test]
fn what_a_victim_leaves_is_lent_by_weight() {
    run_first();
    let [light, heavy, victim] = ["light", "heavy", "victim"].map(Cgroup::create);
    let borrower = |name, weight| {
        rule(name, &format!("cpu.request = 0.05; cpu.limit = 1.8; cpu.weight = {weight}; cpu.demote = false"))
    };
    let agent = Agent::start(&(borrower("light", 100) + &borrower("heavy", 300) + &rule("victim", "")));
    // It starts gently, since one that has a backlog from its first request on looks hungry.
    let arrivals = arrivals::in_phases(&[(10.0, 1.0), (160.0, 60.0)], seed());
    let mut neighbour = victim.prepare(Load::Service { threads: 4, work: millis(5), arrivals });
    let watches = [&light, &heavy].map(Cgroup::watch);
    let _spinners = [&light, &heavy].map(|group| group.spawn(Load::Spin { threads: 4 }));
    for group in ["light", "heavy"] {
        agent.wait_for_metric("cpu_hungry", &[("group", group)], |flag| flag == 1.0);
    }
    neighbour.go();
    let [light, heavy] = watches.each_ref().map(|watch| {
        eventually(PATIENCE, "the loan is cut, and grows again", || watch.writes_to("cpu.max").len() > 1);
        cores_of(&watch.writes_to("cpu.max")[1].value) - 0.05
    });
    assert!((0.7..=0.8).contains(&(heavy / (light + heavy))), "{}", agent.log());
}

/// The scheduler can settle on giving each group a CPU of its own. Pinning stages that here.
#[test]
fn threads_crowded_onto_one_cpu_blame_who_has_the_other_unless_they_are_pinned() {
    let [hog, victim, visitor] = ["hog", "victim", "visitor"].map(Cgroup::create);
    let agent = Agent::start(
        &(rule("hog", "cpu.weight = 10000") + &rule("victim", "") + &rule("visitor", "cpu.weight = 10000")),
    );
    let (mut spinner, mut crowd) = (hog.prepare(Load::Spin { threads: 1 }), victim.prepare(Load::Spin { threads: 3 }));
    spinner.pin(0b01);
    crowd.pin(0b10);
    spinner.go();
    crowd.go();
    let contention = [("group", "victim"), ("cause", "contention")];
    agent.wait_for_metric("runqueue_wait_seconds_sum", &contention, |waited| waited > 4.0);
    let behind_hog = || {
        let culprits = agent.get("/api/v1/status").json()["cgroups"][1]["recent"]["delayed_by"].clone();
        let hog = culprits.as_array().unwrap().iter().find(|culprit| culprit["cgroup"] == "/hog");
        hog.map_or(0.0, |hog| hog["wait"].as_f64().unwrap())
    };
    assert!(behind_hog() < 0.05, "{}", behind_hog());

    // The hog's weight keeps them off its CPU now.
    crowd.pin(0b11);
    eventually(PATIENCE, "the hog is blamed", || behind_hog() > 0.5);

    // It is blamed too if it never holds that CPU for long at a time.
    let mut visits = visitor.prepare(Load::Pulse { threads: 1, on: millis(1), off: millis(4) });
    visits.pin(0b01);
    visits.go();
    let suffered = || agent.metrics().value("runqueue_delay_suffered_seconds_total", &[("group", "victim")]);
    std::thread::sleep(seconds(1));
    let before = suffered();
    std::thread::sleep(seconds(3));
    assert!(suffered() - before > 1.5, "{before} and then {}", suffered());
}
