//! Which cgroups an operator means by a name, and by which name a rule can choose one.

use std::sync::Arc;

use crate::{
    model::{COMPOSE_LABELS, CgroupPath, Problem, SWARM_LABEL, Workload, is_slip, layout},
    report::{
        hunger::by_suffering,
        status::{CgroupStatus, Status},
        words::quoted,
    },
};

const MOST_LISTED: usize = 10;

pub struct Matches<'a> {
    /// Those that wait most come first, and the hungry after them.
    pub cgroups: Vec<&'a CgroupStatus>,
    /// False for the cgroups of one rule or of one pod, which belong together.
    pub is_ambiguous: bool,
}

impl Matches<'_> {
    pub fn list(&self) -> String {
        let listed = self.cgroups.iter().take(MOST_LISTED);
        let names = listed.map(|it| if it.pod.is_some() { it.shown_name() } else { it.cgroup.as_str() });
        Vec::from_iter(names).join(", ") + if self.cgroups.len() > MOST_LISTED { " and more" } else { "" }
    }
}

/// Whether `name` can stand for the cgroup at `path`. With a slash in front it is a path and nothing else.
pub fn is_called(name: &str, path: &CgroupPath, group: &str, title: Option<&str>) -> bool {
    let title = title.unwrap_or_default();
    // A container in a pod has the title namespace/pod/container.
    let (full_pod, container) = title.rsplit_once('/').unwrap_or_default();
    let pod = full_pod.rsplit('/').next().unwrap_or_default();
    let names = [group, path.name(), title, title.trim_end_matches(".service"), container, pod, full_pod];
    !name.is_empty() && (*path == CgroupPath::new(name) || (!name.starts_with('/') && names.contains(&name)))
}

/// `name` is a rule's name, a path, or a unit's, container's or pod's name.
pub fn find<'a>(status: &'a Status, name: &str) -> Result<Matches<'a>, Problem> {
    find_among(&status.cgroups, status, name)
}

/// If no living cgroup has that name, it finds those that have just gone.
pub fn find_living_or_ended<'a>(status: &'a Status, name: &str) -> Result<Matches<'a>, Problem> {
    find(status, name).or_else(|problem| find_among(&status.ended, status, name).map_err(|_| problem))
}

fn find_among<'a>(cgroups: &'a [Arc<CgroupStatus>], status: &Status, name: &str) -> Result<Matches<'a>, Problem> {
    let all = || cgroups.iter().map(AsRef::as_ref);
    let mut cgroups: Vec<&CgroupStatus> =
        all().filter(|it| is_called(name, &it.cgroup, &it.group, it.title.as_deref())).collect();
    if cgroups.is_empty() {
        cgroups.extend(all().filter(|it| it.group == name));
    }
    cgroups.sort_by_cached_key(|it| {
        by_suffering(status, it, it.recent.outside_wait() + it.recent.memory_wait + it.recent.io_neighbour_wait)
    });
    if let Some(first) = cgroups.first() {
        let is_in_its_pod =
            |it: &&CgroupStatus| it.pod.is_some() && (&it.pod, &it.namespace) == (&first.pod, &first.namespace);
        let belong_together = cgroups.iter().all(|it| it.group == name) || cgroups.iter().all(is_in_its_pod);
        return Ok(Matches { is_ambiguous: cgroups.len() > 1 && !belong_together, cgroups });
    }
    if let Some(rule) = status.rules.iter().find(|rule| rule.name == name) {
        let remedy =
            rule.problem.as_deref().unwrap_or("it applies as soon as one appears, unless an earlier rule takes it");
        let target = rule.selector.as_ref().unwrap_or(&rule.pattern);
        return Err(Problem::new(format!("the rule {name:?} is for {target}, and matches no cgroup now"), remedy));
    }
    let remedy = guess(status, name).unwrap_or_default() + "`cgflex status` lists them";
    Err(Problem::new(format!("no rule, cgroup, unit or container is named {name:?}"), remedy))
}

/// The guess may well be held next, so a daemon is never offered, and nor is a name that is merely the least unlike.
fn guess(status: &Status, name: &str) -> Option<String> {
    if name.starts_with("session-") && name.ends_with(".scope") {
        return Some("a login is followed as part of its user's slice, such as user-1000.slice; ".to_owned());
    }
    let workloads = || status.cgroups.iter().filter(|it| !layout::is_host_daemon(&it.cgroup));
    let is_of_workloads = |rule: &&str| workloads().any(|it| it.group == *rule);
    let rules =
        status.rules.iter().map(|rule| rule.name.as_str()).filter(|rule| is_slip(name, rule)).filter(is_of_workloads);
    let spellings = workloads()
        .flat_map(|it| [it.shown_name(), it.shown_name().trim_end_matches(".service"), &it.cgroup.as_str()[1..]]);
    let slips = rules.chain(spellings.filter(|known| is_slip(name.trim_start_matches('/'), known)));
    slips.min_by_key(|known| strsim::osa_distance(name, known)).map(|known| format!("did you mean {known}? "))
}

/// The line of a rule that chooses a workload.
pub fn key_for(workload: &Workload) -> String {
    let label = |key, value: &str| format!("{} = {}", quoted(key), quoted(value));
    match workload {
        Workload::Cgroup(path) => format!("cgroup = {}", quoted(path.as_str())),
        Workload::Container(name) => format!("container.name = {}", quoted(name)),
        Workload::Swarm(service) => format!("container.labels = {{ {} }}", label(SWARM_LABEL, service)),
        Workload::Compose([project, service]) => {
            format!(
                "container.labels = {{ {}, {} }}",
                label(COMPOSE_LABELS[0], project),
                label(COMPOSE_LABELS[1], service)
            )
        }
    }
}
