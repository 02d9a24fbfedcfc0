//! What a cgroup is to a container runtime or to kubelet, judged by its path under either cgroup driver.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use super::{CgroupPath, Source, Unit};

const PREFIXES: [(&str, Option<Source>); 7] = [
    ("docker-", Some(Source::Docker)),
    ("libpod-", Some(Source::Podman)),
    ("libpod-payload-", Some(Source::Podman)),
    ("cri-containerd-", None),
    ("crio-", None),
    ("kata_", None),
    ("", Some(Source::Docker)),
];
const ID_DIGITS: usize = 64;
/// crun runs a container in a cgroup of this name below its scope, and sets the limits there or on both.
const INNER_NAME: &str = "container";
/// The services that keep a host reachable and its workloads running, under the names of the common distributions.
const HOST_DAEMONS: &str = "systemd-* dbus dbus-broker ssh ssh@* sshd sshd@* dropbear *getty@* NetworkManager* \
    networking network ifup@* wicked* dhclient* dhcpcd* tailscaled chrony* ntp ntpd ntpsec *syslog* auditd polkit \
    multipathd iscsid cgflex kubelet kube-* etcd k3s k3s-agent k0scontroller k0sworker rke2-* microshift containerd \
    crio cri-o cri-docker* docker podman snap.docker.* snap.microk8s.* snap.k8s.* snap.kube*";
/// Patterns are not searched for below a longer path, which is as much as the kernel takes in one call.
const LONGEST_SEARCHED_PATH: usize = 4096;
const DEEPEST_SEARCHED_LEVEL: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerId {
    pub source: Source,
    pub digits: String,
    pub cgroup: CgroupPath,
}

fn split(path: &CgroupPath) -> Option<(&str, Option<Source>)> {
    let name = path.name().strip_suffix(".scope").unwrap_or(path.name());
    let (prefix, digits) = name.split_at_checked(name.len().checked_sub(ID_DIGITS)?)?;
    let (_, source) = PREFIXES.iter().find(|(known, _)| *known == prefix)?;
    digits.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some((digits, *source))
}

pub fn container_digits(path: &CgroupPath) -> Option<&str> {
    split(path).map(|(digits, _)| digits)
}

/// `None` unless it is a container that some source can name.
pub fn container_id(path: &CgroupPath) -> Option<ContainerId> {
    let (digits, source) = split(path)?;
    let source = if pod_of(path).is_some() { Source::Kubernetes } else { source? };
    Some(ContainerId { source, digits: digits.to_owned(), cgroup: path.clone() })
}

/// Whether it is in the tree whose weights and systemd properties kubelet owns.
pub fn is_kubelets(path: &CgroupPath) -> bool {
    let is_top = |name: &str| name == "kubepods" || name.ends_with("kubepods.slice");
    path.as_str().contains("kubepods") && path.as_str().split('/').any(is_top)
}

pub fn is_pod(path: &CgroupPath) -> bool {
    last_word(path).starts_with("pod") && is_kubelets(path)
}

/// The cgroup that holds the Burstable pods, or the BestEffort ones.
pub fn is_qos_class(path: &CgroupPath) -> bool {
    ["burstable", "besteffort"].contains(&last_word(path)) && contains_pods_or_containers(path)
}

/// A slice's name begins with those of its parents.
fn last_word(path: &CgroupPath) -> &str {
    let name = path.name();
    name.strip_suffix(".slice").map_or(name, |stem| stem.rsplit('-').next().unwrap_or(stem))
}

/// Of the pod that a cgroup is a child of.
pub fn pod_uid(container: &CgroupPath) -> Option<String> {
    Some(last_word(&pod_of(container)?).strip_prefix("pod")?.replace('_', "-"))
}

/// The pod that a cgroup is a child of.
pub fn pod_of(path: &CgroupPath) -> Option<CgroupPath> {
    is_kubelets(path).then(|| path.parent()).flatten().filter(is_pod)
}

/// A pod's own cgroup, a QoS class's, or the top of them all.
pub fn contains_pods_or_containers(path: &CgroupPath) -> bool {
    is_kubelets(path) && !path.ancestors().any(|above| is_pod(&above))
}

/// The tasks that count for the root or for `system.slice` itself may be those of any daemon.
pub fn is_host_daemon(path: &CgroupPath) -> bool {
    let is_listed = |name: &str| {
        static NAMES: LazyLock<Vec<WildMatch>> =
            LazyLock::new(|| HOST_DAEMONS.split_whitespace().map(WildMatch::new).collect());
        NAMES.iter().any(|listed| listed.matches(name))
    };
    // A container or a delegated service can give its own cgroups any name.
    let is_of_the_host = || path.as_str().starts_with("/system.slice/") && Unit::of(path).is_some();
    ["/", "/init.scope", "/system.slice"].contains(&path.as_str())
        || (path.name().strip_suffix(".service").is_some_and(is_listed) && is_of_the_host())
}

pub fn is_searchable(path: &CgroupPath) -> bool {
    path.as_str().len() < LONGEST_SEARCHED_PATH && path.depth() < DEEPEST_SEARCHED_LEVEL
}

/// conmon watches over a container from outside it.
pub fn is_conmon(path: &CgroupPath) -> bool {
    let name = path.name();
    name.starts_with("libpod-conmon-")
        || name.starts_with("crio-conmon-")
        || path.as_str().ends_with("/libpod_parent/conmon")
}

/// The other cgroups whose quotas may bind a container: its pod's, and crun's inner one.
pub fn companions(container: &CgroupPath) -> impl Iterator<Item = CgroupPath> + use<> {
    let both = split(container).map(|_| [pod_of(container), inner_of(container)]);
    both.into_iter().flatten().flatten()
}

pub fn inner_of(container: &CgroupPath) -> Option<CgroupPath> {
    (container.name().ends_with(".scope") && split(container).is_some()).then(|| container.child(INNER_NAME.as_ref()))
}

/// The container that has this as crun's inner cgroup.
pub fn outer_of(inner: &CgroupPath) -> Option<CgroupPath> {
    (inner.name() == INNER_NAME).then(|| inner.parent()).flatten().filter(|outer| inner_of(outer).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> CgroupPath {
        CgroupPath::new(&text.replace("ID", &"ab".repeat(32)))
    }

    #[test]
    fn containers_are_known_under_both_drivers() {
        let cases = [
            ("system.slice/docker-ID.scope", Some(Source::Docker)),
            ("docker/ID", Some(Source::Docker)),
            ("machine.slice/libpod-ID.scope", Some(Source::Podman)),
            ("libpod_parent/libpod-ID", Some(Source::Podman)),
            ("kubepods/burstable/pod12-34/ID", Some(Source::Kubernetes)),
            ("kubepods/pod12-34/crio-ID", Some(Source::Kubernetes)),
            ("kubepods/pod12-34/kata_ID", Some(Source::Kubernetes)),
            ("kubepods.slice/kubepods-pod12_34.slice/cri-containerd-ID.scope", Some(Source::Kubernetes)),
            (
                "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1.slice/docker-ID.scope",
                Some(Source::Kubernetes),
            ),
            ("machine.slice/libpod-conmon-ID.scope", None),
            ("kubepods/pod12-34/crio-conmon-ID", None),
            ("machine.slice/libpod-ID.scope/container", None),
            ("system.slice/docker.service", None),
            ("docker/éID", None),
        ];
        for (text, source) in cases {
            assert_eq!(container_id(&path(text)).map(|id| id.source), source, "{text}");
        }
    }

    #[test]
    fn a_daemon_is_known_under_any_distributions_name_but_only_among_the_hosts_units() {
        let is_daemon = |name| is_host_daemon(&path(&format!("system.slice/{name}.service")));
        assert!(["snap.microk8s.daemon-kubelite", "k3s", "system-getty.slice/getty@tty1"].into_iter().all(is_daemon));
        assert!(!["docker-ID.scope/system.slice/sshd", "a.service/dbus", "dockerfile-lint"].into_iter().any(is_daemon));
    }

    #[test]
    fn kubelets_own_cgroups_end_at_the_pod() {
        let holds = |text| contains_pods_or_containers(&path(text));
        assert!(holds("kubepods.slice") && holds("kubepods/besteffort") && holds("kubepods/burstable/pod1"));
        assert!(!holds("kubepods/burstable/pod1/ID") && !holds("apps/pod1") && !holds("my-kubepods-notes"));
    }

    #[test]
    fn a_pods_uid_is_the_same_under_both_drivers() {
        for text in ["kubepods/burstable/pod12-34/ID", "kubepods.slice/kubepods-pod12_34.slice/crio-ID.scope"] {
            assert_eq!(pod_uid(&path(text)).as_deref(), Some("12-34"), "{text}");
        }
    }

    #[test]
    fn a_container_may_have_a_pod_above_it_and_an_inner_cgroup_below() {
        let [pod, scope] = ["", "/crio-ID.scope"].map(|end| path(&format!("kubepods.slice/kubepods-pod1.slice{end}")));
        let inner = scope.child("container".as_ref());
        assert_eq!(companions(&scope).collect::<Vec<_>>(), [pod, inner.clone()]);
        assert_eq!([outer_of(&inner), outer_of(&path("apps/container"))], [Some(scope), None]);
    }
}
