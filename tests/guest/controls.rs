//! `hold`, `pause`, `resume` and `diff`.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use cgflex_tests::*;

const ELASTIC: &str = "cpu.request = 0.5; cpu.limit = 1.5";

#[track_caller]
fn give(agent: &Agent, order: &str) -> String {
    let outcome = agent.command(order);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout
}

#[test]
fn a_hold_is_in_force_when_the_command_returns_survives_a_kill_and_expires() {
    let group = Cgroup::create("api");
    let mut agent = Agent::start(&rule("api", ELASTIC));
    let _runaway = group.spawn(Load::Spin { threads: 2 });
    let hold = |cpu: &str, cores: f64| {
        assert!(give(&agent, &format!("hold api --cpu {cpu}")).contains(&format!("/api is held at {cores} cores")));
    };
    hold("request", 0.5);
    assert_eq!(group.quota(), 0.5);
    // A raise waits for room under the hard limit. It then leaves none, and the cuts go ahead all the same.
    hold("2", 1.5);
    group.wait_for("cpu.max", "150000 100000");
    for cores in [1.4, 1.3, 0.2] {
        hold(&cores.to_string(), cores);
        assert_eq!(group.quota(), cores);
    }
    assert_eq!(agent.metrics().value("override", &[("group", "api"), ("cgroup", "/api"), ("kind", "hold")]), 1.0);
    for said in [give(&agent, "status"), give(&agent, "explain api"), agent.log()] {
        assert!(said.contains("/api is held at 0.2 cores"), "{said}");
    }

    let watch = group.watch();
    agent.kill();
    give(&agent, "restore --loans");
    agent.restart();
    assert_eq!((group.quota(), watch.writes_to("cpu.max").len()), (0.2, 0));
    group.set_quota(1.0);
    group.wait_for("cpu.max", "20000 100000");

    give(&agent, "hold api --cpu 0.1 --for 2s");
    assert_eq!(group.quota(), 0.1);
    agent.restart();
    group.wait_for("cpu.max", "150000 100000");
    eventually(PATIENCE, "it no longer shows", || agent.metrics().all("override", &[]).is_empty());
}

#[test]
fn an_agent_that_only_observes_holds_a_cgroup_and_gives_its_owners_quota_back() {
    let group = Cgroup::create("job");
    group.set_quota(0.7);
    let mut agent = Launch::new().start();
    assert_eq!((cgflex(&["hold", "job", "--cpu", "0.1"]).code, group.quota()), (Some(0), 0.1));
    agent.restart();
    assert_eq!((cgflex(&["hold", "job", "--cpu", "2"]).code, group.quota()), (Some(0), 0.7));
    cgflex(&["hold", "job", "--cpu", "0.1"]);
    assert_eq!((cgflex(&["resume"]).code, group.read("cpu.max").as_str()), (Some(0), "70000 100000"));
    drop(agent);
    fs::remove_dir_all("/run/cgflex").unwrap();
}

#[test]
fn a_pause_keeps_hands_off_until_it_is_resumed() {
    let [first, second] = ["apps/a", "apps/b"].map(Cgroup::create);
    let mut agent = Agent::start(&rule("apps/*", "cpu.limit = 0.5"));
    give(&agent, "pause apps/a");
    [&first, &second].into_iter().for_each(|group| group.set_quota(0.9));
    second.wait_for("cpu.max", "50000 100000");
    give(&agent, "pause");
    let newcomer = Cgroup::create("apps/c");
    agent.write_config(&rule("apps/*", "cpu.limit = 0.4"));
    agent.restart();
    let quotas = || [&first, &second, &newcomer].map(|group| group.read("cpu.max"));
    holds_for(millis(1200), "nothing is written", || quotas() == ["90000 100000", "50000 100000", "max 100000"]);
    give(&agent, "resume");
    eventually(PATIENCE, "the rule applies", || quotas() == ["40000 100000"; 3]);
}

#[test]
fn under_a_pause_of_everything_a_hold_still_ends_and_diff_shows_what_waits() {
    let group = Cgroup::create("api");
    let agent = Agent::start(&rule("api", ELASTIC));
    give(&agent, "pause");
    for (order, ending) in [("--for 2s", "status"), ("--for 1h", "resume api")] {
        give(&agent, &format!("hold api --cpu 0.1 {order}"));
        assert_eq!(group.quota(), 0.1);
        give(&agent, ending);
        group.wait_for("cpu.max", "150000 100000");
    }
    agent.write_config(&rule("api", &format!("{ELASTIC}; memory.limit = '64MiB'")));
    let outcome = agent.command("diff");
    assert!(
        outcome.code == Some(1) && outcome.stdout.contains("/api, once it is resumed\n  memory.max"),
        "{outcome:?}"
    );
}

#[test]
fn an_order_that_is_bad_or_not_from_root_changes_nothing() {
    let group = Cgroup::create("api");
    let agent = Agent::start(&rule("api", "cpu.limit = 1"));
    // The agent checks the caller even if someone has opened the socket up.
    for mode in [0o600, 0o666] {
        let socket = agent.state_dir().join("control.sock");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        fs::set_permissions(socket, fs::Permissions::from_mode(mode)).unwrap();
        for order in [&["hold", "api", "--cpu", "0.1"][..], &["pause"], &["resume"]] {
            let output =
                Command::new("cgflex").args(order).args(["-c", &agent.config_file()]).uid(65534).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(1) && said.contains("only root"), "{said}");
        }
    }
    for (order, cause) in
        [("hold apu --cpu 0.1", "did you mean api?"), ("hold api --cpu 0", "freeze"), ("pause --for 10", "unit")]
    {
        let outcome = agent.command(order);
        assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{outcome:?}");
    }
    assert!(group.quota() == 1.0 && agent.metrics().all("override", &[]).is_empty());
}

#[test]
fn diff_writes_nothing_and_foretells_the_reload() {
    let [kept, changed, freed, made] =
        [Cgroup::create("kept"), Cgroup::create("changed"), Cgroup::create("freed"), Cgroup::at("made")];
    freed.set_quota(0.7);
    let mut agent =
        Agent::start(&(rule("kept", ELASTIC) + &rule("changed", "cpu.limit = 1") + &rule("freed", "cpu.limit = 0.2")));
    assert_eq!(give(&agent, "diff"), "A reload would change nothing.\n");

    let included = agent.state_dir().with_file_name("made.toml");
    fs::write(&included, rule("made", "create = true; memory.limit = '64MiB'")).unwrap();
    let rules = rule("kept", ELASTIC) + &rule("changed", "cpu.limit = '25% of host'");
    agent.write_config(&format!("include = 'made.toml'\n{rules}"));
    let (watches, outcome) = ([&kept, &changed, &freed].map(Cgroup::watch), agent.command("diff"));
    let foretold =
        ["cpu.max 100000 100000 -> 50000 100000", "cpu.max 20000 100000 -> 70000 100000", "/made is created"];
    assert!(
        foretold.iter().all(|line| outcome.stdout.contains(line)) && !outcome.stdout.contains("kept"),
        "{outcome:?}"
    );
    assert_eq!((outcome.code, watches.map(|watch| watch.count()), made.exists()), (Some(1), [0; 3], false));

    agent.signal(Signal::SIGHUP);
    made.wait_for("memory.max", "67108864");
    eventually(PATIENCE, "it is as foretold", || [changed.quota(), freed.quota()] == [0.5, 0.7]);
    give(&agent, "diff --json");

    // A reload would refuse a file that is caught while it is being written.
    fs::write(&included, "").unwrap();
    let outcome = agent.command("diff");
    assert!(outcome.code == Some(2) && outcome.stderr.contains("made.toml: error: has no rules"), "{outcome:?}");
}

#[test]
fn a_history_that_cannot_be_read_or_written_is_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let remembered = include_str!("../history-1/usage.v1").replacen("cache", "cachf", 1);
    fs::write(directory.path().join("usage.v1"), remembered).unwrap();
    let rules = rule("system.slice/*", "");
    let mut agent = Agent::start(&format!("agent.history_dir = '{}'\n{rules}", directory.path().display()));
    agent.wait_for_log("1 lines of the history");
    for _ in 0..2 {
        eventually(PATIENCE, "the rest is known", || agent.command("recommend").stdout.contains("api was bursty"));
        agent.stop();
        agent.restart();
    }
    assert!(!agent.log().contains("damaged"));
    Agent::start("agent.history_dir = '/proc/cgflex'").wait_for_log("cannot write the history in /proc/cgflex");
}
