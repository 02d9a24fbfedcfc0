//! What happens while the agent is away, and when it comes back to a bad config.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::Command,
};

use cgflex_tests::*;

const HOG: &str = "cpu.request = 0.05; cpu.limit = 'max'; cpu.weight = 100";
const INHERIT: &str = "cpu.request = 'inherit'; cpu.relax = 3";

/// A service that borrows above its owner's quota, and a hog that gives way to it.
struct Scene {
    agent: Agent,
    _loads: [Workload; 2],
    service: Cgroup,
    hog: Cgroup,
}

impl Scene {
    fn settled() -> Self {
        let [service, hog] = ["service", "hog"].map(Cgroup::create);
        service.set_quota(0.3);
        let agent = Agent::start(&(rule("service", INHERIT) + &rule("hog", HOG)));
        let loads = [service.spawn(Load::poisson(0.4, seconds(60))), hog.spawn(Load::Spin { threads: 2 })];
        hog.wait_for("cpu.idle", "1");
        std::thread::sleep(seconds(3));
        Self { agent, _loads: loads, service, hog }
    }

    /// Neither quota is written, and the hog's weight stays down, until some seconds after `change`.
    fn assert_undisturbed_by(&mut self, change: impl FnOnce(&mut Agent)) {
        let watches = [&self.service, &self.hog].map(Cgroup::watch);
        change(&mut self.agent);
        holds_for(seconds(3), "the hog gives way", || self.hog.weight() <= 10);
        assert!(watches[0].is_untuned() && watches[1].writes_to("cpu.max").is_empty(), "{:?}", watches[0].writes());
        let weights = watches[1].writes_to("cpu.weight");
        assert!(
            weights.iter().all(|write| write.value.parse::<u64>().unwrap() <= 10 || write.value == "100"),
            "{weights:?}"
        );
        assert_eq!(self.service.read("cpu.max"), "89999 100000");
    }
}

#[test]
fn a_stop_or_a_crash_leaves_the_hard_limit_unless_an_owner_or_credit_says_less() {
    let groups = ["job", "elastic", "inherited", "credited"].map(Cgroup::create);
    groups[2].set_quota(0.3);
    let elastic = "cpu.request = 0.2; cpu.limit = 1.2";
    let config = [
        ("job", HOG),
        ("elastic", elastic),
        ("inherited", INHERIT),
        ("credited", &format!("{elastic}; cpu.credit = '9s'")),
    ];
    let mut agent = Agent::start(&config.map(|(path, keys)| rule(path, keys)).concat());
    for is_crash in [false, true] {
        groups[3].wait_for("cpu.max", "120000 100000");
        if is_crash {
            agent.kill();
            assert_eq!(agent.command("restore --loans").code, Some(0));
        } else {
            agent.stop();
        }
        assert_eq!(groups.each_ref().map(Cgroup::quota), [cpus() as f64, 1.2, 0.3, 0.2]);
        agent.restart();
    }
}

#[test]
fn a_restart_keeps_loans_and_hunger_and_a_stop_gives_them_back() {
    let mut scene = Scene::settled();
    scene.assert_undisturbed_by(|agent| {
        agent.signal(Signal::SIGUSR2);
        assert_eq!(agent.wait().signal(), Some(Signal::SIGUSR2 as i32));
        agent.restart();
        assert_eq!(agent.metrics().value("cpu_hungry", &[("cgroup", "/hog")]), 1.0);
        assert!(!agent.log().contains("cpu.idle") && !agent.log().contains("cpu.weight"), "{}", agent.log());
    });
    scene.agent.stop();
    assert_eq!((scene.service.quota(), scene.hog.weight()), (0.3, 100));
}

#[test]
fn a_restart_into_a_dry_run_gives_everything_back_and_leaves_no_config_to_fall_back_on() {
    let Scene { agent, service, hog, .. } = &mut Scene::settled();
    agent.write_config("agent.dry_run = true");
    agent.signal(Signal::SIGUSR2);
    assert_eq!((agent.wait().success(), service.quota(), hog.weight()), (true, 0.3, 100));
    agent.restart();
    agent.kill();
    agent.write_config("nonsense");
    assert_eq!(agent.command("run").code, Some(2));
}

#[test]
fn a_dry_run_by_its_flag_finishes_the_stop_of_an_agent_that_handed_over() {
    let Scene { agent, service, hog, .. } = &mut Scene::settled();
    let config = agent.config_file();
    let start_dry_run = || {
        let next = Process::spawn(Command::new("cgflex").args(["run", "--dry-run", "-c", &config]));
        next.wait_for_log("ready: 2 cgroups");
        next
    };
    agent.signal(Signal::SIGUSR2);
    agent.wait();
    assert_eq!(service.read("cpu.max"), "89999 100000");
    let mut next = start_dry_run();
    assert_eq!((service.quota(), hog.weight(), next.stop().success()), (0.3, 100, true));

    agent.restart();
    hog.wait_for("cpu.idle", "1");
    agent.kill();
    let (watch, _next) = (hog.watch(), start_dry_run());
    assert!(watch.writes().is_empty(), "with no handover, a dry run writes nothing: {:?}", watch.writes());
}

#[test]
fn an_agent_that_waits_its_turn_takes_over_at_a_plain_stop() {
    let (mut scene, mut next) = (Scene::settled(), None);
    scene.assert_undisturbed_by(|agent| {
        let next = next.insert(Process::spawn(Command::new("cgflex").args([
            "run",
            "--take-over",
            "-c",
            &agent.config_file(),
        ])));
        next.wait_for_log("takes over when that stops");
        agent.stop();
        next.wait_for_log("ready: 2 cgroups");
        assert!(!next.log().contains("cpu.idle") && agent.get("/readyz").status == 200, "{}", next.log());
    });
    assert!(next.unwrap().stop().success() && scene.service.quota() == 0.3);
}

/// Its rule is in `conf.d/kept.toml`.
fn start_with_an_include(group: &Cgroup, launch: Launch) -> (Agent, PathBuf) {
    let mut agent = launch.config("group = []").start();
    let folder = agent.state_dir().with_file_name("conf.d");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("kept.toml"), rule("kept", "cpu.limit = 0.5")).unwrap();
    agent.reload("include = 'conf.d/*.toml'");
    group.wait_for("cpu.max", "50000 100000");
    (agent, folder)
}

#[test]
fn after_a_crash_the_last_good_config_stands_in_for_any_bad_one() {
    let group = Cgroup::create("kept");
    let (mut agent, folder) = start_with_an_include(&group, Launch::new());
    let (main, kept, away) = (agent.config_file(), folder.join("kept.toml"), folder.with_file_name("away"));
    let texts = [fs::read(&main).unwrap(), fs::read(&kept).unwrap()];
    let accidents: [(&dyn Fn() -> std::io::Result<()>, &str); 4] = [
        (&|| fs::write(&main, [&texts[0][..], b"\ncpu.limt = "].concat()), "not valid TOML"),
        (&|| symlink("nowhere", folder.join("dangling.toml")), "dangling.toml cannot be read"),
        (&|| fs::write(&kept, ""), "kept.toml: error: has no rules"),
        (&|| fs::rename(&folder, &away), "is gone with its folder"),
    ];
    for (accident, cause) in accidents {
        accident().unwrap();
        agent.restart();
        agent.wait_for_log(cause);
        assert!(agent.log().contains("runs on the last good one"));
        assert_eq!((agent.metrics().value("config_last_reload_successful", &[]), group.quota()), (0.0, 0.5));
        group.write("cpu.max", "max");
        group.wait_for("cpu.max", "50000 100000");
        _ = (fs::rename(&away, &folder), fs::remove_file(folder.join("dangling.toml")));
        fs::write(&main, &texts[0]).and_then(|()| fs::write(&kept, &texts[1])).unwrap();
    }
    agent.signal(Signal::SIGHUP);
    agent.wait_for_metric("config_last_reload_successful", &[], |flag| flag == 1.0);

    agent.stop();
    assert_eq!(agent.command("restore").code, Some(0));
    fs::write(&kept, "nonsense").unwrap();
    assert_eq!(agent.command("run").code, Some(2), "what was undone must not come back");
}

#[test]
fn a_watched_folder_or_file_that_is_away_for_a_moment_lifts_nothing() {
    let group = Cgroup::create("kept");
    let (_agent, folder) = start_with_an_include(&group, Launch::new().arg("--watch"));
    let (kept, away) = (folder.join("kept.toml"), folder.with_file_name("away"));
    std::thread::sleep(seconds(2));
    for (moved, span) in [(&folder, 8), (&kept, 2)] {
        fs::rename(moved, &away).unwrap();
        holds_for(seconds(span), "the limit stays", || group.quota() == 0.5);
        fs::rename(&away, moved).unwrap();
        holds_for(seconds(2), "it still does", || group.quota() == 0.5);
    }
    fs::remove_file(kept).unwrap();
    group.wait_for("cpu.max", "max 100000");
}

#[test]
fn nothing_that_is_served_or_stored_shows_a_private_config() {
    let mut agent = Agent::start(&format!("# hunter2\n{}", rule("kept", "cpu.limit = 0.5")));
    agent.reload("password = hunter2");
    fs::set_permissions(agent.config_file(), fs::Permissions::from_mode(0o600)).unwrap();
    agent.wait_for_metric("config_last_reload_successful", &[], |flag| flag == 0.0);
    for route in ["/api/internal/history", "/api/v1/status", "/metrics"] {
        assert!(!agent.get(route).text().contains("hunter2"), "{route}");
    }
    let as_nobody = |command: &mut Command| {
        let output = command.uid(65534).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    let said =
        as_nobody(Command::new("cgflex").args(["recommend", "--address", &format!("127.0.0.1:{}", agent.port())]));
    assert!(said.contains("with sudo") && !said.contains("hunter2"), "{said}");

    let [to_nobody, to_root] = [
        as_nobody(Command::new("grep").args(["-r", "hunter2"]).arg(agent.state_dir())),
        shell(&format!("cat {}/config-*", agent.state_dir().display())),
    ];
    assert!(!to_nobody.contains("hunter2") && to_root.contains("hunter2"), "{to_nobody}");
}
