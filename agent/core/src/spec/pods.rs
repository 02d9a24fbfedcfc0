//! What is different for a container in a pod, and for the cgroups that a node depends on.

use std::sync::Arc;

use super::{
    Spec,
    config::{Rule, parse_relax},
};
use crate::model::{
    CgroupPath, Container, DEFAULT_WEIGHT, Diagnostic, Knob, Milli, Pod, Problem, RELAX_ANNOTATION, Severity, Value,
    layout,
};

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
    let request = container.and_then(Container::even_request);
    leave_weight(&mut spec);
    spec.request = spec.request.or(request.map(Milli::as_f64));
    // A node's limits commonly add up to more than it has. Only the requests are held to it.
    if container.is_some() {
        spec.claim.cpu = request;
    }
    (spec.is_in_pod, spec.heeds_only_requests) = (true, container.is_some());
    spec
}

fn leave_weight(spec: &mut Spec) {
    if [Knob::CpuWeight, Knob::CpuIdle].iter().any(|knob| spec.settings.contains_key(knob)) {
        Arc::make_mut(&mut spec.settings).retain(|knob, _| !matches!(knob, Knob::CpuWeight | Knob::CpuIdle));
    }
}

fn has_kubelets_weight(path: &CgroupPath) -> bool {
    layout::is_pod(path) || layout::is_qos_class(path)
}

/// Takes out a weight that is kubelet's to set, and one by which a small request would put a daemon behind the rest.
pub fn sparing_the_node(mut spec: Arc<Spec>, rule: &Rule, path: &CgroupPath) -> Arc<Spec> {
    let is_lowered = |weight: Value| rule.cpu.share.is_none() && weight.is_below(Value::number(DEFAULT_WEIGHT));
    let lowers = spec.settings.get(&Knob::CpuWeight).is_some_and(|weight| is_lowered(weight.value));
    if has_kubelets_weight(path) || (lowers && layout::is_host_daemon(path)) {
        leave_weight(Arc::make_mut(&mut spec));
    }
    spec
}

/// What is wrong with a rule that names kubelet's own cgroups.
pub fn review(rule: &Rule) -> Option<Diagnostic> {
    let named = |test: fn(&CgroupPath) -> bool| rule.cgroup.named.iter().find(|path| test(path));
    if let Some(path) = named(layout::contains_pods_or_containers).filter(|_| rule.cpu.revocable == Some(true)) {
        let cause = format!("would make {path} idle, and kubelet does not start unless it can write a weight there");
        let remedy = "remove it; BestEffort pods have the least weight already, and pod.qos chooses them for a limit";
        return Some(rule.lines.diagnose(Severity::Error, "cpu.revocable", Problem::new(cause, remedy)));
    }
    let key = ["cpu.weight", "cpu.shares"].into_iter().find(|key| rule.lines.has(key))?;
    let cause = format!("has no effect on {}, whose weight is kubelet's", named(has_kubelets_weight)?);
    Some(rule.lines.diagnose(Severity::Warning, key, Problem::new(cause, "remove it")))
}
