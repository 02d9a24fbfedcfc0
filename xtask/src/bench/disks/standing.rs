//! A scene's runs, and how cgflex stands against its targets there.

use cgflex_tests::bench::{
    disks::{Outcome, Rival, Stage},
    stats::Spread,
};

use super::scenes::{CPUS, KERNEL, Scene};
use crate::bench::{
    ratio::{self, Bound, Ratio},
    suite::{self, Run},
};

const P95_TO_ALONE: f64 = 2.0;
const P95_TO_BEST_RIVAL: f64 = 1.25;

pub struct Standing<'a> {
    pub scene: &'a Scene,
    pub runs: Vec<Outcome>,
}

pub fn fingerprint(scene: &Scene, rival: Rival, agent_digest: &str) -> String {
    let stage = Stage { neighbour: scene.stage.neighbour.filter(|_| rival != Rival::Alone), ..scene.stage };
    suite::fingerprint(&(KERNEL, CPUS, stage, rival, (rival == Rival::Cgflex).then_some(agent_digest)))
}

impl<'a> Standing<'a> {
    /// Each rival's earliest runs count, up to the number that the scene fixes, so that a later run replaces none.
    pub fn new(scene: &'a Scene, saved: &[Run<Outcome>], agent_digest: &str) -> Self {
        let runs_of = |rival| {
            let fingerprint = fingerprint(scene, rival, agent_digest);
            saved.iter().filter(move |run| run.fingerprint == fingerprint).take(scene.runs_of(rival))
        };
        Self { scene, runs: Rival::ALL.into_iter().flat_map(runs_of).map(|run| run.outcome.clone()).collect() }
    }

    pub fn outcomes(&self, rival: Rival) -> impl Iterator<Item = &Outcome> {
        self.runs.iter().filter(move |outcome| outcome.rival == rival)
    }

    pub fn runs_missing(&self, rival: Rival) -> usize {
        self.scene.runs_of(rival) - self.outcomes(rival).count()
    }

    /// Of the runs made so far.
    pub fn median(&self, rival: Rival, figure: fn(&Outcome) -> f64) -> Option<f64> {
        Spread::of(self.outcomes(rival).map(figure)).map(|spread| spread.median)
    }

    /// The one with the lowest p95, once all have run.
    pub fn best_of(&self, rivals: &[Rival]) -> Option<Rival> {
        let p95s: Option<Vec<_>> = rivals.iter().map(|it| Some((self.median(*it, |run| run.p95_ms)?, *it))).collect();
        p95s?.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, rival)| rival)
    }

    pub fn best_rival(&self) -> Option<Rival> {
        self.best_of(&[Rival::NoAgent, Rival::Fixed75, Rival::Fixed50, Rival::IoCost])
    }

    fn ratio(&self, rival: Option<Rival>, figure: fn(&Outcome) -> f64, target: Bound) -> Ratio {
        let medians = self.median(Rival::Cgflex, figure).zip(rival.and_then(|rival| self.median(rival, figure)));
        Ratio { value: medians.map(|(ours, theirs)| ours / theirs), target: Some(target) }
    }

    /// For memory, the least and the mean cache against alone. For a disk, the p95 against alone, the best rival and
    /// no agent, and then the neighbour's rate against no agent, in the window and after it.
    pub fn ratios(&self) -> Vec<Ratio> {
        let (alone, no_agent) = (Some(Rival::Alone), Some(Rival::NoAgent));
        if self.scene.is_about_memory() {
            return vec![
                self.ratio(alone, |run| run.least_cache_mib, Bound::AtLeast(0.9)),
                self.ratio(alone, |run| run.mean_cache_mib, Bound::AtLeast(0.9)),
            ];
        }
        let mut to_alone = self.ratio(alone, |run| run.p95_ms, Bound::AtMost(P95_TO_ALONE));
        let mut to_best = self.ratio(self.best_rival(), |run| run.p95_ms, Bound::AtMost(P95_TO_BEST_RIVAL));
        // Either will do.
        if to_alone.value.is_some_and(|ratio| ratio <= P95_TO_ALONE) {
            to_best.target = None;
        } else if to_best.value.is_none_or(|ratio| ratio <= P95_TO_BEST_RIVAL) {
            to_alone.target = None;
        }
        vec![
            to_alone,
            to_best,
            self.ratio(no_agent, |run| run.p95_ms, Bound::AtMost(1.0)),
            self.ratio(no_agent, |run| run.neighbour_mib_per_second, Bound::AtLeast(0.5)),
            self.ratio(no_agent, |run| run.later_mib_per_second.unwrap_or(f64::NAN), Bound::AtLeast(0.95)),
        ]
    }

    pub fn verdict(&self) -> String {
        let verdict = ratio::verdict(&self.ratios());
        match self.runs_missing(Rival::Cgflex) {
            0 => verdict.to_owned(),
            missing => format!("{verdict}, {missing} to run"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::scenes, *};

    fn outcome(rival: Rival, p95_ms: f64) -> Outcome {
        Outcome {
            rival,
            kernel: String::new(),
            p50_ms: 1.0,
            p95_ms,
            neighbour_mib_per_second: 100.0,
            later_mib_per_second: Some(100.0),
            least_cache_mib: 64.0,
            mean_cache_mib: 64.0,
            killed: Vec::new(),
        }
    }

    #[test]
    fn either_bound_on_the_p95_will_do_but_never_worse_than_no_agent() {
        let scene = &scenes::all()[0];
        let verdict = |no_agent, fixed, cgflex| {
            let p95s = [10.0, no_agent, 500.0, fixed, 500.0, cgflex, cgflex, cgflex];
            let rivals = Rival::ALL.into_iter().chain([Rival::Cgflex; 2]);
            Standing { scene, runs: rivals.zip(p95s).map(|(rival, p95)| outcome(rival, p95)).collect() }.verdict()
        };
        assert_eq!(verdict(900.0, 11.0, 19.0), "met");
        assert_eq!(verdict(900.0, 40.0, 49.0), "met");
        assert_eq!(verdict(900.0, 40.0, 51.0), "**missed**");
        assert_eq!(verdict(15.0, 40.0, 16.0), "**missed**");
    }

    #[test]
    fn a_family_shares_its_run_alone_and_only_cgflex_depends_on_the_binary() {
        let all = scenes::all();
        let run = |rival| Run {
            scene: String::new(),
            fingerprint: fingerprint(&all[0], rival, "old"),
            outcome: outcome(rival, 1.0),
        };
        let saved = [Rival::Alone, Rival::NoAgent, Rival::Cgflex].map(run);
        let counted = |scene, agent| Standing::new(&all[scene], &saved, agent).runs.len();
        assert_eq!([counted(0, "old"), counted(0, "new"), counted(1, "old"), counted(3, "old")], [3, 2, 1, 0]);
    }
}
