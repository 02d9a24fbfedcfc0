//! Collects what is to be added to one file of the config, and checks the result.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashSet;

use super::{
    Form,
    edit::{self, Edit},
    memory_limit_comment,
    sizing::{Advice, Scale},
    subjects::Subject,
};
use crate::{
    model::{CgroupPath, Problem, Workload, printable},
    report::{
        span,
        status::Status,
        words::{mebibytes, quoted},
    },
    spec::{
        Policy,
        config::{Cpu, Memory, Rule},
    },
};

const DAY_SECONDS: f64 = 86_400.0;
/// An included file that has these words is an earlier fragment, whose rules the next one keeps.
const FRAGMENT_HEADING: &str = "This is a fragment for conf.d, from `cgflex recommend --fragment`.";

fn sets_nothing(rule: &Rule) -> bool {
    !rule.protect && rule.cpu == Cpu::default() && rule.memory == Memory::default()
}

pub struct Draft<'a> {
    policy: &'a Policy,
    form: Form,
    /// The name of the earlier fragment, if that is the file.
    file: Option<Arc<str>>,
    heading: Vec<String>,
    /// By the index of the rule in the policy.
    edits: BTreeMap<usize, Edit>,
    names: FxHashSet<String>,
}

impl<'a> Draft<'a> {
    pub fn new(policy: &'a Policy, form: Form, watched: f64) -> Self {
        let earlier =
            policy.texts.included.iter().find(|(_, text)| form == Form::Fragment && text.contains(FRAGMENT_HEADING));
        let watched_for = span(watched);
        let mut heading = vec![
            match form {
                Form::Whole => {
                    format!("This is the config in force, with what `cgflex recommend` adds from {watched_for} of use.")
                }
                Form::Fragment => {
                    format!("{FRAGMENT_HEADING} Its sizes are shares of the host, from {watched_for} of use.")
                }
            },
            "The system's daemons, other managers' cgroups and idle ones are left as they are.".to_owned(),
            "Comments that start like this one are written anew each time.".to_owned(),
        ];
        if watched < DAY_SECONDS {
            heading.insert(1, "That is too little to have seen a daily peak. Ask again after a day.".to_owned());
        }
        let names = policy.config.rules.iter().map(|rule| rule.name.clone()).collect();
        Self { policy, form, file: earlier.map(|(name, _)| name.clone()), heading, edits: BTreeMap::new(), names }
    }

    fn rule(&self, index: usize) -> &'a Rule {
        &self.policy.config.rules[index]
    }

    /// Whether a rule stands in the file that is being written.
    fn has(&self, rule: &Rule) -> bool {
        !rule.is_built_in() && rule.lines.file == self.file && (self.form == Form::Whole || self.file.is_some())
    }

    /// Rules of included files come first, so nothing in the main file can take their place. A path may be in only
    /// one rule.
    pub fn may_set(&self, path: &CgroupPath, rule: usize) -> bool {
        let mut others = self.policy.config.rules.iter().enumerate().filter(|(_, it)| it.cgroup.named.contains(path));
        let is_free = others.all(|(index, it)| index == rule && it.cgroup.exact().is_some() && self.has(it));
        is_free && sets_nothing(self.rule(rule)) && (self.rule(rule).lines.file.is_none() || self.has(self.rule(rule)))
    }

    pub fn comment(&mut self, index: usize, lines: Vec<String>) {
        let rule = self.rule(index);
        match &rule.lines.file {
            _ if lines.is_empty() => {}
            _ if self.has(rule) => self.edits.entry(index).or_default().comments.extend(lines),
            _ if self.form == Form::Fragment => {}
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
        let is_its_own = is_its_own && self.has(self.rule(rule));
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

    pub fn add(&mut self, subject: &Subject, Advice { reasons, keys, .. }: Advice) {
        let seen = subject.habit.describe(&subject.name());
        let comments = seen.into_iter().chain(reasons).chain(memory_limit_comment(subject)).collect();
        if keys.is_empty() {
            return self.comment(subject.rule, comments);
        }

        let (rule, selection) = (self.rule(subject.rule), subject.selection(self.policy));
        let is_its_own = match &subject.workload {
            Workload::Cgroup(path) => rule.cgroup.exact() == Some(path),
            _ => rule.selector.as_ref().is_some_and(|selector| selector.to_string() == selection[0]),
        };
        self.set(subject.rule, is_its_own, &subject.name(), selection, Edit { comments, keys, before: Vec::new() });
    }

    pub fn protect_parent(
        &mut self,
        status: &Status,
        scale: Scale,
        parent: &CgroupPath,
        (bytes, childs_rule): (u64, usize),
    ) {
        let present = status.at(parent).and_then(|it| it.memory.as_ref()?.request_bytes);
        let rule = self.policy.rule_for(parent).unwrap_or(childs_rule);
        let reason = format!("The kernel protects memory below {parent} only as far as it protects {parent} itself.");
        let key = format!("memory.request = {}", scale.memory(bytes));
        if present.is_none() && self.may_set(parent, rule) && !parent.as_str().contains('*') {
            let (is_its_own, path) = (self.rule(rule).cgroup.exact() == Some(parent), quoted(parent.as_str()));
            let edit = Edit { comments: vec![reason], keys: vec![key], before: Vec::new() };
            self.set(rule, is_its_own, parent.name(), vec![format!("cgroup = {path}")], edit);
        } else {
            self.comment(rule, vec![reason, format!("Raise its memory.request by {}.", mebibytes(bytes))]);
        }
    }

    pub fn finish(self) -> Result<String, Problem> {
        let first = self.policy.config.rules.iter().position(|rule| self.has(rule)).unwrap_or(0);
        let has_rules = self.policy.config.rules.iter().any(|rule| self.has(rule));
        let Self { policy, form, file, heading, edits, .. } = self;
        // Rules of other files come after this one's, so what is to go before them goes at its end.
        let edits =
            edits.into_iter().map(|(index, edit)| (if has_rules { index - first } else { index }, edit)).collect();
        let refuse = |cause: String| {
            Problem::new(format!("no rule can be added to the config in force: {cause}"), "change that, and ask again")
        };
        let mut texts = policy.texts.clone();
        let text = match (form, texts.included.iter().position(|(name, _)| Some(name) == file.as_ref())) {
            (Form::Whole, _) => &mut texts.main,
            (Form::Fragment, Some(earlier)) => &mut texts.included[earlier].1,
            (Form::Fragment, None) => &mut texts.included.push_mut(Default::default()).1,
        };
        *text = edit::apply(text, &heading, &edits).map_err(|error| refuse(error.message().into()))?;
        let text = text.clone();
        match Policy::from_texts(texts, policy.config.machine).1.into_iter().find(|it| it.is_error()) {
            Some(error) => Err(refuse(format!("{}: {}", error.key.unwrap_or_default(), error.message))),
            None => Ok(text),
        }
    }
}
