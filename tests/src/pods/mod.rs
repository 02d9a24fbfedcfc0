//! A Kubernetes node without Kubernetes: real cgroups as kubelet's cgroupfs driver makes them, and a mock of the API.

mod api;

use std::fs;

pub use api::MockApi;
use serde_json::{Value, json};

use crate::Cgroup;

pub const NAMESPACE: &str = "shop";
const CLASS: &str = "kubepods/burstable";

#[derive(Clone, Default)]
pub struct Pod {
    pub name: String,
    /// The annotation.
    pub relax: Option<String>,
    /// Each has a name, a request and perhaps a limit, in cores.
    pub containers: Vec<(&'static str, f64, Option<f64>)>,
    pub is_guaranteed: bool,
}

pub struct PodCgroups {
    pub containers: Vec<Cgroup>,
    pub pause: Cgroup,
    pub pod: Cgroup,
}

fn container_id(pod: &str, container: &str) -> String {
    format!("{:0>64}", format!("{pod}/{container}").bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

pub fn container_path(pod: &str, container: &str) -> String {
    format!("{CLASS}/pod{pod}/{}", container_id(pod, container))
}

/// What kubelet writes for a request.
pub fn weight_for(cores: f64) -> u64 {
    1 + ((cores * 1024.0) as u64).saturating_sub(2) * 9999 / 262_142
}

/// Writes a knob of the cgroup that is so many levels above a container.
pub fn write_above(container: &Cgroup, levels: usize, knob: &str, value: impl ToString) {
    let directory = container.directory().ancestors().nth(levels).expect("a container of a pod");
    fs::write(directory.join(knob), value.to_string()).expect("a writable knob");
}

impl Pod {
    /// With one container, named `main`.
    pub fn new(name: &str, request: f64, limit: Option<f64>) -> Self {
        Self { name: name.to_owned(), containers: vec![("main", request, limit)], ..Self::default() }
    }

    pub fn create_cgroups(&self) -> PodCgroups {
        let pod = Cgroup::create(&format!("{CLASS}/pod{}", self.name));
        let create = |name| Cgroup::create(&container_path(&self.name, name));
        let cgroups = PodCgroups {
            containers: self.containers.iter().map(|it| create(it.0)).collect(),
            pause: create("pause"),
            pod,
        };
        self.write_resources(&cgroups);
        cgroups
    }

    /// As at a start, or a resize.
    pub fn write_resources(&self, cgroups: &PodCgroups) {
        let sum = (self.containers.iter().map(|it| it.1).sum(), self.containers.iter().map(|it| it.2).sum());
        let of_containers = cgroups.containers.iter().zip(self.containers.iter().map(|it| (it.1, it.2)));
        for (cgroup, (request, limit)) in [(&cgroups.pod, sum)].into_iter().chain(of_containers) {
            cgroup.write("cpu.weight", weight_for(request));
            limit.into_iter().for_each(|cores| cgroup.set_quota(cores));
        }
    }

    /// It is about as large as a real one, which has its managed fields and its environment.
    fn json(&self) -> Value {
        let environment: Vec<_> =
            (0..60).map(|index| json!({ "name": format!("KEY_{index}"), "value": "v".repeat(60) })).collect();
        let fields: Value = (0..200).map(|index| (format!("f:field-{index}"), json!({ ".": {} }))).collect();
        let spec = |(name, request, _): &(&str, f64, _)| json!({ "name": name, "env": environment, "resources": { "requests": { "cpu": format!("{:.0}m", request * 1e3) } } });
        let status = |(name, ..): &(&str, _, _)| json!({ "name": name, "containerID": format!("containerd://{}", container_id(&self.name, name)) });
        let annotations: Value = self.relax.iter().map(|relax| ("cgflex/cpu-relax", relax.as_str())).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": NAMESPACE,
                "name": self.name,
                "labels": { "app.kubernetes.io/name": self.name },
                "annotations": annotations,
                "managedFields": [{ "manager": "kubelet", "fieldsV1": fields }],
            },
            "spec": { "containers": self.containers.iter().map(spec).collect::<Value>() },
            "status": {
                "qosClass": if self.is_guaranteed { "Guaranteed" } else { "Burstable" },
                "containerStatuses": self.containers.iter().map(status).collect::<Value>(),
            },
        })
    }
}
