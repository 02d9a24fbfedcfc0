//! The chart and the image, on a real node with the systemd cgroup driver. It has a guest of its own, and takes
//! minutes to start, so one test goes through every step.

mod node;

use std::{
    fs,
    time::{Duration, Instant},
};

use cgflex_tests::*;
use node::{
    LONG, Node, announce, as_admin, cgroups_of, create, metrics, pod, pod_with_its_own_request, wait_for_quotas,
};

const RULES: &str = r#"
[agent]
metrics = "full"

[[group]]
name = "elastic"
pod.labels = { elastic = "yes" }
cpu.request = "inherit"
cpu.relax = 3

[[group]]
name = "others"
pod.namespace = "*"
cpu.request = "pod"
cpu.limit = 1

[[group]]
name = "kubelet"
cgroup = "system.slice/kubelet.service"
cpu.weight = 300

[kubernetes]
"#;
const CHART: &str =
    "cgflex /cgflex.tgz --disable-openapi-validation --set hostNetwork=true --set resources.requests.cpu=500m";
const RAISED: u64 = 89_999;
const HELD: &str = "25000 100000";

type Pair = [&'static Cgroup; 2];

#[test]
fn a_pod_is_elastic_from_helm_install_to_helm_uninstall() {
    announce("starting the node");
    let node = Node::start();
    let [web, whole, system] = install();
    let kubelet = &*Box::leak(Box::new(Cgroup::at("system.slice/kubelet.service")));
    let knobs = || Vec::from_iter(whole.iter().chain(&system).chain([&kubelet]).map(|it| it.knobs()));
    // A later step reloads systemd, which by itself resets a knob or two.
    shell("systemctl daemon-reload");
    let (original, untouched) = (knobs(), system.map(Cgroup::watch));
    a_bad_config_reaches_no_node();
    a_good_one_does(web, whole);
    assert_eq!(kubelet.weight(), 300);
    assert!(untouched.iter().all(|watch| watch.writes_to("cpu.max").is_empty()), "a wildcard limits no system pod");
    borrows_and_shares_with_a_neighbour(&node, web);
    a_hold_outlasts_a_crash(whole);
    a_rolling_update_moves_no_quota(web);
    assert_eq!(whole[0].read("cpu.max"), HELD, "and an upgrade");
    follows_its_owner(web);
    web[0].write("cgroup.freeze", 1);
    restarts_leak_nothing();
    web[0].write("cgroup.freeze", 0);
    let web = outlasts_the_api_server(web);

    announce("uninstalling while the agent is down");
    in_the_agents_pod("pause default/web");
    keep_the_agent_down();
    assert_ne!(knobs(), original);
    as_admin("helm uninstall cgflex");
    eventually(LONG, "the sweeper has ended", || {
        assert_eq!(agents_pid(), "", "the agent should have had no part in this");
        shell("busybox pidof cgflex || true").is_empty()
    });
    wait_for_quotas(web, 20_000);
    assert_eq!(knobs(), original);
    assert_eq!(fs::read_dir("/run/cgflex/journal").unwrap().count(), 0);
    assert_eq!(shell("cat /run/cgflex/overrides* 2>/dev/null | grep -c kubepods || true"), "0");
}

/// Empty while it is down.
fn agents_pid() -> String {
    shell("for pid in $(busybox pidof cgflex); do grep -qsz '^run$' /proc/$pid/cmdline && echo $pid; done; true")
}

/// `kubectl exec` needs kubelet's server, which is off.
fn in_the_agents_pod(command: &str) -> String {
    let pid = agents_pid();
    shell(&format!(
        "env $(grep -z CGFLEX /proc/{pid}/environ | tr -d '\\0') nsenter -a -t {pid} /usr/bin/cgflex {command}"
    ))
}

/// Kubelet's wait before a restart doubles, so the last kill keeps it down for over half a minute.
fn keep_the_agent_down() {
    let mut downtime = Duration::ZERO;
    loop {
        let (pid, killed) = (agents_pid(), Instant::now());
        shell(&format!("kill -KILL {pid}"));
        eventually(LONG, "it is down", || agents_pid() != pid);
        if downtime > seconds(18) {
            return;
        }
        eventually(LONG, "it is back", || !agents_pid().is_empty());
        downtime = killed.elapsed();
        eventually(LONG, "it knows its pods", || metrics().get("source_up", &[]) == Some(1.0));
    }
}

fn install() -> [Pair; 3] {
    announce("installing");
    for namespace in ["default", "kube-system"] {
        as_admin(&format!("kubectl wait -n {namespace} --for=create serviceaccount/default --timeout=200s"));
    }
    as_admin(&format!("helm install {CHART} --set networkPolicy.enabled=true"));
    let mut system = pod("dns", 0.05, 0.3, 0);
    system["metadata"]["namespace"] = "kube-system".into();
    create(&[pod("web", 0.3, 0.3, 1), pod_with_its_own_request("whole", 0.5), system]);
    let pods = ["web", "whole", "dns"].map(cgroups_of);
    assert_eq!(pods[0].map(Cgroup::quota), [0.3; 2], "by default it only observes");
    assert_eq!((metrics().value("probe_up", &[]), metrics().value("source_up", &[])), (1.0, 1.0));
    as_admin("kubectl rollout status daemonset/cgflex --timeout=200s");
    in_the_agents_pod("doctor");
    pods
}

fn a_bad_config_reaches_no_node() {
    announce("trying a bad config");
    let (generation, pid) =
        (|| as_admin("kubectl get daemonset/cgflex -o jsonpath={.metadata.generation}"), agents_pid());
    fs::write("/rules.toml", RULES.replace("cpu.relax", "cpu.relx")).unwrap();
    let answer = as_admin(&format!("! helm upgrade {CHART} --wait --set-file config=/rules.toml 2>&1"));
    assert!(answer.contains("pre-upgrade hooks failed"), "{answer}");
    assert!(shell("cat /var/log/pods/*cgflex-check*/*/*.log").contains("config.toml:9: error: cpu.relx"));
    assert_eq!((generation(), agents_pid()), ("1".to_owned(), pid));
}

fn a_good_one_does(web: Pair, whole: Pair) {
    announce("changing the config");
    fs::write("/rules.toml", RULES).unwrap();
    as_admin(&format!("helm upgrade {CHART} --wait --set-file config=/rules.toml"));
    wait_for_quotas(web, RAISED);
    whole[0].wait_for("cpu.max", "99999 100000");
    assert_eq!(metrics().value("cpu_request_cores", &[("cgroup", whole[0].path())]), 0.5);
}

fn a_hold_outlasts_a_crash(whole: Pair) {
    announce("crashing");
    in_the_agents_pod("hold default/whole --cpu 0.25");
    whole[0].wait_for("cpu.max", HELD);
    let before = agents_pid();
    shell(&format!("kill -KILL {before}"));
    eventually(LONG, "it is back", || agents_pid() != before && metrics().get("source_up", &[]) == Some(1.0));
    assert_eq!((whole[0].read("cpu.max").as_str(), metrics().all("override", &[]).len()), (HELD, 1));
}

fn borrows_and_shares_with_a_neighbour(node: &Node, web: Pair) {
    announce("borrowing");
    holds_for(seconds(10), "the control plane does not shut the loan", || web[0].quota() > 0.89);
    node.quietly(|| assert_steady("the pod's use", 0.8..=0.95, || web[0].cores_over(seconds(4))));

    // Its limit is no claim on others, so the two hogs share by the weights of their requests.
    let mut neighbour = pod("neighbour", 0.01, 1.5, 2);
    neighbour["metadata"]["annotations"] = serde_json::json!({ "cgflex/cpu-relax": "1" });
    create(&[neighbour]);
    let neighbour = cgroups_of("neighbour");
    node.quietly(|| {
        holds_for(seconds(5), "the loan stays open", || web[0].quota() > 0.89);
        assert_steady("the pod's use", 0.8..=0.95, || web[0].cores_over(seconds(4)));
    });
    assert_eq!(neighbour.map(Cgroup::quota), [1.5; 2], "it has opted out");
    as_admin("kubectl delete pod neighbour --wait=false");
    wait_for_quotas(web, RAISED);
}

fn a_rolling_update_moves_no_quota(web: Pair) {
    announce("upgrading");
    wait_for_quotas(web, RAISED);
    let (before, watches) = (agents_pid(), web.map(Cgroup::watch));
    // Kubelet deletes the log with the pod.
    shell("ln $(ls -t /var/log/pods/*/cgflex/*.log | head -n 1) /var/log/old-agent.log");
    as_admin(&format!("helm upgrade {CHART} --wait --reuse-values --set podAnnotations.turn=second"));
    eventually(LONG, "the new agent has taken over", || {
        !agents_pid().contains(&before) && metrics().get("source_up", &[]) == Some(1.0)
    });
    let writes = || web.iter().zip(&watches).map(|(it, watch)| (it.path(), watch.writes_to("cpu.max")));
    assert!(
        !within(seconds(5), || writes().any(|(_, writes)| !writes.is_empty())),
        "{:?}\n{}",
        Vec::from_iter(writes()),
        shell("tail -n 40 /var/log/old-agent.log | cut -c-600")
    );
}

fn follows_its_owner(web: Pair) {
    announce("annotating and resizing");
    as_admin("kubectl annotate pod web cgflex/cpu-relax=1");
    wait_for_quotas(web, 30_000);
    as_admin("kubectl annotate pod web cgflex/cpu-relax-");
    wait_for_quotas(web, RAISED);
    let resources = r#"{"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}}"#;
    let patch = format!(r#"{{"spec": {{"containers": [{{"name": "main", "resources": {resources}}}]}}}}"#);
    as_admin(&format!("kubectl patch pod web --subresource=resize --patch '{patch}'"));
    wait_for_quotas(web, 59_999);
    shell("systemctl daemon-reload; systemctl restart kubelet");
    wait_for_quotas(web, 59_999);
}

fn restarts_leak_nothing() {
    let held = || {
        let cgroups = shell(&format!("ls -l /proc/{}/fd", agents_pid())).matches("/sys/fs/cgroup/").count();
        let journal = fs::read_dir("/run/cgflex/journal").unwrap().count();
        (cgroups, journal, metrics().all("cgroup_info", &[]).len(), metrics().value("probe_tracked_cgroups", &[]))
    };
    // The agent's two containers, those of the three other pods, and kubelet.
    eventually(LONG, "only those are followed", || held().2 == 6);
    let at_rest = held();
    let names = ["a", "b", "c", "d", "e"];
    for round in 1..=4 {
        announce(&format!("restarting five pods, round {round}"));
        // A container starts under its limit, which takes minutes if that is small.
        create(&names.map(|name| pod(name, 0.1, 1.0, 0)));
        names.into_iter().for_each(|name| wait_for_quotas(cgroups_of(name), 299_999));
        as_admin(&format!("kubectl delete pod {} --now", names.join(" ")));
    }
    assert!(within(LONG, || held() == at_rest), "{:?} are still held", held());
}

fn outlasts_the_api_server(web: Pair) -> Pair {
    announce("stopping the API server");
    let units = "kube-apiserver kube-controller-manager kube-scheduler";
    // Stopping a transient unit would remove it.
    shell(&format!("for unit in {units}; do cp /run/systemd/transient/$unit.service /etc/systemd/system; done"));
    shell(&format!("systemctl kill --signal=KILL {units}; systemctl stop {units}; systemctl daemon-reload"));
    eventually(LONG, "the API is missed", || metrics().get("source_up", &[]) == Some(0.0));
    web[1].set_quota(0.2);
    wait_for_quotas(web, 59_999);
    assert_steady("the pod's use", 0.5..=0.65, || web[0].cores_over(seconds(4)));

    // Kubelet starts the container again, but nobody can tell the agent whose the new one is.
    web[0].write("cgroup.kill", 1);
    web[1].wait_for("cpu.max", "20000 100000");
    announce("starting the API server");
    shell("systemctl start kube-apiserver");
    eventually(LONG, "the API is back", || metrics().get("source_up", &[]) == Some(1.0));
    shell(&format!("systemctl start {units}"));
    let web = cgroups_of("web");
    wait_for_quotas(web, 59_999);
    web
}
