//! The agent under pressure: what it puts off, and what it still does. How fast is for the benchmark.

use std::{
    fs,
    process::{Command, Stdio},
};

use cgflex_tests::*;

fn wait_until_shed(agent: &Agent, work: &str) {
    let count = || agent.get("/api/v1/status").json()["agent"]["shed"][work].as_u64().unwrap();
    eventually(4 * PATIENCE, &format!("{work} are shed"), || count() > 0);
}

#[test]
fn past_its_budget_it_sheds_readings_and_scrapes_and_still_repairs_and_reports_a_hog() {
    let (many, hog) = (Cgroup::create("many"), Cgroup::create("hog"));
    let directories = many.create_children(600);
    let agent = Agent::start(&(rule("many/*", "") + &rule("hog", "cpu.limit = 0.5")));
    let mut dozers = Workload::spawn(Load::Doze { directories, interval: millis(900) });
    dozers.wait_until_holding();
    let _spinner = hog.spawn(Load::Spin { threads: 1 });
    wait_until_shed(&agent, "readings");
    wait_until_shed(&agent, "scrapes");
    hog.write("cpu.max", "max");
    hog.wait_for("cpu.max", "50000 100000");
    assert_eq!(agent.get("/healthz").status, 200);

    let (used, metrics) = (hog.cpu_seconds(), agent.metrics());
    assert!(metrics.value("cpu_usage_seconds_total", &[("group", "hog")]) > used - 3.0, "the busiest are read first");
    let own = metrics.value("agent_cpu_seconds_total", &[]);
    assert!((0.5 * agent.cpu_seconds()..=agent.cpu_seconds()).contains(&own), "{own}");
}

#[test]
fn a_cgroup_that_outlasts_a_storm_gets_its_limit() {
    let [storm, _anchor] = ["storm", "storm/anchor"].map(Cgroup::create);
    let agent = Launch::new().config(&rule("storm/*", "cpu.limit = 0.5")).env("RUST_LOG", "warn").start();
    let directories = storm.create_children(1500);
    let lasting = Cgroup::create("storm/lasting");
    eventually(PATIENCE, "some are limited", || fs::read(directories[50].join("cpu.max")).unwrap().starts_with(b"5"));
    directories.iter().for_each(|directory| fs::remove_dir(directory).unwrap());
    lasting.wait_for("cpu.max", "50000 100000");
    agent.wait_for_metric("group_matches", &[], |count| count == 2.0);
}

#[test]
fn a_log_that_nobody_reads_stops_nothing() {
    let group = Cgroup::create("logged");
    let (port, directory) = (http::free_port(), tempfile::tempdir().unwrap());
    let file = directory.path().join("config.toml");
    let write_config = |limit: f64| {
        let agent = format!("agent.listen = '127.0.0.1:{port}'\nagent.state_dir = '{}'\n", directory.path().display());
        fs::write(&file, agent + &rule("logged", &format!("cpu.request = 0.1; cpu.limit = {limit}"))).unwrap();
    };
    write_config(0.5);
    // A pipe that is full from the start.
    let (_reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &[0; 1 << 16]).unwrap();
    let mut command = Command::new("cgflex");
    command.arg("run").arg("--config").arg(&file).stdin(Stdio::null());
    let mut agent = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    let pid = nix::unistd::Pid::from_raw(agent.id() as i32);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        group.wait_for("cpu.max", "50000 100000");
        write_config(0.7);
        nix::sys::signal::kill(pid, Signal::SIGHUP).unwrap();
        group.wait_for("cpu.max", "70000 100000");
        nix::sys::signal::kill(pid, Signal::SIGTERM).unwrap();
        eventually(PATIENCE, "it stops", || agent.try_wait().unwrap().is_some());
    }));
    _ = agent.kill();
    assert!(agent.wait().unwrap().success() && outcome.is_ok());
    assert_eq!(group.read("cpu.max"), "70000 100000");
}

#[test]
fn no_pattern_limits_a_cgroup_above_the_agent() {
    let [home, other] = ["system/agent", "other"].map(Cgroup::create);
    let agent = Launch::by(home.command("cgflex")).config(&rule("*", "cpu.limit = 0.1")).start();
    assert_eq!([Cgroup::at("system").read("cpu.max"), other.read("cpu.max")], ["max 100000", "10000 100000"]);
    agent.wait_for_log("the agent runs in /system or below, so no pattern limits it");
}
