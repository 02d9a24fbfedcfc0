//! Puts the API's pods and the node's cgroups together.

use std::sync::Arc;

use cgflex_core::model::{
    CgroupPath, Id, Identity, Problem,
    layout::{self, ContainerId},
};
use rustc_hash::FxHashMap;

use super::wire::NodePod;
use crate::host::directory::containers_out_of_sight;

/// `threads_in` counts those of a cgroup. A cgroup that is left out is not known, as a pause container never is.
pub fn identify(
    cgroups: &[(Id, ContainerId)],
    pods: &[Arc<NodePod>],
    threads_in: impl Fn(&CgroupPath) -> usize,
) -> FxHashMap<Id, Identity> {
    let by_id = FxHashMap::from_iter(pods.iter().flat_map(|pod| &pod.containers));
    let known = cgroups.iter().filter_map(|(id, it)| Some((*id, Identity::Known((*by_id.get(&it.digits)?).clone()))));
    let mut identities = FxHashMap::from_iter(known);
    for (pod, sandbox) in pods.iter().filter_map(|pod| Some((pod, pod.sandbox.as_ref()?))) {
        let in_pod = cgroups.iter().filter(|(_, it)| layout::pod_uid(&it.cgroup).as_ref() == Some(&pod.uid));
        let (named, unnamed): (Vec<_>, Vec<_>) = in_pod.partition(|(_, it)| pod.containers.contains_key(&it.digits));
        // A runtime class may also be runc with GPUs. Its containers hold their own work, and its pause has one thread.
        if named.iter().all(|(_, it)| threads_in(&it.cgroup) == 0)
            && let Some((id, _)) = unnamed.iter().find(|(_, it)| threads_in(&it.cgroup) > 1)
        {
            identities.extend(named.iter().map(|(id, _)| (*id, Identity::Pause)));
            identities.insert(*id, Identity::Known(sandbox.clone()));
        }
    }
    identities
}

/// Why the agent would know no pod although the API answers, if that is so.
pub fn mismatch(node: &str, cgroups: &[(Id, ContainerId)], pods: &[Arc<NodePod>]) -> Option<Problem> {
    let is_listed = |it: &ContainerId| {
        let uid = layout::pod_uid(&it.cgroup);
        pods.iter().any(|pod| Some(&pod.uid) == uid.as_ref() || pod.containers.contains_key(&it.digits))
    };
    if cgroups.is_empty() && pods.iter().any(|pod| pod.is_running) {
        return Some(containers_out_of_sight());
    }
    (!cgroups.is_empty() && !cgroups.iter().any(|(_, it)| is_listed(it))).then(|| {
        Problem::new(
            format!("none of the pods on this host is among those that the Kubernetes API has on {node}"),
            "set kubernetes.node, or NODE_NAME, to this node's name as `kubectl get nodes` shows it",
        )
    })
}
