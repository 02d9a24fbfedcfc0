//! A bad config, and none at all.

use std::fs;

use cgflex_tests::*;

#[test]
fn a_bad_config_exits_2_with_its_place_and_remedy_and_writes_nothing() {
    let (existing, wanted) = (Cgroup::create("existing"), Cgroup::at("wanted"));
    let watch = existing.watch();
    let config = rule("existing", "cpu.limit = 0.5")
        + &rule("wanted", "create = true; cpu.limit = 0.5")
        + &rule("broken", "cpu.request = 0.5; cpu.mode = 'stirct'");
    let line = 1 + config.lines().position(|line| line.contains("stirct")).unwrap();
    fs::write("/tmp/bad.toml", config).unwrap();

    for command in ["check", "run"] {
        let outcome = cgflex(&[command, "--config", "/tmp/bad.toml"]);
        assert_eq!(outcome.code, Some(2), "{command}: {outcome:?}");
        for part in [&format!("/tmp/bad.toml:{line}:"), "cpu.mode", "did you mean \"strict\""] {
            assert!(outcome.stderr.contains(part), "{command} does not say {part:?}: {outcome:?}");
        }
    }
    assert!(watch.writes().is_empty(), "{:?}", watch.writes());
    assert!(!wanted.exists());
}

#[test]
fn without_a_config_it_observes_and_writes_nothing() {
    let groups = [Cgroup::at("/"), Cgroup::create("system.slice"), Cgroup::create("system.slice/web.service")];
    groups[2].set_quota(0.5);
    let _load = groups[2].spawn(Load::Spin { threads: 2 });
    let watches = groups.each_ref().map(Cgroup::watch);

    let mut agent = Launch::new().start();
    for group in &groups {
        agent.wait_for_metric("cpu_usage_seconds_total", &[("cgroup", group.path())], |used| used > 0.0);
    }
    let throttled = [("cgroup", groups[2].path()), ("cause", "throttled")];
    agent.wait_for_metric("runqueue_wait_seconds_sum", &throttled, |waited| waited > 0.5);
    assert!(agent.stop().success());
    for (group, watch) in groups.iter().zip(watches) {
        assert!(watch.writes().is_empty(), "{} was written: {:?}", group.path(), watch.writes());
    }
}
