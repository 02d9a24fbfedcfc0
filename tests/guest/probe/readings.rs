//! What the probe told the tuner, taken from the agent's recording.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    thread,
};

use cgflex_tests::*;
use flate2::read::GzDecoder;
use serde_json::Value;
use tempfile::TempDir;

/// Stands for the tasks that no rule matches.
pub const UNTRACKED: u64 = 0;

pub fn id(group: &Cgroup) -> u64 {
    fs::metadata(group.directory()).unwrap().ino()
}

/// Rules that only observe.
pub fn observe<'a>(groups: impl IntoIterator<Item = &'a Cgroup>) -> String {
    groups.into_iter().map(|group| rule(group.path(), "")).collect()
}

pub struct Recording {
    pub agent: Agent,
    directory: TempDir,
}

impl Recording {
    pub fn start(config: &str) -> Self {
        Self::of(Launch::new().config(config))
    }

    pub fn of(launch: Launch) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let agent = launch.arg("--record").arg(directory.path().join("recording").to_str().unwrap()).start();
        Self { agent, directory }
    }

    pub fn finish(self) -> Readings {
        self.finish_by(|agent| assert!(agent.stop().success()))
    }

    pub fn finish_by(mut self, stop: impl FnOnce(&mut Agent)) -> Readings {
        // The agent reads the probe at least once a second.
        thread::sleep(millis(1500));
        stop(&mut self.agent);
        let lines =
            BufReader::new(GzDecoder::new(File::open(self.directory.path().join("recording")).unwrap())).lines();
        let lines = Vec::from_iter(lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()));
        let answers = lines.iter().map(|line| &line["Answer"]);
        let readings = Vec::from_iter(answers.filter(|answer| answer[1] == "read_probe").map(|it| it[2].clone()));
        assert!(!readings.is_empty(), "the probe was never read");
        Readings { readings, alarms: lines.iter().filter(|line| line["Event"][1] == "Alarm").count() }
    }
}

/// Each figure is a sum over the whole recording.
pub struct Readings {
    readings: Vec<Value>,
    pub alarms: usize,
}

impl Readings {
    fn sum(&self, list: &str, ids: &[(&str, u64)], field: &str) -> f64 {
        let entries = self.readings.iter().flat_map(|reading| reading[list].as_array().unwrap());
        let matching = entries.filter(|entry| ids.iter().all(|(key, id)| entry[key].as_u64().unwrap() == *id));
        matching.map(|entry| entry[field].as_f64().unwrap()).sum()
    }

    pub fn activity(&self, group: &Cgroup, field: &str) -> f64 {
        self.sum("activity", &[("id", id(group))], field)
    }

    pub fn wakeups(&self, waker: u64, woken: u64) -> f64 {
        self.sum("wakeups", &[("waker", waker), ("woken", woken)], "count")
    }

    /// The seconds that count as harm, and those that are waived.
    pub fn delays(&self, victim: u64, culprit: &Cgroup) -> [f64; 2] {
        ["delays", "waived_delays"]
            .map(|list| self.sum(list, &[("victim", victim), ("culprit", id(culprit))], "seconds"))
    }
}
