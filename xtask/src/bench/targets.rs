//! The project's targets, judged from the results.

use Bound::{AtLeast, AtMost, Under};
use cgflex_tests::bench::{
    Figure::{self, *},
    Policy::{self, Autothrottle, Elastic, Hindsight, Koordinator, Relaxed, Strict, Unlimited},
    stats::Spread,
};

use super::{
    loads::SERIES,
    results::{Results, spread},
    table,
};

enum Bound {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
}

struct Target {
    load: String,
    measure: String,
    bound: Bound,
    unit: &'static str,
    /// `None` if what it needs has not been run.
    measured: Option<f64>,
}

/// The targets of these loads after an empty line, or nothing if they have none.
pub fn table(loads: &[&str], results: &Results) -> String {
    let header = ["Measure", "Target", "Measured", "Result"].map(str::to_owned).to_vec();
    let rows: Vec<_> =
        targets(results).iter().filter(|it| loads.contains(&it.load.as_str())).map(Target::row).collect();
    if rows.is_empty() { String::new() } else { format!("\n{}", table::markdown(header, rows)) }
}

impl Target {
    fn row(&self) -> Vec<String> {
        let (words, bound, holds): (_, _, fn(&f64, &f64) -> bool) = match self.bound {
            Bound::AtMost(bound) => ("at most", bound, f64::le),
            Bound::AtLeast(bound) => ("at least", bound, f64::ge),
            Bound::Under(bound) => ("under", bound, f64::lt),
        };
        let (measured, result) = match self.measured {
            Some(value) => (self.show(value), if holds(&value, &bound) { "met" } else { "**missed**" }),
            None => (String::new(), "not run"),
        };
        vec![self.measure.clone(), format!("{words} {bound}{}", self.unit), measured, result.to_owned()]
    }

    fn show(&self, value: f64) -> String {
        let decimals = [0.1, 10.0].iter().filter(|step| value < **step).count() + 1;
        if value.is_finite() { format!("{value:.decimals$}{}", self.unit) } else { "never".to_owned() }
    }
}

/// Reads the agent's figures out of the results.
#[derive(Clone, Copy)]
struct Measured<'a>(&'a Results);

impl Measured<'_> {
    fn of(self, load: &str, policy: Policy, figure: Figure) -> Option<Spread> {
        spread(&self.0.get(load)?.runs, policy, figure)
    }

    fn median(self, load: &str, figure: Figure) -> Option<f64> {
        Some(self.of(load, Elastic, figure)?.median)
    }

    /// A promise holds only if it holds in every run, so it is judged on this or on `least`.
    fn most(self, load: &str, figure: Figure) -> Option<f64> {
        Some(self.of(load, Elastic, figure)?.most)
    }

    fn least(self, load: &str, figure: Figure) -> Option<f64> {
        Some(self.of(load, Elastic, figure)?.least)
    }

    fn against(self, load: &str, other: Policy, figure: Figure) -> Option<f64> {
        divide(self.median(load, figure), self.of(load, other, figure).map(|spread| spread.median))
    }
}

fn divide(ours: Option<f64>, theirs: Option<f64>) -> Option<f64> {
    Some(ours? / theirs.filter(|theirs| *theirs > 0.0)?)
}

fn targets(results: &Results) -> Vec<Target> {
    let measured = Measured(results);
    [shared_hosts, neighbours, promises, others, advice, own_cost]
        .into_iter()
        .flat_map(|group| group(measured))
        .collect()
}

fn target(load: &str, measure: &str, bound: Bound, unit: &'static str, measured: Option<f64>) -> Target {
    Target { load: load.to_owned(), measure: format!("`{load}`: {measure}"), bound, unit, measured }
}

fn shared_hosts(measured: Measured) -> Vec<Target> {
    let ratio =
        |load, measure, bound, other, figure| target(load, measure, bound, " x", measured.against(load, other, figure));
    let least = "hog's CPU over any 2 s, against its request; worst run";
    let mut targets = vec![
        ratio("shared", "bursty p99, against hindsight", AtMost(1.1), Hindsight, P99),
        ratio("shared", "steady p99, against hindsight", AtMost(1.5), Hindsight, SteadyP99),
        ratio("shared", "hog's CPU, against no limit", AtLeast(0.85), Unlimited, HogCores),
        target("shared", least, AtLeast(0.9), " x", measured.least("shared", HogLeast)),
    ];
    let servers = ["postgres", "postgres-crowded", "redis"];
    targets.extend(servers.map(|load| ratio(load, "p95, against hindsight", AtMost(1.25), Hindsight, P95)));
    targets
}

fn neighbours(measured: Measured) -> Vec<Target> {
    let victim = |load| {
        target(load, "victim's p95, against a strict hog", AtMost(1.5), " x", measured.against(load, Strict, P95))
    };
    let delay =
        |load, measure, bound, figure| target(load, measure, AtMost(bound), " ms", measured.median(load, figure));
    let mut targets = Vec::new();
    for load in ["neighbour", "neighbour-quota"] {
        targets.extend([
            victim(load),
            delay(load, "from the victim's start to the recall", 200.0, RecallDelay),
            delay(load, "from its end until the hog is at 90% of its limit", 2000.0, ReturnDelay),
        ]);
    }
    targets.push(victim("neighbour-unmanaged"));
    targets
}

fn promises(measured: Measured) -> Vec<Target> {
    let promise = |load, measure: &str, bound, figure| {
        let worst =
            if matches!(bound, AtLeast(_)) { measured.least(load, figure) } else { measured.most(load, figure) };
        target(load, &format!("{measure}; worst run"), bound, " x", worst)
    };
    let mut targets = Vec::new();
    for load in ["request", "request-created"] {
        targets.push(promise(load, "use over any 10 s, against the request", AtLeast(0.95), LeastOverTenSeconds));
        targets.push(promise(load, "use over any 2 s, against the request", AtLeast(0.9), LeastOverTwoSeconds));
    }
    targets.push(promise("reloads", "use over any 10 s, against the limit", AtMost(1.03), PeakOverTenSeconds));
    targets.push(promise("runaway", "use, against request x T + credit", AtMost(1.05), UseOfAllowance));
    targets
}

fn advice(measured: Measured) -> Vec<Target> {
    let ratio = |load, measure, bound, ours, theirs: &[Figure]| {
        let best = theirs.iter().filter_map(|figure| measured.median(load, *figure)).reduce(f64::min);
        target(load, measure, AtMost(bound), " x", divide(measured.median(load, ours), best))
    };
    let (runaway, calm, hand_written) = ("advice-runaway", "advice-calm", [P95HandWritten, P95Revocable]);
    vec![
        ratio(runaway, "p95 as recommended, against observing", 0.5, P95Recommended, &[P95Observing]),
        ratio(
            runaway,
            "p95 as recommended, against the better hand-written config",
            1.5,
            P95Recommended,
            &hand_written,
        ),
        ratio(calm, "p95 as recommended, against observing", 1.1, P95Recommended, &[P95Observing]),
        ratio(calm, "the second service's p95, likewise", 1.1, SecondP95Recommended, &[SecondP95Observing]),
    ]
}

fn own_cost(measured: Measured) -> Vec<Target> {
    let median = |load, figure| measured.median(load, figure);
    let cores = |load, bound| target(load, "agent's CPU", AtMost(bound), " cores", median(load, AgentCores));
    let ratio = |load, measure, bound, ours, theirs| {
        target(load, measure, AtMost(bound), " x", divide(median(load, ours), median(load, theirs)))
    };
    let mut targets = vec![cores("busy-1000", 0.15), cores("busy-10000", 1.5)];
    for load in ["busy-scrapers", "busy-storm"] {
        targets.extend([
            cores(load, 0.3),
            ratio(load, "neighbour's p50, against a stopped agent", 1.5, NeighbourMedian, NeighbourMedianAlone),
            target(load, "from the victim's start to the recall", AtMost(200.0), " ms", median(load, RecallDelay)),
        ]);
    }
    let repair = measured.most("busy-reload", RepairDelay);
    targets.push(target("busy-reload", "time to repair drift; worst run", AtMost(2000.0), " ms", repair));
    let added = |load| ratio(load, "time added to a switch, against `runqlat`", 0.5, AddedByProbe, AddedByRunqlat);
    targets.extend(["switch-within", "switch-between"].map(added));
    targets
}

/// A service alone on its host, and what the agent costs.
fn others(measured: Measured) -> Vec<Target> {
    let median = |load: &str, figure| measured.median(load, figure);
    let against = |load, other, figure| measured.against(load, other, figure);
    let within = |load, ours, theirs| divide(median(load, ours), median(load, theirs));
    let growth = |figure| divide(median("scale-10000", figure), median("scale-1000", figure));
    let writes = measured.of("calm", Elastic, WritesPerMinute).map(|spread| spread.mean);
    let burst = |measure, bound, other| target("burst", measure, AtMost(bound), " x", against("burst", other, P99));
    let grown = |measure, figure| target("scale-10000", measure, AtMost(10.0), " x", growth(figure));
    let (idle, advised) = (within("scale-1000", AgentCpu, PollingCpu), within("recommend", P99Recommended, P99Watched));

    let mut targets = vec![
        burst("p99, against relaxed", 1.2, Relaxed),
        burst("p99, against Koordinator's rule", 0.1, Koordinator),
        burst("p99, against Autothrottle's rule", 0.1, Autothrottle),
        target("calm", "writes to `cpu.max`; all runs", Under(1.0), " a minute", writes),
        target("recommend", "p99 as recommended, against strict", AtMost(0.2), " x", advised),
        target("scale-1000", "agent's CPU, against polling", AtMost(1.0), " x", idle),
        target("scale-1000", "peak memory", AtMost(48.0), " MiB", median("scale-1000", PeakMemory)),
        grown("agent's CPU, against 1,000", AgentCpu),
        grown("start-up, against 1,000", StartUp),
        grown("peak memory, against 1,000", PeakMemory),
    ];
    for load in ["upgrade-10", "upgrade-30"] {
        for (measure, figure) in [("p95 across a restart", P95Restart), ("p95 across an upgrade", P95Upgrade)] {
            targets.push(target(load, measure, AtMost(1.25), " x", within(load, figure, P95)));
        }
    }
    for load in SERIES.map(|series| format!("accuracy-{series}")) {
        let both = |figures: [Figure; 2]| Spread::of(figures.into_iter().filter_map(|figure| median(&load, figure)));
        let error = both([ThrottlingError, ContentionError]).map(|spread| spread.most);
        let share = both([ThrottlingShare, ContentionShare]).map(|spread| spread.least);
        targets.push(target(&load, "total wait's distance from `schedstat`", AtMost(10.0), "%", error));
        targets.push(target(&load, "wait given to the right cause", AtLeast(90.0), "%", share));
    }
    targets
}

#[cfg(test)]
mod tests {
    use cgflex_tests::bench::Run;

    use super::{super::results::Record, *};

    fn rows(load: &str, figure: Figure, values: &[(Policy, f64)]) -> Vec<String> {
        let runs = values.iter().map(|(policy, value)| Run::new(*policy, [(figure, *value)], Vec::new())).collect();
        let results = Results::from([(load.to_owned(), Record { runs, ..Record::default() })]);
        targets(&results).iter().map(|target| target.row()[2..].join(" ")).collect()
    }

    #[test]
    fn a_ratio_is_met_missed_or_not_run() {
        let rows = rows("burst", P99, &[(Elastic, 44.0), (Relaxed, 40.0), (Koordinator, 400.0)]);
        assert!(rows.windows(3).any(|rows| rows == ["1.10 x met", "0.11 x **missed**", " not run"]));
    }

    #[test]
    fn a_recall_that_never_came_is_a_miss() {
        assert!(rows("neighbour", RecallDelay, &[(Elastic, f64::INFINITY)]).contains(&"never **missed**".to_owned()));
    }

    #[test]
    fn one_run_under_the_request_is_a_miss() {
        let rows = rows("request", LeastOverTenSeconds, &[(Elastic, 1.0), (Elastic, 0.9), (Elastic, 1.0)]);
        assert!(rows.contains(&"0.90 x **missed**".to_owned()));
    }

    #[test]
    fn one_run_over_the_limit_is_a_miss() {
        let rows = rows("reloads", PeakOverTenSeconds, &[(Elastic, 1.0), (Elastic, 1.3), (Elastic, 1.0)]);
        assert!(rows.contains(&"1.30 x **missed**".to_owned()));
    }
}
