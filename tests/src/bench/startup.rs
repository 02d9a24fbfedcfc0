//! Starts Debian's Tomcat beside a serving neighbour, and times it until it answers.

use std::{thread::sleep, time::Instant};

use serde::{Deserialize, Serialize};

use super::{OUTCOME_MARKER, stats::percentile};
use crate::{Agent, Cgroup, Load, Process, arrivals, http, millis, rule, seconds};

const LIMIT_CORES: f64 = 0.5;
const PORT: u16 = 8080;
const WARM_UP_SECONDS: u64 = 2;
/// The neighbour serves for so long, which no start may outlast.
const SERVING_SECONDS: u64 = 75;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rival {
    Unlimited,
    Limited,
    Loan,
}

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    pub neighbours_cores: f64,
    /// Each with the seed of the neighbour's requests.
    pub runs: Vec<(Rival, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub rival: Rival,
    pub ready_seconds: f64,
    /// Of the requests that arrived during the start.
    pub neighbours_p99_seconds: f64,
}

impl Fixture {
    pub fn play(self) {
        // The first start also fills the kernel's caches and makes Tomcat's own folders.
        drop(start_tomcat(&Cgroup::create("first")));
        for (rival, seed) in self.runs {
            let outcome = run(rival, self.neighbours_cores, seed);
            println!("{OUTCOME_MARKER}{}", serde_json::to_string(&outcome).expect("plain data"));
        }
    }
}

fn start_tomcat(cgroup: &Cgroup) -> Process {
    let mut command = cgroup.command("/usr/share/tomcat10/bin/catalina.sh");
    command.arg("run").env("CATALINA_BASE", "/var/lib/tomcat10").env("CATALINA_TMPDIR", "/tmp");
    let mut tomcat = Process::spawn(command.env("JRE_HOME", "/usr/lib/jvm/default-java").env("PATH", "/usr/bin"));
    while !http::get(PORT, "/").is_ok_and(|answer| answer.status == 200) {
        assert!(tomcat.is_running(), "{}", tomcat.log());
        sleep(millis(20));
    }
    tomcat
}

fn run(rival: Rival, neighbours_cores: f64, seed: u64) -> Outcome {
    let [jvm, neighbour] = ["jvm", "neighbour"].map(Cgroup::create);
    if rival != Rival::Unlimited {
        jvm.set_quota(LIMIT_CORES);
    }
    let config = rule("jvm", "cpu.startup_limit = 'max'") + &rule("neighbour", "");
    let _agent = (rival == Rival::Loan).then(|| Agent::start(&config));
    let arrivals = arrivals::poisson(neighbours_cores * 200.0, SERVING_SECONDS as f64, seed);
    let warming = Load::poisson(neighbours_cores, seconds(WARM_UP_SECONDS));
    let mut serving = neighbour.prepare(Load::Service { threads: 8, work: millis(5), arrivals: arrivals.clone() });
    neighbour.spawn(warming).latencies();

    serving.go();
    let start = Instant::now();
    let tomcat = start_tomcat(&jvm);
    let ready_seconds = start.elapsed().as_secs_f64();
    drop(tomcat);
    assert!(ready_seconds < SERVING_SECONDS as f64, "the start outlasted the neighbour");
    let latencies = serving.latencies_of_first(arrivals.partition_point(|arrival| *arrival < ready_seconds));
    Outcome { rival, ready_seconds, neighbours_p99_seconds: percentile(&latencies, 99.0) }
}
