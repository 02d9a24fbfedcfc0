//! Times `cgflex report` on a generated fleet, against a Prometheus with its default limits.

use std::{fs, path::PathBuf, process::Command, time::Instant};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Prometheus,
    fleet::{Fleet, GAINED_SHARE},
};

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    pub fleet: Fleet,
    pub agent: PathBuf,
    pub runs: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub samples: usize,
    pub workloads: usize,
    pub wall_seconds: f64,
    pub report_cpu_seconds: f64,
    pub prometheus_cpu_seconds: f64,
    pub queries: usize,
    pub longest_query_seconds: f64,
}

/// Of those that have ended.
fn childrens_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("a valid argument");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Fixture {
    /// Prints a line of JSON for each run.
    pub fn play(self) {
        let log = tempfile::NamedTempFile::new().expect("a scratch file");
        let prometheus = Prometheus::start(&format!("global: {{query_log_file: {:?}}}", log.path()), &Fleet::FLAGS);
        let samples = self.fleet.write_to(&prometheus);
        eprintln!("Prometheus took {samples} samples in {:.0} s of CPU time", prometheus.cpu_seconds());
        let mut logged = 0;
        for _ in 0..self.runs {
            let (began, own, servers) = (Instant::now(), childrens_cpu_seconds(), prometheus.cpu_seconds());
            let output = Command::new(&self.agent).args(self.fleet.arguments(&prometheus.url())).output();
            let (output, wall_seconds) = (output.expect("the agent's binary"), began.elapsed().as_secs_f64());
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let report: Value = serde_json::from_slice(&output.stdout).expect("JSON");
            let [gained, used] = ["gained_seconds", "used_seconds"].map(|it| report["totals"][it].as_f64().expect(it));
            assert!(
                report["nodes"] == self.fleet.nodes && (gained / used - GAINED_SHARE).abs() < 0.005,
                "a wrong report"
            );

            let lines = fs::read_to_string(log.path()).expect("the log of queries");
            let seconds =
                |line| serde_json::from_str::<Value>(line).ok()?["stats"]["timings"]["execTotalTime"].as_f64();
            let times = Vec::from_iter(lines.lines().skip(logged).map(|line| seconds(line).expect(line)));
            logged += times.len();
            let outcome = Outcome {
                samples,
                workloads: report["workloads"].as_array().map_or(0, Vec::len),
                wall_seconds,
                report_cpu_seconds: childrens_cpu_seconds() - own,
                prometheus_cpu_seconds: prometheus.cpu_seconds() - servers,
                queries: times.len(),
                longest_query_seconds: times.into_iter().fold(0.0, f64::max),
            };
            println!("{}", serde_json::to_string(&outcome).expect("plain data"));
        }
    }
}
