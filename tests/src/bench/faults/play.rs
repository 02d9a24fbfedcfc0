//! Injects each fault, with new cgroups, new disks and a new agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    thread::sleep,
};

use serde_json::Value;

use super::{Act, CALM_SECONDS, DISK_NAMES, FAULT_SECONDS, Fixture, Outcome, Stage, Step, VICTIM};
use crate::{
    Agent, Cgroup, Process, SlowDisk, Workload,
    bench::{
        OUTCOME_MARKER,
        disks::host::{self, Ballast},
    },
    rule, run_first, seconds,
};

impl Fixture {
    pub fn play(self) {
        host::limit_dirty_pages();
        run_first();
        for (fault, stage) in self.0 {
            println!("{OUTCOME_MARKER}{}", serde_json::to_string(&run(fault, &stage)).expect("plain data"));
        }
    }
}

fn run(fault: String, stage: &Stage) -> Outcome {
    let mut scene = Scene::set(stage);
    let [calm, injection] = [&stage.calm, &stage.injection].map(|steps| scene.prepare(steps));
    let agent = Agent::start(&rule("**", ""));
    // As its unit does, so that it outlives a host that runs out of memory.
    fs::write(format!("/proc/{}/oom_score_adj", agent.pid()), "-900").expect("a running agent");
    let _ballast = stage.free_mib.map(Ballast::leaving);
    scene.take(calm);
    sleep(seconds(CALM_SECONDS));
    let before = scene.stalled_seconds();
    scene.take(injection);
    sleep(seconds(FAULT_SECONDS));

    let status: Value = serde_json::from_str(agent.get("/api/v1/status").text()).expect("a status in JSON");
    let of_victim = |list: &str| status[list].as_array().expect("a list").iter().find(|it| it["cgroup"] == VICTIM);
    let stalls = scene.stalled_seconds().zip(before);
    Outcome {
        fault,
        verdict: of_victim("held_back").map(|it| serde_json::from_value(it.clone()).expect("a verdict")),
        stalls: stalls.map(|(after, before)| [0, 1, 2].map(|at| (after[at] - before[at]) / FAULT_SECONDS as f64)),
        figures: of_victim("cgroups").map_or(Value::Null, |it| it["recent"].clone()),
    }
}

/// A step, with its load if it has one.
type Prepared<'a> = (&'a Step, Option<Workload>);

/// The fields are dropped in this order.
struct Scene {
    workloads: Vec<Workload>,
    scripts: Vec<Process>,
    cgroups: BTreeMap<String, Cgroup>,
    disks: Vec<SlowDisk>,
}

impl Scene {
    fn set(stage: &Stage) -> Self {
        let disks = stage.disks.iter().zip(DISK_NAMES).map(|((speed, filesystem), name)| {
            let disk = SlowDisk::new(name, *speed);
            disk.mount(*filesystem);
            disk
        });
        // An earlier fault may have needed them.
        Cgroup::at("/").write("cgroup.subtree_control", "-io -pids");
        let steps = || stage.calm.iter().chain(&stage.injection);
        // In this order, parents come first.
        let paths: BTreeSet<_> = steps().map(|Step(path, _)| path).collect();
        let cgroups = paths.into_iter().map(|path| {
            let cgroup = if path == "/" { Cgroup::at(path) } else { Cgroup::create(path) };
            let cgroup = steps().filter(|step| step.0 == *path).fold(cgroup, |cgroup, Step(_, act)| match act {
                Act::LimitDisk(_) => cgroup.with_controllers("+io"),
                Act::Set(knob, _) if knob == "pids.max" => cgroup.with_controllers("+pids"),
                _ => cgroup,
            });
            (path.clone(), cgroup)
        });
        Self { workloads: Vec::new(), scripts: Vec::new(), cgroups: cgroups.collect(), disks: disks.collect() }
    }

    /// Files are laid out before the agent starts, which would take that for a load on the disk.
    fn prepare<'a>(&self, steps: &'a [Step]) -> Vec<Prepared<'a>> {
        let workload = |Step(path, act): &Step| match act {
            Act::Start(load) => Some(self.cgroups[path].prepare(load.clone())),
            _ => None,
        };
        steps.iter().map(|step| (step, workload(step))).collect()
    }

    fn take(&mut self, steps: Vec<Prepared>) {
        for (Step(path, act), mut workload) in steps {
            let cgroup = &self.cgroups[path];
            let start = |script: &str| Process::spawn(cgroup.command("sh").args(["-c", script]));
            match act {
                Act::Start(_) => workload.iter_mut().for_each(Workload::go),
                Act::Script(script) => self.scripts.push(start(script)),
                Act::Finish(script) => _ = start(script).wait(),
                Act::Set(knob, value) => cgroup.write(knob, value),
                Act::LimitDisk(keys) => cgroup.write("io.max", format!("{} {keys}", self.disks[0].numbers())),
                Act::Remove => _ = self.cgroups.remove(path),
            }
            self.workloads.extend(workload);
        }
    }

    fn stalled_seconds(&self) -> Option<[f64; 3]> {
        let victim = self.cgroups.get(VICTIM)?;
        Some(["cpu", "memory", "io"].map(|resource| {
            let pressure = victim.read(&format!("{resource}.pressure"));
            let micros = pressure.split_whitespace().find_map(|word| word.strip_prefix("total=")?.parse::<f64>().ok());
            micros.expect("a total") / 1e6
        }))
    }
}

impl Drop for Scene {
    /// A killed process ends only when its last request is done, which a limit would put off.
    fn drop(&mut self) {
        for (cgroup, disk) in self.cgroups.values().flat_map(|cgroup| Some(cgroup).zip(self.disks.first())) {
            _ = cgroup.try_write("io.max", &format!("{} rbps=max wbps=max riops=max wiops=max", disk.numbers()));
        }
    }
}
