//! Whose a cgroup is, and what it is declared to need, in terms that are the same on every host.

use super::status::{Declared, Owner};
use crate::{
    inventory::Cgroup,
    model::{CgroupPath, Identity, Knob, Milli, Unit, Workload},
};

/// The kind of a cgroup that is neither a service nor a container. It may hold others.
pub const PLAIN_CGROUP: &str = "cgroup";

/// `None` for the root, for a container that has no name yet, and for a cgroup whose name will change.
pub fn owner(path: &CgroupPath, identity: &Identity) -> Option<Owner> {
    let (kind, name) = match identity.container().and_then(|container| container.pod.as_ref()) {
        Some(pod) => pod.owner.as_ref().map_or(("Pod", pod.name.clone()), |it| (&it.kind, it.name.clone())),
        None => match Workload::of(path, identity)? {
            Workload::Container(name) => ("container", name),
            Workload::Compose(names) => ("compose", names.join("/")),
            Workload::Swarm(name) => ("swarm", name),
            passing if path.is_root() || !passing.is_lasting() => return None,
            Workload::Cgroup(_) => match Unit::of(path).filter(|unit| unit.section() != "Slice") {
                Some(unit) => ("unit", unit.name().to_owned()),
                None => (PLAIN_CGROUP, path.as_str().to_owned()),
            },
        },
    };
    Some(Owner { kind: kind.to_owned(), name })
}

/// A pod's come from its spec. Any other cgroup has its rule's requests, and the given hard limits.
pub fn resources(cgroup: &Cgroup, cpu_limit_cores: Option<f64>, memory_limit_bytes: Option<u64>) -> Declared {
    let spec = &cgroup.spec;
    match cgroup.identity.container().filter(|container| container.pod.is_some()) {
        Some(container) => Declared {
            cpu_request_cores: container.cpu_request.map(Milli::as_f64),
            cpu_limit_cores: container.cpu_limit.map(Milli::as_f64),
            memory_request_bytes: container.memory_request,
            memory_limit_bytes: container.memory_limit,
        },
        None => Declared {
            cpu_request_cores: spec.request,
            cpu_limit_cores,
            memory_request_bytes: Some(spec.protection(Knob::MemoryLow)).filter(|bytes| (1..u64::MAX).contains(bytes)),
            memory_limit_bytes,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{COMPOSE_LABELS, Container, Pod, PodOwner};

    #[test]
    fn replicas_have_one_owner_and_what_will_not_last_has_none() {
        let of = |path: &str, container: Option<Container>| {
            let identity = container.map_or(Identity::Unknown, |it| Identity::Known(it.into()));
            owner(&CgroupPath::new(path), &identity).map_or("none".to_owned(), |it| format!("{} {}", it.kind, it.name))
        };
        let in_pod = |owner| {
            let pod = Pod { name: "web-1".into(), owner, ..Pod::default() };
            of("kubepods/pod1/a", Some(Container { pod: Some(pod.into()), ..Container::default() }))
        };
        let deployment = PodOwner { kind: "Deployment".into(), name: "web".into() };
        assert_eq!([in_pod(Some(deployment)), in_pod(None)], ["Deployment web", "Pod web-1"]);
        let labels = COMPOSE_LABELS.map(str::to_owned).into_iter().zip(["shop", "db"].map(str::to_owned)).collect();
        assert_eq!(of("docker/a", Some(Container { labels, ..Container::default() })), "compose shop/db");
        let paths = ["system.slice/a.service", "batch.slice", "/", "user.slice/session-3.scope", "kubepods"];
        assert_eq!(paths.map(|path| of(path, None)), ["unit a.service", "cgroup /batch.slice", "none", "none", "none"]);
    }
}
