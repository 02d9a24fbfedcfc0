//! What a fleet's owner sees of a node: how many series it exports, and what its messages call a pod.

use cgflex_tests::{
    pods::{MockApi, Pod, PodCgroups},
    *,
};

const OBSERVING: &str = include_str!("../../agent/packaging/config.toml");
pub const ELASTIC: &str =
    "[[group]]\nname = 'limited'\npod.namespace = 'shop'\ncpu.request = 'inherit'\ncpu.relax = 5\n";

pub fn start_pod(api: &MockApi, pod: Pod) -> PodCgroups {
    let cgroups = pod.create_cgroups();
    api.put(&pod);
    cgroups
}

/// The kernel kills it at the container's own limit.
pub fn outgrow_its_limit(container: &Cgroup) -> Workload {
    container.write("memory.max", 8 * MIB);
    container.spawn(Load::Leak { bytes: 16 * MIB, interval: seconds(1) })
}

#[test]
fn a_node_of_fifty_pods_that_delay_each_other_exports_under_a_thousand_lean_series() {
    let api = MockApi::start();
    let pods = Vec::from_iter((0..50).map(|index| {
        let mut pod = Pod::new(&format!("p{index}"), 0.02, Some(0.02));
        pod.containers.extend((index % 5 < 2).then_some(("proxy", 0.01, Some(0.02))));
        start_pod(&api, Pod { deployment: Some(format!("app{index}")), memory: Some((MIB, 64 * MIB)), ..pod })
    }));
    let services = Vec::from_iter((0..20).map(|index| Cgroup::create(&format!("system.slice/s{index}.service"))));
    let installed_rules = &OBSERVING[OBSERVING.find("\n[[group]]").unwrap()..];
    let agent = Agent::start(&format!("agent.metrics = 'lean'\n{}{ELASTIC}{installed_rules}", api.section()));
    let containers = Vec::from_iter(pods.iter().flat_map(|pod| &pod.containers));
    containers.iter().for_each(|container| container.write("memory.max", 64 * MIB));
    let pulse = |index| Load::Pulse { threads: 1, on: millis(200), off: millis(300 + 7 * index as u64) };
    let mut loads = Vec::from_iter(containers.into_iter().chain(&services).enumerate().map(|(index, cgroup)| {
        cgroup.prepare(match index {
            ..10 => Load::Spin { threads: 2 },
            10..45 => pulse(index),
            _ => Load::poisson(0.015, seconds(60)),
        })
    }));
    run_first();
    Workload::go_together(loads.iter_mut().collect());

    let (mut most, mut was_crowded) = (0, false);
    for _ in 0..12 {
        std::thread::sleep(seconds(1));
        let metrics = agent.metrics();
        let count = |name| metrics.all(name, &[]).len();
        let counts = ["held_back", "cpu_gained_seconds_total", "runqueue_delay_by_culprit_seconds_total"].map(count);
        was_crowded |= counts[0] >= 70 && counts[1..] == [70, 24];
        most = metrics.samples.len().max(most);
        println!("{} series, with {counts:?} for verdicts, gains and culprits", metrics.samples.len());
    }
    println!("most series: {most}");
    assert!(was_crowded && most < 1000);
}

#[test]
fn messages_name_pods_and_not_their_paths() {
    let api = MockApi::start();
    let [hog, web, leaky] = ["hog", "web", "leaky"].map(|name| start_pod(&api, Pod::new(name, 0.3, Some(0.6))));
    let agent = Agent::start(&format!("{}{ELASTIC}cpu.demote = false", api.section()));
    web.containers[0].wait_for("cpu.max", "299999 100000");
    let _loads =
        [hog.containers[0].spawn(Load::Spin { threads: 8 }), web.containers[0].spawn(Load::poisson(0.5, seconds(60)))];
    let is_recall = |line: &str| line.contains("shop/hog/main: cpu.max") && line.contains("shop/web/main");
    eventually(PATIENCE, "the recall names both", || agent.log().lines().any(is_recall));
    agent.wait_for_log("shop/hog: cpu.max");

    outgrow_its_limit(&leaky.containers[0]).wait();
    drop(leaky);
    agent.wait_for_log("shop/leaky/main: the kernel has killed");
    agent.wait_for_metric("oom_killed", &[("namespace", "shop"), ("pod", "leaky"), ("cause", "own")], |it| it == 1.0);

    let said = ["hold shop/hog --cpu 0.2", "status", "explain shop/web", "explain shop/hog", "resume shop/hog/main"]
        .map(|command| agent.command(command).stdout);
    assert!(said[3].contains("shop/hog/main is held"), "{}", said[3]);
    for text in said.into_iter().chain([agent.log()]) {
        assert!(text.contains("shop/"), "{text}");
        assert!(
            text.lines().all(|line| !line.contains("/kubepods/burstable/pod") || line.contains("Its cgroup is")),
            "{text}"
        );
    }
}
