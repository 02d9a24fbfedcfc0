//! A config for the workloads that the agent has watched.
//!
//! If a group's moving average over T seconds never passed R cores, then with a request of R it
//! never ran more than R x T ahead. So that much credit covers everything that was seen.

use std::fmt::Write;

use rustc_hash::FxHashSet;

use super::{cores, span};
use crate::{
    engine::profile::SUSTAINED_SECONDS,
    model::{
        layout,
        problem::{Problem, printable},
    },
    report::status::{CgroupStatus, Status},
};

const LEAST_SECONDS: f64 = 30.0;
const DAY_SECONDS: f64 = 86_400.0;
/// Less than this in its busiest second, and a cgroup has shown nothing to size it by.
const IDLE_CORES: f64 = 0.02;
const MARGIN: f64 = 1.25;
/// Bursts shorter than a second hide in that second's mean.
const PEAK_MARGIN: f64 = 2.0;
const LEAST_CREDIT_SECONDS: f64 = 10.0;
/// Logins and the system manager are no workloads to limit.
const SPARED: [&str; 4] = ["init.scope", "user.slice", "cgflex.service", "system.slice"];

fn quoted(text: &str) -> String {
    // A backslash before an x is read as plain text, so both spellings of it come back the same.
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if printable(&c.to_string()) != c.to_string() => format!("\\u{:04x}", c as u32),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn round_up(cores: f64) -> f64 {
    let steps_in_a_core = if cores < 0.2 { 100.0 } else { 20.0 };
    (cores * steps_in_a_core - 1e-9).ceil().max(1.0) / steps_in_a_core
}

pub fn recommend(status: &Status) -> Result<String, Problem> {
    let watched = |cgroup: &CgroupStatus| status.uptime_seconds - cgroup.profile.since_uptime_seconds;
    let parents: FxHashSet<_> = status.cgroups.iter().flat_map(|cgroup| cgroup.cgroup.ancestors()).collect();
    // An exact path cannot spell a star, or spaces at its end.
    let can_be_named = |path: &str| !path.contains('*') && path.trim() == path;
    let workloads = status.cgroups.iter().map(AsRef::as_ref).filter(|cgroup: &&CgroupStatus| {
        let path = &cgroup.cgroup;
        !path.is_root()
            && !parents.contains(path)
            && !SPARED.contains(&path.name())
            && !cgroup.cpu.revocable
            && !layout::is_kubelets(path)
            && can_be_named(path.as_str())
    });
    let (known, unknown): (Vec<_>, Vec<_>) = workloads
        .partition(|cgroup| watched(cgroup) >= LEAST_SECONDS && cgroup.profile.peak_demand_cores >= IDLE_CORES);
    if known.is_empty() {
        let cause = format!(
            "the agent has seen too little: in {}, no workload was watched for 30 s and used CPU",
            span(status.uptime_seconds)
        );
        return Err(Problem::new(cause, "let it run through a busy period, with rules that match your workloads"));
    }

    let mut text = format!("# Recommended by cgflex from {} of observation.\n", span(status.uptime_seconds));
    if status.uptime_seconds < DAY_SECONDS {
        text += "# That is too little to have seen a daily peak. Ask again after a day.\n";
    }
    text += "# It has CPU settings only: copy any other keys over from the config in force.\n";
    if !unknown.is_empty() {
        text += &format!("# Left out as idle, or as watched for under 30 s: {} more.\n", unknown.len());
    }
    // Rules that go on observing the rest keep their names.
    let paths: FxHashSet<_> = known.iter().map(|cgroup| cgroup.cgroup.to_string()).collect();
    let rest: Vec<_> =
        status.rules.iter().filter(|rule| rule.selector.is_none() && !paths.contains(&rule.pattern)).collect();
    let mut names: FxHashSet<_> = rest.iter().map(|rule| rule.name.clone()).collect();
    for cgroup in known {
        let has_own_rule = !names.contains(&cgroup.group);
        let base = if has_own_rule {
            cgroup.group.clone()
        } else {
            printable(cgroup.title.as_deref().unwrap_or(cgroup.cgroup.name()).trim())
        };
        let mut candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}-{number}")));
        let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
        text += &group(&name, cgroup, watched(cgroup), status.host.allocation.cpu_capacity_cores);
    }
    if !rest.is_empty() {
        text += "\n# Everything else is only observed.";
    }
    for rule in rest {
        text += &format!("\n[[group]]\nname = {}\ncgroup = {}\n", quoted(&rule.name), quoted(&rule.pattern));
    }
    Ok(text)
}

fn group(name: &str, cgroup: &CgroupStatus, watched: f64, capacity: f64) -> String {
    let profile = &cgroup.profile;
    let (mean, peak) = (profile.used_seconds / watched, profile.peak_demand_cores.min(capacity));
    let request = round_up(MARGIN * mean.max(profile.peak_sustained_cores)).min(capacity);
    let in_force = cgroup.cpu.limit_cores.or(cgroup.cpu.quota_cores);
    let limit = round_up((PEAK_MARGIN * peak).max(2.0 * request).max(in_force.unwrap_or(0.0)).max(1.0))
        .min(capacity)
        .max(request);
    let credit = (MARGIN * profile.peak_sustained_cores * SUSTAINED_SECONDS).max(LEAST_CREDIT_SECONDS).ceil();

    let mut text = String::new();
    let mut line = |line: String| writeln!(text, "{line}").expect("a String takes any write");
    line(format!(
        "\n# Over {} it used {} cores on average, and wanted {} in its busiest second.",
        span(watched),
        cores(mean),
        cores(peak)
    ));
    let throttled_share = (profile.seconds_with_throttling / watched).min(1.0);
    if throttled_share > 0.0 {
        line(format!("# Its quota throttled it in {:.0}% of those seconds.", 100.0 * throttled_share));
    }
    if throttled_share > 0.9 {
        line("# That hides how much it really needs. Apply this, and then ask again.".to_owned());
    }
    if cgroup.cgroup.name().ends_with(".scope") || cgroup.cgroup.as_str().starts_with("/docker/") {
        line("# A new container gets a new path; a pattern with cpu.request = \"inherit\" covers them all.".to_owned());
    }
    line(format!("[[group]]\nname = {}\ncgroup = {}", quoted(name), quoted(cgroup.cgroup.as_str())));
    line("on_conflict = \"lower\"".to_owned());
    line(format!("cpu.request = {}\ncpu.limit = {}\ncpu.credit = \"{credit}s\"", cores(request), cores(limit)));
    line(format!("cpu.weight = {}  # as it is now", cgroup.cpu.weight.unwrap_or(100).max(1)));
    text
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{engine::profile::Profile, model::path::CgroupPath, report::status::RuleStatus, spec::testing::policy};

    /// Each cgroup uses two cores in one second of every ten.
    fn status(paths: &[&str], seconds: u32) -> Status {
        let mut profile = Profile::new(0.0);
        (1..=seconds).step_by(10).for_each(|second| profile.add(second.into(), 1.0, 2.0, 0.0));
        let cgroup = |path: &&str| {
            Arc::new(CgroupStatus {
                group: "all".into(),
                profile: (&profile).into(),
                ..CgroupStatus::new(CgroupPath::new(path))
            })
        };
        let rules = vec![RuleStatus {
            name: "all".into(),
            pattern: "/**".into(),
            selector: None,
            line: None,
            oom_kills: 0,
            matches: paths.len(),
            problem: None,
        }];
        let mut status = Status {
            uptime_seconds: seconds.into(),
            cgroups: paths.iter().map(cgroup).collect(),
            rules,
            ..Status::default()
        };
        status.host.allocation.cpu_capacity_cores = 4.0;
        status
    }

    #[test]
    fn it_is_a_valid_config_for_each_leaf_whatever_its_name() {
        let leaves = ["a/web", "b/web", "b/all", r"odd\x2d", "q\"\x1b[2J\u{202e}"];
        let policy = policy(&recommend(&status(&[&["/", "a", "init.scope"], &leaves[..]].concat(), 3600)).unwrap());
        assert_eq!(policy.config.rules.len(), leaves.len() + 1);
        for leaf in leaves {
            let limits = policy.spec(
                policy.rule_for(&CgroupPath::new(leaf)).unwrap(),
                &CgroupPath::new(leaf),
                Default::default(),
            );
            let credit = limits.terms.and_then(|terms| terms.credit).map(|credit| credit.as_secs());
            assert_eq!((limits.request, limits.limit, credit), (Some(0.3), Some(4.0), Some(77)), "{leaf}");
        }
    }

    #[test]
    fn it_says_when_it_has_seen_too_little() {
        assert!(recommend(&status(&["web"], 20)).unwrap_err().cause.contains("too little"));
        assert!(recommend(&status(&["web"], 60)).unwrap().contains("too little to have seen a daily peak"));
        assert!(!recommend(&status(&["web"], 90_000)).unwrap().contains("too little"));
    }
}
