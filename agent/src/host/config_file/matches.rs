//! Warns of the paths and patterns that no cgroup matches now, since they may be misspelt.

use cgflex_core::{
    model::{CgroupPath, Problem, Severity, is_slip},
    spec::{
        Policy, abridged,
        config::{MOST_DIAGNOSTICS, Pattern, Patterns, Rule},
    },
};
use rustc_hash::FxHashSet;

use super::{BUILT_IN, Loaded};
use crate::host::cgroupfs::Tree;

/// Each entry of a rule's `cgroup` and `exclude`, with its key.
fn entries(rule: &Rule) -> impl Iterator<Item = (&'static str, &Pattern)> {
    let included = rule.cgroup.patterns.iter().filter(|_| rule.selector.is_none()).map(|pattern| ("cgroup", pattern));
    included.chain(rule.cgroup.excluded.iter().map(|pattern| ("exclude", pattern)))
}

/// The cgroup that differs from `path` by a slip in its first name that does not exist.
fn meant_by(path: &CgroupPath, tree: &Tree) -> Option<String> {
    let missing = path.lineage().into_iter().find(|above| tree.open(above).is_err())?;
    let siblings = tree.open(&missing.parent()?).ok()?.children().ok()?;
    let is_meant =
        |it: &&CgroupPath| is_slip(missing.name(), it.name()) || it.name() == format!("{}.service", missing.name());
    Some(format!("{}{}", siblings.iter().find(is_meant)?, &path.as_str()[missing.as_str().len()..]))
}

impl Loaded {
    /// The default's rules are guesses, and exempt. Only a running agent knows containers by name.
    pub fn check_matches(&mut self, tree: &Tree) {
        let Self { policy, warnings, .. } = self;
        let default = Policy::from_texts(BUILT_IN.into(), policy.config.machine).0;
        let is_guess = |index: usize, rule: &Rule| {
            let is_default = default.iter().flat_map(|it| &it.config.rules).any(|it| it.cgroup == rule.cgroup);
            is_default && !rule.protect && !policy.sets_anything(index)
        };
        let rules =
            policy.config.rules.iter().enumerate().filter(|(index, it)| !it.is_built_in() && !is_guess(*index, it));
        let all =
            Vec::from_iter(rules.flat_map(|(_, rule)| entries(rule).map(move |(key, pattern)| (rule, key, pattern))));

        let (mut patterns, mut matched) = (Patterns::default(), FxHashSet::default());
        all.iter().enumerate().for_each(|(number, (.., pattern))| patterns.add(pattern, number));
        let mut mark = |path: &CgroupPath| matched.extend(patterns.matching(path));
        policy.paths_to_create().flat_map(CgroupPath::lineage).for_each(|path| mark(&path));
        tree.walk(CgroupPath::root(), |path| {
            mark(path);
            policy.may_match_below(path)
        });

        // `a/**` is there for the cgroups that `a` may get.
        let is_provision = |key, pattern: &Pattern| key == "exclude" && pattern.to_string().ends_with("/**");
        let unmatched = all.iter().enumerate().filter(|(number, (_, key, pattern))| {
            !matched.contains(number)
                && !pattern.exact().is_some_and(CgroupPath::is_root)
                && !is_provision(*key, pattern)
        });
        for (_, &(rule, key, pattern)) in unmatched.take(2 * MOST_DIAGNOSTICS) {
            let effect = if key == "exclude" {
                "it spares nothing until one appears"
            } else {
                "it applies as soon as one appears"
            };
            let or_create =
                if key == "cgroup" && rule.cgroup.exact().is_some() { ", or set create = true" } else { "" };
            let remedy = match pattern.exact().and_then(|path| meant_by(path, tree)) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => format!("{effect}; compare it with the tree under {}{or_create}", tree.mount_point.display()),
            };
            let problem = Problem::new(format!("{pattern} matches nothing now"), remedy);
            warnings.push(rule.lines.diagnose(Severity::Warning, key, problem));
        }
        *warnings = abridged(std::mem::take(warnings));
    }
}
