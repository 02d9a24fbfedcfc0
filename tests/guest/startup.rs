//! The start-up loan.

use std::thread::sleep;

use cgflex_tests::{
    pods::{MockApi, Pod},
    *,
};

use crate::pods::start;

const LOAN: &str = "cpu.limit = 0.3; cpu.startup_limit = 1.5; cpu.startup_for = '6s'";

#[test]
fn it_opens_at_each_start_for_its_time_and_at_no_restart_of_the_agent() {
    let group = Cgroup::create("app");
    let mut agent = Agent::start(&rule("app", LOAN));
    holds_for(seconds(1), "an empty cgroup has no loan", || group.quota() == 0.3);
    for _ in 0..2 {
        // The notice must not depend on what the kernel happens to have cached.
        shell("echo 2 >/proc/sys/vm/drop_caches");
        let load = group.spawn(Load::Spin { threads: 2 });
        eventually(millis(500), "the loan opens", || group.quota() == 1.5);
        holds_for(seconds(5), "it stays open", || group.quota() == 1.5);
        eventually(seconds(2), "it closes", || group.quota() == 0.3);
        agent.restart();
        holds_for(seconds(1), "an old workload has no loan", || group.quota() == 0.3);
        drop(load);
    }

    // As at a boot, where a service may start before the agent.
    agent.stop();
    let _load = group.spawn(Load::Spin { threads: 2 });
    agent.restart();
    eventually(seconds(1), "a young workload has the rest of its time", || group.quota() == 1.5);
    agent.wait_for_log("(startup: ");
    agent.stop();
    assert_eq!(group.quota(), 0.3, "a stop leaves the ordinary limit");
}

#[test]
fn meanwhile_it_ranks_above_the_hungry_and_below_a_service() {
    let [app, hog, web] = ["app", "hog", "web"].map(Cgroup::create);
    let loan = "cpu.limit = 0.1; cpu.startup_limit = 'max'; cpu.startup_for = '1m'";
    let agent = Agent::start(
        &(rule("app", loan) + &rule("hog", "cpu.request = 0.1; cpu.limit = 2; cpu.weight = 100") + &rule("web", "")),
    );
    let _hog = hog.spawn(Load::Spin { threads: 4 });
    sleep(seconds(2));
    let _start = app.spawn(Load::Spin { threads: 4 });
    sleep(seconds(2));
    let used = app.cores_over(seconds(2));
    assert!(used > 1.6, "{used:.2} cores beside a hog\n{}", agent.log());
    let service = web.spawn(Load::poisson(0.8, seconds(20)));
    sleep(seconds(5));
    // Its threads also wait behind each other, which is no harm.
    let waited = agent.metrics().value("runqueue_delay_suffered_seconds_total", &[("cgroup", "/web")]);
    let ran = service.cpu_seconds();
    println!("it waited {waited:.2} s behind others, and ran {ran:.2} s");
    assert!(app.weight() < 20 && waited < 0.6 * ran, "it waited {waited:.2} s and ran {ran:.2} s\n{}", agent.log());
    let before = hog.cpu_seconds();
    let (started, hogged) = (app.cores_over(seconds(5)), (hog.cpu_seconds() - before) / 5.0);
    assert!(started > 3.0 * hogged && hogged > 0.09, "{started:.2} and {hogged:.2} cores\n{}", agent.log());
}

#[test]
fn a_pod_has_it_past_its_kubernetes_limit_until_its_probe_passes() {
    let api = MockApi::start();
    let rule = "[[group]]\nname = 'all'\npod.namespace = '*'\ncpu.startup_limit = 1.5\n";
    let pod = Pod::new("jvm", 0.1, Some(0.3)).with("/spec/containers/0/readinessProbe", serde_json::json!({}));
    let _agent = Agent::start(&(api.section() + rule));
    let cgroups = start(&api, &pod);
    let (main, _load) = (&cgroups.containers[0], cgroups.containers[0].spawn(Load::Spin { threads: 2 }));
    cgroups.pod.wait_for("cpu.max", "149999 100000");
    main.assert_uses(1.5);
    api.put(&pod.clone().with("/status/containerStatuses/0/ready", true));
    eventually(seconds(3), "the loan closes", || [main.quota(), cgroups.pod.quota()] == [0.3; 2]);
    api.put(&pod);
    holds_for(seconds(1), "a probe that fails later opens nothing", || main.quota() == 0.3);
}
