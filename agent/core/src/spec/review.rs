//! Judges the rules of a file against each other and against the host.

use rustc_hash::FxHashMap;

use super::{
    Spec,
    allocation::{Draws, PROTECTING_KNOBS, Specs, protection_needs},
};
use crate::{
    model::{CgroupPath, Diagnostic, Milli, Problem, Severity, show_bytes},
    spec::config::{Config, Cpu, Memory, Patterns, Rule},
};

/// Looking for hidden rules is a courtesy, and thousands of wildcards could make it take minutes.
const MOST_STEPS: usize = 5_000_000;

/// Where a rule stands, for a message about another.
fn place_of(rule: &Rule, from: &Rule) -> String {
    let line = rule.lines.of("name").unwrap_or_default();
    match rule.lines.file.as_deref() {
        _ if rule.lines.file == from.lines.file => format!("line {line}"),
        file => format!("line {line} of {}", file.unwrap_or("the main file")),
    }
}

/// Names, paths, and rules that can never match.
pub fn identities(rules: &[Rule]) -> Vec<Diagnostic> {
    let (mut found, mut steps) = (Vec::new(), MOST_STEPS);
    let (mut names, mut paths, mut patterns) = (FxHashMap::default(), FxHashMap::default(), Patterns::default());
    for (index, rule) in rules.iter().enumerate() {
        let mut report = |severity, key, cause: String, remedy: &str| {
            found.push(rule.lines.diagnose(severity, key, Problem::new(cause, remedy)))
        };
        if let Some(first) = names.insert(&rule.name, rule) {
            let cause = format!("{:?} also names the group on {}", rule.name, place_of(first, rule));
            report(Severity::Error, "name", cause, "give each group its own name");
        }
        if rule.selector.is_some() || rule.is_built_in() {
            continue;
        }
        let hiders: Option<Vec<_>> =
            rule.cgroup.patterns.iter().map(|it| patterns.first_to_cover(it, &mut steps)).collect();
        if let Some(hider) = hiders.and_then(|hiders| Some(&rules[*hiders.first()?])) {
            let (name, place) = (&rule.name, place_of(hider, rule));
            let cause = format!("group {name:?} is hidden by {:?} on {place}, since the first match wins", hider.name);
            report(Severity::Warning, "cgroup", cause, "move the narrower rule above the wider one");
        }
        if let Some(pattern) = rule.cgroup.wildcards().next().filter(|_| rule.create) {
            let cause = format!("{pattern} is a pattern, which cannot be created");
            report(Severity::Error, "create", cause, "give an exact path, or remove create");
        }
        if rule.cgroup.excluded.is_empty() {
            rule.cgroup.wildcards().for_each(|pattern| patterns.add(pattern, index));
        }
        for path in &rule.cgroup.named {
            if let Some(first) = paths.insert(path, rule) {
                let cause = format!("{path} also belongs to {:?} on {}", first.name, place_of(first, rule));
                report(Severity::Error, "cgroup", cause, "merge the two groups");
            }
            if path.is_root() && rule.protect {
                let cause = "\"/\" is the whole host, which cannot come before anything".to_owned();
                report(Severity::Error, "protect", cause, "name a cgroup below it");
            }
            let has_limits = rule.cpu != Cpu::default() || rule.memory != Memory::default() || rule.io.sets_anything();
            if path.is_root() && (has_limits || rule.tasks.is_some()) {
                let remedy = "remove the cpu, memory, io and tasks keys, or name a cgroup below it";
                report(Severity::Error, "cgroup", "\"/\" is the whole host, which takes no limits".to_owned(), remedy);
            }
        }
    }
    found
}

/// Requests against the host and against parents. `exact` holds the exact-path rules in force.
pub fn nesting(config: &Config, exact: &[(&CgroupPath, &Rule, &Spec)]) -> Vec<Diagnostic> {
    let specs: Specs = exact.iter().map(|(path, _, spec)| (*path, *spec)).collect();
    let (cpu, memory) = (Draws::of_cpu(&specs), Draws::of_memory(&specs));
    let cores = |millis| format!("{} cores", Milli(millis));
    let last_with = |has: fn(&Spec) -> bool| exact.iter().rfind(|(.., spec)| has(spec)).map(|(_, rule, _)| *rule);
    let mut found = Vec::new();
    let (on_cpu, on_memory) =
        (last_with(|spec| spec.claim.cpu.is_some()), last_with(|spec| spec.claim.memory.is_some()));
    let host = config.host;
    found.extend(on_cpu.and_then(|rule| past_capacity(config, rule, "cpu", cpu.on_host(), host.cpu.0, cores)));
    found.extend(
        on_memory.and_then(|it| past_capacity(config, it, "memory", memory.on_host(), host.memory, show_bytes)),
    );

    let needs = protection_needs(&specs);
    for &(path, rule, spec) in exact {
        let mut warn = |key: &str, cause: String, remedy: &str| {
            found.push(rule.lines.diagnose(Severity::Warning, key, Problem::new(cause, remedy)))
        };
        if let Some(own) = spec.claim.cpu.filter(|own| own.0 < cpu.on(path)) {
            let cause = format!("the groups below ask for {}, more than this group's {own}", cores(cpu.on(path)));
            warn("cpu.request", cause, "raise it, or lower theirs");
        }
        for knob in PROTECTING_KNOBS {
            let needed = needs.get(&(path.clone(), knob)).copied().unwrap_or(0);
            if spec.settings.contains_key(&knob) && spec.protection(knob) < needed {
                let needed = show_bytes(needed);
                let cause = format!("the groups below ask for {needed}, and are protected only as far as this one");
                warn(knob.protecting_key(), cause, "raise it, or lower theirs");
            }
        }
        let tighter = path.ancestors().find(|above| matches!((specs.get(above).and_then(|above| above.limit), spec.limit), (Some(outer), Some(inner)) if outer < inner));
        if let Some(above) = tighter {
            let key = rule.cpu.ceiling.map_or("cpu.request", |ceiling| ceiling.key());
            let remedy = "raise that limit, or lower this one";
            warn(key, format!("{above} has a lower CPU limit, which binds first"), remedy);
        }
    }
    found
}

fn past_capacity(
    config: &Config,
    last: &Rule,
    resource: &str,
    asked: u64,
    capacity: u64,
    show: impl Fn(u64) -> String,
) -> Option<Diagnostic> {
    let cause = format!("{resource} requests add up to {}, more than the host's {}", show(asked), show(capacity));
    if let Some(factor) = config.host.overcommit.filter(|factor| asked > factor.of(capacity)) {
        let remedy = format!("lower some {resource}.request, or raise host.overcommit");
        let problem = Problem::new(format!("{cause} x {factor}"), remedy);
        return Some(config.lines.diagnose(Severity::Error, "host.overcommit", problem));
    }
    let problem = Problem::new(cause, "lower some, unless they never peak together");
    (asked > capacity).then(|| last.lines.diagnose(Severity::Warning, &format!("{resource}.request"), problem))
}
