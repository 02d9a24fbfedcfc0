//! The runs that have been made, a line each, so that the league can be stopped and taken up again.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cgflex_tests::bench::league::{Outcome, Rival};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::scenes::Scene;

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub scene: String,
    /// Of the scene, and for cgflex of its binary too. A run counts only while those stay as they were.
    pub fingerprint: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub struct Saved {
    file: PathBuf,
    agent_digest: String,
}

impl Saved {
    pub fn new(file: PathBuf, agent: &Path) -> Result<Self> {
        let agent = fs::read(agent).with_context(|| format!("cannot read {}", agent.display()))?;
        Ok(Self { file, agent_digest: digest(&agent) })
    }

    pub fn add(&self, scene: &Scene, outcome: Outcome) -> Result<()> {
        let run = Run { scene: scene.name.to_owned(), fingerprint: self.fingerprint(scene, outcome.rival), outcome };
        // In one write, since guests end their runs side by side.
        let line = serde_json::to_string(&run)? + "\n";
        let written = File::options().create(true).append(true).open(&self.file)?.write_all(line.as_bytes());
        written.with_context(|| format!("cannot write {}", self.file.display()))
    }

    /// Each rival's earliest runs, up to the number that the scene fixes, so that a later run replaces none.
    pub fn of(&self, scene: &Scene) -> Result<Vec<Run>> {
        let text = if self.file.exists() { fs::read_to_string(&self.file)? } else { String::new() };
        let all: Result<Vec<Run>, _> = text.lines().map(serde_json::from_str).collect();
        let all =
            all.with_context(|| format!("cannot understand {}; delete it to start afresh", self.file.display()))?;
        let runs_of = |rival| {
            let fingerprint = self.fingerprint(scene, rival);
            let counts = move |run: &&Run| run.outcome.rival == rival && run.fingerprint == fingerprint;
            all.iter().filter(counts).take(scene.runs_of(rival)).cloned()
        };
        Ok(Rival::ALL.into_iter().flat_map(runs_of).collect())
    }

    fn fingerprint(&self, scene: &Scene, rival: Rival) -> String {
        let mut stage = scene.stage.clone();
        let agent = (rival == Rival::Cgflex).then_some(&self.agent_digest);
        if agent.is_none() {
            stage.config.clear();
            stage.tenants.iter_mut().for_each(|tenant| tenant.keys = None);
        }
        digest(&serde_json::to_vec(&(scene.name, scene.kernel, scene.cpus, stage, agent)).expect("plain data"))
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("{:.16x}", Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::{super::scenes, *};
    use crate::bench::arrivals::Traces;

    #[test]
    fn a_run_counts_until_its_scene_or_its_agent_changes_and_is_never_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let saved = |agent: &str| Saved { file: directory.path().join("runs"), agent_digest: agent.to_owned() };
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
