//! `cgflex check`: what a config means, or what is wrong with it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use cgflex_core::{
    model::{CgroupPath, Diagnostic, Knob, Severity, printable, show_bytes},
    spec::{
        Setting, Spec,
        allocation::{self, Allocation, Specs, protection_needs},
        config::{Mode, Rule, Startup},
        protection,
    },
};
use serde::Serialize;

use super::BAD_CONFIG;
use crate::host::{
    cgroupfs::Tree,
    config_file::{Loaded, Refused},
    journal::Journal,
};

/// The field names are public.
#[derive(Serialize)]
struct Report {
    valid: bool,
    file: String,
    diagnostics: Vec<Diagnostic>,
    groups: Vec<GroupReport>,
    manage_parents: bool,
    allocation: Option<Allocation>,
}

#[derive(Serialize)]
struct GroupReport {
    name: String,
    cgroup: String,
    /// Which containers it is for, if it chooses by name or label.
    selector: Option<String>,
    #[serde(skip)]
    target: String,
    #[serde(skip)]
    startup: Option<Startup>,
    mode: Option<Mode>,
    protect: bool,
    /// Its quota is known only once there is a cgroup to inherit from.
    inherits: bool,
    request_cores: Option<f64>,
    limit_cores: Option<f64>,
    settings: Arc<BTreeMap<Knob, Setting>>,
}

pub fn run(loaded: Result<Loaded, Refused>, json: bool) -> Result<ExitCode> {
    let report = match loaded {
        Ok(loaded) => describe(loaded),
        Err(Refused { file, diagnostics }) => Report {
            valid: false,
            file: file.display().to_string(),
            diagnostics,
            groups: Vec::new(),
            manage_parents: false,
            allocation: None,
        },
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
    let groups = policy.rules().map(|(rule, spec)| GroupReport {
        name: rule.name.clone(),
        cgroup: rule.cgroup.to_string(),
        selector: rule.selector.as_ref().map(ToString::to_string),
        target: rule.target(),
        startup: spec.startup,
        mode: spec.mode,
        protect: spec.is_protected,
        inherits: spec.inherits,
        request_cores: spec.request,
        limit_cores: spec.limit,
        settings: spec.settings.clone(),
    });
    let exact: Specs = policy.exact_specs();
    let allocation = Some(allocation::of_host(&policy.config.host, &exact));
    Report {
        valid: true,
        file: loaded.name(),
        groups: groups.collect(),
        manage_parents: policy.config.host.manages_parents,
        allocation,
        diagnostics: loaded.warnings,
    }
}

/// Parents that exist already and that cgflex did not make are not its to protect.
fn warn_of_weak_parents(loaded: &mut Loaded, tree: &Tree) {
    let Loaded { policy, warnings, .. } = loaded;
    let exact = policy.exact_specs();
    let mut journal = Journal::read_only(&policy.config.agent.state_dir, None);
    for ((parent, knob), needed) in protection_needs(&exact) {
        let has_its_own = exact.get(&parent).is_some_and(|spec| spec.settings.contains_key(&knob));
        let is_foreign = tree
            .open(&parent)
            .is_ok_and(|cgroup| !journal.load(cgroup.id).ok().flatten().is_some_and(|entry| entry.created));
        let asks = |(rule, spec): &(&Rule, &Spec)| {
            spec.protection(knob) > 0 && rule.cgroup.named.iter().any(|path| path.is_below(&parent))
        };
        let value_at = |path: &CgroupPath| tree.open(path).ok()?.knob(knob).ok()?;
        if is_foreign
            && !has_its_own
            && let Some(problem) =
                protection::shortfall(&(parent.clone(), knob), needed, tree.protects_recursively, value_at)
            && let Some((rule, _)) = policy.rules().find(asks)
        {
            warnings.push(rule.lines.diagnose(Severity::Warning, knob.protecting_key(), problem));
        }
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Some(host) = report.allocation else { return Ok(()) };
    for group in &report.groups {
        let mode = match (group.mode, group.settings.is_empty() && !group.protect && group.startup.is_none()) {
            (Some(mode), _) => format!("  ({mode})"),
            (None, true) => "  (only observed)".to_owned(),
            (None, false) => String::new(),
        };
        writeln!(out, "{}  {}{mode}", printable(&group.name), printable(&group.target))?;
        let values = group.settings.iter().map(|(knob, setting)| knob.text_for(setting.value).len());
        let width = values.fold(16, usize::max);
        if group.protect {
            writeln!(
                out,
                "  {:<17}{:<width$}  it comes first for the CPU, memory and the disks, also through its parents",
                "protect", true
            )?;
        }
        if group.inherits && group.mode.is_some() {
            writeln!(out, "  {:<17}{:<width$}  from what each cgroup's owner set", Knob::CpuMax, "inherited")?;
        }
        if let Some(Startup { limit, longest }) = group.startup {
            let (limit, longest) = (limit.to_string(), humantime::format_duration(longest));
            writeln!(
                out,
                "  {:<17}{limit:<width$}  the hard limit from each start, until it is ready or {longest} is up",
                "start-up loan"
            )?;
        }
        for (knob, setting) in group.settings.iter() {
            let (value, reason) = (knob.text_for(setting.value), printable(&setting.reason));
            writeln!(out, "  {:<17}{value:<width$}  {reason}", knob.file())?;
        }
    }
    if report.groups.iter().any(|group| group.protect) {
        writeln!(out, "\nWhoever makes protected work wait gives way to it, even under a rule that only observes.")?;
    }
    if report.manage_parents {
        writeln!(out, "\nhost.manage_parents lets cgflex lower the weights of parents that others made, such as")?;
        writeln!(out, "system.slice, while an elastic cgroup below them gives way.")?;
    }
    let sign = if host.memory_free_bytes < 0 { "-" } else { "" };
    let free_memory = sign.to_owned() + &show_bytes(host.memory_free_bytes.unsigned_abs());
    let (capacity, allocated) = (show_bytes(host.memory_capacity_bytes), show_bytes(host.memory_allocated_bytes));
    writeln!(out, "\n{:<8}{:>12}{:>12}{:>12}", "", "capacity", "allocated", "free")?;
    let Allocation { cpu_capacity_cores, cpu_allocated_cores, cpu_free_cores, .. } = host;
    writeln!(out, "{:<8}{cpu_capacity_cores:>12}{cpu_allocated_cores:>12}{cpu_free_cores:>12}", "cpu")?;
    writeln!(out, "{:<8}{capacity:>12}{allocated:>12}{free_memory:>12}", "memory")?;
    writeln!(out, "\n{} is valid", printable(&report.file))?;
    out.flush()
}
