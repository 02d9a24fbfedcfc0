//! Markdown tables, padded so that they read well in a terminal too.

use std::collections::BTreeSet;

use cgflex_tests::bench::{Figure, Policy, Run};

use super::results::policies;

/// A row for each policy.
pub fn of_runs(runs: &[Run]) -> String {
    of_rows("Policy", policies(runs).into_iter().map(|policy| (policy.label(), runs, policy)).collect())
}

/// Each row has a label and shows one policy's runs: every value in ascending order, or one if they agree.
pub fn of_rows(heading: &str, rows: Vec<(&str, &[Run], Policy)>) -> String {
    let runs = rows.iter().flat_map(|(_, runs, _)| *runs);
    let figures: BTreeSet<Figure> = runs.flat_map(|run| run.figures.keys().copied()).collect();
    let header = [heading].into_iter().chain(figures.iter().map(|figure| figure.label())).map(str::to_owned).collect();
    let row = |(label, runs, policy): (&str, &[Run], Policy)| {
        [label.to_owned()].into_iter().chain(figures.iter().map(|figure| cell(runs, policy, *figure))).collect()
    };
    markdown(header, rows.into_iter().map(row).collect())
}

fn cell(runs: &[Run], policy: Policy, figure: Figure) -> String {
    let mut values: Vec<f64> =
        runs.iter().filter(|run| run.policy == policy).filter_map(|run| run.figure(figure)).collect();
    values.sort_by(f64::total_cmp);
    let shown: Vec<String> = values.into_iter().map(|value| figure.show(value)).collect();
    if shown.first() == shown.last() { shown.into_iter().next().unwrap_or_default() } else { shown.join(", ") }
}

pub fn markdown(header: Vec<String>, rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().chain([&header]).map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    [&header, &rule].into_iter().chain(&rows).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_hold_every_run() {
        let run = |policy, p99| Run::new(policy, [(Figure::P99, p99)], Vec::new());
        let runs = [9.0, f64::INFINITY, 7.0].map(|p99| run(Policy::Elastic, p99));
        let table = of_runs(&[&runs[..], &[run(Policy::Strict, 400.0)]].concat());
        let expected = [
            "| Policy  | p99 ms      |",
            "| ------- | ----------- |",
            "| strict  | 400         |",
            "| elastic | 7, 9, never |",
        ];
        assert_eq!(table.lines().collect::<Vec<_>>(), expected);
    }
}
