//! Which workloads get advice, and how a rule names each.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::{edit::quoted, habit::Habit};
use crate::{
    model::{COMPOSE_LABELS, CgroupPath, Container, History, Identity, Past, Placement, Workload},
    report::status::{CgroupStatus, Status},
    spec::{Choice, Policy},
};

pub const LEAST_SECONDS: f64 = 30.0;
/// Everything else depends on these, so slowing one can take the host down.
const DAEMONS: &str = "systemd-* dbus* cgflex ssh sshd ssh@* sshd@* cron crond atd *syslog* auditd polkit udev* \
    NetworkManager* networking network ifup@* dhc* chrony* ntp* firewalld *getty@* irqbalance multipathd iscsid lvm2-* \
    sssd* nscd rpc* nfs-* tuned docker containerd crio podman kubelet k3s* k0s* rke2-* libvirtd virt*d snapd lxd lxcfs \
    incus nomad slurmd";
/// The tops of trees that something else manages. Only a container that has a name is advised on in them.
const MANAGED: &str = "init.scope user.slice machine.slice machine docker libpod_parent lxc* incus* nomad* *kubepods*";

pub struct Subject {
    pub workload: Workload,
    pub habit: Habit,
    pub placement: Placement,
    /// The cgroups that it has now, and at least one.
    pub copies: usize,
    /// The rule in force for it.
    pub rule: usize,
}

fn is_among(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| WildMatch::new(pattern).matches(name))
}

pub fn is_daemon(path: &CgroupPath) -> bool {
    path.name().strip_suffix(".service").is_some_and(|name| is_among(DAEMONS, name))
}

/// Whether it is one workload, under a name that lasts, and for cgflex to limit.
fn is_eligible(path: &CgroupPath, is_parent: bool) -> bool {
    let is_unit = |path: &CgroupPath| path.name().ends_with(".service") || path.name().ends_with(".scope");
    let is_single = is_unit(path) || !(is_parent || is_among("*.slice *.mount *.socket *.swap", path.name()));
    let is_spared = is_daemon(path) || path.as_str().split('/').any(|name| is_among(MANAGED, name));
    // An exact path cannot spell a star, or spaces at its end.
    let can_be_named = !path.as_str().contains('*') && path.as_str().trim() == path.as_str();
    let is_transient = is_among("run-*.service run-*.scope", path.name());
    is_single
        && can_be_named
        && !(path.is_root() || is_spared || is_transient || path.ancestors().any(|it| is_unit(&it)))
}

pub fn subjects(status: &Status, policy: &Policy, history: &History) -> Vec<Subject> {
    let parents: FxHashSet<_> = status.cgroups.iter().flat_map(|cgroup| cgroup.cgroup.ancestors()).collect();
    let mut running = FxHashMap::<_, Vec<&CgroupStatus>>::default();
    status.cgroups.iter().for_each(|it| running.entry(it.workload.as_ref()).or_default().push(it));
    let subject = |(workload, past): (&Workload, &Past)| {
        let (total, copies) = (past.total(), running.get(&Some(workload)).map_or(&[][..], Vec::as_slice));
        let (rule, placement) = match copies.first() {
            Some(now) => (policy.config.rules.iter().position(|rule| rule.name == now.group)?, placed(now, past)),
            // Such as a nightly job.
            None if past.days.len() > 1 => (rule_when_it_returns(policy, workload, past)?, past.latest.clone()),
            None => return None,
        };
        let is_eligible = match workload {
            Workload::Cgroup(path) => is_eligible(path, parents.contains(path)),
            Workload::Container(name) => !name.contains('*'),
            Workload::Compose(labels) => !labels.concat().contains('*'),
        };
        let path = &placement.cgroup;
        let has_the_agent = status.agent.cgroup.as_ref().is_some_and(|own| own == path || own.is_below(path));
        (is_eligible && !has_the_agent && total.watched >= LEAST_SECONDS).then(|| Subject {
            workload: workload.clone(),
            habit: Habit::of(total),
            placement,
            copies: copies.len().max(1),
            rule,
        })
    };
    history.0.iter().filter_map(subject).collect()
}

fn placed(now: &CgroupStatus, past: &Past) -> Placement {
    let memory = now.memory.as_deref();
    Placement {
        cgroup: now.cgroup.clone(),
        // A weight that is lowered for a while must not be written into a rule.
        weight: now.cpu.weight.filter(|_| now.cpu.demoted_for.is_none()),
        quota_cores: if now.is_held() { past.latest.quota_cores } else { now.cpu.quota_cores },
        memory_request_bytes: memory.and_then(|memory| memory.request_bytes),
        memory_limit_bytes: memory.and_then(|memory| memory.limit_bytes),
    }
}

fn rule_when_it_returns(policy: &Policy, workload: &Workload, past: &Past) -> Option<usize> {
    let container = match workload {
        Workload::Cgroup(path) => return policy.rule_for(path).filter(|_| path.name().ends_with(".service")),
        Workload::Container(name) => Container { name: name.clone(), ..Container::default() },
        Workload::Compose(values) => {
            let labels = COMPOSE_LABELS.map(str::to_owned).into_iter().zip(values.clone()).collect();
            Container { name: values.join("-") + "-1", labels, ..Container::default() }
        }
    };
    match policy.choose(&past.latest.cgroup, &Identity::Known(Arc::new(container))) {
        Choice::Rule(rule) => rule,
        Choice::Pending => None,
    }
}

impl Subject {
    pub fn name(&self) -> String {
        match &self.workload {
            Workload::Cgroup(path) => path.name().trim_end_matches(".service").to_owned(),
            Workload::Container(name) => name.clone(),
            Workload::Compose(values) => values.join("-"),
        }
    }

    /// The lines of a rule that choose it and nothing else.
    pub fn selection(&self, policy: &Policy) -> Vec<String> {
        match &self.workload {
            Workload::Cgroup(path) => vec![format!("cgroup = {}", quoted(path.as_str()))],
            Workload::Container(name) => {
                let not_in_pods = policy.config.kubernetes.as_ref().map(|_| "exclude = \"**kubepods**\"".to_owned());
                [format!("container.name = {}", quoted(name))].into_iter().chain(not_in_pods).collect()
            }
            Workload::Compose(values) => {
                let tests =
                    [0, 1].map(|index| format!("{} = {}", quoted(COMPOSE_LABELS[index]), quoted(&values[index])));
                vec![format!("container.labels = {{ {} }}", tests.join(", "))]
            }
        }
    }
}
