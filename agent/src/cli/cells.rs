//! The words and figures that `status`, `top` and `report` share.

use std::ops::Range;

use cgflex_core::{
    model::printable,
    report::{
        self, Cause, cores, hunger, orders, pressure,
        status::{CgroupStatus, Resource, Status},
    },
};
use ratatui::text::Span;

/// Its lines. The columns in `figures` are set to the right.
pub fn table<const N: usize>(headings: [&str; N], mut rows: Vec<[String; N]>, figures: Range<usize>) -> Vec<String> {
    rows.insert(0, headings.map(str::to_owned));
    let width = |cell: &str| Span::raw(cell).width();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column] - width(cell));
            if figures.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn optional_cores(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), cores)
}

/// Milliseconds in each second.
pub fn wait(seconds: f64) -> String {
    format!("{:.0}", seconds * 1e3)
}

pub fn neighbour_wait(cgroup: &CgroupStatus) -> String {
    cgroup.runqueue_wait.map_or("-".to_owned(), |_| wait(cgroup.recent.neighbour_wait))
}

pub fn memory(cgroup: &CgroupStatus) -> String {
    cgroup.memory.as_ref().map_or("-".to_owned(), |memory| mebibytes(memory.usage_bytes as f64))
}

fn mebibytes(bytes: f64) -> String {
    match bytes / f64::from(1 << 20) {
        mib @ ..1000.0 => format!("{mib:.0}M"),
        mib @ ..100_000.0 => format!("{:.1}G", mib / 1024.0),
        mib => format!("{:.0}G", mib / 1024.0),
    }
}

pub fn kind(cgroup: &CgroupStatus) -> Option<&'static str> {
    cgroup.protected.then_some("protected").or(cgroup.is_hungry().then_some("hungry"))
}

/// Read and written together, in each second.
pub fn disk(cgroup: &CgroupStatus) -> String {
    cgroup.io_bytes.map_or("-".to_owned(), |_| mebibytes(cgroup.recent.io_bytes_per_second.iter().sum()))
}

/// What a table has no room for, safe to print: kills and leaks, who takes memory or a disk from whom, and the hungry.
pub fn findings(status: &Status, most: usize) -> Vec<String> {
    let all = status.ended.iter().rev().chain(&status.cgroups);
    let warnings = all.flat_map(|it| pressure::warnings(status, it, it.shown_name()));
    let mut harms =
        Vec::from_iter(status.held_back.iter().filter(|it| it.culprit.is_some() && it.resource != Resource::Cpu));
    harms.sort_by(|first, second| second.wait.total_cmp(&first.wait));
    // A parent's waiting includes that of the cgroups below it.
    let innermost = harms.iter().filter(|it| harms.iter().all(|other| !other.cgroup.is_below(&it.cgroup)));
    let harms =
        innermost.filter_map(|it| status.at(&it.cgroup)).filter_map(|it| report::holdup(status, it, it.shown_name()));
    let hogs = hunger::hungry(status).into_iter().map(|hog| hunger::describe(status, hog, hog.shown_name()));
    warnings.chain(harms).chain(hogs).take(most).map(|line| printable(&line)).collect()
}

pub fn holdup(status: &Status, cgroup: &CgroupStatus) -> &'static str {
    match cgroup.overridden {
        _ if cgroup.enforced == Some(false) => "UNENFORCED",
        Some(_) if cgroup.is_held() => "HOLD",
        Some(_) => "PAUSED",
        None => Cause::of(status, cgroup).brief(),
    }
}

pub fn summary(status: &Status) -> String {
    let host = &status.host;
    let [used, capacity, allocated] =
        [host.recent_cpu_cores, host.allocation.cpu_capacity_cores, host.allocation.cpu_allocated_cores].map(cores);
    let probe = if status.probe.up { "up" } else { "DOWN" };
    let dry_run = if status.dry_run { ", dry run" } else { "" };
    format!("{used} of {capacity} cores in use, {allocated} allocated; probe {probe}{dry_run}")
}

/// What is wrong with the agent as a whole.
pub fn notices(status: &Status) -> Vec<String> {
    let reload = status.config.reload_error.iter().flat_map(|error| error.lines());
    let reload = reload.map(|line| format!("the last reload was refused: {line}"));
    let probe = status.probe.error.iter().map(|error| format!("the probe is down: {error}"));
    let skipped = (status.skipped_cgroups > 0)
        .then(|| format!("{} cgroups are skipped for lack of file descriptors", status.skipped_cgroups));
    let rules = status.rules.iter().filter_map(|rule| Some(format!("{}: {}", rule.name, rule.problem.as_ref()?)));
    let sources = status.sources.iter().filter_map(|source| source.error.clone());
    let overrides = status.overrides.iter().map(orders::describe);
    overrides.chain(reload).chain(probe).chain(sources).chain(skipped).chain(rules).collect()
}
