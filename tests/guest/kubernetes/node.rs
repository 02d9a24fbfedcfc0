//! The cluster that the test runs in, seen through `kubectl` and the cgroup tree.

use std::{fs, io::Write, thread::sleep, time::Duration};

use cgflex_tests::*;
use serde_json::{Value, json};

/// Kubernetes is slow under emulation.
pub const LONG: Duration = Duration::from_secs(200);
const UNITS: &str = "etcd kube-apiserver kube-controller-manager kube-scheduler kubelet containerd";

/// Shows the logs if the test fails.
pub struct Node;

impl Node {
    pub fn start() -> Self {
        let node = Self;
        shell(include_str!("node.sh"));
        node
    }

    /// Freezes everything that is Kubernetes' own meanwhile, since it would take most of the guest.
    pub fn quietly<T>(&self, work: impl FnOnce() -> T) -> T {
        shell(&format!("systemctl freeze {UNITS}"));
        let result = work();
        shell(&format!("systemctl thaw {UNITS}"));
        result
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                format!("for unit in {UNITS}; do echo == $unit; journalctl -u $unit -n 8 -o cat; done | cut -c-400");
            eprintln!("{}", shell(&format!("{logs}; tail -n 60 /var/log/pods/*cgflex*/*/*.log | cut -c40-400")));
        }
    }
}

/// Goes past the test harness, so that a slow run does not look like a hung one.
pub fn announce(step: &str) {
    _ = writeln!(std::io::stderr(), "{} s: {step}", shell("cut -d. -f1 /proc/uptime"));
}

#[track_caller]
pub fn as_admin(command: &str) -> String {
    shell(&format!("export HOME=/root GOGC=off; {command}"))
}

/// `threads` of them spin. Its limit is in cores.
pub fn pod(name: &str, request: f64, limit: f64, threads: usize) -> Value {
    let script = "while :; do :; done & ".repeat(threads) + "exec sleep 100000";
    let resources = json!({ "requests": { "cpu": request }, "limits": { "cpu": limit } });
    let container =
        json!({ "name": "main", "image": "localhost/busybox:1", "args": ["sh", "-c", script], "resources": resources });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "elastic": "yes" } },
        "spec": {
            "nodeName": "node-1",
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
        },
    })
}

/// Only the pod has a request, and its container has neither that nor a limit.
pub fn pod_with_its_own_request(name: &str, cores: f64) -> Value {
    let mut pod = pod(name, 0.0, 0.0, 0);
    (pod["metadata"]["labels"], pod["spec"]["containers"][0]["resources"]) = (json!({}), json!({}));
    pod["spec"]["resources"] = json!({ "requests": { "cpu": cores } });
    pod
}

pub fn create(pods: &[Value]) {
    fs::write("/pods.json", json!({ "apiVersion": "v1", "kind": "List", "items": pods }).to_string()).unwrap();
    as_admin("kubectl create --validate=false -f /pods.json");
}

/// Empty while the agent does not answer.
pub fn metrics() -> Metrics {
    http::get(9753, "/metrics")
        .ok()
        .filter(|it| it.status == 200)
        .map_or(Metrics::parse(""), |it| Metrics::parse(it.text()))
}

/// Of a pod's first container, and of the pod. Kubelet removes them, and a handle would kill what is in them.
pub fn cgroups_of(pod: &str) -> [&'static Cgroup; 2] {
    let path = || {
        metrics()
            .all("cgroup_info", &[("pod", pod), ("container", "main")])
            .first()
            .map(|it| it.labels["cgroup"].clone())
    };
    // Scraping any faster would slow the node.
    eventually(LONG, &format!("the agent knows the pod {pod}"), || {
        path()
            .or_else(|| {
                sleep(seconds(1));
                None
            })
            .is_some()
    });
    let path = path().unwrap();
    [&path, path.rsplit_once('/').unwrap().0].map(|path| &*Box::leak(Box::new(Cgroup::at(path))))
}

#[track_caller]
pub fn wait_for_quotas(cgroups: [&Cgroup; 2], micros: u64) {
    let quotas = || cgroups.map(|cgroup| cgroup.read("cpu.max"));
    let reached = within(LONG, || quotas().iter().all(|quota| *quota == format!("{micros} 100000")));
    assert!(reached, "the quotas should become {micros}, but are {:?}", quotas());
}
