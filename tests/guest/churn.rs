//! Cgroups that come and go, and odd names.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use cgflex_tests::*;

fn files_in(directory: impl AsRef<std::path::Path>) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn five_thousand_cgroups_leave_nothing_behind() {
    // The agent inherits this. Otherwise khugepaged may at any time fill a sparse 2 MiB of its memory, as if it leaked.
    nix::sys::prctl::set_thp_disable(true).unwrap();
    let [parent, _anchor] = ["churn", "churn/anchor"].map(Cgroup::create);
    let agent =
        Launch::new().config(&rule("churn/*", "cpu.request = 0.01; cpu.limit = 1")).env("RUST_LOG", "warn").start();
    let process = format!("/proc/{}", agent.pid());
    let traces = || {
        let metrics = agent.metrics();
        let infos = fs::read_dir(format!("{process}/fdinfo")).unwrap().flatten();
        let watches: usize = infos
            .filter_map(|info| fs::read_to_string(info.path()).ok())
            .map(|info| info.matches("inotify wd").count())
            .sum();
        let tracked = metrics.value("probe_tracked_cgroups", &[]) as usize;
        [
            metrics.samples.len(),
            files_in(format!("{process}/fd")),
            watches,
            tracked,
            files_in(agent.state_dir().join("journal")),
        ]
    };
    let before = traces();
    let mut resident = Vec::new();
    // The waves are few and large, since each may wait 10 s for its turn in the agent's budget.
    for wave in 0..10 {
        let directories: Vec<_> = (0..500).map(|index| parent.directory().join(format!("{wave}-{index}"))).collect();
        directories.iter().for_each(|directory| fs::create_dir(directory).unwrap());
        // Every other wave vanishes while the agent is still at work on it.
        let is_limited = |directory: &std::path::PathBuf| {
            fs::read_to_string(directory.join("cpu.max")).unwrap().starts_with("100000 ")
        };
        eventually(2 * PATIENCE, "the wave is limited", || {
            directories[..if wave % 2 == 0 { 500 } else { 1 }].iter().all(is_limited)
        });
        directories.iter().for_each(|directory| fs::remove_dir(directory).unwrap());
        // Its memory can be compared only once it has heard that the wave is gone.
        assert!(within(PATIENCE, || traces() == before), "{before:?} became {:?}", traces());
        resident.push(agent.anonymous_memory_bytes());
    }
    println!("its memory after each wave: {resident:?}");
    assert!(resident[9] < resident[2] + MIB, "{resident:?}");
    // A whole wave does request more than the guest has.
    let log = agent.log();
    assert!(log.lines().all(|line| line.contains("CPU requests add up")), "a cgroup that vanishes is no fault: {log}");
}

#[test]
fn any_name_that_the_kernel_allows_is_limited_and_exported() {
    let [parent, _anchor] = ["odd", "odd/anchor"].map(Cgroup::create);
    let mut agent = Agent::start(&rule("odd/*", "cpu.limit = 0.5"));
    let long = [b'x'; 255];
    let names: [&[u8]; 7] = [b"a b\"c", br"a\x2db", b"\x1b[2J\r\t", b"\xff", b"\xfe", "é*{}".as_bytes(), &long];
    let directories = names.map(|name| parent.directory().join(OsStr::from_bytes(name)));
    directories.iter().for_each(|directory| fs::create_dir(directory).unwrap());
    let quotas = || directories.each_ref().map(|directory| fs::read_to_string(directory.join("cpu.max")).unwrap());
    eventually(PATIENCE, "all are limited", || quotas() == ["50000 100000\n"; 7]);
    eventually(PATIENCE, "all are exported", || agent.metrics().sum("cpu_quota_cores", &[]) == 4.0);
    crate::metrics::assert_promtool_accepts(&agent);
    assert!(!agent.log().contains('\x1b'));

    agent.stop();
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!(quotas(), ["max 100000\n"; 7]);
}
