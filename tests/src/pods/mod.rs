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
    /// Its owner, by way of a ReplicaSet.
    pub deployment: Option<String>,
    /// The request and the limit of each container, in bytes.
    pub memory: Option<(u64, u64)>,
    /// Values to put in its JSON, each after a pointer such as `/spec/priorityClassName`.
    pub fields: Vec<(&'static str, Value)>,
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

    pub fn with(mut self, pointer: &'static str, value: impl Into<Value>) -> Self {
        self.fields.push((pointer, value.into()));
        self
    }

    pub fn create_cgroups(&self) -> PodCgroups {
        self.create_cgroups_in(CLASS)
    }

    pub fn create_cgroups_in(&self, class: &str) -> PodCgroups {
        let pod = Cgroup::create(&format!("{class}/pod{}", self.name));
        let create = |name| Cgroup::create(&container_path(&self.name, name).replace(CLASS, class));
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
        let amounts = |cores: Option<f64>, bytes: Option<u64>| {
            let cpu = cores.map(|cores| ("cpu", format!("{:.0}m", cores * 1e3)));
            cpu.into_iter().chain(bytes.map(|bytes| ("memory", bytes.to_string()))).collect::<Value>()
        };
        let spec = |&(name, request, limit): &(&str, f64, _)| {
            let (requests, limits) =
                (amounts(Some(request), self.memory.map(|it| it.0)), amounts(limit, self.memory.map(|it| it.1)));
            json!({ "name": name, "env": environment, "resources": { "requests": requests, "limits": limits } })
        };
        let status = |(name, ..): &(&str, _, _)| {
            let id = format!("containerd://{}", container_id(&self.name, name));
            json!({ "name": name, "containerID": id, "state": { "running": {} } })
        };
        let owner = |name| json!({ "kind": "ReplicaSet", "name": format!("{name}-5d9c7"), "controller": true });
        let annotations: Value = self.relax.iter().map(|relax| ("cgflex/cpu-relax", relax.as_str())).collect();
        let mut json = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": NAMESPACE,
                "name": self.name,
                "uid": self.name,
                "labels": { "app.kubernetes.io/name": self.name, "pod-template-hash": "5d9c7" },
                "ownerReferences": self.deployment.iter().map(owner).collect::<Value>(),
                "annotations": annotations,
                "managedFields": [{ "manager": "kubelet", "fieldsV1": fields }],
            },
            "spec": { "containers": self.containers.iter().map(spec).collect::<Value>() },
            "status": {
                "qosClass": if self.is_guaranteed { "Guaranteed" } else { "Burstable" },
                "containerStatuses": self.containers.iter().map(status).collect::<Value>(),
            },
        });
        for (pointer, value) in &self.fields {
            let (parent, key) = pointer.rsplit_once('/').expect("a pointer");
            json.pointer_mut(parent).expect("a part of a pod")[key] = value.clone();
        }
        json
    }
}
