//! The config in force, with rules added for the workloads that the agent has watched.
//!
//! It must be safe to apply unread. So no workload gets a lower ceiling than it has, and a rule that already sets
//! something gets only comments. That is also why a second run changes nothing.

mod draft;
mod edit;
mod habit;
mod sizing;
mod subjects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use draft::Draft;
use habit::Kind;
use sizing::Scale;
use subjects::{LEAST_SECONDS, Subject};

use super::{
    cores,
    status::Status,
    words::{mebibytes, round_up},
};
use crate::{
    model::{CgroupPath, History, Problem},
    spec::{Policy, config::Rule},
};

/// Under one rule that has keys already.
const MOST_REVIEWED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The main file.
    Whole,
    /// A file for `conf.d`, which suits every host of the same role.
    Fragment,
}

/// `today` counts from 1970.
pub fn recommend(
    status: &Status,
    policy: &Policy,
    history: &History,
    today: u32,
    form: Form,
) -> Result<String, Problem> {
    let places = policy.config.rules.iter().map(|rule| (&rule.name, rule.cgroup.to_string()));
    if !places.eq(status.rules.iter().map(|rule| (&rule.name, rule.pattern.clone()))) {
        let remedy = "reload the agent, or run this on the agent's own host with its --config";
        return Err(Problem::new("the config's files do not have the rules that the agent has in force", remedy));
    }
    let mut subjects = subjects::subjects(status, policy, history, today);
    let Some(watched) = subjects.iter().map(|it| it.habit.total.watched / it.copies as f64).reduce(f64::max) else {
        let cause =
            format!("the agent has seen too little: no workload was watched for {LEAST_SECONDS} s and used CPU");
        return Err(Problem::new(cause, "let it run through a busy period, with rules that match your workloads"));
    };
    subjects.sort_by(|first, second| second.habit.mean.total_cmp(&first.habit.mean));
    let (mut draft, scale) = (Draft::new(policy, form, watched), Scale { form, host: &status.host.allocation });
    let has_hog =
        subjects.iter().any(|it| it.habit.kind == Kind::Hungry) || status.cgroups.iter().any(|it| it.is_hungry());
    let (open, settled): (Vec<_>, Vec<_>) = subjects.iter().partition(|it| {
        draft.may_set(&it.placement.cgroup, it.rule)
            && !status.at(&it.placement.cgroup).is_some_and(|now| now.protected)
    });

    let mut protected = BTreeMap::<CgroupPath, (u64, usize)>::new();
    for (subject, advice) in open.iter().zip(sizing::advise(&open, scale, has_hog)) {
        for parent in subject.placement.cgroup.ancestors().filter(|it| !it.is_root() && advice.memory_request > 0) {
            protected.entry(parent).or_insert((0, subject.rule)).0 += advice.memory_request;
        }
        draft.add(subject, advice);
    }
    protected.iter().for_each(|(parent, need)| draft.protect_parent(status, scale, parent, *need));
    for (index, rule) in policy.config.rules.iter().enumerate() {
        let mut under_it = settled.iter().filter(|subject| subject.rule == index);
        let mut lines: Vec<_> = under_it.by_ref().take(MOST_REVIEWED).flat_map(|it| review(status, rule, it)).collect();
        lines.extend(Some(under_it.count()).filter(|rest| *rest > 0).map(|rest| format!("{rest} more used less.")));
        let daemons = status.cgroups.iter().filter(|it| it.cpu.limit_cores.is_some() && it.group == rule.name);
        let daemons = daemons.filter(|it| subjects::is_daemon(&it.cgroup));
        lines.extend(daemons.map(|it| format!("The host depends on {}, so take the limit off it.", it.cgroup.name())));
        draft.comment(index, lines);
    }
    draft.finish()
}

fn memory_limit_comment(subject: &Subject) -> Option<String> {
    let bytes = subject.habit.memory_limit().filter(|_| subject.placement.memory_limit_bytes.is_none())?;
    Some(format!("A wrong limit kills, so check this one before you add it: memory.limit = \"{}\"", mebibytes(bytes)))
}

/// What was seen of a workload whose rule is not ours to change, and what its author might change.
fn review(status: &Status, rule: &Rule, subject: &Subject) -> Vec<String> {
    let (habit, now) = (&subject.habit, status.at(&subject.placement.cgroup));
    let (least, most) = habit.request(status.host.allocation.cpu_capacity_cores);
    let suggested = cores(round_up(most).min(status.host.allocation.cpu_capacity_cores));
    let is_hungry = habit.kind == Kind::Hungry;
    let cpu = match now.and_then(|it| it.cpu.request_cores) {
        _ if now.is_none() || rule.cpu.revocable == Some(true) => None,
        _ if now.is_some_and(|it| it.protected) => {
            is_hungry.then(|| "It is protected, so it never gives way. Check that it should be.".to_owned())
        }
        None if is_hungry && subject.placement.quota_cores.is_some() => None,
        None if is_hungry => Some(format!("Consider cpu.request = {suggested} and cpu.limit = \"max\".")),
        None => Some(format!("Consider cpu.request = {suggested}.")),
        Some(_) if is_hungry && rule.cpu.ceiling.is_none() && subject.placement.quota_cores.is_none() => Some(format!(
            "It gives way only to protected work. Consider cpu.request = {suggested} and cpu.limit = \"max\"."
        )),
        Some(request) if request > 2.0 * round_up(most) => {
            Some(format!("Its request is more than it has been seen to need. Consider cpu.request = {suggested}."))
        }
        Some(request) if !is_hungry && request < 0.8 * least => Some(format!(
            "It uses more than its request, and only that much is guaranteed. Consider cpu.request = {suggested}."
        )),
        Some(_) if !is_hungry && habit.throttled_share() > 0.05 => {
            Some(format!("`cgflex explain {}` says what throttles it.", subject.placement.cgroup))
        }
        Some(_) => Some("Its CPU keys fit what was seen.".to_owned()),
    };
    let is_unprotected = subject.placement.memory_request_bytes.is_none();
    let memory = habit.memory_request().filter(|_| is_unprotected);
    let memory = memory.map(|bytes| format!("Consider memory.request = \"{}\".", mebibytes(bytes)));
    habit.describe(&subject.name()).into_iter().chain(cpu).chain(memory).chain(memory_limit_comment(subject)).collect()
}
