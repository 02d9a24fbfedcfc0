//! The league's results as Markdown.

use cgflex_tests::bench::{
    league::{Latency, Outcome, Rival},
    stats::Spread,
};

use super::{saved::Run, scenes::Scene, targets::Tail};
use crate::bench::{
    ratio::{self, Ratio},
    table::markdown,
};

const HEADLINE_SCENES: [&str; 3] = ["surge", "late-hog", "bursts-8"];
const HEADLINE_POLICIES: [(&str, Rival); 4] = [
    ("No agent", Rival::NoAgent),
    ("Weights set by hand", Rival::WeightOne),
    ("The oracle", Rival::Oracle),
    ("cgflex", Rival::Cgflex),
];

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
    fn worst_ratio_to_no_agent(&self, tail: Tail) -> Option<f64> {
        let services = self.scene.stage.tenants.iter().filter(|tenant| !tenant.is_hog);
        let ratio = |name| self.ratio_to(Rival::NoAgent, |outcome| tail.of(&outcome.latencies[name]));
        services.filter_map(|service| ratio(&service.name)).reduce(f64::max)
    }

    /// Against the yardstick, the tail and the hogs' CPU; against no agent, the p95 and the p99.
    fn ratios(&self) -> [Ratio; 4] {
        let Scene { yardstick, targets, .. } = *self.scene;
        let to_no_agent =
            |tail| Ratio { value: self.worst_ratio_to_no_agent(tail), target: Some(targets.tails_to_no_agent) };
        [
            Ratio { value: self.ratio_to(yardstick, worst(targets.tail)), target: targets.tail_to_yardstick },
            Ratio { value: self.ratio_to(yardstick, |it| it.hog_cores), target: targets.hog_cpu_to_yardstick },
            to_no_agent(Tail::P95),
            to_no_agent(Tail::P99),
        ]
    }

    fn verdict(&self) -> &'static str {
        ratio::verdict(&self.ratios())
    }

    fn cell(&self, rival: Rival) -> String {
        match self.median(rival, worst(Tail::P99)).zip(self.median(rival, |outcome| outcome.hog_cores)) {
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

fn worst(tail: Tail) -> impl Fn(&Outcome) -> f64 {
    move |outcome| outcome.latencies.values().map(|latency| tail.of(latency)).fold(0.0, f64::max)
}

/// The median of the worst service's p99, with that of the hogs' cores in brackets.
pub fn medians(standings: &[Standing]) -> String {
    let header = ["Scene"].into_iter().chain(Rival::ALL.map(Rival::name)).map(str::to_owned).collect();
    let row = |standing: &Standing| {
        let cells = Rival::ALL.map(|rival| standing.cell(rival));
        [format!("`{}`", standing.scene.name)].into_iter().chain(cells).collect()
    };
    markdown(header, standings.iter().map(row).collect())
}

/// A few cells of [`medians`] for the README, with a row for each policy.
pub fn headline(standings: &[Standing]) -> String {
    let columns = HEADLINE_SCENES.map(|name| standings.iter().find(|it| it.scene.name == name).expect("a known scene"));
    let header = ["Policy".to_owned()].into_iter().chain(HEADLINE_SCENES.map(|name| format!("`{name}`"))).collect();
    let row = |(label, rival): (&str, Rival)| {
        [label.to_owned()].into_iter().chain(columns.map(|standing| standing.cell(rival))).collect()
    };
    markdown(header, HEADLINE_POLICIES.map(row).into())
}

/// The medians of cgflex divided by those of its rivals, each with its target.
pub fn ratios(standings: &[Standing]) -> String {
    let header = [
        "Scene",
        "Yardstick",
        "Latency to yardstick",
        "Hogs' CPU to yardstick",
        "p95 to no-agent",
        "p99 to no-agent",
        "Targets",
    ];
    let row = |standing: &Standing| {
        let Scene { name, yardstick, targets, .. } = standing.scene;
        let front = [format!("`{name}`"), format!("{}, {}", yardstick.name(), targets.tail.name())];
        let cells = standing.ratios().map(|ratio| ratio.cell());
        front.into_iter().chain(cells).chain([standing.verdict().to_owned()]).collect()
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
         this folder to reuse these runs. The scenes are in `xtask/src/bench/league/scenes`.\n\n\
         ## Medians\n\nEach cell is the worst service's p99 in ms, with the hogs' cores in brackets.\n\n{}\n\
         ## Ratios\n\nEach is the median of cgflex divided by that of a rival, with its target in brackets. A miss is\n\
         bold. Against no-agent, services are compared one by one, and the worst ratio is shown.\n\n{}\n\
         ## Every run\n\nA service's cell is its p50 / p95 / p99 in ms. \"1.5 to 7\" is a request and a hard limit.\n{}",
        medians(standings),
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
        assert_eq!(standing.ratio_to(Rival::NoAgent, worst(Tail::P99)), Some(0.25));
        assert_eq!(standing.worst_ratio_to_no_agent(Tail::P99), Some(3.0));
        assert_eq!(standing.verdict(), "**missed**");
    }

    #[test]
    fn a_scene_is_met_only_when_every_ratio_is_known_and_within_its_target() {
        let scene = scenes::all(Traces(None)).unwrap().remove(0);
        let rivals = [(Rival::NoAgent, [1000.0, 20.0]), (Rival::Oracle, [100.0, 20.0])];
        let with = |rivals: &[_], p99| standing(&scene, &[rivals, &[(Rival::Cgflex, [p99, 20.0])]].concat());
        assert_eq!(with(&rivals, 125.0).verdict(), "met");
        assert_eq!(with(&rivals[..1], 125.0).verdict(), "runs missing");
        assert_eq!(with(&rivals, 135.0).ratios()[0].cell(), "**1.35** (≤ 1.3)");

        let mut starved = with(&rivals, 125.0);
        starved
            .runs
            .iter_mut()
            .filter(|run| run.outcome.rival == Rival::Cgflex)
            .for_each(|run| run.outcome.hog_cores = 2.0);
        assert_eq!(starved.verdict(), "**missed**");
    }

    #[test]
    fn the_headline_has_a_row_for_weights_set_by_hand() {
        let all = scenes::all(Traces(None)).unwrap();
        let by_hand = |scene| standing(scene, &[(Rival::WeightOne, [scene.stage.seconds, 1.0])]);
        let table = headline(&Vec::from_iter(all.iter().map(by_hand)));
        assert!(table.contains("| Weights set by hand | 16 (3.0) | 18 (3.0)   | 8 (3.0)    |"), "{table}");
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
