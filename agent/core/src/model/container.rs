//! What a runtime or Kubernetes says of a container.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Milli;

pub const RELAX_ANNOTATION: &str = "cgflex/cpu-relax";

pub const QOS_CLASSES: [&str; 3] = ["Guaranteed", "Burstable", "BestEffort"];

pub type Labels = BTreeMap<String, String>;

/// Who knows a container by name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Docker,
    Podman,
    Kubernetes,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Docker, Self::Podman, Self::Kubernetes];
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    /// Its source has not said yet. Kubernetes never names a pod's pause container, so that stays unknown.
    #[default]
    Unknown,
    /// Its cgroup is named like a container's, but no source has such a container.
    Foreign,
    /// It holds no work: only the namespaces of a Podman pod, or the place of a container that runs in a sandbox.
    Pause,
    Known(Arc<Container>),
}

impl Identity {
    pub fn container(&self) -> Option<&Container> {
        if let Self::Known(container) = self { Some(container) } else { None }
    }
}

/// It is stored in a handover, where an older agent leaves out the fields that it lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    /// Docker's or Podman's.
    pub labels: Labels,
    pub pod: Option<Arc<Pod>>,
    /// Its Kubernetes request.
    pub cpu_request: Option<Milli>,
    /// Its other Kubernetes resources. Those of memory are in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Milli>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_request: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<u64>,
    /// Whether a probe of its own has found it ready. One with no probe is never known to be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ready: bool,
    /// When Kubernetes says that it started, in seconds after the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_seconds: Option<u64>,
    /// Whether it stands for all of a pod's containers, which gVisor or Kata runs in one cgroup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sandbox: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    /// The text of [`RELAX_ANNOTATION`].
    pub relax: Option<String>,
    pub is_guaranteed: bool,
    pub is_best_effort: bool,
    pub priority_class: Option<String>,
    /// `None` for a pod that stands alone.
    pub owner: Option<PodOwner>,
    /// What `spec.resources` asks for beyond the containers' own requests. Any of them may use it.
    pub shared_cpu_request: Option<Milli>,
    pub shared_memory_request: Option<u64>,
    /// How many containers run side by side in it, sidecars included.
    pub containers: u64,
}

/// The workload that a pod is part of: its Deployment, say, and not the ReplicaSet between them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodOwner {
    pub kind: String,
    pub name: String,
}

impl Pod {
    pub fn qos(&self) -> &'static str {
        let [guaranteed, burstable, best_effort] = QOS_CLASSES;
        match (self.is_guaranteed, self.is_best_effort) {
            (true, _) => guaranteed,
            (_, true) => best_effort,
            _ => burstable,
        }
    }

    pub fn system_namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| *namespace == "kube-system")
    }

    /// Kubernetes keeps the prefix for its own classes.
    pub fn system_class(&self) -> Option<&str> {
        self.priority_class.as_deref().filter(|class| class.starts_with("system-"))
    }
}

impl Container {
    /// Its pod, if the cluster depends on that.
    pub fn system_pod(&self) -> Option<&Pod> {
        self.pod.as_deref().filter(|pod| pod.system_namespace().or(pod.system_class()).is_some())
    }

    /// What it may count on while the rest of its pod is idle.
    pub fn highest_request(&self) -> Option<Milli> {
        self.request_with(self.pod.as_ref().and_then(|pod| pod.shared_cpu_request))
    }

    /// Its own request, and an even part of what its pod asks for beyond those.
    pub fn even_request(&self) -> Option<Milli> {
        self.request_with(
            self.pod.as_ref().and_then(|pod| Some(Milli(pod.shared_cpu_request?.0 / pod.containers.max(1)))),
        )
    }

    fn request_with(&self, shared: Option<Milli>) -> Option<Milli> {
        self.cpu_request.into_iter().chain(shared).reduce(|own, shared| Milli(own.0.saturating_add(shared.0)))
    }
    pub fn title(&self) -> String {
        self.pod
            .as_ref()
            .map_or_else(|| self.name.clone(), |pod| format!("{}/{}/{}", pod.namespace, pod.name, self.name))
    }

    /// How many CPUs kubelet's static policy would give it for itself, if it would.
    pub fn exclusive_cpus(&self) -> Option<u64> {
        let is_guaranteed = self.pod.as_ref().is_some_and(|pod| pod.is_guaranteed);
        self.cpu_request
            .filter(|request| is_guaranteed && request.0.is_multiple_of(1000))
            .map(|request| request.0 / 1000)
    }
}
