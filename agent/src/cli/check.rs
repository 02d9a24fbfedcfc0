//! `cgflex check`: what a config means, or what is wrong with it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;

use super::BAD_CONFIG;
use crate::{
    cgroup::Tree,
    config::{Mode, Rule},
    journal::Journal,
    knob::Knob,
    limits::{
        Limits, Setting,
        allocation::{self, Groups, protection_needs},
    },
    load::{Loaded, Refused},
    problem::{Diagnostic, Severity, printable},
    status::Allocation,
    units::show_bytes,
};

/// The field names are public.
#[derive(Serialize)]
struct Report {
    valid: bool,
    file: String,
    diagnostics: Vec<Diagnostic>,
    groups: Vec<GroupReport>,
    allocation: Option<Allocation>,
}

#[derive(Serialize)]
struct GroupReport {
    name: String,
    cgroup: String,
    mode: Option<Mode>,
    /// Its quota is known only once there is a cgroup to inherit from.
    inherits: bool,
    request_cores: Option<f64>,
    limit_cores: Option<f64>,
    settings: BTreeMap<Knob, Setting>,
}

pub fn run(loaded: Result<Loaded, Refused>, json: bool) -> Result<ExitCode> {
    let report = match loaded {
        Ok(loaded) => describe(loaded),
        Err(Refused { file, diagnostics }) => {
            Report { valid: false, file: file.display().to_string(), diagnostics, groups: Vec::new(), allocation: None }
        }
    };
    let printed = if json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)
    } else {
        report.diagnostics.iter().for_each(|diagnostic| eprintln!("{}", diagnostic.located_in(&report.file)));
        print(&report, &mut io::BufWriter::new(io::stdout()))
    };
    if !report.valid {
        return Ok(BAD_CONFIG.into());
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn describe(mut loaded: Loaded) -> Report {
    if let Ok(tree) = Tree::find() {
        loaded.check_matches(&tree);
        warn_of_weak_parents(&mut loaded, &tree);
    }
    let policy = &loaded.policy;
    let groups = policy.rules().enumerate().map(|(index, (rule, limits))| GroupReport {
        name: rule.name.clone(),
        cgroup: rule.cgroup.to_string(),
        mode: limits.mode,
        inherits: policy.inherits(index),
        request_cores: limits.request,
        limit_cores: limits.limit,
        settings: limits.settings.clone(),
    });
    let exact: Groups = policy.exact_groups();
    let allocation = Some(allocation::of_host(&policy.config.host, &exact));
    Report { valid: true, file: loaded.name(), groups: groups.collect(), allocation, diagnostics: loaded.warnings }
}

/// Parents that exist already and that cgflex did not make are not its to protect.
fn warn_of_weak_parents(loaded: &mut Loaded, tree: &Tree) {
    let Loaded { policy, warnings, .. } = loaded;
    let exact = policy.exact_groups();
    let mut journal = Journal::read_only(&policy.config.agent.state_dir);
    for ((parent, knob), needed) in protection_needs(&exact) {
        let has_its_own = exact.get(&parent).is_some_and(|limits| limits.settings.contains_key(&knob));
        let is_foreign =
            tree.open(&parent).is_ok_and(|cgroup| !journal.load(cgroup.id).is_some_and(|entry| entry.created));
        let asks = |(rule, limits): &(&Rule, &Limits)| {
            limits.protection(knob) > 0 && rule.cgroup.exact().is_some_and(|path| path.is_below(&parent))
        };
        if is_foreign
            && !has_its_own
            && let Some(problem) = tree.protection_shortfall(&parent, knob, needed, None)
            && let Some((rule, _)) = policy.rules().find(asks)
        {
            warnings.push(rule.lines.diagnose(Severity::Warning, knob.protecting_key(), problem));
        }
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Some(host) = report.allocation else { return Ok(()) };
    for group in &report.groups {
        let mode = match (group.mode, group.settings.is_empty()) {
            (Some(mode), _) => format!("  ({mode})"),
            (None, true) => "  (only observed)".to_owned(),
            (None, false) => String::new(),
        };
        writeln!(out, "{}  {}{mode}", printable(&group.name), group.cgroup)?;
        if group.inherits && group.mode.is_some() {
            writeln!(out, "  {:<17}{:<16}  from the quota that each cgroup's owner set", Knob::CpuMax, "inherited")?;
        }
        for (knob, setting) in &group.settings {
            writeln!(out, "  {knob:<17}{:<16}  {}", setting.value, setting.reason)?;
        }
    }
    let free_memory = format!(
        "{}{}",
        if host.memory_free_bytes < 0 { "-" } else { "" },
        show_bytes(host.memory_free_bytes.unsigned_abs())
    );
    let (capacity, allocated) = (show_bytes(host.memory_capacity_bytes), show_bytes(host.memory_allocated_bytes));
    writeln!(out, "\n{:<8}{:>12}{:>12}{:>12}", "", "capacity", "allocated", "free")?;
    writeln!(
        out,
        "{:<8}{:>12}{:>12}{:>12}",
        "cpu", host.cpu_capacity_cores, host.cpu_allocated_cores, host.cpu_free_cores
    )?;
    writeln!(out, "{:<8}{capacity:>12}{allocated:>12}{free_memory:>12}", "memory")?;
    writeln!(out, "\n{} is valid", printable(&report.file))?;
    out.flush()
}
