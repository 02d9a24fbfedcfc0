//! What a node has besides ordinary pods, and what its agent leaves behind. Kubelet and the API are stood in for.

use std::{process::Command, thread::sleep};

use cgflex_tests::{
    pods::{MockApi, Pod},
    *,
};
use serde_json::json;

use crate::pods::{RELAXED, start};

const BY_REQUEST: &str = "[[group]]\nname = 'all'\npod.namespace = '*'\ncpu.request = 'pod'\ncpu.limit = 2\n";

#[test]
fn a_pods_own_request_goes_to_whichever_container_wants_it() {
    let api = MockApi::start();
    let whole =
        Pod { name: "whole".into(), containers: vec![("main", 0.0, None), ("idle", 0.0, None)], ..Pod::default() };
    let whole = start(&api, &whole.with("/spec/resources", json!({ "requests": { "cpu": "1400m" } })));
    let hog = start(&api, &Pod::new("hog", 0.3, None));
    // Weights that do not deliver it, as between two QoS classes.
    whole.pod.write("cpu.weight", hog.pod.weight());
    let agent = Agent::start(&(api.section() + BY_REQUEST));
    let _loads = [&whole, &hog].map(|pod| pod.containers[0].spawn(Load::Spin { threads: 4 }));
    sleep(seconds(3));
    let used = whole.pod.cores_over(seconds(6));
    assert!(used > 0.95 * 1.4, "{used:.2} cores\n{}", agent.log());
}

#[test]
fn a_sandbox_stands_for_its_pods_containers_and_a_runtime_class_alone_makes_none() {
    let api = MockApi::start();
    let pod = |name| Pod::new(name, 0.1, Some(0.3)).with("/spec/runtimeClassName", name);
    let [gvisor, mut kata, gpu] = ["gvisor", "kata", "gpu"].map(|name| pod(name).create_cgroups());
    kata.containers.clear();
    let machine = Cgroup::create(&format!("{}/kata_{}", kata.pod.path(), "ab".repeat(32)));
    let working = [&gvisor.pause, &machine, &gpu.containers[0]];
    let _loads = (working.map(|it| it.spawn(Load::Spin { threads: 2 })), gpu.pause.spawn(Load::Idle));
    ["gvisor", "kata", "gpu"].into_iter().for_each(|name| api.put(&pod(name)));
    // As in the chart's pod, from which no other's processes can be seen.
    let mut hidden = Command::new("unshare");
    hidden.args(["--pid", "--fork", "--mount-proc", "cgflex"]);
    let agent = Launch::by(hidden).config(&format!("{}{RELAXED}memory.limit = '64MiB'", api.section())).start();
    for (cgroups, work) in [&gvisor, &kata, &gpu].into_iter().zip(working) {
        cgroups.pod.wait_for("cpu.max", "89999 100000");
        work.wait_for("memory.max", "67108864");
    }
    assert_eq!([&gvisor.containers[0], &gpu.pause].map(|it| it.read("memory.max")), ["max"; 2]);
    let metrics = agent.metrics();
    let followed = Vec::from_iter(metrics.all("cgroup_info", &[]).into_iter().map(|it| it.labels["cgroup"].as_str()));
    assert!(followed.len() == 3 && working.iter().all(|it| followed.contains(&it.path())), "{followed:?}");
    shell("kill $(pidof cgflex)");
    [&gvisor, &kata].into_iter().for_each(|it| it.pod.wait_for("cpu.max", "30000 100000"));
    gvisor.pause.wait_for("cpu.max", "max 100000");
}

#[test]
fn a_protected_pod_comes_first_across_qos_classes_and_has_its_memory_protected_from_the_top() {
    let api = MockApi::start();
    let guaranteed = Pod { is_guaranteed: true, ..Pod::new("db", 0.5, None) };
    let (db, hog) = (guaranteed.create_cgroups_in("kubepods"), start(&api, &Pod::new("hog", 0.1, None)));
    api.put(&guaranteed);
    let [class, top] = ["kubepods/burstable", "kubepods"].map(|path| &*Box::leak(Box::new(Cgroup::at(path))));
    let mut agent = Agent::start(&(api.section() + "[[group]]\nname = 'db'\npod.qos = 'Guaranteed'\nprotect = true\n"));
    let _loads =
        [hog.containers[0].spawn(Load::Spin { threads: 8 }), db.containers[0].spawn(Load::poisson(0.5, seconds(60)))];
    let gives_way = || class.weight() < db.pod.weight() / 2;
    eventually(PATIENCE, "the hog's class gives way", gives_way);
    // Kubelet writes it each minute.
    class.write("cpu.weight", 120);
    eventually(seconds(2), "it gives way again", gives_way);
    assert_eq!(class.read("cpu.idle"), "0");
    let chain = [&db.containers[0], &db.pod, top];
    eventually(PATIENCE, "each level is protected", || chain.iter().all(|it| it.read("memory.low") != "0"));
    agent.stop();
    assert_eq!((class.weight(), chain.map(|it| it.read("memory.low"))), (120, ["0"; 3].map(String::from)));
}

#[test]
fn a_pod_that_is_capped_with_no_limit_of_its_own_is_told_once() {
    let api = MockApi::start();
    let pods = [Pod::new("free", 0.01, None), Pod::new("limited", 0.01, Some(0.05))].map(|pod| start(&api, &pod));
    let _agent = Agent::start(&format!(
        "{}events = true\n[[group]]\nname = 'cap'\npod.name = '*'\ncpu.limit = 0.05",
        api.section()
    ));
    let _loads = pods.each_ref().map(|pod| pod.containers[0].spawn(Load::Spin { threads: 1 }));
    sleep(seconds(90));
    let events = api.events();
    let [event] = &events[..] else { panic!("{events:?}") };
    assert_eq!(
        [&event["regarding"]["uid"], &event["regarding"]["kind"], &event["reason"]],
        ["free", "Pod", "CPUCapped"]
    );
}

#[test]
fn doctor_names_a_runtime_whose_cgroup_driver_is_not_kubelets() {
    let (pod, id) = ("kubepods.slice/kubepods-pod1.slice", "ab".repeat(32));
    let misplaced = format!("system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}");
    let _cgroups = [pod, &misplaced].map(Cgroup::create);
    let outcome = cgflex(&["doctor"]);
    assert!(outcome.code == Some(1) && outcome.stdout.contains("SystemdCgroup"), "{}", outcome.stdout);
    let _container = Cgroup::create(&format!("{pod}/cri-containerd-{id}.scope"));
    assert!(cgflex(&["doctor"]).stdout.contains("ok    pods: "));
}

#[test]
fn a_successor_that_could_not_work_leaves_the_running_agent_in_place() {
    let api = MockApi::start();
    let web = start(&api, &Pod::new("web", 0.1, Some(0.3)));
    let agent = Agent::start(&(api.section() + RELAXED));
    web.pod.wait_for("cpu.max", "89999 100000");
    let assert_refuses = |words| {
        let mut next = Process::spawn(Command::new("cgflex").args(["run", "--take-over", "-c", &agent.config_file()]));
        assert!(!next.wait().success() && next.log().contains(words), "{}", next.log());
    };
    api.set_away(true);
    assert_refuses("does not list this node's pods");
    api.set_away(false);
    agent.write_config(&format!("{}{RELAXED}cpu.limt = 1", api.section()));
    assert_refuses("cpu.limt");
}

#[test]
fn the_last_sweeper_leaves_no_limit_hold_or_pause_of_an_agent_that_crashed() {
    let api = MockApi::start();
    let pods = ["free", "held", "paused"].map(|name| start(&api, &Pod::new(name, 0.1, None)));
    let kubelet = Cgroup::create("system.slice/kubelet.service");
    let knobs = || Vec::from_iter(pods.iter().map(|it| &it.containers[0]).chain([&kubelet]).map(Cgroup::knobs));
    let before = knobs();
    let config = api.section() + BY_REQUEST + &rule("system.slice/kubelet.service", "cpu.request = 1.5");
    let mut agent = Agent::start(&config);
    let sweeper = || Process::spawn(Command::new("cgflex").args(["sweep", "-c", &agent.config_file()]));
    let (mut old, mut new) = (sweeper(), sweeper());
    pods.iter().for_each(|pod| pod.containers[0].wait_for("cpu.max", "199999 100000"));
    assert_eq!(["hold shop/held --cpu 0.5", "pause shop/paused"].map(|order| agent.command(order).code), [Some(0); 2]);
    agent.kill();
    let in_force = knobs();
    assert!(old.stop().success() && knobs() == in_force && kubelet.weight() == 150, "{}", old.log());
    assert!(new.stop().success(), "{}", new.log());
    assert_eq!(knobs(), before);
    agent.restart();
    assert!(agent.metrics().all("override", &[]).is_empty());
}
