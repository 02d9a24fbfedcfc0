//! `cgflex exec`, and floors.

use std::{fs, os::unix::process::ExitStatusExt, process::Command};

use cgflex_tests::*;

const ELASTIC: &str = "create = true; cpu.request = 0.3; cpu.limit = 1.5; memory.limit = '64MiB'";
const SHOW: &str = "cd /sys/fs/cgroup/jobs/a; cat /proc/self/cgroup cpu.max memory.max";

fn exec_with(config: &str, group: &str, command: &[&str]) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("config.toml");
    fs::write(&file, format!("agent.state_dir = '{}'\n{config}", directory.path().display())).unwrap();
    cgflex(&[&["exec", "--config", file.to_str().unwrap(), "--group", group, "--"], command].concat())
}

#[test]
fn limits_are_in_force_before_the_command_starts_with_no_agent() {
    let [_group, parent] = ["jobs/a", "jobs"].map(Cgroup::at);
    let config = rule("jobs", "cpu.limit = 1.8") + &rule("jobs/a", &format!("{ELASTIC}; memory.request = '8MiB'"));
    let outcome = exec_with(&config, "jobs/a", &["sh", "-c", &format!("{SHOW}; exit 7")]);
    assert_eq!(
        (outcome.code, outcome.stdout.as_str()),
        (Some(7), "0::/jobs/a\n150000 100000\n67108864\n"),
        "{outcome:?}"
    );
    assert_eq!([parent.read("cpu.max"), parent.read("memory.low")], ["180000 100000", "8388608"]);
    assert_eq!(exec_with(&config, "jobs", &["cat", "/proc/self/cgroup"]).stdout, "0::/jobs/exec\n");
}

#[test]
fn a_running_agents_quota_is_left_alone_and_signals_reach_the_command() {
    let group = Cgroup::at("jobs/a");
    let agent = Agent::start(&rule("jobs/a", ELASTIC));
    group.wait_for("cpu.max", "150000 100000");
    let watch = group.watch();
    let arguments = ["exec", "--config", &agent.config_file(), "--group", "jobs/a", "--"];
    assert_eq!(cgflex(&[&arguments[..], &["sh", "-c", SHOW]].concat()).stdout, "0::/jobs/a\n150000 100000\n67108864\n");

    let mut sleeper = Process::spawn(Command::new("cgflex").args(arguments).args(["sleep", "60"]));
    eventually(PATIENCE, "the command is inside", || group.processes() == [sleeper.pid()]);
    assert_eq!(sleeper.stop().signal(), Some(Signal::SIGTERM as i32));
    assert!(watch.writes().iter().all(|write| write.knob == "cgroup.procs"), "{:?}", watch.writes());
}

#[test]
fn what_cannot_be_started_is_refused_with_the_cause() {
    let _group = Cgroup::at("jobs/a");
    let config = rule("jobs/a", ELASTIC) + &rule("any/*", "") + &rule("absent", "cpu.limit = 1");
    let cases = [
        ("jobs/b", "true", 2, "try jobs/a"),
        ("any/*", "true", 2, "is a pattern"),
        ("absent", "true", 1, "create = true"),
        ("jobs/a", "/no/such", 127, "cannot run"),
        ("jobs/a", "/proc/version", 126, "cannot run"),
    ];
    for (group, program, code, cause) in cases {
        let outcome = exec_with(&config, group, &[program]);
        assert!(outcome.code == Some(code) && outcome.stderr.contains(cause), "{group}: {outcome:?}");
    }
}

#[test]
fn floors_let_a_group_that_asks_for_zero_run_to_its_end() {
    let [zero, above] = ["zero", "above"].map(Cgroup::at);
    let rules = rule("zero", "create = true; cpu.request = 0; memory.limit = 0")
        + &rule("above", "create = true; cpu.shares = 512; memory.limit = '8MiB'");
    let refused = exec_with(&rules, "zero", &["sleep", "1"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("[floor]") && !zero.exists(), "{refused:?}");

    let config = format!("[floor]\ncpu_shares = 10\nmemory = '2MiB'\n{rules}");
    for group in ["zero", "above"] {
        let outcome = exec_with(&config, group, &["sleep", "1"]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }
    assert_eq!([zero.read("cpu.weight"), zero.read("memory.max")], ["1", "2097152"]);
    assert_eq!([above.read("cpu.weight"), above.read("memory.max")], ["50", "8388608"]);
}

#[test]
fn what_exec_journalled_beside_an_observing_agent_is_restored_after_a_reload() {
    let group = Cgroup::create("shared");
    let originals = group.knobs();
    let mut agent = Agent::start(&rule("shared", ""));
    agent.write_config(&rule("shared", "cpu.request = 0.3; cpu.limit = 1.5; memory.limit = '64MiB'"));
    assert_eq!(cgflex(&["exec", "--config", &agent.config_file(), "--group", "shared", "true"]).code, Some(0));
    agent.signal(Signal::SIGHUP);
    group.wait_for("cpu.max", "150000 100000");
    agent.stop();
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!(group.knobs(), originals);
}
