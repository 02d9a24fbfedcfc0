//! The config in force, with rules added for the workloads that the agent has watched.
//!
//! It must be safe to apply unread. So no workload gets a lower ceiling than it has, and a rule that already sets
//! something gets only comments. That is also why a second run changes nothing.

mod edit;
mod habit;
mod sizing;
mod subjects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use edit::{Edit, quoted};
use habit::Kind;
use rustc_hash::FxHashSet;
use sizing::Advice;
use subjects::{LEAST_SECONDS, Subject};

use super::{
    cores, span,
    status::Status,
    words::{mebibytes, round_up},
};
use crate::{
    model::{CgroupPath, History, Problem, Workload, printable},
    spec::{
        Policy,
        config::{Cpu, Memory, Rule, Texts},
    },
};

const DAY_SECONDS: f64 = 86_400.0;
/// Under one rule that has keys already.
const MOST_REVIEWED: usize = 10;

pub fn recommend(status: &Status, policy: &Policy, history: &History) -> Result<String, Problem> {
    let mut subjects = subjects::subjects(status, policy, history);
    let Some(watched) = subjects.iter().map(|it| it.habit.total.watched / it.copies as f64).reduce(f64::max) else {
        let cause =
            format!("the agent has seen too little: no workload was watched for {LEAST_SECONDS} s and used CPU");
        return Err(Problem::new(cause, "let it run through a busy period, with rules that match your workloads"));
    };
    subjects.sort_by(|first, second| second.habit.mean.total_cmp(&first.habit.mean));
    let mut draft = Draft::new(policy, watched);
    let (open, settled): (Vec<_>, Vec<_>) = subjects.iter().partition(|it| {
        draft.may_set(&it.placement.cgroup, it.rule)
            && !status.at(&it.placement.cgroup).is_some_and(|now| now.protected)
    });

    let mut protected = BTreeMap::<CgroupPath, (u64, usize)>::new();
    for (subject, advice) in open.iter().zip(sizing::advise(&open, &status.host.allocation)) {
        for parent in subject.placement.cgroup.ancestors().filter(|it| !it.is_root() && advice.memory_request > 0) {
            protected.entry(parent).or_insert((0, subject.rule)).0 += advice.memory_request;
        }
        draft.add(subject, advice);
    }
    protected.iter().for_each(|(parent, (bytes, rule))| draft.protect_parent(status, parent, *bytes, *rule));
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

fn sets_nothing(rule: &Rule) -> bool {
    !rule.protect && rule.cpu == Cpu::default() && rule.memory == Memory::default()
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
    let is_unprotected = subject.placement.memory_request_bytes == Some(0);
    let memory = habit.memory_request().filter(|_| is_unprotected);
    let memory = memory.map(|bytes| format!("Consider memory.request = \"{}\".", mebibytes(bytes)));
    habit.describe(&subject.name()).into_iter().chain(cpu).chain(memory).chain(memory_limit_comment(subject)).collect()
}

struct Draft<'a> {
    policy: &'a Policy,
    heading: Vec<String>,
    /// By the index of the rule in the policy.
    edits: BTreeMap<usize, Edit>,
    names: FxHashSet<String>,
}

impl<'a> Draft<'a> {
    fn new(policy: &'a Policy, watched: f64) -> Self {
        let mut heading = vec![
            format!("This is the config in force, with what `cgflex recommend` adds from {} of use.", span(watched)),
            "The system's daemons, other managers' cgroups and idle ones are left as they are.".to_owned(),
            "Comments that start like this one are written anew each time.".to_owned(),
        ];
        if watched < DAY_SECONDS {
            heading.insert(1, "That is too little to have seen a daily peak. Ask again after a day.".to_owned());
        }
        let names = policy.config.rules.iter().map(|rule| rule.name.clone()).collect();
        Self { policy, heading, edits: BTreeMap::new(), names }
    }

    fn rule(&self, index: usize) -> &'a Rule {
        &self.policy.config.rules[index]
    }

    /// Rules of included files come first, so nothing in the main file can take their place. A path may be in only
    /// one rule.
    fn may_set(&self, path: &CgroupPath, rule: usize) -> bool {
        let mut others = self.policy.config.rules.iter().enumerate().filter(|(_, it)| it.cgroup.named.contains(path));
        let is_free = others.all(|(index, it)| index == rule && it.cgroup.exact().is_some());
        is_free && sets_nothing(self.rule(rule)) && self.rule(rule).lines.file.is_none()
    }

    fn comment(&mut self, index: usize, lines: Vec<String>) {
        let rule = self.rule(index);
        match &rule.lines.file {
            _ if lines.is_empty() => {}
            None if rule.lines.of("name").is_some() => self.edits.entry(index).or_default().comments.extend(lines),
            file => {
                self.heading.push(match file {
                    Some(file) => format!("For the rule {:?} in {file}:", rule.name),
                    None => format!("For the built-in rule {:?}:", rule.name),
                });
                self.heading.extend(lines.iter().map(|line| format!("  {line}")));
            }
        }
    }

    /// The keys go into the rule in force if `is_its_own`, and else into a new one before it.
    fn set(&mut self, rule: usize, is_its_own: bool, name: &str, selection: Vec<String>, mut edit: Edit) {
        let place = self.edits.entry(rule).or_default();
        if is_its_own {
            place.comments.append(&mut edit.comments);
            return place.keys.append(&mut edit.keys);
        }
        let base = Some(printable(name.trim())).filter(|name| !name.is_empty()).unwrap_or("workload".to_owned());
        let mut candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}-{number}")));
        let name = candidates.find(|name| self.names.insert(name.clone())).unwrap_or_default();
        edit.keys.splice(0..0, [format!("name = {}", quoted(&name))].into_iter().chain(selection));
        place.before.push(edit);
    }

    fn add(&mut self, subject: &Subject, Advice { reasons, mut keys, .. }: Advice) {
        let seen = subject.habit.describe(&subject.name());
        let comments = seen.into_iter().chain(reasons).chain(memory_limit_comment(subject)).collect();
        if keys.is_empty() {
            return self.comment(subject.rule, comments);
        }
        keys.insert(0, "on_conflict = \"lower\"".to_owned());
        let (rule, selection) = (self.rule(subject.rule), subject.selection(self.policy));
        let is_its_own = match &subject.workload {
            Workload::Cgroup(path) => rule.cgroup.exact() == Some(path),
            _ => rule.selector.as_ref().is_some_and(|selector| selector.to_string() == selection[0]),
        };
        self.set(subject.rule, is_its_own, &subject.name(), selection, Edit { comments, keys, before: Vec::new() });
    }

    fn protect_parent(&mut self, status: &Status, parent: &CgroupPath, bytes: u64, childs_rule: usize) {
        let present = status.at(parent).and_then(|it| it.memory.as_ref()).map_or(Some(0), |it| it.request_bytes);
        let rule = self.policy.rule_for(parent).unwrap_or(childs_rule);
        let reason = format!("The kernel protects memory below {parent} only as far as it protects {parent} itself.");
        let key = format!("memory.request = \"{}\"", mebibytes(bytes));
        if present == Some(0) && self.may_set(parent, rule) && !parent.as_str().contains('*') {
            let (is_its_own, path) = (self.rule(rule).cgroup.exact() == Some(parent), quoted(parent.as_str()));
            let edit = Edit { comments: vec![reason], keys: vec![key], before: Vec::new() };
            self.set(rule, is_its_own, parent.name(), vec![format!("cgroup = {path}")], edit);
        } else if present.is_some() {
            self.comment(rule, vec![reason, format!("Raise its memory.request by {}.", mebibytes(bytes))]);
        }
    }

    fn finish(self) -> Result<String, Problem> {
        let Self { policy, heading, edits, .. } = self;
        let included = policy.config.rules.iter().filter(|rule| rule.lines.file.is_some()).count();
        let edits = edits.into_iter().map(|(index, edit)| (index - included, edit)).collect();
        let refuse = |cause: String| {
            Problem::new(format!("no rule can be added to the config in force: {cause}"), "change that, and ask again")
        };
        let main = edit::apply(&policy.texts.main, &heading, &edits).map_err(|error| refuse(error.message().into()))?;
        let texts = Texts { main: main.clone(), included: policy.texts.included.clone() };
        match Policy::from_texts(texts, policy.config.machine).1.into_iter().find(|it| it.is_error()) {
            Some(error) => Err(refuse(format!("{}: {}", error.key.unwrap_or_default(), error.message))),
            None => Ok(main),
        }
    }
}
