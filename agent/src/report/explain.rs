//! One cgroup in plain sentences.

use super::{Cause, cores, span};
use crate::{
    model::{
        knob::Knob,
        path::CgroupPath,
        problem::{Problem, printable},
    },
    report::status::{CgroupStatus, Status},
    spec::config::Mode,
};

/// `name` is a rule's name, a path, or a unit's, container's or pod's name. Those that wait most come first.
pub fn find<'a>(status: &'a Status, name: &str) -> Result<Vec<&'a CgroupStatus>, Problem> {
    let path = CgroupPath::new(name);
    let ways: [&dyn Fn(&CgroupStatus) -> bool; 3] =
        [&|cgroup| cgroup.group == name, &|cgroup| cgroup.cgroup == path, &|cgroup| {
            let title = cgroup.title.as_deref().unwrap_or_default();
            let [container, pod] = [&cgroup.container, &cgroup.pod].map(|name| name.as_deref().unwrap_or_default());
            let (full_pod, _) = title.rsplit_once('/').unwrap_or_default();
            let names = [cgroup.cgroup.name(), title, title.trim_end_matches(".service"), container, pod, full_pod];
            !name.is_empty() && names.contains(&name)
        }];
    for way in ways {
        let mut found: Vec<_> = status.cgroups.iter().map(AsRef::as_ref).filter(|cgroup| way(cgroup)).collect();
        found.sort_by(|first, second| second.recent.outside_wait().total_cmp(&first.recent.outside_wait()));
        if !found.is_empty() {
            return Ok(found);
        }
    }
    if let Some(rule) = status.rules.iter().find(|rule| rule.name == name) {
        let remedy =
            rule.problem.as_deref().unwrap_or("it applies as soon as one appears, unless an earlier rule takes it");
        return Err(Problem::new(
            format!(
                "the rule {name:?} is for {}, and matches no cgroup now",
                rule.selector.as_ref().unwrap_or(&rule.pattern)
            ),
            remedy,
        ));
    }
    let known = status
        .rules
        .iter()
        .map(|rule| rule.name.as_str())
        .chain(status.cgroups.iter().map(|cgroup| cgroup.shown_name()));
    let guess =
        known.min_by_key(|known| strsim::osa_distance(name, known)).map(|known| format!("did you mean {known}? "));
    Err(Problem::new(
        format!("no rule, cgroup, unit or container is named {name:?}"),
        guess.unwrap_or_default() + "`cgflex status` lists them",
    ))
}

/// Lines, safe to print.
pub fn explain(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    let mut lines = vec![identity(status, cgroup)];
    let mut section = |heading: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), heading.to_owned()]);
            lines.extend(body.into_iter().map(|line| format!("  {line}")));
        }
    };
    let (holdup, remedy) = holdup(status, cgroup);
    section("Now", [figures(cgroup), holdup].into_iter().chain(caveats(status, cgroup)).collect());
    section("What to change", vec![remedy]);
    let settings = cgroup.settings.iter().map(|(knob, setting)| {
        let is_tuned = *knob == Knob::CpuMax && cgroup.mode == Some(Mode::Elastic);
        let is_lowered = *knob == Knob::CpuWeight && cgroup.cpu.demoted_for.is_some();
        let bound = if is_tuned {
            "at least "
        } else if is_lowered {
            "at most "
        } else {
            ""
        };
        format!("{knob} is {bound}{} ({}).", setting.value, setting.reason)
    });
    section("From the config", settings.collect());
    section("Last decisions", decisions(status, cgroup));
    lines.iter().map(|line| printable(line)).collect()
}

/// Newest first.
fn decisions(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    let quota = |quota: Option<f64>| quota.map_or("no limit".to_owned(), cores);
    let of_quota = cgroup.decisions.iter().map(|it| {
        let change = format!("quota went from {} to {}", quota(it.from_cores), quota(it.to_cores));
        (it.at_uptime_seconds, change, &it.reason, &it.evidence)
    });
    let of_weight = cgroup.weight_decisions.iter().map(|it| {
        let change = format!("weight went from {} to {}", it.from_weight.unwrap_or(0), it.to_weight.unwrap_or(0));
        (it.at_uptime_seconds, change, &it.reason, &it.evidence)
    });
    let mut all: Vec<_> = of_quota.chain(of_weight).collect();
    all.sort_by(|(first, ..), (second, ..)| second.total_cmp(first));
    let line = |(at, change, reason, evidence)| {
        format!("{} ago the {change} ({reason}): {evidence}.", span(status.uptime_seconds - at))
    };
    all.into_iter().map(line).collect()
}

fn identity(status: &Status, cgroup: &CgroupStatus) -> String {
    let rule = status.rules.iter().find(|rule| rule.name == cgroup.group);
    let place = match (rule.and_then(|rule| rule.line), &status.config.file) {
        (Some(line), Some(file)) => format!("{file}:{line}"),
        _ => "the built-in default".to_owned(),
    };
    let mode = match (cgroup.mode, cgroup.enforced) {
        (Some(mode), _) => format!("Its CPU mode is {mode}."),
        (None, Some(_)) => "Its quota is left alone.".to_owned(),
        (None, None) => "It is only observed.".to_owned(),
    };
    let pattern = rule.map_or("", |rule| &rule.pattern);
    format!("{} matches the rule \"{}\" ({pattern}, in {place}). {mode}", name_of(status, &cgroup.cgroup), cgroup.group)
}

fn name_of(status: &Status, path: &CgroupPath) -> String {
    match status.cgroups.iter().find(|cgroup| cgroup.cgroup == *path).and_then(|cgroup| cgroup.title.as_deref()) {
        Some(title) if title != path.name() => format!("{path} ({title})"),
        _ => path.to_string(),
    }
}

fn figures(cgroup: &CgroupStatus) -> String {
    let cpu = &cgroup.cpu;
    let bounds = [("request", cpu.request_cores), ("quota", cpu.quota_cores), ("limit", cpu.limit_cores)];
    let bounds = bounds.into_iter().filter_map(|(name, value)| Some(format!(", {name} {}", cores(value?))));
    let credit = cpu.credit_seconds.map(|seconds| format!(", {seconds:.1} s of credit left"));
    let debt = cpu.debt_seconds.filter(|seconds| *seconds >= 0.05).map(|seconds| format!(", a debt of {seconds:.1} s"));
    format!("It uses {} cores{}.", cores(cgroup.recent.cpu_cores), bounds.chain(credit).chain(debt).collect::<String>())
}

fn per_second(wait: f64) -> String {
    format!("{:.0} ms each second", wait * 1e3)
}

/// What holds it back, and what to change.
fn holdup(status: &Status, cgroup: &CgroupStatus) -> (String, String) {
    let recent = &cgroup.recent;
    let throttled = format!("together, its tasks stand throttled for {}", per_second(recent.throttled_wait));
    let (cause, remedy) = match Cause::of(cgroup) {
        Cause::Nothing => return ("Nothing holds it back.".to_owned(), "Nothing.".to_owned()),
        Cause::OwnLimit => (format!("its own limit: {throttled}"), remedy_for_own_limit(cgroup).to_owned()),
        Cause::ParentLimit(parent) => (
            format!("the limit of its parent {}: {throttled}", name_of(status, parent)),
            format!("Raise the CPU limit of {parent}, or lower what else runs under it. Raising this cgroup's own does nothing."),
        ),
        Cause::ChildLimit => (format!("the limit of a cgroup below it: {throttled}"), "Explain the cgroups below it; they may need a rule.".to_owned()),
        Cause::SpentCredit => (
            format!("spent credit, which keeps it at its request: {throttled}"),
            "If this load is normal, raise cpu.request; if it is a long burst, raise cpu.credit. Otherwise look for a runaway.".to_owned(),
        ),
        Cause::Recalled => (
            format!("the recall of its loan, because it made others wait: {throttled}"),
            "Raise cpu.request to what it needs, or raise cpu.priority so that other borrowers give way first.".to_owned(),
        ),
        Cause::BusyHost => (
            format!("a busy host, on which little is lent without the probe: {throttled}"),
            "Raise cpu.request, or mend the probe; `cgflex doctor` tells how.".to_owned(),
        ),
        Cause::Neighbour(culprit) => {
            let name = |path: &CgroupPath| if path.is_root() { "tasks that no rule matches".to_owned() } else { name_of(status, path) };
            let waits: Vec<_> = recent.delayed_by.iter().filter(|other| other.wait > 0.1 * recent.neighbour_wait || other.cgroup == *culprit).collect();
            let waits: Vec<_> = waits.iter().map(|other| format!("{} behind {}", per_second(other.wait), name(&other.cgroup))).collect();
            (format!("a neighbour, {}: its tasks wait {}", name(culprit), waits.join(", and ")), remedy_for_neighbour(status, cgroup, culprit))
        }
        Cause::OwnThreads => (
            format!("its own threads: they wait {} for a CPU, mostly behind each other", per_second(recent.contention_wait)),
            "No limit is in the way. Run fewer threads, or give the host more CPUs.".to_owned(),
        ),
        Cause::Memory => (
            format!("memory: it stalls for {}", per_second(recent.memory_stall)),
            "Raise memory.high or memory.limit if it is near one; otherwise protect it with memory.request.".to_owned(),
        ),
    };
    (format!("It is held back by {cause}."), remedy)
}

fn remedy_for_own_limit(cgroup: &CgroupStatus) -> &'static str {
    match cgroup.mode {
        Some(Mode::Elastic) => "Raise its hard limit: cpu.limit or cpu.relax.",
        Some(_) => "Raise its limit, or use the elastic mode with a cpu.request and a higher cpu.limit.",
        None => {
            "Someone else set this quota. Raise it there, or add a rule with cpu.request = \"inherit\" and cpu.relax = 3."
        }
    }
}

fn remedy_for_neighbour(status: &Status, cgroup: &CgroupStatus, culprit: &CgroupPath) -> String {
    let is_elastic = status.cgroups.iter().any(|other| other.cgroup == *culprit && other.mode == Some(Mode::Elastic));
    // Weights count among siblings alone, so the one that matters is where the two branches part.
    let mut above =
        cgroup.cgroup.ancestors().filter(|above| !above.is_root() && !culprit.is_below(above) && above != culprit);
    let weight = match above.next().map(|nearest| above.last().unwrap_or(nearest)) {
        Some(branch) if !culprit.is_root() => format!("the cpu.weight of {branch}"),
        _ => "this cgroup's cpu.weight".to_owned(),
    };
    let is_past_request = cgroup.cpu.request_cores.is_some_and(|request| cgroup.recent.cpu_cores > 1.15 * request);
    if cgroup.cpu.revocable {
        "Nothing: revocable work runs last. Remove cpu.revocable if it should not.".to_owned()
    } else if let Some(cap) = cgroup.cpu.share_capped_by.as_ref().filter(|_| !is_past_request) {
        format!("Its share is capped at {cap}, and no recall can mend that. Follow the warning above.")
    } else if cgroup.cpu.demoted_for.is_some() {
        "Its weight is lowered while it borrows. Raise its cpu.request or cpu.priority, or set cpu.demote = false."
            .to_owned()
    } else if is_past_request {
        format!(
            "It runs past its request, so only heavier debtors give way to it. Raise its cpu.request or cpu.priority, or {weight}."
        )
    } else if culprit.is_root() {
        format!("Add rules that cover those tasks, or raise {weight}.")
    } else if is_elastic {
        format!("Raise {weight}, lower the cpu.request of {culprit}, or lower tuning.tolerated_slowdown.")
    } else {
        format!("Make {culprit} elastic with a cpu.request and a cpu.limit, or raise {weight}.")
    }
}

fn caveats(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    let problems = cgroup.problems.iter().map(|problem| format!("It is not enforced: {problem}."));
    let warnings = cgroup.warnings.iter().map(|warning| format!("Warning: {warning}."));
    let blind = cgroup
        .runqueue_wait
        .is_none()
        .then(|| "The probe does not follow it, so waiting behind others cannot be seen.".to_owned());
    let dry_run = status.dry_run.then(|| "This is a dry run: the quota is only what the agent would write.".to_owned());
    let kills = cgroup.memory.as_ref().and_then(|memory| memory.events.get("oom_kill")).filter(|kills| **kills > 0);
    let kills = kills.map(|kills| format!("Processes killed in it for lack of memory so far: {kills}."));
    let demoted = cgroup.cpu.demoted_for.as_ref().zip(cgroup.cpu.weight);
    let demoted = demoted.map(|(reason, weight)| format!("Its weight is lowered to {weight} ({reason})."));
    problems.chain(warnings).chain(demoted).chain(blind).chain(dry_run).chain(kills).collect()
}
