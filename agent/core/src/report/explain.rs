//! One cgroup in plain sentences.

use super::{
    Cause, cores, hunger,
    orders::describe,
    pressure,
    remedy::remedy,
    span,
    words::{per_second, rate, size},
};
use crate::{
    model::{CgroupPath, Knob, printable},
    report::status::{CgroupStatus, Status},
    spec::config::Mode,
};

const NAMED_HOGS: usize = 3;
pub(super) const UNMATCHED_TASKS: &str = "tasks that no rule matches";

/// Lines, safe to print.
pub fn explain(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    let (mut lines, pod_names) = (vec![identity(status, cgroup)], status.pod_names());
    let mut section = |heading: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), heading.to_owned()]);
            lines.extend(body.into_iter().map(|line| format!("  {}", pod_names.put_into(line))));
        }
    };
    let cause = Cause::of(status, cgroup);
    // The last reading of one that has ended is of an empty cgroup.
    let figures = [figures(cgroup)].into_iter().chain(pressure::figures(cgroup));
    let now = figures
        .filter(|_| cgroup.ended_at_uptime_seconds.is_none())
        .chain(rank(status, cgroup))
        .chain(holdup(status, cgroup, "It"))
        .chain(pressure::warnings(status, cgroup, "It"));
    if cgroup.ended_at_uptime_seconds.is_some() {
        section("At its end", now.collect());
    } else {
        let earlier = status.ended.iter().filter(|it| it.cgroup == cgroup.cgroup);
        let earlier = earlier.flat_map(|it| pressure::warnings(status, it, "Its last run"));
        section(
            "Now",
            now.chain(earlier).chain(giving_way(status, cgroup, cause)).chain(caveats(status, cgroup)).collect(),
        );
    }
    section("What to change", remedy(status, cgroup, cause));
    let settings = cgroup.settings.iter().map(|(knob, setting)| {
        let is_tuned = *knob == Knob::CpuMax && cgroup.mode == Some(Mode::Elastic) && !cgroup.cpu.held;
        let is_lowered = *knob == Knob::CpuWeight && cgroup.cpu.demoted_for.is_some();
        let may_be_raised = *knob == Knob::CpuWeight && cgroup.protected && !is_lowered;
        let may_be_raised = may_be_raised || (*knob == Knob::MemoryLow && cgroup.protected);
        let is_lowered = is_lowered || cgroup.guard.recalled.contains_key(knob);
        let bound =
            (is_tuned || may_be_raised).then_some("at least ").or(is_lowered.then_some("at most ")).unwrap_or_default();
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
    let of_guard = cgroup.guard_decisions.iter().map(|it| {
        let shown = if it.knob.disk().is_some() { rate } else { size };
        let [from, to] = [it.from, it.to].map(|amount| amount.map_or("no limit".to_owned(), |it| shown(it as f64)));
        (it.at_uptime_seconds, format!("{} went from {from} to {to}", it.knob), &it.reason, &it.evidence)
    });
    let mut all: Vec<_> = of_quota.chain(of_weight).chain(of_guard).collect();
    all.sort_by(|(first, ..), (second, ..)| second.total_cmp(first));
    let line = |(at, change, reason, evidence)| {
        format!("{} ago the {change} ({reason}): {evidence}.", span(status.uptime_seconds - at))
    };
    all.into_iter().map(line).collect()
}

fn identity(status: &Status, cgroup: &CgroupStatus) -> String {
    let rule = status.rules.iter().find(|rule| rule.name == cgroup.group);
    let file = rule.and_then(|rule| rule.file.as_ref()).or(status.config.file.as_ref());
    let place = file.zip(rule.and_then(|rule| rule.line));
    let place = place.map_or("the built-in default".to_owned(), |(file, line)| format!("{file}:{line}"));
    let mode = match (cgroup.mode, cgroup.enforced) {
        _ if let Some(at) = cgroup.ended_at_uptime_seconds => {
            format!("It ended {} ago.", span(status.uptime_seconds - at))
        }
        (Some(mode), _) => format!("Its CPU mode is {mode}."),
        (None, Some(_)) => "Its quota is left alone.".to_owned(),
        (None, None) if !cgroup.guard.recalled.is_empty() => "The rule sets no limit.".to_owned(),
        (None, None) => "It is only observed.".to_owned(),
    };
    let pattern = rule.map_or("", |rule| &rule.pattern);
    let (name, rule) = (titled(status, &cgroup.cgroup), &cgroup.group);
    let path = cgroup.pod.as_ref().map_or(String::new(), |_| format!(" Its cgroup is {}.", cgroup.cgroup));
    format!("{name} matches the rule \"{rule}\" ({pattern}, in {place}). {mode}{path}")
}

/// As a culprit, the root stands for the tasks that no rule matches.
pub(super) fn name_of(status: &Status, path: &CgroupPath) -> String {
    if path.is_root() { UNMATCHED_TASKS.to_owned() } else { titled(status, path) }
}

fn titled(status: &Status, path: &CgroupPath) -> String {
    let ended = || status.ended.iter().find(|it| it.cgroup == *path).map(AsRef::as_ref);
    match status.at(path).or_else(ended).and_then(|cgroup| Some((cgroup.title.as_deref()?, &cgroup.pod))) {
        Some((title, Some(_))) => title.to_owned(),
        Some((title, None)) if title != path.name() => format!("{path} ({title})"),
        _ => path.to_string(),
    }
}

fn figures(cgroup: &CgroupStatus) -> String {
    let cpu = &cgroup.cpu;
    let bounds = [("request", cpu.request_cores), ("quota", cpu.quota_cores), ("limit", cpu.limit_cores)];
    let bounds = bounds.into_iter().filter_map(|(name, value)| Some(format!(", {name} {}", cores(value?))));
    let credit = cpu.credit_seconds.map(|seconds| format!(", {seconds:.1} s of credit left"));
    format!("It uses {} cores{}.", cores(cgroup.recent.cpu_cores), bounds.chain(credit).collect::<String>())
}

fn rank(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    if cgroup.protected {
        return vec!["It is protected, so others give way to it.".to_owned()];
    }
    if cgroup.is_hungry() {
        return vec![hunger::describe(status, cgroup, "It")];
    }
    let hogs = hunger::hungry_below(status, &cgroup.cgroup).into_iter().take(NAMED_HOGS);
    hogs.map(|hog| hunger::describe(status, hog, &format!("Below it, {}", name_of(status, &hog.cgroup)))).collect()
}

/// It never says that all is well unless it can see memory and the disks too.
fn all_clear(status: &Status, cgroup: &CgroupStatus) -> String {
    let details = cgroup.details.as_deref().cloned().unwrap_or_default();
    let has_pressure_figures = details.io_stall_seconds.is_some();
    let unseen = match (has_pressure_figures, status.host.sees_disks && cgroup.io_bytes.is_some(), details.refaults) {
        (true, ..) | (false, true, Some(_)) => {
            return "Nothing holds it back on the CPU, in memory or at a disk.".to_owned();
        }
        (false, true, None) => "memory",
        (false, false, _) => "memory or a disk",
    };
    format!("It does not wait for a CPU. Whether it waits for {unseen} cannot be seen; `cgflex doctor` says why.")
}

/// One sentence that starts with `subject`, but for a cgroup that nothing holds back. A kill is among the warnings.
pub fn holdup(status: &Status, cgroup: &CgroupStatus, subject: &str) -> Option<String> {
    let (recent, cause) = (&cgroup.recent, Cause::of(status, cgroup));
    let throttled = format!("together, its tasks stand throttled for {}", per_second(recent.throttled_wait));
    let cause = match cause {
        Cause::Nothing => return Some(all_clear(status, cgroup)),
        Cause::GivesWay => {
            let wait = per_second(recent.outside_wait());
            return Some(format!("Together, its tasks wait {wait} while others run, as hungry work is meant to."));
        }
        Cause::OwnLimit => format!("its own limit: {throttled}"),
        Cause::Hold => format!("an operator's hold: {throttled}"),
        Cause::ParentLimit(parent) => format!("the limit of its parent {}: {throttled}", name_of(status, parent)),
        Cause::ChildLimit => format!("the limit of a cgroup below it: {throttled}"),
        Cause::SpentCredit => format!("spent credit, which keeps it at its request: {throttled}"),
        Cause::Recalled => format!("the recall of its loan, because it made others wait: {throttled}"),
        Cause::BusyHost => format!("a busy host, on which little is lent without the probe: {throttled}"),
        Cause::Neighbour(culprit) => {
            let name = |path| name_of(status, path);
            let worst =
                recent.delayed_by.iter().filter(|it| it.wait > 0.1 * recent.neighbour_wait || it.cgroup == *culprit);
            let waits: Vec<_> =
                worst.map(|it| format!("{} behind {}", per_second(it.wait), name(&it.cgroup))).collect();
            let kind = if status.at(culprit).is_some_and(CgroupStatus::is_hungry) { "hungry " } else { "" };
            format!("a {kind}neighbour, {}: its tasks wait {}", name(culprit), waits.join(", and "))
        }
        Cause::OwnThreads => {
            let wait = per_second(recent.contention_wait);
            format!("its own threads: they wait {wait} for a CPU, mostly behind each other")
        }
        _ => pressure::holdup(status, cgroup, cause)?,
    };
    let tense = if cgroup.ended_at_uptime_seconds.is_some() { "was" } else { "is" };
    Some(format!("{subject} {tense} held back by {cause}."))
}

/// How it gives way now, and how the neighbour does that it waits behind.
fn giving_way(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Vec<String> {
    let neighbour = cause.verdict(cgroup).and_then(|verdict| status.at(&verdict.culprit?));
    let describe = |it: &CgroupStatus| {
        let (cpu, path) = (&it.cpu, it.cgroup.as_str());
        let [subject, object] = if it.cgroup == cgroup.cgroup { ["It", "it"] } else { [path; 2] };
        let weight = cpu.demoted_for.as_deref().map(|reason| {
            let why = match reason {
                "debt" => "because it is hungry",
                "startup" => "because it is starting",
                "request" => "so that a neighbour gets its request",
                _ => "because a higher rank waited behind it",
            };
            let how = match cpu.weight {
                Some(0) => "it is in the idle class".to_owned(),
                Some(weight) => format!("its weight or a parent's is lowered, and its own is {weight}"),
                None => "a parent's weight is lowered".to_owned(),
            };
            format!("{subject} gives way {why}: {how}.")
        });
        let quota = cpu.held_back_by.as_ref().zip(cpu.quota_cores).map(|(reason, quota)| {
            format!("A recall is in force on {object}. Its quota is cut to {} ({reason}).", cores(quota))
        });
        weight.into_iter().chain(quota).chain(pressure::recalls(it, subject))
    };
    [cgroup].into_iter().chain(neighbour).flat_map(describe).collect()
}

fn caveats(status: &Status, cgroup: &CgroupStatus) -> Vec<String> {
    let problems = cgroup.problems.iter().map(|problem| format!("It is not enforced: {problem}."));
    let warnings = cgroup.warnings.iter().map(|warning| format!("Warning: {warning}."));
    let blind = "The probe does not follow it, so waiting behind others cannot be seen.";
    let blind = cgroup.runqueue_wait.is_none().then(|| blind.to_owned());
    let dry_run = status.dry_run.then(|| "This is a dry run: the quota is only what the agent would write.".to_owned());
    let kills = cgroup.memory.as_ref().and_then(|memory| memory.events.get("oom_kill")).filter(|kills| **kills > 0);
    let kills = kills.map(|kills| format!("Processes killed in it for lack of memory so far: {kills}."));
    let overrides = status.overrides.iter().filter(|it| it.cgroup == cgroup.cgroup || it.cgroup.is_root());
    let overrides = overrides.map(|it| format!("By an operator's order, {}.", describe(it)));
    overrides.chain(problems).chain(warnings).chain(blind).chain(dry_run).chain(kills).collect()
}
