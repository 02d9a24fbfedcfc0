//! The league's results as Markdown.

use cgflex_tests::bench::{
    league::{Latency, Outcome, Rival},
    stats::Spread,
};

use super::{saved::Run, scenes::Scene};
use crate::bench::table::markdown;

/// A scene, and those of its runs that have been made.
pub struct Standing<'a> {
    pub scene: &'a Scene,
    pub runs: Vec<Run>,
}

impl Standing<'_> {
    pub fn outcomes(&self, rival: Rival) -> impl Iterator<Item = &Outcome> {
        self.runs.iter().map(|run| &run.outcome).filter(move |outcome| outcome.rival == rival)
    }

    pub fn runs_missing(&self, rival: Rival) -> usize {
        self.scene.runs_of(rival) - self.outcomes(rival).count()
    }

    /// `None` until all of the rival's runs are made.
    fn median(&self, rival: Rival, figure: impl Fn(&Outcome) -> f64) -> Option<f64> {
        Spread::of(self.outcomes(rival).map(figure)).filter(|_| self.runs_missing(rival) == 0).map(|it| it.median)
    }

    fn ratio_to(&self, rival: Rival, figure: impl Fn(&Outcome) -> f64) -> Option<f64> {
        Some(self.median(Rival::Cgflex, &figure)? / self.median(rival, &figure)?)
    }

    /// Of the service for which cgflex compares worst with no agent.
    fn worst_ratio_to_no_agent(&self, figure: fn(&Latency) -> f64) -> Option<f64> {
        let services = self.scene.stage.tenants.iter().filter(|tenant| !tenant.is_hog);
        let ratio = |name| self.ratio_to(Rival::NoAgent, |outcome| figure(&outcome.latencies[name]));
        services.filter_map(|service| ratio(&service.name)).reduce(f64::max)
    }

    fn cell(&self, rival: Rival) -> String {
        match self.median(rival, worst_p99).zip(self.median(rival, |outcome| outcome.hog_cores)) {
            Some((p99, _)) if rival == Rival::Alone => format!("{p99:.0}"),
            Some((p99, hog_cores)) => format!("{p99:.0} ({hog_cores:.1})"),
            None if self.runs_missing(rival) > 0 => format!("{} to run", self.runs_missing(rival)),
            None => "-".to_owned(),
        }
    }

    fn every_run(&self) -> String {
        let Scene { name, description, cpus, stage, .. } = self.scene;
        let Some(Run { outcome: first, .. }) = self.runs.first() else { return String::new() };
        let services = first.latencies.keys().map(|service| format!("`{service}`"));
        let header = ["Rival", "Hogs' cores"].map(str::to_owned).into_iter().chain(services).collect();
        let row = |Run { outcome, .. }: &Run| {
            let show = |it: &Latency| format!("{:.0} / {:.0} / {:.0}", it.p50_ms, it.p95_ms, it.p99_ms);
            let front = [outcome.rival.name().to_owned(), format!("{:.2}", outcome.hog_cores)];
            front.into_iter().chain(outcome.latencies.values().map(show)).collect()
        };
        let table = markdown(header, self.runs.iter().map(row).collect());
        format!(
            "\n### {name}\n\n{} s on {cpus} CPUs, on Linux {}. {description}\n\n{table}",
            stage.seconds, first.kernel
        )
    }
}

fn worst_p99(outcome: &Outcome) -> f64 {
    outcome.latencies.values().map(|latency| latency.p99_ms).fold(0.0, f64::max)
}

/// The median of the worst service's p99, with that of the hogs' cores in brackets.
pub fn medians<'a>(standings: impl IntoIterator<Item = &'a Standing<'a>>, rivals: &[Rival]) -> String {
    let header = ["Scene"].into_iter().chain(rivals.iter().map(|rival| rival.name())).map(str::to_owned).collect();
    let row = |standing: &Standing| {
        let cells = rivals.iter().map(|rival| standing.cell(*rival));
        [format!("`{}`", standing.scene.name)].into_iter().chain(cells).collect()
    };
    markdown(header, standings.into_iter().map(row).collect())
}

/// The medians of cgflex, divided by those of its rivals.
pub fn ratios(standings: &[Standing]) -> String {
    let header =
        ["Scene", "Yardstick", "p99 to yardstick", "Hogs' CPU to yardstick", "p95 to no-agent", "p99 to no-agent"];
    let row = |standing: &Standing| {
        let Scene { name, yardstick, .. } = standing.scene;
        let ratios = [
            standing.ratio_to(*yardstick, worst_p99),
            standing.ratio_to(*yardstick, |outcome| outcome.hog_cores),
            standing.worst_ratio_to_no_agent(|latency| latency.p95_ms),
            standing.worst_ratio_to_no_agent(|latency| latency.p99_ms),
        ];
        let cells = ratios.map(|ratio| ratio.map_or_else(|| "-".to_owned(), |ratio| format!("{ratio:.2}")));
        [format!("`{name}`"), yardstick.name().to_owned()].into_iter().chain(cells).collect()
    };
    markdown(header.map(str::to_owned).into(), standings.iter().map(row).collect())
}

pub fn page(standings: &[Standing], command: &str, agent: &str) -> String {
    format!(
        "# The league\n\n\
         `{command}` wrote this page for {agent}.\n\
         [Performance](../../docs/performance.md) gives the method and the rivals.\n\n\
         Runs are saved in `target/xtask/bench/league.jsonl`, and only the missing ones are made. A run counts until its\n\
         scene changes, or for cgflex its binary. Delete that file to measure afresh, or copy `league.jsonl` there from\n\
         this folder to reuse these runs. The scenes are in `xtask/src/bench/league/scenes.rs`.\n\n\
         ## Medians\n\nEach cell is the worst service's p99 in ms, with the hogs' cores in brackets.\n\n{}\n\
         ## Ratios\n\nEach is the median of cgflex divided by that of a rival. Against no-agent, services are compared one \
         by one, and the worst ratio is shown.\n\n{}\n\
         ## Every run\n\nA service's cell is its p50 / p95 / p99 in ms. \"1.5 to 7\" is a request and a hard limit.\n{}",
        medians(standings, &Rival::ALL),
        ratios(standings),
        standings.iter().map(Standing::every_run).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::{super::scenes, *};
    use crate::bench::arrivals::Traces;

    fn standing<'a>(scene: &'a Scene, p99s: &[(Rival, [f64; 2])]) -> Standing<'a> {
        let run = |&(rival, [api, web]): &(Rival, [f64; 2])| {
            let latency = |p99_ms| Latency { p50_ms: 1.0, p95_ms: 2.0, p99_ms };
            let latencies = [("api".to_owned(), latency(api)), ("web".to_owned(), latency(web))].into();
            let outcome = Outcome { rival, kernel: String::new(), latencies, hog_cores: 3.0 };
            vec![Run { scene: String::new(), fingerprint: String::new(), outcome }; scene.runs_of(rival)]
        };
        Standing { scene, runs: p99s.iter().flat_map(run).collect() }
    }

    #[test]
    fn harm_to_one_service_shows_although_the_worst_p99_is_better() {
        let scene = scenes::all(Traces(None)).unwrap().remove(0);
        let standing = standing(&scene, &[(Rival::NoAgent, [1000.0, 20.0]), (Rival::Cgflex, [250.0, 60.0])]);
        assert_eq!(standing.ratio_to(Rival::NoAgent, worst_p99), Some(0.25));
        assert_eq!(standing.worst_ratio_to_no_agent(|latency| latency.p99_ms), Some(3.0));
    }

    #[test]
    fn a_rival_has_no_figure_until_all_its_runs_are_made() {
        let scene = scenes::all(Traces(None)).unwrap().remove(0);
        let mut standing = standing(&scene, &[(Rival::Cgflex, [250.0, 60.0])]);
        assert_eq!(standing.cell(Rival::Cgflex), "250 (3.0)");
        standing.runs.pop();
        assert_eq!(standing.cell(Rival::Cgflex), "1 to run");
    }
}
