//! The runs that have been made, a line each, so that the league can be stopped and taken up again.

use anyhow::Result;
use cgflex_tests::bench::league::{Outcome, Rival};

use super::scenes::Scene;
use crate::bench::suite::{self, RunFile};

pub type Run = suite::Run<Outcome>;

pub struct Saved(pub RunFile);

impl Saved {
    pub fn add(&self, scene: &Scene, outcome: Outcome) -> Result<()> {
        self.0.add(&Run { scene: scene.name.to_owned(), fingerprint: self.fingerprint(scene, outcome.rival), outcome })
    }

    /// Each rival's earliest runs, up to the number that the scene fixes, so that a later run replaces none.
    pub fn of(&self, scene: &Scene) -> Result<Vec<Run>> {
        let all: Vec<Run> = self.0.read()?;
        let runs_of = |rival| {
            let fingerprint = self.fingerprint(scene, rival);
            let counts = move |run: &&Run| run.outcome.rival == rival && run.fingerprint == fingerprint;
            all.iter().filter(counts).take(scene.runs_of(rival)).cloned()
        };
        Ok(Rival::ALL.into_iter().flat_map(runs_of).collect())
    }

    fn fingerprint(&self, scene: &Scene, rival: Rival) -> String {
        let mut stage = scene.stage.clone();
        let agent = (rival == Rival::Cgflex).then_some(&self.0.agent_digest);
        if agent.is_none() {
            stage.config.clear();
            stage.tenants.iter_mut().for_each(|tenant| tenant.keys = None);
        }
        suite::fingerprint(&(scene.name, scene.kernel, scene.cpus, stage, agent))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::scenes, *};
    use crate::bench::arrivals::Traces;

    #[test]
    fn a_run_counts_until_its_scene_or_its_agent_changes_and_is_never_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let saved =
            |agent: &str| Saved(RunFile { path: directory.path().join("runs"), agent_digest: agent.to_owned() });
        let mut scene = scenes::all(Traces(None)).unwrap().remove(0);
        let allowed = scene.runs_of(Rival::Cgflex);
        for (number, rival) in [vec![Rival::Oracle], vec![Rival::Cgflex; allowed + 1]].concat().into_iter().enumerate()
        {
            let outcome = Outcome { rival, kernel: String::new(), latencies: [].into(), hog_cores: number as f64 };
            saved("old").add(&scene, outcome).unwrap();
        }
        let numbers = |agent, scene: &Scene| -> Vec<usize> {
            saved(agent).of(scene).unwrap().iter().map(|run| run.outcome.hog_cores as usize).collect()
        };
        assert_eq!(numbers("old", &scene), Vec::from_iter(0..=allowed));
        assert_eq!(numbers("new", &scene), [0]);
        scene.stage.config += "[tuning]";
        assert_eq!(numbers("old", &scene), [0]);
        scene.stage.seconds += 1.0;
        assert!(numbers("old", &scene).is_empty());
    }
}
