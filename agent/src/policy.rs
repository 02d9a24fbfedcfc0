//! A config that has passed every check, with what each rule means and which cgroups it is for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    config::{self, Config, Machine, Request, Rule},
    knob::{Bandwidth, Knob},
    limits::{self, Limits, allocation::Groups, review},
    path::CgroupPath,
    problem::Diagnostic,
};

pub struct Policy {
    pub config: Config,
    /// By rule. An inheriting rule's limits lack the quota until a cgroup's owner is known.
    limits: Vec<Arc<Limits>>,
    exact: HashMap<CgroupPath, usize>,
    above_exact: HashSet<CgroupPath>,
    patterns: Vec<usize>,
}

impl Policy {
    /// Gives a policy unless one of the diagnostics is an error.
    pub fn from_text(text: &str, machine: Machine) -> (Option<Self>, Vec<Diagnostic>) {
        let (config, mut diagnostics) = config::read(text, machine);
        let mut policy = Self {
            config,
            limits: Vec::new(),
            exact: HashMap::new(),
            above_exact: HashSet::new(),
            patterns: Vec::new(),
        };
        for (index, rule) in policy.config.rules.iter().enumerate() {
            let (limits, found) = limits::resolve(rule, &policy.config, None);
            policy.limits.push(Arc::new(limits));
            diagnostics.extend(found);
            match rule.cgroup.exact() {
                Some(path) => {
                    policy.exact.entry(path.clone()).or_insert(index);
                    policy.above_exact.extend(path.ancestors());
                }
                None => policy.patterns.push(index),
            }
        }
        diagnostics.extend(review::identities(&policy.config.rules));
        diagnostics.extend(review::nesting(&policy.config, &policy.exact_rules()));
        diagnostics.sort_by_key(|diagnostic| diagnostic.line);
        ((!diagnostics.iter().any(Diagnostic::is_error)).then_some(policy), diagnostics)
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &Limits)> {
        self.config.rules.iter().zip(self.limits.iter().map(Arc::as_ref))
    }

    /// The rules that name one cgroup, less those that a pattern hides.
    pub fn exact_rules(&self) -> Vec<(&Rule, &Limits)> {
        let in_force = |index, rule: &Rule| rule.cgroup.exact().is_some_and(|path| self.rule_for(path) == Some(index));
        self.rules().enumerate().filter(|(index, (rule, _))| in_force(*index, rule)).map(|(_, pair)| pair).collect()
    }

    pub fn exact_groups(&self) -> Groups<'_> {
        self.exact_rules().into_iter().filter_map(|(rule, limits)| Some((rule.cgroup.exact()?, limits))).collect()
    }

    /// The index of the first rule that matches.
    pub fn rule_for(&self, path: &CgroupPath) -> Option<usize> {
        let exact = self.exact.get(path).copied();
        let earlier = self.patterns.iter().copied().take_while(|index| exact.is_none_or(|exact| *index < exact));
        earlier.into_iter().find(|index| self.config.rules[*index].cgroup.matches(path)).or(exact)
    }

    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        self.above_exact.contains(path)
            || self.patterns.iter().any(|index| self.config.rules[*index].cgroup.may_match_below(path))
    }

    pub fn inherits(&self, rule: usize) -> bool {
        self.config.rules[rule].cpu.request == Some(Request::Inherit)
    }

    /// `owner` is the cgroup's `cpu.max` as its owner set it.
    pub fn limits(&self, rule: usize, owner: Option<Bandwidth>) -> Arc<Limits> {
        match owner {
            Some(_) if self.inherits(rule) => {
                Arc::new(limits::resolve(&self.config.rules[rule], &self.config, owner).0)
            }
            _ => self.limits[rule].clone(),
        }
    }

    /// Whether no rule names a cgroup, and no pattern that matches it speaks of its share.
    pub fn leaves_weight_open(&self, path: &CgroupPath) -> bool {
        let sets_share = |rule: usize| {
            [Knob::CpuWeight, Knob::CpuIdle].iter().any(|knob| self.limits[rule].settings.contains_key(knob))
        };
        !self.exact.contains_key(path) && !self.rule_for(path).is_some_and(sets_share)
    }

    pub fn paths_to_create(&self) -> impl Iterator<Item = &CgroupPath> {
        self.config.rules.iter().filter(|rule| rule.create).filter_map(|rule| rule.cgroup.exact())
    }

    /// The first rule that writes to a controller.
    pub fn first_to_need(&self, controller: &str) -> Option<&Rule> {
        let needs = |limits: &Limits| {
            limits.settings.keys().any(|knob| knob.controller() == controller)
                || (controller == "cpu" && limits.mode.is_some())
        };
        self.rules().find(|(_, limits)| needs(limits)).map(|(rule, _)| rule)
    }

    pub fn only_observes(&self) -> bool {
        self.paths_to_create().next().is_none()
            && ["cpu", "memory"].iter().all(|controller| self.first_to_need(controller).is_none())
    }
}
