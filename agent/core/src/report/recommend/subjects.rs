//! Which workloads get advice, and how a rule names each.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::habit::Habit;
use crate::{
    model::{COMPOSE_LABELS, CgroupPath, Container, History, Identity, Past, Placement, SWARM_LABEL, Workload, layout},
    report::{
        names::key_for,
        status::{CgroupStatus, Status},
    },
    spec::{Choice, Policy},
};

pub const LEAST_SECONDS: f64 = 30.0;
/// Besides the daemons that never give way: those that others depend on too, or that run jobs and machines.
const DAEMONS: &str = "cron crond anacron atd udev* firewalld irqbalance lvm2-* sssd* nscd rpc* nfs-* tuned libvirtd \
    virt*d snapd snap.lxd.* lxd lxcfs incus nomad slurmd buildkit* flanneld calico-* cilium*";
/// The tops of trees that something else manages. Only a container that has a name is advised on in them.
const MANAGED: &str = "init.scope user.slice machine.slice machine docker libpod_parent lxc* incus* nomad* \
    *kubepods* k8s.io kubelet* kube.slice kubereserved* podruntime* runtime* buildkit ecs ecstasks.slice slurm*";

pub struct Subject {
    pub workload: Workload,
    pub habit: Habit,
    pub placement: Placement,
    /// The cgroups that it has now, and at least one.
    pub copies: usize,
    pub is_running: bool,
    /// The rule in force for it.
    pub rule: usize,
}

fn is_among(patterns: &str, name: &str) -> bool {
    patterns.split_whitespace().any(|pattern| WildMatch::new(pattern).matches(name))
}

pub fn is_daemon(path: &CgroupPath) -> bool {
    path.name().strip_suffix(".service").is_some_and(|name| layout::is_host_daemon(path) || is_among(DAEMONS, name))
}

/// Whether it is one workload, and for cgflex to limit.
fn is_eligible(path: &CgroupPath, is_parent: bool) -> bool {
    let is_unit = |path: &CgroupPath| path.name().ends_with(".service") || path.name().ends_with(".scope");
    let is_single = is_unit(path) || !(is_parent || is_among("*.slice *.mount *.socket *.swap", path.name()));
    let is_spared = is_daemon(path) || path.as_str().split('/').any(|name| is_among(MANAGED, name));
    is_single && !(path.is_root() || is_spared || path.ancestors().any(|it| is_unit(&it)))
}

/// `today` counts from 1970.
pub fn subjects(status: &Status, policy: &Policy, history: &History, today: u32) -> Vec<Subject> {
    let paths = status.cgroups.iter().map(|it| &it.cgroup).chain(history.0.values().map(|past| &past.latest.cgroup));
    let parents: FxHashSet<_> = paths.flat_map(CgroupPath::ancestors).collect();
    let mut running = FxHashMap::<_, Vec<&CgroupStatus>>::default();
    status.cgroups.iter().for_each(|it| running.entry(it.workload.as_ref()).or_default().push(it));
    let subject = |(workload, past): (&Workload, &Past)| {
        let (total, copies) = (past.total(), running.get(&Some(workload)).map_or(&[][..], Vec::as_slice));
        let (rule, placement) = match copies.first() {
            Some(now) => (policy.config.rules.iter().position(|rule| rule.name == now.group)?, placed(now, past)),
            // Such as a nightly job.
            None if past.is_recent(today) && (past.days.len() > 1 || is_declared(workload)) => {
                (rule_when_it_returns(policy, workload, past)?, past.latest.clone())
            }
            None => return None,
        };
        let is_eligible = match workload {
            _ if !workload.is_lasting() || total.ordinary() + total.flat_out == 0.0 => false,
            Workload::Cgroup(path) => is_eligible(path, parents.contains(path)),
            _ => true,
        };
        let path = &placement.cgroup;
        let has_the_agent = status.agent.cgroup.as_ref().is_some_and(|own| own == path || own.is_below(path));
        (is_eligible && !has_the_agent && total.watched >= LEAST_SECONDS).then(|| Subject {
            workload: workload.clone(),
            habit: Habit::of(total),
            placement,
            copies: copies.len().max(1),
            is_running: !copies.is_empty(),
            rule,
        })
    };
    history.0.iter().filter_map(subject).collect()
}

/// Whether some file says that it exists, so that it will be back even if it has been seen only once.
fn is_declared(workload: &Workload) -> bool {
    match workload {
        Workload::Cgroup(path) => path.name().ends_with(".service"),
        Workload::Container(_) => false,
        Workload::Compose(_) | Workload::Swarm(_) => true,
    }
}

fn placed(now: &CgroupStatus, past: &Past) -> Placement {
    let memory = now.memory.as_deref();
    Placement {
        cgroup: now.cgroup.clone(),
        // A weight that is moved for a while must not be written into a rule.
        weight: past.latest.weight,
        quota_cores: if now.is_held() { past.latest.quota_cores } else { now.cpu.quota_cores },
        memory_request_bytes: memory.and_then(|memory| memory.request_bytes),
        memory_limit_bytes: memory.and_then(|memory| memory.limit_bytes),
    }
}

fn rule_when_it_returns(policy: &Policy, workload: &Workload, past: &Past) -> Option<usize> {
    let container = match workload {
        Workload::Cgroup(path) => return policy.rule_for(path),
        Workload::Container(name) => Container { name: name.clone(), ..Container::default() },
        Workload::Swarm(service) => Container {
            name: format!("{service}.1"),
            labels: [(SWARM_LABEL.into(), service.clone())].into(),
            ..Container::default()
        },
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
            Workload::Container(name) | Workload::Swarm(name) => name.clone(),
            Workload::Compose(values) => values.join("-"),
        }
    }

    /// The lines of a rule that choose it and nothing else.
    pub fn selection(&self, policy: &Policy) -> Vec<String> {
        let may_be_in_a_pod = matches!(self.workload, Workload::Container(_)) && policy.config.kubernetes.is_some();
        let not_in_pods = may_be_in_a_pod.then(|| "exclude = \"**kubepods**\"".to_owned());
        [key_for(&self.workload)].into_iter().chain(not_in_pods).collect()
    }
}
