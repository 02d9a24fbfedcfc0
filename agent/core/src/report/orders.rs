//! `hold`, `pause` and `resume`: from an operator's order to the overrides that follow, or to why it is refused.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    cores,
    names::{find, is_called},
    snapshot, span,
    status::{CgroupStatus, OverrideStatus, Status},
};
use crate::model::{
    CgroupPath, Kind, Knob, Milli, Override, Overrides, Problem, layout, parse_cpu, parse_rate, show_rate,
};

/// The kernel's least quota, at the usual period.
const LEAST_HOLD: Milli = Milli(10);

/// With no name, it is for every cgroup.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Hold { name: String, cpu: Option<String>, io: Option<String>, span: Option<Duration> },
    Pause { name: Option<String>, span: Option<Duration> },
    Resume { name: Option<String> },
}

impl Order {
    /// Gives all the overrides afterwards, and a line for each that has changed. `now` counts from the boot.
    pub fn apply(
        &self,
        status: &Status,
        mut all: Overrides,
        now: Duration,
    ) -> Result<(Overrides, Vec<String>), Problem> {
        let (name, pins, span) = match self {
            Self::Hold { name, cpu, io, span } => (Some(name), Some((cpu, io)), span),
            Self::Pause { name, span } => (name.as_ref(), None, span),
            Self::Resume { name } => return resume(all, name.as_deref()),
        };
        let everything = CgroupStatus::default();
        let targets = match name.map(|name| find(status, name).map(|found| (name, found))).transpose()? {
            None => vec![&everything],
            Some((name, found)) if found.is_ambiguous => {
                return Err(Problem::new(format!("{name:?} can mean {}", found.list()), "give one of these"));
            }
            Some((_, found)) => found.cgroups,
        };
        let mut given = Overrides::default();
        for cgroup in targets {
            let (kind, io_bytes_per_second) = match pins {
                None => (Kind::Pause, None),
                Some((cpu, io)) => {
                    check_can_be_held(status, &cgroup.cgroup)?;
                    // What an earlier hold pinned and this one does not mention stays pinned.
                    let cores = cpu.as_ref().map(|cpu| cores_to_hold(status, cgroup, cpu)).transpose()?;
                    let rate = io.as_ref().map(|io| parse_rate(io).map_err(|it| of_flag("--io", it))).transpose()?;
                    let cores = cores.or(all.of(&cgroup.cgroup).and_then(Kind::cores));
                    (Kind::Hold(cores), rate.or(all.io_hold_of(&cgroup.cgroup)))
                }
            };
            let (group, title, until) = (cgroup.group.clone(), cgroup.title.clone(), span.map(|span| now + span));
            given
                .0
                .insert(cgroup.cgroup.clone(), Override { kind, io_bytes_per_second, group, title, since: now, until });
        }
        let lines = snapshot::overrides(&given, now).iter().map(describe).collect();
        all.0.extend(given.0);
        Ok((all, lines))
    }
}

fn of_flag(flag: &str, problem: Problem) -> Problem {
    Problem::new(format!("{flag}: {}", problem.cause), problem.remedy)
}

fn check_can_be_held(status: &Status, path: &CgroupPath) -> Result<(), Problem> {
    let refuse = |cause: &str, remedy: &str| Err(Problem::new(format!("{path} {cause}"), remedy));
    if path.is_root() || status.agent.cgroup.as_ref().is_some_and(|own| own == path || own.is_below(path)) {
        return refuse("has the agent in it, which a hold would slow", "hold a cgroup that has not");
    }
    if layout::contains_pods_or_containers(path) {
        return refuse("is kubelet's to limit", "hold a pod or a container by its name");
    }
    Ok(())
}

fn cores_to_hold(status: &Status, cgroup: &CgroupStatus, cpu: &str) -> Result<Milli, Problem> {
    let refuse = |cause: &str, remedy: &str| Err(Problem::new(format!("{} {cause}", cgroup.cgroup), remedy));
    if cgroup.lowered_by_others.contains_key(&Knob::CpuMax) {
        return refuse("has a lower CPU limit of someone else's", "change that limit, or lift it first");
    }
    let milli = |cores: f64| Milli((cores * 1e3).round() as u64);
    let host = milli(status.host.allocation.cpu_capacity_cores);
    let owners = cgroup.cpu.quota_cores.filter(|_| cgroup.mode.is_none() && !cgroup.cpu.held);
    let limit = cgroup.cpu.limit_cores.or(owners).map_or(host, milli);
    let wanted = match cpu.trim().to_lowercase().as_str() {
        "limit" => limit,
        "request" if let Some(request) = cgroup.cpu.request_cores => milli(request).max(LEAST_HOLD),
        "request" => return refuse("has no request", "give --cpu a number of cores"),
        _ => parse_cpu(cpu, host).map_err(|it| of_flag("--cpu", it))?,
    };
    if wanted < LEAST_HOLD {
        return refuse(&format!("would all but freeze at {wanted} cores"), &format!("give --cpu {LEAST_HOLD} or more"));
    }
    Ok(wanted.min(limit))
}

fn resume(mut all: Overrides, name: Option<&str>) -> Result<(Overrides, Vec<String>), Problem> {
    let is_meant = |path: &CgroupPath, it: &mut Override| {
        name.is_none_or(|name| name == it.group || is_called(name, path, &it.group, it.title.as_deref()))
    };
    let ended = all
        .0
        .extract_if(.., is_meant)
        .map(|(path, it)| format!("{}: the {} is over", subject(&path, &it.title), it.kind));
    let mut lines: Vec<_> = ended.collect();
    match name {
        _ if !lines.is_empty() => {}
        None => lines.push("nothing is held or paused".to_owned()),
        Some(name) if all.pauses_everything() => {
            let cause = format!("every cgroup is paused, and {name:?} has no hold or pause of its own");
            return Err(Problem::new(cause, "`cgflex resume /` ends that pause"));
        }
        Some(name) => {
            let remedy = "`cgflex status` lists what is";
            return Err(Problem::new(format!("nothing named {name:?} is held or paused"), remedy));
        }
    }
    Ok((all, lines))
}

fn subject<'a>(path: &'a CgroupPath, title: &'a Option<String>) -> &'a str {
    match title {
        _ if path.is_root() => "every cgroup",
        Some(title) if layout::pod_of(path).is_some() => title,
        _ => path.as_str(),
    }
}

pub fn describe(it: &OverrideStatus) -> String {
    let on_disks = it.io_bytes_per_second.map(|rate| format!("{} on each disk", show_rate(rate)));
    let pins = Vec::from_iter(it.cores.map(|held| format!("{} cores", cores(held))).into_iter().chain(on_disks));
    let state = if pins.is_empty() { "paused".to_owned() } else { format!("held at {}", pins.join(" and ")) };
    let age = if it.age_seconds < 1.0 { String::new() } else { format!(" since {} ago,", span(it.age_seconds)) };
    let end =
        it.remaining_seconds.map_or("until `cgflex resume`".to_owned(), |left| format!("for another {}", span(left)));
    format!("{} is {state}{age} {end}", subject(&it.cgroup, &it.title))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Gives the lines, or the cause of the refusal.
    fn give(orders: &[Order]) -> String {
        let cgroup = |(path, group): (&str, &str)| {
            let mut cgroup = CgroupStatus { group: group.into(), ..CgroupStatus::new(CgroupPath::new(path)) };
            (cgroup.cpu.request_cores, cgroup.cpu.limit_cores) = (Some(0.3), Some(1.5));
            Arc::new(cgroup)
        };
        let cgroups = [("a/db", "a"), ("a/web", "a"), ("b/web", "web"), ("sys", "top")].map(cgroup).into();
        let (mut status, mut all, mut said) =
            (Status { cgroups, ..Status::default() }, Overrides::default(), Vec::new());
        (status.agent.cgroup, status.host.allocation.cpu_capacity_cores) = (Some(CgroupPath::new("sys/agent")), 4.0);
        for order in orders {
            match order.apply(&status, all, Duration::ZERO) {
                Ok(outcome) => (all, said) = outcome,
                Err(problem) => return problem.cause,
            }
        }
        said.join("; ")
    }

    fn hold(name: &str, cpu: &str) -> Order {
        Order::Hold { name: name.into(), cpu: Some(cpu.into()), io: None, span: Some(Duration::from_secs(600)) }
    }

    #[test]
    fn a_hold_may_go_under_the_request_and_never_passes_the_limit() {
        for (cpu, cores) in [("100m", 0.1), ("Request", 0.3), ("limit", 1.5), ("3", 1.5), ("25% of host", 1.0)] {
            assert_eq!(give(&[hold("db", cpu)]), format!("/a/db is held at {cores} cores for another 10 min"));
        }
    }

    #[test]
    fn a_doubtful_or_harmful_hold_is_refused() {
        assert_eq!(give(&[hold("web", "1")]), "\"web\" can mean /a/web, /b/web");
        assert_eq!(give(&[hold("a", "1")]).matches("is held").count(), 2, "a rule's name is for all of its cgroups");
        assert!(give(&[hold("sys", "1")]).contains("has the agent in it"));
        assert!(give(&[hold("db", "0")]).contains("freeze") && give(&[hold("db", "lots")]).starts_with("--cpu: "));
    }

    #[test]
    fn resume_ends_what_it_names_or_everything() {
        let after = |name: Option<&str>| {
            let pause = Order::Pause { name: None, span: None };
            give(&[pause, hold("db", "1"), Order::Resume { name: name.map(str::to_owned) }])
        };
        assert_eq!(after(Some("db")), "/a/db: the hold is over");
        assert_eq!(after(None), "every cgroup: the pause is over; /a/db: the hold is over");
        assert!(after(Some("/b/web")).starts_with("every cgroup is paused"));
    }
}
