//! Who gives way to whom on a shared host, and that each gets its request wherever it sits.

use cgflex_tests::*;

const ELASTIC: &str = "cpu.request = 0.3; cpu.limit = 1.8";
const HOG: Load = Load::Spin { threads: 8 };

fn wait_for_hunger(agent: &Agent, group: &str) {
    agent.wait_for_metric("cpu_hungry", &[("group", group)], |flag| flag == 1.0);
}

/// One measurement, over a span in which the promise must hold.
#[track_caller]
fn assert_gets_its_request(group: &Cgroup, request: f64) {
    let used = group.cores_over(seconds(4));
    assert!(used >= 0.9 * request, "{} used {used:.3} of its {request}", group.path());
}

#[test]
fn a_burst_beside_a_hog_keeps_its_loan_and_takes_more_than_its_weight_gives() {
    let [hog, api] = ["hog", "api"].map(Cgroup::create);
    let agent = Agent::start(&(rule("hog", ELASTIC) + &rule("api", ELASTIC)));
    let (mut burst, _spinners) = (api.prepare(Load::poisson(1.5, seconds(60))), hog.spawn(HOG));
    wait_for_hunger(&agent, "hog");
    burst.go();
    let watch = api.watch();
    let used = api.cores_over(millis(1500));
    burst.kill();
    assert!(used > 1.3, "equal weights would give it one core, and it used {used:.2}");
    assert!(watch.writes().is_empty(), "{:?}", watch.writes());
    hog.wait_for("cpu.max", "180000 100000");
    hog.assert_uses(1.8);
}

#[test]
fn a_hog_with_no_rule_gets_nobody_recalled() {
    let [unnamed, batch, _api] = ["unnamed", "batch", "api"].map(Cgroup::create);
    let agent = Agent::start(&(rule("batch", &format!("{ELASTIC}; cpu.weight = 100")) + &rule("api", ELASTIC)));
    let _rival = unnamed.spawn(HOG);
    std::thread::sleep(seconds(3));
    let (watch, _spinners) = (batch.watch(), batch.spawn(HOG));
    wait_for_hunger(&agent, "batch");
    holds_for(seconds(3), "the two share by weight", || watch.is_untuned());
}

#[test]
fn priority_ranks_before_habit_and_takes_no_request() {
    let [high, low] = ["high", "low"].map(Cgroup::create);
    let rules = rule("high", &format!("{ELASTIC}; cpu.priority = 1")) + &rule("low", ELASTIC);
    let agent = Agent::start(&rules);
    let _spinners = high.spawn(HOG);
    wait_for_hunger(&agent, "high");
    let (watch, _newcomer) = (high.watch(), low.spawn(HOG));
    // Until the newcomer runs, the other has the host anyway.
    eventually(PATIENCE, "the newcomer borrows", || low.cpu_seconds() > 1.0);
    assert_steady("the higher priority gets most of the host", 1.4..=f64::INFINITY, || high.cores_over(seconds(1)));
    assert_gets_its_request(&low, 0.3);
    assert!(watch.writes().is_empty(), "{:?}", watch.writes());
}

#[test]
fn a_borrower_under_another_parent_is_recalled_to_deliver_a_request() {
    let [db, job] = ["apps/shop/db", "jobs/one"].map(Cgroup::create);
    let agent = Agent::start(&(rule("apps/shop/db", "cpu.request = 1.5") + &rule("jobs/one", ELASTIC)));
    let parents = ["apps", "apps/shop", "jobs"].map(Cgroup::at);
    let watches = parents.each_ref().map(Cgroup::watch);
    let _loads = [job.spawn(HOG), db.spawn(HOG)];
    eventually(PATIENCE, "the job's quota is cut", || job.quota() < 0.6);
    assert_gets_its_request(&db, 1.5);
    assert!(watches.iter().all(|watch| watch.writes().is_empty()), "their weights are not cgflex's");
    let status = agent.get("/api/v1/status").json();
    assert_eq!(status["cgroups"][0]["cgroup"], db.path());
    assert_eq!(status.pointer("/cgroups/0/cpu/share_capped_by"), Some(&serde_json::Value::Null));
}

fn db_beside_a_job_with_no_limit(keys: &str) -> String {
    rule("apps/db", &format!("cpu.request = 1.5; {keys}"))
        + &rule("jobs/one", &format!("cpu.request = 0.3; cpu.mode = 'shared'; {keys}"))
}

#[test]
fn a_parent_that_cgflex_created_gets_the_weight_of_its_childrens_requests() {
    let [db, job, apps, jobs] = ["apps/db", "jobs/one", "apps", "jobs"].map(Cgroup::at);
    let _agent = Agent::start(&db_beside_a_job_with_no_limit("create = true"));
    apps.wait_for("cpu.weight", "150");
    jobs.wait_for("cpu.weight", "30");
    let _loads = [job.spawn(HOG), db.spawn(HOG)];
    assert_gets_its_request(&db, 1.5);
}

#[test]
fn where_no_recall_can_help_the_ancestor_is_named_and_the_advice_works() {
    let [db, job] = ["apps/db", "jobs/one"].map(Cgroup::create);
    let config = db_beside_a_job_with_no_limit("");
    let mut agent = Agent::start(&config);
    let _loads = [job.spawn(HOG), db.spawn(HOG)];
    let cap = |agent: &Agent| {
        let status = agent.get("/api/v1/status").json();
        let mut cgroups = status["cgroups"].as_array().unwrap().iter();
        cgroups.find(|it| it["cgroup"] == "/apps/db").unwrap()["cpu"]["share_capped_by"].as_str().map(str::to_owned)
    };
    eventually(PATIENCE, "the status names the parent", || cap(&agent).as_deref() == Some("/apps"));
    for command in [&["explain", "apps/db"][..], &["status"]] {
        let said = cgflex(&[command, &["--config", &agent.config_file()]].concat()).stdout;
        assert!(said.contains("give /apps cpu.weight = 300"), "{said}");
    }
    assert!(db.cores_over(seconds(1)) < 1.2);

    agent.reload(&(config + &rule("apps", "cpu.weight = 300")));
    eventually(PATIENCE, "the warning goes", || cap(&agent).is_none());
    assert_gets_its_request(&db, 1.5);
}

#[test]
fn a_sibling_that_uses_up_a_parents_quota_is_recalled() {
    let [hog, web] = ["team/hog", "team/web"].map(Cgroup::create);
    let team = Cgroup::at("team");
    team.set_quota(0.9);
    let config = rule("team/hog", "cpu.request = 0.1; cpu.limit = 1.8") + &rule("team/web", "cpu.request = 0.6");
    let agent = Agent::start(&config);
    // One thread leaves a CPU free, so nobody waits behind it.
    let _spinner = hog.spawn(Load::Spin { threads: 1 });
    wait_for_hunger(&agent, "team/hog");
    assert_eq!(hog.quota(), 1.8);
    let mut service = web.spawn(Load::poisson(0.4, seconds(60)));
    eventually(PATIENCE, "the hog leaves room in the parent", || hog.quota() < 0.6);
    agent.wait_for_log("/team/web waited");
    service.kill();
    hog.wait_for("cpu.max", "180000 100000");
}

#[test]
fn a_loan_returns_no_sooner_than_the_tuning_says() {
    run_first();
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    let rules = rule("hog", &format!("{ELASTIC}; cpu.weight = 300; cpu.demote = false"))
        + &rule("victim", "cpu.request = 1.2; cpu.weight = 100");
    let agent = Agent::start(&format!("tuning.return_after = '4s'\n{rules}"));
    let (mut neighbour, _spinners) = (victim.prepare(Load::poisson(1.0, seconds(60))), hog.spawn(HOG));
    let watch = hog.watch();
    wait_for_hunger(&agent, "hog");
    neighbour.go();
    eventually(PATIENCE, "the hog is recalled", || hog.quota() < 1.0);
    neighbour.kill();
    hog.wait_for("cpu.max", "180000 100000");
    eventually(PATIENCE, "the return is seen", || {
        watch.writes_to("cpu.max").last().is_some_and(|it| cores_of(&it.value) == 1.8)
    });
    let writes = watch.writes_to("cpu.max");
    let around_first_raise = writes.windows(2).find(|pair| cores_of(&pair[1].value) > cores_of(&pair[0].value));
    assert!(around_first_raise.is_some_and(|pair| pair[1].at - pair[0].at >= millis(3900)), "{writes:?}");
}
