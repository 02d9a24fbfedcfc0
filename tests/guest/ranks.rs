//! Who is hungry and who is a service, and that no service pays for a recall.

use std::thread::sleep;

use cgflex_tests::{arrivals::in_phases, *};

const ELASTIC: &str = "cpu.request = 0.3; cpu.limit = 1.8";
const HOG: Load = Load::Spin { threads: 4 };

/// It needs 0.4 cores for 2 s, and then 1.3, which equal weights on two CPUs do not give it.
fn surge() -> Load {
    Load::Service { threads: 8, work: millis(5), arrivals: in_phases(&[(80.0, 2.0), (260.0, 60.0)], seed()) }
}

fn is_hungry(agent: &Agent, group: &Cgroup) -> bool {
    agent.metrics().value("cpu_hungry", &[("cgroup", group.path())]) == 1.0
}

#[test]
fn a_long_surge_keeps_its_rank_and_a_hog_that_starts_in_it_gives_way() {
    let [api, hog] = ["api", "hog"].map(Cgroup::create);
    let agent = Agent::start(&(rule("api", ELASTIC) + &rule("hog", ELASTIC)));
    let (watch, mut spinners, _service) = (api.watch(), hog.prepare(HOG), api.spawn(surge()));
    sleep(seconds(11));
    spinners.go();
    eventually(PATIENCE, "the hog is idle-class", || hog.weight() == 0);
    let (served, left) = (api.cores_over(seconds(3)), hog.cores_over(seconds(2)));
    assert!(served > 1.15 && left > 0.45, "{served:.2} and {left:.2} cores\n{}", agent.log());
    assert!(watch.is_untuned() && hog.quota() == 1.8, "{}", agent.log());
    assert_eq!([&api, &hog].map(|group| is_hungry(&agent, group)), [false, true]);
}

#[test]
fn a_build_a_hog_that_naps_and_a_runaway_are_hungry() {
    let [api, hog] = ["api", "hog"].map(Cgroup::create);
    let arrivals = arrivals::poisson(100.0, 2.0, seed());
    let loads = [
        Load::Build { jobs: 2 },
        Load::Nap { threads: 1, work: millis(20), nap: millis(1) },
        Load::Runaway { threads: 2, work: millis(5), arrivals, from: seconds(2) },
    ];
    for load in loads {
        let agent = Agent::start(&(rule("api", ELASTIC) + &rule("hog", ELASTIC)));
        let _loads = [api.spawn(Load::poisson(0.3, seconds(60))), hog.spawn(load.clone())];
        let is_known = within(PATIENCE, || hog.weight() == 0 && is_hungry(&agent, &hog));
        assert!(is_known && !is_hungry(&agent, &api), "{load:?}\n{}", agent.log());
        hog.write("cgroup.kill", 1);
    }
}

#[test]
fn a_backend_is_not_recalled_for_the_client_that_calls_it() {
    let [client, backend] = ["client", "backend"].map(Cgroup::create);
    let agent = Agent::start(
        &(rule("client", "cpu.request = 0.3") + &rule("backend", &format!("{ELASTIC}; cpu.demote = false"))),
    );
    let (port, arrivals) = (7000, arrivals::poisson(100.0, 5.0, seed()));
    let mut calls = client.prepare(Load::Caller { threads: 4, work: millis(1), arrivals, port });
    let (watch, _backend) = (backend.watch(), backend.spawn(Load::Backend { port, work: millis(5), spinners: 2 }));
    eventually(PATIENCE, "its spinners make it hungry", || is_hungry(&agent, &backend));
    calls.go();
    let answered = calls.latencies().len();
    assert!(answered > 400 && watch.is_untuned(), "{}", agent.log());
}

#[test]
fn the_compose_example_demotes_the_worker_and_never_the_web_server() {
    let groups @ [web, worker, _] = &["web", "worker", "database"].map(Cgroup::create);
    web.set_quota(0.3);
    worker.set_quota(0.5);
    let rules = rule("worker", "cpu.request = 'inherit'; cpu.relax = 2; cpu.priority = -10")
        + &rule("web", "cpu.request = 'inherit'; cpu.relax = 3")
        + &rule("database", "");
    let agent = Agent::start(&rules);
    web.wait_for("cpu.max", "89999 100000");
    let (watch, loads) = (web.watch(), [Load::poisson(0.5, seconds(60)), HOG, Load::poisson(0.7, seconds(60))]);
    // A load that is still starting would be a task with no rule, waiting behind the first.
    let mut loads: Vec<_> = groups.iter().zip(loads).map(|(group, load)| group.prepare(load)).collect();
    run_first();
    Workload::go_together(loads.iter_mut().collect());
    eventually(PATIENCE, "the worker gives way", || worker.weight() < 10);
    let used = worker.cores_over(seconds(6));
    assert!(used > 0.95 * 0.5 && watch.is_untuned(), "{used:.2} cores\n{}", agent.log());
}

/// Linux 7.3 multiplies a cgroup's weight by the number of its running threads.
#[test]
fn one_thread_gets_its_request_beside_many() {
    let [one, many] = ["one", "many"].map(Cgroup::create);
    let rules = rule("one", "cpu.request = 1; cpu.limit = 2")
        + &rule("many", &format!("cpu.request = {}; cpu.limit = 'max'", cpus() as f64 - 1.5));
    let agent = Agent::start(&rules);
    let _crowd = many.spawn(Load::Spin { threads: 4 * cpus() });
    sleep(seconds(2));
    let _single = one.spawn(Load::Spin { threads: 1 });
    sleep(seconds(1));
    let [before, began] = [one.cpu_seconds(), many.cpu_seconds()];
    let spans = [(); 5].map(|()| one.cores_over(seconds(2)));
    let [got, left] = [one.cpu_seconds() - before, many.cpu_seconds() - began].map(|used| used / 10.0);
    assert!(got >= 0.95 && spans.iter().all(|cores| *cores >= 0.9), "{spans:.2?}\n{}", agent.log());
    assert!(left >= 0.95 * (cpus() as f64 - 1.5), "{left:.2}\n{}", agent.log());
}

#[test]
fn a_hog_keeps_its_request_beside_a_service_that_fills_the_host() {
    let [api, hog] = ["api", "hog"].map(Cgroup::create);
    let rules = rule("api", "cpu.request = 0.5; cpu.limit = 'max'; cpu.priority = 1")
        + &rule("hog", "cpu.request = 0.5; cpu.limit = 1.8");
    let agent = Agent::start(&rules);
    let (mut flood, _spinners) = (api.prepare(Load::Spin { threads: 8 }), hog.spawn(HOG));
    eventually(PATIENCE, "the hog gives way", || hog.weight() <= 1);
    flood.go();
    let before = api.cpu_seconds();
    let spans = [(); 5].map(|()| hog.cores_over(seconds(2)) / 0.5);
    let (mean, served) = (spans.iter().sum::<f64>() / 5.0, (api.cpu_seconds() - before) / 10.0);
    assert!(mean >= 0.95 && spans.iter().all(|share| *share >= 0.9), "{spans:.2?}\n{}", agent.log());
    assert!(served > 1.25, "{served:.2}\n{}", agent.log());
}
