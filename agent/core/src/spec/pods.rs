//! What is different for a container in a pod.

use std::sync::Arc;

use super::{Spec, config::parse_relax};
use crate::model::{Container, Knob, Milli, Pod, RELAX_ANNOTATION};

/// The factor in a pod's annotation, or a warning.
pub fn annotated_relax(pod: &Pod) -> Result<Option<Milli>, String> {
    let parse = |text: &str| {
        parse_relax(text).map_err(|_| {
            format!(
                "{}/{}: the annotation {RELAX_ANNOTATION} is {text:?}, and is ignored; write a factor of 1 or more",
                pod.namespace, pod.name
            )
        })
    };
    pod.relax.as_deref().map(parse).transpose()
}

/// Leaves to kubelet what is kubelet's, and protects the container's Kubernetes request.
pub fn fit(mut spec: Spec, container: Option<&Container>) -> Spec {
    let request = container.and_then(|container| container.cpu_request);
    if [Knob::CpuWeight, Knob::CpuIdle].iter().any(|knob| spec.settings.contains_key(knob)) {
        Arc::make_mut(&mut spec.settings).retain(|knob, _| !matches!(knob, Knob::CpuWeight | Knob::CpuIdle));
    }
    spec.request = spec.request.or(request.map(Milli::as_f64));
    // A node's limits commonly add up to more than it has. Only the requests are held to it.
    if container.is_some() {
        spec.claim.cpu = request;
    }
    (spec.is_in_pod, spec.heeds_only_requests) = (true, container.is_some());
    spec
}
