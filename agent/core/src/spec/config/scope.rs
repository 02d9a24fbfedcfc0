//! The cgroups that a rule is for: those that its `cgroup` key matches, less those that `exclude` does.

use std::fmt;

use rustc_hash::FxHashSet;

use super::{Pattern, Patterns};
use crate::model::CgroupPath;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub patterns: Vec<Pattern>,
    pub excluded: Vec<Pattern>,
    /// Those among `patterns` that are exact and not excluded.
    pub named: Vec<CgroupPath>,
}

impl Scope {
    pub fn new(patterns: Vec<Pattern>, excluded: Vec<Pattern>) -> Self {
        let (mut exclusions, mut seen) = (Patterns::default(), FxHashSet::default());
        excluded.iter().for_each(|pattern| exclusions.add(pattern, 0));
        let exact = patterns.iter().filter_map(Pattern::exact);
        let named =
            exact.filter(|path| exclusions.matching(path).next().is_none() && seen.insert(*path)).cloned().collect();
        Self { patterns, excluded, named }
    }

    pub fn everything() -> Self {
        Self::new(vec![Pattern::everything()], Vec::new())
    }

    /// The one cgroup that it is for, if it can be for no other.
    pub fn exact(&self) -> Option<&CgroupPath> {
        self.named.first().filter(|_| self.patterns.len() == 1)
    }

    pub fn wildcards(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().filter(|pattern| pattern.exact().is_none())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |patterns: &[Pattern]| patterns.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match self.excluded.is_empty() {
            true => f.pad(&list(&self.patterns)),
            false => f.pad(&format!("{} except {}", list(&self.patterns), list(&self.excluded))),
        }
    }
}

/// The wildcards of many rules, each with its exclusions.
#[derive(Debug, Default)]
pub struct Scopes {
    included: Patterns,
    excluded: Patterns,
}

impl Scopes {
    pub fn add(&mut self, scope: &Scope, number: usize) {
        scope.wildcards().for_each(|pattern| self.included.add(pattern, number));
        scope.excluded.iter().for_each(|pattern| self.excluded.add(pattern, number));
    }

    pub fn first_to_match(&self, path: &CgroupPath) -> Option<usize> {
        let excluding: FxHashSet<_> = self.excluded.matching(path).collect();
        self.included.matching(path).filter(|number| !excluding.contains(number)).min()
    }

    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        self.included.may_match_below(path)
    }
}
