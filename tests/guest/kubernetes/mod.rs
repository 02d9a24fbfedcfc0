//! The chart and the image, on a real node with the systemd cgroup driver. It has a guest of its own, and takes
//! minutes to start, so one test goes through every step.

mod node;

use std::fs;

use cgflex_tests::*;
use node::{LONG, Node, announce, as_admin, cgroups_of, create, metrics, pod, wait_for_quotas};

const RULE: &str =
    "[[group]]\nname = 'elastic'\npod.labels = { elastic = 'yes' }\ncpu.request = 'inherit'\ncpu.relax = 3\n";
const CHART: &str = "cgflex /cgflex.tgz --set hostNetwork=true --set resources.requests.cpu=500m";
const RAISED: u64 = 89_999;

type Pair = [&'static Cgroup; 2];

#[test]
fn a_pod_is_elastic_from_helm_install_to_helm_uninstall() {
    announce("starting the node");
    let node = Node::start();
    let web = install();
    borrows_and_shares_with_a_neighbour(&node, web);
    a_rolling_update_moves_no_quota(web);
    follows_its_owner(web);
    web[0].write("cgroup.freeze", 1);
    restarts_leak_nothing();
    web[0].write("cgroup.freeze", 0);
    let web = outlasts_the_api_server(web);

    announce("uninstalling");
    as_admin("helm uninstall cgflex");
    eventually(LONG, "the agent is gone", || metrics().samples.is_empty());
    wait_for_quotas(web, 20_000);
    assert_eq!(fs::read_dir("/run/cgflex/journal").unwrap().count(), 0);
}

fn agents_pid() -> String {
    shell("busybox pidof cgflex")
}

fn install() -> Pair {
    announce("installing");
    let extras =
        as_admin(&format!("helm template {CHART} --set podMonitor.enabled=true --set prometheusRule.enabled=true"));
    assert!(extras.contains("honorLabels: true") && extras.contains("alert: CgflexThrottled"), "{extras}");
    as_admin(&format!("helm install {CHART} --disable-openapi-validation"));
    as_admin("kubectl wait --for=create serviceaccount/default --timeout=200s");
    create(&[pod("web", 0.3, 0.3, 1)]);
    let web = cgroups_of("web");
    assert_eq!(web.map(Cgroup::quota), [0.3; 2], "by default it only observes");
    assert_eq!((metrics().value("probe_up", &[]), metrics().value("source_up", &[])), (1.0, 1.0));
    as_admin("kubectl rollout status daemonset/cgflex --timeout=200s");

    announce("changing the config");
    let before = agents_pid();
    fs::write("/rule.toml", RULE).unwrap();
    as_admin(&format!("helm upgrade {CHART} --disable-openapi-validation --set-file config=/rule.toml"));
    wait_for_quotas(web, RAISED);
    assert_eq!(agents_pid(), before, "the running agent should have reloaded");
    web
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
    announce("replacing the agent's pod");
    let (before, watches) = (agents_pid(), web.map(Cgroup::watch));
    // Kubelet deletes the log with the pod.
    shell("ln /var/log/pods/*cgflex*/*/*.log /var/log/old-agent.log");
    as_admin("kubectl rollout restart daemonset/cgflex; kubectl rollout status daemonset/cgflex --timeout=300s");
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
    // The agent's and web's containers, their two pause containers, and web's pod.
    let at_rest = (5, 2, 2, 2.0);
    eventually(LONG, "only the two pods are held", || held() == at_rest);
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
