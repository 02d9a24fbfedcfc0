//! A pod as the API sends it. Only what rules can ask about is read, so the rest costs no memory and cannot fail.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use cgflex_core::model::{Container, Labels, Milli, Pod, PodOwner, RELAX_ANNOTATION};
use k8s_openapi::{NamespaceResourceScope, api::core::v1 as api};
use kube::core::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use crate::host::machine;

const LONGEST_ANNOTATION: usize = 100;
/// A static pod's cgroup is named by this, and not by the uid of its mirror in the API.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct NodePod {
    metadata: ObjectMeta,
    /// As in the name of its cgroup.
    pub uid: String,
    /// By id. Init containers, sidecars among them, count like any other.
    pub containers: BTreeMap<String, Arc<Container>>,
    pub is_running: bool,
    /// All its containers as one, if it has a runtime class and so may be sandboxed.
    pub sandbox: Option<Arc<Container>>,
    pub is_unreadable: bool,
}

impl k8s_openapi::Resource for NodePod {
    const API_VERSION: &str = api::Pod::API_VERSION;
    const GROUP: &str = api::Pod::GROUP;
    const KIND: &str = api::Pod::KIND;
    const VERSION: &str = api::Pod::VERSION;
    const URL_PATH_SEGMENT: &str = api::Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for NodePod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// A part that is not as expected spoils only its own pod.
#[derive(Deserialize)]
#[serde(untagged)]
enum Lenient<T> {
    Read(Option<T>),
    Unreadable(IgnoredAny),
}

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self::Read(None)
    }
}

impl<T: Default> Lenient<T> {
    fn read(self) -> Option<T> {
        if let Self::Read(part) = self { Some(part.unwrap_or_default()) } else { None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Lenient<Spec>,
    status: Lenient<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    labels: Lenient<Labels>,
    annotations: Lenient<Labels>,
    owner_references: Lenient<Vec<OwnerReference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    resources: Resources,
    node_name: String,
    priority_class_name: Option<String>,
    runtime_class_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    resources: Resources,
    restart_policy: Option<String>,
    readiness_probe: Option<IgnoredAny>,
    startup_probe: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amounts {
    cpu: String,
    memory: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    qos_class: String,
    resources: Option<Resources>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    resources: Option<Resources>,
    ready: bool,
    started: Option<bool>,
    state: State,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<Running>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<String>,
}

impl Amounts {
    fn millicores(&self) -> Option<u64> {
        quantity(&self.cpu, 1e3)
    }

    fn bytes(&self) -> Option<u64> {
        quantity(&self.memory, 1.0)
    }
}

/// In Kubernetes' own notation, times `scale`. Zero counts as none.
fn quantity(text: &str, scale: f64) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[number.len()..];
    let power = |prefixes: &[&str]| prefixes.iter().position(|prefix| *prefix == suffix).map(|index| index as i32);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power));
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power - 3));
    Some((number.parse::<f64>().ok()? * binary.or(decimal)? * scale).round() as u64).filter(|amount| *amount > 0)
}

/// Looks through the ReplicaSet of a Deployment and the Job of a CronJob, which are named after those.
fn owner_of(reference: OwnerReference, labels: &Labels, pod: &str, node: &str) -> PodOwner {
    let OwnerReference { kind, name, .. } = reference;
    let (stem, suffix) = name.rsplit_once('-').unwrap_or_default();
    let is_hash_in = |label: &str| labels.get(label).is_some_and(|hash| hash == suffix);
    let is_schedules_minute = suffix.len() >= 8 && suffix.bytes().all(|digit| digit.is_ascii_digit());
    let (kind, name) = match kind.as_str() {
        "ReplicaSet" if is_hash_in("pod-template-hash") => ("Deployment", stem),
        "ReplicaSet" if is_hash_in("rollouts-pod-template-hash") => ("Rollout", stem),
        "Job" if is_schedules_minute => ("CronJob", stem),
        "Node" => ("StaticPod", pod.strip_suffix(node).and_then(|it| it.strip_suffix('-')).unwrap_or(pod)),
        kind => (kind, name.as_str()),
    };
    PodOwner { kind: kind.to_owned(), name: name.to_owned() }
}

fn seconds_after_boot(time: &str) -> Option<u64> {
    let age = SystemTime::now().duration_since(humantime::parse_rfc3339(time).ok()?).unwrap_or_default();
    Some(machine::since_boot().checked_sub(age)?.as_secs())
}

impl Status {
    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.container_statuses.iter().chain(&self.init_container_statuses)
    }

    /// During a resize the spec has what is asked for, and the status what is granted.
    fn granted<'a>(&'a self, container: &'a ContainerSpec) -> &'a Resources {
        let status = self.containers().find(|status| status.name == container.name);
        status.and_then(|status| status.resources.as_ref()).unwrap_or(&container.resources)
    }
}

fn container(status: &ContainerStatus, spec: &ContainerSpec, granted: &Resources, pod: &Arc<Pod>) -> Container {
    let started_at = status.state.running.as_ref().and_then(|running| running.started_at.as_deref());
    Container {
        name: status.name.clone(),
        pod: Some(pod.clone()),
        cpu_request: granted.requests.millicores().map(Milli),
        cpu_limit: granted.limits.millicores().map(Milli),
        memory_request: granted.requests.bytes(),
        memory_limit: granted.limits.bytes(),
        is_ready: match spec.readiness_probe {
            Some(_) => status.ready,
            None => spec.startup_probe.is_some() && status.started == Some(true),
        },
        started_seconds: started_at.and_then(seconds_after_boot),
        ..Container::default()
    }
}

/// `None` while nothing runs in it.
fn as_sandbox(running: &[Arc<Container>]) -> Option<Container> {
    let (first, each) = (running.first()?, || running.iter());
    let requested =
        |amount: fn(&Container) -> Option<u64>| each().filter_map(|it| amount(it)).reduce(u64::saturating_add);
    let limited =
        |amount: fn(&Container) -> Option<u64>| requested(amount).filter(|_| each().all(|it| amount(it).is_some()));
    Some(Container {
        name: if running.len() == 1 { first.name.clone() } else { "sandbox".to_owned() },
        pod: first.pod.as_deref().map(|pod| Arc::new(Pod { containers: 1, ..pod.clone() })),
        cpu_request: requested(|it| Some(it.cpu_request?.0)).map(Milli),
        cpu_limit: limited(|it| Some(it.cpu_limit?.0)).map(Milli),
        memory_request: requested(|it| it.memory_request),
        memory_limit: limited(|it| it.memory_limit),
        is_ready: each().all(|it| it.is_ready),
        started_seconds: each().filter_map(|it| it.started_seconds).max(),
        is_sandbox: true,
        ..Container::default()
    })
}

impl From<Wire> for NodePod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let Metadata { namespace, name, uid, resource_version, labels, annotations, owner_references } = metadata;
        let parts = labels.read().zip(annotations.read()).zip(spec.read().zip(status.read()));
        let is_unreadable = parts.is_none();
        let ((labels, mut annotations), (spec, status)) = parts.unwrap_or_default();

        let sidecars = spec.init_containers.iter().filter(|it| it.restart_policy.as_deref() == Some("Always"));
        let lasting = Vec::from_iter(spec.containers.iter().chain(sidecars).map(|it| &status.granted(it).requests));
        let shared = |amount: fn(&Amounts) -> Option<u64>| {
            let of_pod = amount(&spec.resources.requests)?;
            let of_pod = status.resources.as_ref().and_then(|it| amount(&it.requests)).unwrap_or(of_pod);
            Some(lasting.iter().filter_map(|it| amount(it)).fold(of_pod, u64::saturating_sub)).filter(|left| *left > 0)
        };
        let controller = owner_references.read().unwrap_or_default().into_iter().find(|owner| owner.controller);
        let pod = Arc::new(Pod {
            namespace: namespace.clone(),
            name: name.clone(),
            relax: annotations.remove(RELAX_ANNOTATION).map(|text| format!("{text:.LONGEST_ANNOTATION$}")),
            is_guaranteed: status.qos_class == "Guaranteed",
            is_best_effort: status.qos_class == "BestEffort",
            priority_class: spec.priority_class_name.clone(),
            owner: controller.map(|owner| owner_of(owner, &labels, &name, &spec.node_name)),
            shared_cpu_request: shared(Amounts::millicores).map(Milli),
            shared_memory_request: shared(Amounts::bytes),
            containers: lasting.len() as u64,
            labels,
        });

        let (mut containers, mut running) = (BTreeMap::new(), Vec::new());
        for its_status in status.containers() {
            let its_spec = spec.containers.iter().chain(&spec.init_containers).find(|it| it.name == its_status.name);
            let Some(((_, id), its_spec)) = its_status.container_id.split_once("://").zip(its_spec) else { continue };
            let container = Arc::new(container(its_status, its_spec, status.granted(its_spec), &pod));
            running.extend(its_status.state.running.is_some().then(|| container.clone()));
            containers.insert(id.to_owned(), container);
        }
        // Any pod may carry the annotation, but only kubelet's mirrors are owned by a node.
        let is_mirror = pod.owner.as_ref().is_some_and(|owner| owner.kind == "StaticPod");
        Self {
            uid: annotations.remove(MIRROR_ANNOTATION).filter(|_| is_mirror).unwrap_or_else(|| uid.clone()),
            containers,
            is_running: !running.is_empty(),
            sandbox: spec.runtime_class_name.and_then(|_| as_sandbox(&running)).map(Arc::new),
            is_unreadable,
            metadata: ObjectMeta {
                namespace: Some(namespace),
                name: Some(name),
                uid: Some(uid),
                resource_version: Some(resource_version),
                ..ObjectMeta::default()
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(pod: Value) -> NodePod {
        serde_json::from_value(pod).unwrap()
    }

    fn requests(cpu: &str) -> Value {
        json!({ "requests": { "cpu": cpu } })
    }

    fn with_one_container(metadata: Value, container: Value, mut status: Value) -> Arc<Container> {
        status["containerID"] = "containerd://a".into();
        let (spec, status) =
            (json!({ "nodeName": "n-1", "containers": [container] }), json!({ "containerStatuses": [status] }));
        read(json!({ "metadata": metadata, "spec": spec, "status": status })).containers["a"].clone()
    }

    #[test]
    fn a_request_is_the_one_granted_and_what_the_pod_asks_for_beyond_those_is_shared() {
        let NodePod { containers, .. } = read(json!({
            "metadata": { "namespace": "shop", "name": "web", "annotations": { RELAX_ANNOTATION: "2" } },
            "spec": {
                "resources": requests("1500m"),
                "containers": [{ "name": "app", "resources": requests("2") }, { "name": "late" }],
                "initContainers": [
                    { "name": "migrate", "resources": requests("400m") },
                    { "name": "proxy", "restartPolicy": "Always", "resources": requests("50m") },
                ],
            },
            "status": {
                "containerStatuses": [
                    { "name": "app", "containerID": "containerd://a", "resources": requests("1") },
                    { "name": "late" },
                ],
                "initContainerStatuses": [{ "name": "proxy", "containerID": "cri-o://b" }],
            },
        }));
        let seen = |id: &str| (containers[id].title(), containers[id].cpu_request.unwrap().0);
        assert_eq!([seen("a"), seen("b")], [("shop/web/app".to_owned(), 1000), ("shop/web/proxy".to_owned(), 50)]);
        let pod = containers["a"].pod.as_ref().unwrap();
        assert_eq!((containers.len(), pod.relax.as_deref()), (2, Some("2")));
        assert_eq!((pod.shared_cpu_request, pod.containers), (Some(Milli(450)), 3));
    }

    #[test]
    fn quantities_mean_what_they_do_in_kubernetes() {
        let sizes = ["128Mi", "128M", "129e6", "1E3", "2E", "1500", "0", "", "lots"].map(|text| quantity(text, 1.0));
        assert_eq!(sizes[..6], [128 << 20, 128_000_000, 129_000_000, 1000, 2 * 10u64.pow(18), 1500].map(Some));
        assert_eq!((&sizes[6..], quantity("100m", 1e3)), (&[None; 3][..], Some(100)));
    }

    #[test]
    fn an_owner_is_what_its_team_deployed() {
        let cases = [
            (("ReplicaSet", "shop-web-5d9c7"), ("Deployment", "shop-web")),
            (("ReplicaSet", "by-hand"), ("ReplicaSet", "by-hand")),
            (("Job", "backup-29381760"), ("CronJob", "backup")),
            (("Job", "migrate-2"), ("Job", "migrate-2")),
            (("StatefulSet", "db"), ("StatefulSet", "db")),
            (("Node", "n-1"), ("StaticPod", "etcd")),
        ];
        for ((kind, name), expected) in cases {
            let owners = json!([{ "kind": "Other", "name": "x" }, { "kind": kind, "name": name, "controller": true }]);
            let metadata =
                json!({ "name": "etcd-n-1", "labels": { "pod-template-hash": "5d9c7" }, "ownerReferences": owners });
            let owner = with_one_container(metadata, json!({}), json!({})).pod.as_ref().unwrap().owner.clone().unwrap();
            assert_eq!((owner.kind.as_str(), owner.name.as_str()), expected);
        }
    }

    #[test]
    fn only_a_probe_makes_a_container_ready() {
        let is_ready = |probe: &str, ready| {
            with_one_container(json!({}), json!({ probe: {} }), json!({ "ready": ready, "started": true })).is_ready
        };
        assert_eq!([is_ready("readinessProbe", true), is_ready("readinessProbe", false)], [true, false]);
        assert_eq!([is_ready("startupProbe", false), is_ready("livenessProbe", true)], [true, false]);
    }
}
