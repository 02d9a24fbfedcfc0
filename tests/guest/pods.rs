//! Pods under kubelet's cgroupfs driver, on a real kernel with a mock of the API.

use std::fs;

use cgflex_tests::{
    pods::{MockApi, NAMESPACE, Pod},
    *,
};

pub const RELAXED: &str =
    "[[group]]\nname = 'limited'\npod.namespace = 'sh*'\ncpu.request = 'inherit'\ncpu.relax = 3\n";

pub fn start(api: &MockApi, pod: &Pod) -> pods::PodCgroups {
    let cgroups = pod.create_cgroups();
    api.put(pod);
    cgroups
}

#[test]
fn a_pod_follows_its_containers_through_a_resize_a_lost_journal_and_a_stop() {
    let api = MockApi::start();
    let containers = vec![("main", 0.1, Some(0.3)), ("proxy", 0.05, Some(0.125))];
    let mut pod = Pod { name: "web".into(), containers, ..Pod::default() };
    let cgroups = start(&api, &pod);
    let (main, untouched) = (&cgroups.containers[0], [&cgroups.pause, &cgroups.containers[1]].map(Cgroup::watch));
    let weights = [&cgroups.pod, main].map(|cgroup| cgroup.read("cpu.weight"));
    let mut agent = Agent::start(&format!("{}{RELAXED}container.name = 'main'\ncpu.weight = 500", api.section()));
    let _load = main.spawn(Load::Spin { threads: 1 });
    cgroups.pod.wait_for("cpu.max", "102499 100000");
    main.assert_uses(0.9);
    let names = [("namespace", NAMESPACE), ("pod", "web"), ("container", "main"), ("name", "shop/web/main")];
    let metrics = agent.metrics();
    assert_eq!((metrics.value("cgroup_info", &names), metrics.all("cgroup_info", &[]).len()), (1.0, 2));
    assert!(cgflex(&["explain", "--config", &agent.config_file(), "shop/web"]).stdout.contains("shop/web/proxy"));

    pod.containers[0].2 = Some(0.2);
    pod.write_resources(&cgroups);
    cgroups.pod.wait_for("cpu.max", "72499 100000");
    agent.kill();
    fs::remove_dir_all(agent.state_dir()).unwrap();
    agent.restart();
    main.assert_uses(0.6);
    cgroups.pod.wait_for("cpu.max", "72499 100000");

    assert_eq!([&cgroups.pod, main].map(|cgroup| cgroup.read("cpu.weight")), weights);
    agent.stop();
    assert_eq!([cgroups.pod.read("cpu.max"), main.read("cpu.max")], ["32500 100000", "20000 100000"]);
    assert_eq!(untouched.map(|watch| watch.writes_to("cpu.max").len()), [0, 1], "only the resize wrote to them");
}

#[test]
fn a_kubernetes_request_recalls_a_loan_with_no_rule_of_its_own_and_a_daemon_does_not() {
    let api = MockApi::start();
    let [hog, victim] = [("hog", 0.3), ("victim", 1.2)].map(|(name, cores)| start(&api, &Pod::new(name, cores, None)));
    // Weights that do not protect the victim, as between two QoS classes, and that may not be lowered.
    victim.pod.write("cpu.weight", hog.pod.read("cpu.weight"));
    let rule = "[[group]]\nname = 'hog'\npod.labels.'app.kubernetes.io/name' = 'hog'\ncpu.request = 'pod'\ncpu.limit = 1.8\ncpu.demote = false\n";
    let mut agent = Agent::start(&(api.section() + rule));
    let (hog, mut neighbour) = (&hog.containers[0], victim.containers[0].prepare(Load::poisson(1.0, seconds(60))));
    let _spinners = hog.spawn(Load::Spin { threads: 8 });
    hog.wait_for("cpu.max", "179999 100000");

    let kubelet = Cgroup::create("kubelet");
    kubelet.write("cpu.weight", 10);
    let daemon = kubelet.spawn(Load::poisson(0.3, seconds(60)));
    holds_for(seconds(6), "the loan stays open", || hog.quota() > 1.79);
    assert!(daemon.waited_seconds() > 1.5, "the daemon should have had cause to complain");
    drop(daemon);

    neighbour.go();
    eventually(PATIENCE, "the hog's quota falls under its fair share", || hog.quota() < 0.9);
    agent.stop();
    assert_eq!(hog.read("cpu.max"), "max 100000");
}

#[test]
fn a_hungry_pod_gives_way_by_a_weight_that_its_kubelet_can_still_write() {
    let api = MockApi::start();
    let [hog, web] = ["hog", "web"].map(|name| start(&api, &Pod::new(name, 0.3, Some(0.6))));
    let (original, untouched) = (hog.pod.weight(), hog.containers[0].watch());
    let mut agent = Agent::start(&(api.section() + RELAXED));
    let _loads =
        [hog.containers[0].spawn(Load::Spin { threads: 4 }), web.containers[0].spawn(Load::poisson(0.5, seconds(60)))];
    eventually(PATIENCE, "the pod's weight is lowered", || hog.pod.weight() == 1);
    assert!(hog.pod.cores_over(seconds(3)) > 1.25 && web.pod.weight() == original, "{}", agent.log());
    // As in a resize.
    hog.pod.write("cpu.weight", 2 * original);
    eventually(PATIENCE, "the new weight is lowered", || hog.pod.weight() == 1);
    agent.stop();
    assert!(hog.pod.weight() == 2 * original && untouched.writes_to("cpu.weight").is_empty(), "{}", agent.log());
}

#[test]
fn an_inherited_limit_is_no_claim_on_other_pods() {
    let api = MockApi::start();
    let pods = [Pod::new("tiny", 0.01, Some(1.5)), Pod::new("neighbour", 0.5, None)].map(|pod| start(&api, &pod));
    // It ranks above both, but that must not level their weights.
    let _at_rest = start(&api, &Pod::new("resting", 0.1, None));
    let rules = RELAXED.to_owned()
        + "pod.name = 'tiny'\n[[group]]\nname = 'rest'\npod.namespace = '*'\ncpu.request = 'pod'\ncpu.limit = 4\n";
    let agent = Agent::start(&(api.section() + &rules));
    let _loads = pods.each_ref().map(|pod| pod.containers[0].spawn(Load::Spin { threads: 4 }));
    std::thread::sleep(seconds(2));
    let used = pods[1].pod.cores_over(seconds(4));
    assert!(used > 1.75, "{used:.2} cores\n{}", agent.log());
}

#[test]
fn the_annotation_only_lowers_and_exclusive_cpus_are_left_alone() {
    let api = MockApi::start();
    let annotated = |name, relax: &str| Pod { relax: Some(relax.into()), ..Pod::new(name, 0.1, Some(0.2)) };
    let pinned = Pod { is_guaranteed: true, ..Pod::new("pinned", 1.0, Some(1.0)) };
    let pods =
        [annotated("less", "2"), annotated("more", "9"), annotated("out", "1"), annotated("bad", "lots"), pinned];
    let cgroups = pods.map(|pod| start(&api, &pod));
    let pinned = &cgroups[4].containers[0];
    (1..=4).rev().for_each(|levels| pods::write_above(pinned, levels, "cgroup.subtree_control", "+cpuset"));
    pinned.write("cpuset.cpus", 1);
    let agent = Agent::start(&(api.section() + RELAXED));
    let expected = ["39999", "59999", "20000", "59999", "100000"].map(|quota| format!("{quota} 100000"));
    let quotas = || cgroups.each_ref().map(|cgroups| cgroups.containers[0].read("cpu.max"));
    eventually(PATIENCE, "each has its quota", || quotas() == expected);
    holds_for(seconds(2), "each keeps it", || quotas() == expected);
    agent.wait_for_log("shop/bad: the annotation cgflex/cpu-relax is \"lots\"");
    assert_eq!(agent.log().matches("the annotation cgflex").count(), 1);
}

#[test]
fn while_the_api_is_away_what_is_known_stands_and_the_rest_is_left_alone() {
    let api = MockApi::start();
    let old = start(&api, &Pod::new("old", 0.1, Some(0.3)));
    let mut agent = Agent::start(&format!("{}{RELAXED}memory.limit = '64MiB'", api.section()));
    old.pod.wait_for("cpu.max", "89999 100000");
    api.set_away(true);
    agent.wait_for_metric("source_up", &[("source", "kubernetes")], |up| up == 0.0);
    let new = start(&api, &Pod::new("new", 0.1, Some(0.3)));
    holds_for(seconds(2), "nothing changes", || old.pod.quota() > 0.89 && new.containers[0].quota() == 0.3);

    // An agent that starts now knows nobody, so it closes the loans and keeps the limits.
    agent.respawn_by(std::process::Command::new("cgflex"));
    [&old.pod, &old.containers[0]].into_iter().for_each(|cgroup| cgroup.wait_for("cpu.max", "30000 100000"));
    agent.wait_for_log("ready: ");
    assert_eq!(["/healthz", "/readyz"].map(|route| agent.get(route).status), [200, 503]);
    assert_eq!(old.containers[0].read("memory.max"), "67108864");
    api.set_away(false);
    agent.wait_ready(seconds(60));
    [&old.pod, &new.pod].into_iter().for_each(|pod| pod.wait_for("cpu.max", "89999 100000"));
    agent.wait_for_metric("source_up", &[("source", "kubernetes")], |up| up == 1.0);
    agent.stop();
    assert_eq!(old.containers[0].read("memory.max"), "max");
}

#[test]
fn a_full_node_takes_at_most_64_mib_and_only_its_own_pods_are_asked_for() {
    let api = MockApi::start();
    let _pods: Vec<_> = (0..250).map(|index| start(&api, &Pod::new(&format!("p{index}"), 0.005, Some(0.1)))).collect();
    let agent = Agent::start(&(api.section() + RELAXED));
    eventually(3 * PATIENCE, "every pod is limited", || agent.metrics().all("cpu_limit_cores", &[]).len() == 250);
    println!("peak memory: {} MiB", agent.peak_memory_bytes() / MIB);
    assert!(agent.peak_memory_bytes() <= 64 * MIB);
    for request in api.requests() {
        assert!(request.starts_with("GET /api/v1/pods?") && request.contains("spec.nodeName%3Dnode-1"), "{request}");
    }
}

#[test]
fn the_default_config_finds_containers_and_never_calls_the_api() {
    let api = MockApi::start();
    let cgroups = start(&api, &Pod::new("web", 0.1, None));
    let id = "ab".repeat(32);
    let others = [format!("docker/{id}"), format!("libpod_parent/libpod-{id}")].map(|path| Cgroup::create(&path));
    let conmon = Cgroup::create(&format!("machine.slice/libpod-conmon-{id}.scope"));
    let agent = Launch::new().env("KUBECONFIG", api.kubeconfig()).env("NODE_NAME", "node-1").start();
    let is_shown = |cgroup: &Cgroup| agent.metrics().get("cgroup_info", &[("cgroup", cgroup.path())]).is_some();
    assert_eq!([&cgroups.containers[0], &others[0], &others[1], &conmon].map(is_shown), [true, true, true, false]);
    holds_for(seconds(1), "the API is not called", || api.requests().is_empty());

    let mut nameless = Launch::new().config("[kubernetes]").spawn();
    assert_eq!(nameless.wait().code(), Some(2));
    assert!(nameless.log().contains("set kubernetes.node, or NODE_NAME"), "{}", nameless.log());
}

#[test]
fn nested_rules_that_inherit_lend_together() {
    let [outer, inner] = ["outer", "outer/inner"].map(Cgroup::create);
    [&outer, &inner].into_iter().for_each(|cgroup| cgroup.set_quota(0.3));
    let keys = "cpu.request = 'inherit'; cpu.relax = 3";
    let mut agent = Agent::start(&(rule("outer", keys) + &rule("outer/inner", keys)));
    let _load = inner.spawn(Load::Spin { threads: 1 });
    inner.assert_uses(0.9);
    agent.stop();
    assert_eq!([outer.quota(), inner.quota()], [0.3; 2]);
}
