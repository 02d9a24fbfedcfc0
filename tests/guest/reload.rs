//! Reloading, and lowering limits without harm.

use cgflex_tests::*;

/// The `memory.high` that stands in for a deferred limit.
fn stopgap_in_mib(group: &Cgroup) -> u64 {
    group.read("memory.high").parse().unwrap_or(u64::MAX) / MIB
}

#[test]
fn a_bad_file_changes_nothing_and_a_good_one_keeps_credit_and_counters() {
    let [kept, dropped] = ["kept", "dropped"].map(Cgroup::create);
    dropped.write("cpu.weight", 300);
    let originals = dropped.knobs();
    let borrower = |limit| rule("kept", &format!("cpu.request = 0.01; cpu.limit = {limit}; cpu.credit = '100s'"));
    let mut agent =
        Agent::start(&(borrower(1.0) + &rule("dropped", "cpu.request = 0.2; cpu.limit = 1; memory.limit = '64MiB'")));
    let mut load = kept.spawn(Load::Spin { threads: 1 });
    let labels = [("group", "kept")];
    agent.wait_for_metric("cpu_borrowed_seconds_total", &labels, |seconds| seconds > 0.5);
    load.kill();

    agent.reload(&(borrower(0.5) + &rule("dropped", "cpu.limt = 1")));
    agent.wait_for_metric("config_last_reload_successful", &[], |flag| flag == 0.0);
    assert_eq!([kept.read("cpu.max"), dropped.read("memory.max")], ["100000 100000", "67108864"]);
    assert!(agent.log().contains("did you mean cpu.limit?"));

    agent.reload(&borrower(0.5));
    agent.wait_for_metric("config_last_reload_successful", &[], |flag| flag == 1.0);
    kept.wait_for("cpu.max", "50000 100000");
    eventually(PATIENCE, "a removed rule's values go back", || dropped.knobs() == originals);
    let metrics = agent.metrics();
    assert!(
        metrics.value("cpu_borrowed_seconds_total", &labels) > 0.5
            && metrics.value("cpu_credit_seconds", &labels) < 99.7
    );
    assert!(metrics.all("cpu_usage_seconds_total", &[("cgroup", "/dropped")]).is_empty());
}

#[test]
fn a_limit_under_anonymous_memory_waits_until_that_is_freed() {
    let group = Cgroup::create("shrunk");
    let mut agent = Agent::start(&rule("shrunk", "memory.limit = '512MiB'"));
    let mut holder = group.spawn(Load::Hold { bytes: 200 * MIB });
    holder.wait_until_holding();
    agent.write_config(&rule("shrunk", "memory.limit = '100MiB'; cpu.limit = 1"));
    let foretold = agent.command("diff").stdout;
    assert!(
        foretold.contains("nothing is killed: the limit waits until it fits, and meanwhile memory.high"),
        "{foretold}"
    );
    agent.signal(Signal::SIGHUP);
    agent.wait_for_metric("enforced", &[], |flag| flag == 0.0);
    agent.wait_for_log("is deferred");
    holds_for(seconds(2), "nothing is killed", || holder.is_running());
    assert!((250..260).contains(&stopgap_in_mib(&group)), "it should be a quarter above the use");
    assert_eq!(group.read("cpu.max"), "100000 100000");

    holder.kill();
    group.wait_for("memory.max", "104857600");
    agent.wait_for_metric("enforced", &[], |flag| flag == 1.0);
    group.wait_for("memory.high", "max");
    assert_eq!(group.stat("memory.events", "oom_kill"), 0);
}

#[test]
fn a_limit_under_clean_page_cache_takes_effect_at_once() {
    let (disk, group) = (Disk::mount(), Cgroup::create("shrunk"));
    let mut agent = Agent::start(&rule("shrunk", "memory.limit = '512MiB'"));
    let mut bystander = group.spawn(Load::Idle);
    disk.cache_file(&group, "file", 200 * MIB);
    assert!(group.read("memory.current").parse::<u64>().unwrap() > 190 * MIB);
    agent.reload(&rule("shrunk", "memory.limit = '100MiB'"));
    group.wait_for("memory.max", "104857600");
    assert!(bystander.is_running() && !agent.log().contains("deferred"));
}

#[test]
fn a_deferred_limit_follows_use_down_and_stops_a_leak_without_a_kill() {
    let group = Cgroup::create("leaky");
    let mut agent = Agent::start(&rule("leaky", "memory.limit = '1GiB'"));
    let mut holders = [100, 60].map(|mib| group.spawn(Load::Hold { bytes: mib * MIB }));
    holders.iter_mut().for_each(Workload::wait_until_holding);
    agent.reload(&rule("leaky", "memory.limit = '32MiB'"));
    eventually(PATIENCE, "the limit steps down", || (200..210).contains(&stopgap_in_mib(&group)));
    holders[0].kill();
    eventually(PATIENCE, "it follows the use", || (75..82).contains(&stopgap_in_mib(&group)));
    assert_eq!((agent.metrics().value("enforced", &[]), group.stat("memory.events", "oom_kill")), (0.0, 0));

    let mut leak = group.spawn(Load::Leak { bytes: MIB, interval: millis(100) });
    eventually(PATIENCE, "the leak is slowed", || group.stat("memory.events", "high") > 0);
    agent.restart();
    holds_for(seconds(8), "it is bounded, across a restart too", || {
        stopgap_in_mib(&group) < 82 && group.read("memory.current").parse::<u64>().unwrap() < 95 * MIB
    });
    assert!(leak.is_running() && holders[1].is_running() && group.stat("memory.events", "oom_kill") == 0);
    agent.stop();
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!([group.read("memory.high"), group.read("memory.max")], ["max"; 2]);
}

#[test]
fn dentries_are_reclaimed_for_a_lower_limit_but_those_of_a_tmpfs_defer_it() {
    let (disk, [cached, pinned]) = (Disk::mount(), ["slab/cached", "slab/pinned"].map(Cgroup::create));
    let mut agent = Agent::start(&rule("slab/*", "memory.limit = '512MiB'"));
    let (name, scratch) = ("n".repeat(200), tempfile::tempdir().unwrap());
    for (group, directory, action) in [(&cached, disk.path(""), "[ -e"), (&pinned, scratch.path().into(), "[ >")] {
        let script = format!("for i in $(seq 20000); do {action} $i-{name} ]; done; true");
        assert!(group.command("sh").args(["-c", &script]).current_dir(directory).status().unwrap().success());
        assert!(group.stat("memory.stat", "slab_reclaimable") > 6 * MIB, "{}", group.read("memory.stat"));
    }
    let mut bystanders = [&cached, &pinned].map(|group| group.spawn(Load::Idle));
    agent.reload(&rule("slab/*", "memory.limit = '4MiB'"));
    cached.wait_for("memory.max", "4194304");
    agent.wait_for_log("/slab/pinned: not enforced: lowering memory.max");
    assert!(stopgap_in_mib(&pinned) > 6 && bystanders.iter_mut().all(|bystander| bystander.is_running()));
}

#[test]
fn cache_above_a_childs_protection_is_reclaimed_and_none_below_it() {
    let (disk, child, parent) = (Disk::mount(), Cgroup::create("parent/child"), Cgroup::at("parent"));
    child.write("memory.min", "60M");
    let mut holder = child.spawn(Load::Hold { bytes: 50 * MIB });
    holder.wait_until_holding();
    disk.cache_file(&child, "file", 60 * MIB);
    let mut agent = Agent::start(&rule("parent", "memory.limit = '80MiB'"));
    parent.wait_for("memory.max", "83886080");
    agent.reload(&rule("parent", "memory.limit = '56MiB'"));
    agent.wait_for_log("is deferred");
    assert!(holder.is_running());
}

#[test]
fn an_empty_file_lifts_no_limit_unless_it_says_so() {
    let group = Cgroup::create("kept");
    let mut agent = Agent::start(&rule("kept", "cpu.limit = 0.5"));
    for blank in ["", "# soon\n"] {
        std::fs::write(agent.config_file(), blank).unwrap();
        agent.signal(Signal::SIGHUP);
        agent.wait_for_log("put the line `group = []` in it");
    }
    agent.wait_for_metric("config_last_reload_successful", &[], |flag| flag == 0.0);
    assert_eq!(group.read("cpu.max"), "50000 100000");
    agent.reload("group = []");
    group.wait_for("cpu.max", "max 100000");
}

#[test]
fn a_group_can_ask_to_be_killed_to_fit() {
    let group = Cgroup::create("shrunk");
    let mut holder = group.spawn(Load::Hold { bytes: 60 * MIB });
    holder.wait_until_holding();
    let _agent = Agent::start(&rule("shrunk", "memory.limit = '20MiB'; memory.kill_to_fit = true"));
    assert!(!holder.wait().success());
    group.wait_for("memory.max", "20971520");
}

#[test]
fn a_mending_reload_stops_the_kills_that_a_bad_one_queued() {
    let groups: Vec<_> = (0..80).map(|index| Cgroup::create(&format!("fleet/{index}"))).collect();
    let config = |limit| rule("fleet/*", &format!("memory.limit = '{limit}'; memory.kill_to_fit = true"));
    let mut agent = Agent::start(&config("512MiB"));
    let mut holders: Vec<_> = groups.iter().map(|group| group.spawn(Load::Hold { bytes: 5 * MIB })).collect();
    holders.iter_mut().for_each(Workload::wait_until_holding);
    run_first();
    agent.reload(&config("4MiB"));
    let began = std::time::Instant::now();
    // Each kill takes milliseconds, so the log is too slow to wait for.
    while groups[0].read("memory.max") != "4194304" {
        assert!(began.elapsed() < PATIENCE, "the first limit was never lowered");
        std::thread::sleep(millis(2));
    }
    agent.reload(&config("256MiB"));
    groups.iter().for_each(|group| group.wait_for("memory.max", "268435456"));
    let survivors = holders.iter_mut().map(|holder| holder.is_running()).filter(|runs| *runs).count();
    println!("{survivors} of 80 survived");
    assert!((20..80).contains(&survivors), "{survivors} of 80 survived");
}

#[test]
fn a_quota_can_fall_below_the_burst_in_force() {
    let group = Cgroup::create("bursty");
    let mut agent = Agent::start(&rule("bursty", "cpu.limit = 1; cpu.burst = '80ms'"));
    assert_eq!(group.read("cpu.max.burst"), "80000");
    agent.reload(&rule("bursty", "cpu.limit = 0.2; cpu.burst = '80ms'"));
    group.wait_for("cpu.max", "20000 100000");
    assert_eq!(group.read("cpu.max.burst"), "20000");
}

#[test]
fn reloads_that_flap_do_not_pass_a_strict_limit() {
    let group = Cgroup::create("flapping");
    let config = |cores: &str| rule("flapping", &format!("cpu.limit = {cores}"));
    let mut agent = Agent::start(&config("0.3"));
    let _spinners = group.spawn(Load::Spin { threads: 4 });
    let (watch, before, start) = (group.watch(), group.cpu_seconds(), std::time::Instant::now());
    for cores in ["0.29", "0.3"].iter().cycle().take_while(|_| start.elapsed() < seconds(10)) {
        agent.reload(&config(cores));
        std::thread::sleep(millis(70));
    }
    let used = (group.cpu_seconds() - before) / start.elapsed().as_secs_f64();
    assert!(
        (0.8 * 0.3..=1.03 * 0.3).contains(&used) && !watch.writes_to("cpu.max").is_empty(),
        "{used:.3} cores: {:?}",
        watch.writes()
    );
    agent.reload(&config("0.25"));
    group.wait_for("cpu.max", "25000 100000");
}
