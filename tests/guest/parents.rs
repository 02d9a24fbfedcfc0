//! `protect` and `host.manage_parents`, which move the weights of cgroups that no rule limits.

use cgflex_tests::*;

const ELASTIC: &str = "cpu.request = 0.2; cpu.limit = 1.8";
const HOG: Load = Load::Spin { threads: 4 };

fn weights(groups: &[&Cgroup]) -> Vec<u64> {
    groups.iter().map(|group| group.weight()).collect()
}

#[test]
fn a_managed_parent_gives_way_for_its_hog_but_keeps_an_innocent_neighbours_share() {
    let [api, hog, innocent] = ["system.slice/api", "user.slice/hog", "user.slice/innocent"].map(Cgroup::create);
    let [system, user] = ["system.slice", "user.slice"].map(Cgroup::at);
    user.write("cpu.weight", 120);
    let rules = rule("system.slice/api", ELASTIC) + &rule("user.slice/hog", ELASTIC);
    let mut agent = Agent::start(&format!("host.manage_parents = true\n{rules}"));
    let _loads = [hog.spawn(HOG), api.spawn(Load::poisson(0.6, seconds(60)))];
    eventually(PATIENCE, "the slice is idle-class", || user.weight() == 0);
    assert!(hog.cores_over(seconds(2)) > 1.15 && hog.quota() == 1.8, "{}", agent.log());
    assert!(agent.log().contains("for /user.slice/hog: "), "{}", agent.log());

    // No rule names it. It has 100 of the slice's 120 parts of weight.
    let mut neighbour = innocent.spawn(Load::poisson(0.3, seconds(60)));
    let has_its_share = within(PATIENCE, || user.weight() >= 100 && hog.weight() < 20);
    assert!(has_its_share && system.weight() == 100, "{}", agent.log());

    neighbour.kill();
    eventually(PATIENCE, "the slice is idle-class again", || user.weight() == 0);
    agent.kill();
    assert_eq!(agent.command("restore --loans").code, Some(0));
    assert_eq!(weights(&[&user, &hog]), [120, 20]);
}

#[test]
fn whoever_hurts_protected_work_gives_way_and_gets_everything_back() {
    let paths = [
        "system.slice/db.service",
        "system.slice/batch.service",
        "system.slice/ssh.service",
        "user.slice/user-1.slice/job",
    ];
    let [db, batch, ssh, job] = paths.map(Cgroup::create);
    let [system, user] = ["system.slice", "user.slice"].map(Cgroup::at);
    batch.write("cpu.weight", 300);
    let everyone = [&db, &batch, &ssh, &job, &system, &user];
    let (originals, untouched) = (everyone.map(Cgroup::knobs), ssh.watch());
    let mut agent = Agent::start(&rule("system.slice/db.service", "protect = true"));
    let mut surge = db.prepare(Load::poisson(1.2, seconds(60)));
    let _hogs = [batch.spawn(HOG), job.spawn(HOG)];
    eventually(PATIENCE, "the database comes first", || db.weight() > 1000);
    holds_for(seconds(2), "nobody gives way to a database at rest", || weights(&[&batch, &user]) == [300, 100]);

    surge.go();
    let late = Cgroup::create("system.slice/tomorrow.scope");
    let _late = [late.spawn(HOG), ssh.spawn(Load::Pulse { threads: 1, on: millis(20), off: millis(200) })];
    let gave_way = within(PATIENCE, || weights(&[&batch, &late, &user]).iter().all(|weight| *weight < 30));
    assert!(gave_way && db.cores_over(seconds(3)) > 1.05, "{}", agent.log());
    assert!(untouched.is_untuned(), "a daemon of the host never gives way");
    assert_eq!([db.quota(), batch.quota()], [f64::INFINITY; 2]);

    surge.kill();
    eventually(PATIENCE, "the harm has ended", || weights(&[&batch, &late, &user]) == [300, 100, 100]);
    let _surge = db.spawn(Load::poisson(1.2, seconds(60)));
    eventually(PATIENCE, "the batch gives way again", || batch.weight() < 30);
    agent.stop();
    assert_eq!(everyone.map(Cgroup::knobs), originals);
}

#[test]
fn protected_work_that_runs_away_leaves_others_their_requests_and_the_rest_a_twentieth() {
    let [db, api, batch] = ["db", "api", "batch"].map(Cgroup::create);
    let protected = rule("db", "protect = true");
    let mut agent = Agent::start(&protected);
    let _loads = [db.spawn(HOG), batch.spawn(HOG)];
    std::thread::sleep(seconds(2));
    let (left, taken) = (batch.cores_over(seconds(10)), db.cores_over(seconds(1)));
    assert!(left >= 0.95 * 0.05 * cpus() as f64 && taken > 1.7, "{left:.3} and {taken:.2}\n{}", agent.log());

    agent.reload(&(protected + &rule("api", "cpu.request = 0.5")));
    api.wait_for("cpu.weight", "50");
    let _api = api.spawn(HOG);
    std::thread::sleep(seconds(1));
    let got = api.cores_over(seconds(10));
    assert!(got >= 0.95 * 0.5, "{got:.3}\n{}", agent.log());
}

#[test]
fn protection_turns_the_cpu_controller_on() {
    let db = Cgroup::create_bare("bare.slice/db.service");
    let _agent = Agent::start(&rule("bare.slice/db.service", "protect = true"));
    eventually(PATIENCE, "its weight is raised", || db.try_read("cpu.weight").is_ok() && db.weight() > 1000);
}

#[test]
fn a_container_is_made_idle_for_protected_work_unless_its_runtime_has_set_its_weight() {
    let db = Cgroup::create("system.slice/db.service");
    let agent = Agent::start(&rule("system.slice/db.service", "protect = true"));
    let _surge = db.spawn(Load::poisson(1.2, seconds(60)));
    for (digit, runtimes_weight, lowered) in [("a", 100, 0), ("b", 39, 1)] {
        let container = Cgroup::create(&format!("system.slice/docker-{}.scope", digit.repeat(64)));
        container.write("cpu.weight", runtimes_weight);
        let _hog = container.spawn(HOG);
        assert!(within(PATIENCE, || container.weight() == lowered), "{}", agent.log());
    }
}
