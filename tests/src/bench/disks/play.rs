//! Makes the runs, each on a new disk with a new database.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Fixture, Neighbour, Outcome, RETURN_SPAN, Rival, Stage,
    database::{self, Database},
    host::{self, Ballast},
};
use crate::{
    Agent, Cgroup, Launch, Load, MIB, SlowDisk, Stream,
    bench::{
        OUTCOME_MARKER,
        stats::{Spread, percentile},
    },
    kernel_release, rule,
};

const SAMPLES_A_SECOND: u32 = 4;

impl Fixture {
    pub fn play(mut self) {
        host::limit_dirty_pages();
        for (scene, stage, rival) in &self.runs {
            let fixed_rate = rival.fixed_share().map(|share| share * self.free_rates[scene]);
            let outcome = run(stage, *rival, fixed_rate, self.log.as_deref());
            if *rival == Rival::NoAgent {
                self.free_rates.insert(scene.clone(), outcome.neighbour_mib_per_second);
            }
            println!("{OUTCOME_MARKER}{}", serde_json::to_string(&(scene, outcome)).expect("plain data"));
        }
    }
}

fn run(stage: &Stage, rival: Rival, fixed_mib_per_second: Option<f64>, log: Option<&str>) -> Outcome {
    let disk = SlowDisk::new("scene", stage.speed);
    let folder = disk.mount(stage.filesystem);
    let [victim, neighbour] = ["database", "neighbour"].map(|name| Cgroup::create(name).with_controllers("+io"));
    let database = Database::start(&victim, &folder, stage.client);
    let load = stage.neighbour.filter(|_| rival != Rival::Alone).map(|it| it.load(&folder));
    let mut workload = load.map(|load| neighbour.prepare(load));

    if let Some(rate) = fixed_mib_per_second {
        let reads = matches!(stage.neighbour, Some(Neighbour::Stream { kind: Stream::DirectRead, .. }));
        let key = if reads { "rbps" } else { "wbps" };
        neighbour.write("io.max", format!("{} {key}={:.0}", disk.numbers(), rate * MIB as f64));
    }
    if rival == Rival::IoCost {
        Cgroup::at("/").write("io.cost.qos", format!("{} enable=1", disk.numbers()));
    }
    let agent = (rival == Rival::Cgflex).then(|| {
        let launch = Launch::new().config(&rule("database", "protect = true"));
        log.into_iter().fold(launch, |launch, filter| launch.env("RUST_LOG", filter)).start()
    });
    let _ballast = stage.free_mib.map(Ballast::leaving);
    database.warm_cache();

    let mut meter =
        Meter { disk: &disk, victim: &victim, neighbour: &neighbour, agent, is_shown: log.is_some(), shown_bytes: 0 };
    let (client, earlier_kills) = (database.start_client(stage), host::oom_kills());
    meter.watch("warm-up", stage.warm_up);
    workload.iter_mut().for_each(|workload| workload.go());
    let start = SystemTime::now();
    let (neighbour_mib_per_second, cache) = meter.watch("window", stage.window);
    let is_followed = stage.free_mib.is_none() && matches!(rival, Rival::NoAgent | Rival::Cgflex);
    let later_mib_per_second = is_followed.then(|| {
        meter.watch("idle", RETURN_SPAN[0]);
        meter.watch("return", RETURN_SPAN[1] - RETURN_SPAN[0]).0
    });

    let kills_in =
        |group: &Cgroup| vec![group.path()[1..].to_owned(); group.stat("memory.events", "oom_kill") as usize];
    let mut killed = [kills_in(&victim), kills_in(&neighbour)].concat();
    killed.resize((host::oom_kills() - earlier_kills) as usize, "another".to_owned());
    drop(meter);
    // Its limit would slow its end, for which the client's last transactions may be waiting.
    neighbour.write("io.max", format!("{} rbps=max wbps=max riops=max wiops=max", disk.numbers()));
    drop(workload);
    let latencies = database::latencies(client, stage, start, !killed.is_empty());
    let [p50_ms, p95_ms] = [50.0, 95.0].map(|percent| percentile(&latencies, percent) * 1e3);
    Outcome {
        rival,
        kernel: kernel_release(),
        p50_ms,
        p95_ms,
        neighbour_mib_per_second,
        later_mib_per_second,
        least_cache_mib: cache.least,
        mean_cache_mib: cache.mean,
        killed,
    }
}

impl Neighbour {
    fn load(self, folder: &Path) -> Load {
        match self {
            Self::Stream { kind, file_mib, threads } => {
                Load::Stream { file: folder.join("neighbour"), bytes: file_mib * MIB, kind, threads }
            }
            Self::Leak { mib_per_second } => {
                Load::Leak { bytes: 0, interval: Duration::from_secs_f64(mib_per_second.recip()) }
            }
        }
    }
}

struct Meter<'a> {
    disk: &'a SlowDisk,
    victim: &'a Cgroup,
    neighbour: &'a Cgroup,
    agent: Option<Agent>,
    is_shown: bool,
    /// Of the agent's log.
    shown_bytes: usize,
}

impl Meter<'_> {
    /// The neighbour's MiB/s over so many seconds, and the database's cache in MiB.
    fn watch(&mut self, phase: &str, seconds: f64) -> (f64, Spread) {
        let (start, before, mut caches) = (Instant::now(), self.neighbour_mib(), Vec::new());
        let mut shown_mib = before;
        for sample in 1..=(seconds * f64::from(SAMPLES_A_SECOND)) as u32 {
            sleep((Duration::from_secs(sample.into()) / SAMPLES_A_SECOND).saturating_sub(start.elapsed()));
            let cache = self.victim.stat("memory.stat", "file") as f64 / MIB as f64;
            caches.push(cache);
            if self.is_shown && sample % SAMPLES_A_SECOND == 0 {
                let (mib, second) = (self.neighbour_mib(), sample / SAMPLES_A_SECOND);
                self.show(&format!("{phase} {second}: neighbour {:.1} MiB/s, cache {cache:.0} MiB", mib - shown_mib));
                shown_mib = mib;
            }
        }
        if let Some(agent) = &mut self.agent {
            assert!(agent.is_running(), "the agent ended");
        }
        ((self.neighbour_mib() - before) / start.elapsed().as_secs_f64(), Spread::of(caches).expect("a sample"))
    }

    /// Its own `io.stat` would count a request that is still queued.
    fn neighbour_mib(&self) -> f64 {
        let of_victim: u64 =
            ["rbytes", "wbytes"].iter().map(|key| self.victim.io_stat(&self.disk.numbers(), key)).sum();
        (self.disk.completed_bytes() as f64 - of_victim as f64) / MIB as f64
    }

    fn show(&mut self, figures: &str) {
        let log = self.agent.as_ref().map(|agent| agent.log()).unwrap_or_default();
        print!("{}", log.get(self.shown_bytes..).unwrap_or_default());
        self.shown_bytes = log.len();
        let [least, low] = ["memory.min", "memory.low"].map(|knob| self.victim.read(knob));
        println!("{figures}, memory.min {least}, memory.low {low}, io.max {:?}", self.neighbour.read("io.max"));
    }
}
