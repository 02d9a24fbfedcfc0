//! The project's targets, judged from the results.

use cgflex_tests::bench::{
    Figure::{self, *},
    Policy::{self, Autothrottle, Elastic, Koordinator, Relaxed, Strict},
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
    measure: &'static str,
    bound: Bound,
    unit: &'static str,
    /// `None` if what it needs has not been run.
    measured: Option<f64>,
}

pub fn table(results: &Results) -> String {
    let header = ["Measure", "Target", "Measured", "Result"].map(str::to_owned).to_vec();
    table::markdown(header, targets(results).iter().map(Target::row).collect())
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
        vec![self.measure.to_owned(), format!("{words} {bound}{}", self.unit), measured, result.to_owned()]
    }

    fn show(&self, value: f64) -> String {
        let decimals = if value < 10.0 { 2 } else { 1 };
        if value.is_finite() { format!("{value:.decimals$}{}", self.unit) } else { "never".to_owned() }
    }
}

fn targets(results: &Results) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Under};
    let of = |load: &str, policy: Policy, figure: Figure| spread(&results.get(load)?.runs, policy, figure);
    let median = |load: &str, figure| Some(of(load, Elastic, figure)?.median);
    // A promise holds only if it holds in every run.
    let worst = |load, figure| Some(of(load, Elastic, figure)?.most);
    let divide = |ours: Option<f64>, theirs: Option<f64>| Some(ours? / theirs.filter(|theirs| *theirs > 0.0)?);
    let against = |load, other, figure| divide(median(load, figure), of(load, other, figure).map(|s| s.median));
    let within = |load, ours, theirs| divide(median(load, ours), median(load, theirs));
    let growth = |figure| divide(median("scale-10000", figure), median("scale-1000", figure));
    let on_all_kernels = |figures: [Figure; 2]| {
        let values =
            SERIES.iter().flat_map(|series| figures.map(|figure| median(&format!("accuracy-{series}"), figure)));
        Spread::of(values.collect::<Option<Vec<f64>>>()?)
    };
    let error = on_all_kernels([ThrottlingError, ContentionError]).map(|spread| spread.most);
    let share = on_all_kernels([ThrottlingShare, ContentionShare]).map(|spread| spread.least);
    let writes = of("calm", Elastic, WritesPerMinute).map(|spread| spread.mean);
    let unmanaged = against("neighbour-unmanaged", Strict, P95);
    let weighted = against("neighbour-weighted", Relaxed, HogCores);
    let switch = within("switch", AddedByProbe, AddedByRunqlat);
    let idle = within("scale-1000", AgentCpu, PollingCpu);

    [
        ("Burst p99, against a limit fixed at the ceiling", AtMost(1.2), " x", against("burst", Relaxed, P99)),
        ("Burst p99, against Koordinator's rule", AtMost(0.1), " x", against("burst", Koordinator, P99)),
        ("Burst p99, against Autothrottle's rule", AtMost(0.1), " x", against("burst", Autothrottle, P99)),
        ("Managed victim's p95, against a strict hog", AtMost(1.5), " x", against("neighbour", Strict, P95)),
        ("Unmanaged victim's p95, against a strict hog", AtMost(1.5), " x", unmanaged),
        ("Hog's CPU where weights protect the victim, against relaxed", AtLeast(0.7), " x", weighted),
        ("From the victim's start to the recall", AtMost(200.0), " ms", median("neighbour", RecallDelay)),
        ("From its end until the hog is at 90% of its limit", AtMost(2000.0), " ms", median("neighbour", ReturnDelay)),
        ("Use over any 10 s, against the limit; worst run", AtMost(1.03), " x", worst("flicker", PeakOverTenSeconds)),
        ("Use over any 1 s, against the limit; worst run", AtMost(1.2), " x", worst("flicker", PeakOverSecond)),
        ("A runaway, against request x T + credit; worst run", AtMost(1.05), " x", worst("runaway", UseOfAllowance)),
        ("Writes to `cpu.max` on the calm load; all runs", Under(1.0), " a minute", writes),
        ("Total wait's distance from `schedstat`; worst kernel", AtMost(10.0), "%", error),
        ("Wait given to the right cause; worst kernel", AtLeast(90.0), "%", share),
        ("Time added to a context switch, against `runqlat`", AtMost(0.5), " x", switch),
        ("Agent's CPU at 1,000 idle cgroups, against polling", AtMost(1.0), " x", idle),
        ("Peak memory at 1,000 cgroups", AtMost(48.0), " MiB", median("scale-1000", PeakMemory)),
        (
            "Burst p99 as recommended, against strict",
            AtMost(0.2),
            " x",
            within("recommend", P99Recommended, P99Watched),
        ),
        ("Agent's CPU at 10,000 cgroups, against 1,000", AtMost(10.0), " x", growth(AgentCpu)),
        ("Start-up at 10,000 cgroups, against 1,000", AtMost(10.0), " x", growth(StartUp)),
        ("Peak memory at 10,000 cgroups, against 1,000", AtMost(10.0), " x", growth(PeakMemory)),
    ]
    .into_iter()
    .map(|(measure, bound, unit, measured)| Target { measure, bound, unit, measured })
    .collect()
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
        assert_eq!(rows[..3], ["1.10 x met", "0.11 x **missed**", " not run"]);
    }

    #[test]
    fn a_recall_that_never_came_is_a_miss() {
        assert!(rows("neighbour", RecallDelay, &[(Elastic, f64::INFINITY)]).contains(&"never **missed**".to_owned()));
    }

    #[test]
    fn one_run_over_the_limit_is_a_miss() {
        let rows = rows("flicker", PeakOverSecond, &[(Elastic, 1.0), (Elastic, 1.3), (Elastic, 1.0)]);
        assert!(rows.contains(&"1.30 x **missed**".to_owned()));
    }
}
