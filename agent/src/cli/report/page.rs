//! The report in words and tables.

use cgflex_core::{
    model::{MIB, printable},
    report::{
        cores,
        fleet::{Caveat, Report, WorkloadReport},
        size, span,
    },
};

use crate::cli::cells;

/// In each section but the last.
const MOST_ROWS: usize = 20;
const DAY_SECONDS: f64 = 86_400.0;
/// Less throttling, as a share of the running time, is not worth a row.
const LEAST_THROTTLED_SHARE: f64 = 0.01;

/// Safe to print.
pub fn lines(report: &Report) -> Vec<String> {
    let sections = [
        ("What was gained", gains(report)),
        ("What limits cost", costs(report)),
        ("Who needs attention", attention(report)),
        ("Requests and limits, for each replica", sizes(report)),
    ];
    let sections = sections.into_iter().flat_map(|(heading, body)| {
        [String::new(), heading.to_owned()].into_iter().chain(body.into_iter().map(|line| format!("  {line}")))
    });
    [summary(report)].into_iter().chain(sections).map(|line| printable(line.trim_end())).collect()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn summary(report: &Report) -> String {
    let (workloads, nodes) = (counted(report.workloads.len(), "workload"), counted(report.nodes, "node"));
    let mut line = format!("{workloads} on {nodes}, over {}.", span(report.range_seconds));
    if report.covered_seconds < 0.95 * report.range_seconds {
        line += &format!(" Prometheus has data for only {} of that.", span(report.covered_seconds));
    }
    if report.dry_run_nodes > 0 {
        line += &format!(" It is a dry run on {}.", counted(report.dry_run_nodes, "node"));
    }
    line
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}

/// Those with a score, the highest first.
fn ranked(report: &Report, score: impl Fn(&WorkloadReport) -> Option<f64>) -> Vec<&WorkloadReport> {
    let mut scored = Vec::from_iter(report.workloads.iter().filter_map(|it| Some((score(it)?, it))));
    scored.sort_by(|first, second| second.0.total_cmp(&first.0));
    scored.into_iter().map(|(_, it)| it).collect()
}

fn left_out(count: usize) -> Option<String> {
    (count > MOST_ROWS).then(|| format!("{} more are in --json.", count - MOST_ROWS))
}

fn name(it: &WorkloadReport) -> String {
    printable(&format!("{}{}", it.name, if it.hungry { ", hungry" } else { "" }))
}

/// A name, and then figures.
fn table<const N: usize>(
    headings: [&str; N],
    workloads: Vec<&WorkloadReport>,
    row: impl Fn(&WorkloadReport) -> [String; N],
) -> impl Iterator<Item = String> {
    let rows = Vec::from_iter(workloads.iter().take(MOST_ROWS).map(|it| row(it)));
    let table = (!rows.is_empty()).then(|| [String::new()].into_iter().chain(cells::table(headings, rows, 1..N)));
    table.into_iter().flatten().chain(left_out(workloads.len()))
}

fn gains(report: &Report) -> Vec<String> {
    let totals = &report.totals;
    let gained = match totals.gained_seconds > 0.0 {
        true => {
            let (gained, share) = (span(totals.gained_seconds), Some(totals.gained_seconds / totals.used_seconds));
            format!(
                "Workloads borrowed {gained} of CPU time above their old limits, {} of all they used.",
                percent(share)
            )
        }
        false => "Nothing was borrowed above an old limit.".to_owned(),
    };
    let waiting = totals.waiting.map(|waiting| {
        let before = match totals.waiting_before {
            Some(_) => format!(", against {} in the range before", percent(totals.waiting_before)),
            None => ". The range before has nothing to compare that with".to_owned(),
        };
        format!("Services waited for a CPU {} as long as they ran{before}.", percent(Some(waiting)))
    });
    // A workload that waits more than before is as much news as one that waits less.
    let changed = ranked(report, |it| {
        let change = it.waiting.zip(it.waiting_before).map_or(0.0, |(now, before)| (now - before).abs());
        (it.gained_seconds > 0.0 || change > LEAST_THROTTLED_SHARE)
            .then_some(it.gained_seconds + change * it.used_seconds)
    });
    let table = table(["WORKLOAD", "USED", "BORROWED", "WAITING", "BEFORE"], changed, |it| {
        [name(it), span(it.used_seconds), span(it.gained_seconds), percent(it.waiting), percent(it.waiting_before)]
    });
    [gained].into_iter().chain(waiting).chain(table).collect()
}

fn costs(report: &Report) -> Vec<String> {
    let throttled = ranked(report, |it| {
        let is_felt = it.is_held_by_its_limit() && it.throttled_seconds > LEAST_THROTTLED_SHARE * it.used_seconds;
        is_felt.then_some(it.throttled_needlessly_seconds)
    });
    if throttled.is_empty() {
        return vec!["No workload lost much time to a CPU limit.".to_owned()];
    }
    let [all, needless] = [report.totals.throttled_seconds, report.totals.throttled_needlessly_seconds].map(span);
    let sentences = [
        format!("Tasks stood throttled for {all}. For {needless} of that, their node had CPU to spare."),
        "A rule with cpu.request = \"inherit\" and cpu.relax lends that CPU, and can save up to that much.".to_owned(),
    ];
    let table = table(["WORKLOAD", "LIMIT", "THROTTLED", "OF RUNNING", "WITH CPU TO SPARE"], throttled, |it| {
        let share = percent((it.used_seconds > 0.0).then(|| it.throttled_seconds / it.used_seconds));
        let limit = cells::optional_cores(it.declared.cpu_limit_cores);
        [name(it), limit, span(it.throttled_seconds), share, span(it.throttled_needlessly_seconds)]
    });
    sentences.into_iter().chain(table).collect()
}

fn attention(report: &Report) -> Vec<String> {
    let mut troubles =
        Vec::from_iter(report.workloads.iter().flat_map(|it| it.attention.iter().map(move |one| (it, one))));
    if troubles.is_empty() {
        return vec!["Nobody.".to_owned()];
    }
    troubles.sort_by_key(|(_, trouble)| trouble.urgency());
    let lines = troubles.iter().take(MOST_ROWS).map(|(it, trouble)| format!("{} {}", it.name, trouble.in_words()));
    lines.chain(left_out(troubles.len())).collect()
}

fn change<T: PartialEq>(declared: Option<T>, advised: Option<T>, show: fn(T) -> String) -> String {
    let is_kept = declared == advised;
    let [declared, advised] = [declared, advised].map(|it| it.map_or("none".to_owned(), show));
    if is_kept { declared } else { format!("{declared} -> {advised}") }
}

fn sizes(report: &Report) -> Vec<String> {
    let totals = &report.totals;
    let [now, advised] = [totals.cpu_request_cores, totals.advised_cpu_request_cores].map(cores);
    let [bytes, advised_bytes] = [totals.memory_request_bytes, totals.advised_memory_request_bytes].map(size);
    let sum =
        format!("Requests add up to {now} cores and {bytes}. They should be {advised} cores and {advised_bytes}.");
    let doubt = (report.covered_seconds < 0.95 * DAY_SECONDS)
        .then(|| "This is from less than a day, which may have missed the peak.".to_owned());
    let by_change = ranked(report, |it| {
        let [now, advised] = [it.declared, it.advised.resources].map(|it| it.cpu_request_cores.unwrap_or(0.0));
        Some(it.replicas * (advised - now).abs())
    });
    let rows = by_change.into_iter().map(|it| {
        let (now, advised) = (it.declared, it.advised.resources);
        let mebibytes = |bytes: u64| format!("{}Mi", bytes.div_ceil(MIB));
        let note = it.advised.caveat.map_or("", |caveat| match caveat {
            Caveat::Hungry => "hungry, so give it more CPU only if its work is wanted sooner",
            Caveat::Throttled => "throttled, so it may need more CPU",
        });
        [
            printable(&it.name.to_string()),
            format!("{:.1}", it.replicas),
            change(now.cpu_request_cores, advised.cpu_request_cores, cores),
            change(now.cpu_limit_cores, advised.cpu_limit_cores, cores),
            change(now.memory_request_bytes, advised.memory_request_bytes, mebibytes),
            change(now.memory_limit_bytes, advised.memory_limit_bytes, mebibytes),
            note.to_owned(),
        ]
    });
    let headings = ["WORKLOAD", "REPLICAS", "CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT", "NOTE"];
    [sum].into_iter().chain(doubt).chain([String::new()]).chain(cells::table(headings, rows.collect(), 1..6)).collect()
}
