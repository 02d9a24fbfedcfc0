//! `protect` for the disk and for memory.

use std::{path::Path, thread::sleep, time::Instant};

use cgflex_tests::{bench::stats::percentile, *};

use crate::explain::assert_explains;

fn config() -> String {
    rule("apps/db", "protect = true")
}

fn commits(folder: &Path, span: f64) -> Load {
    Load::Commits { file: folder.join("log"), arrivals: arrivals::poisson(20.0, span, seed()) }
}

fn stream(folder: &Path, kind: Stream) -> Load {
    Load::Stream { file: folder.join("backup"), bytes: 64 * MIB, kind, threads: 4 }
}

/// The lowest of its limits on any disk, in bytes a second.
fn limit_of(group: &Cgroup) -> Option<u64> {
    let limits = group.try_read("io.max").unwrap_or_default();
    limits.split_whitespace().filter_map(|field| field.split_once("bps=")?.1.parse().ok()).min()
}

fn bytes_a_second(disk: &SlowDisk, span: u64) -> f64 {
    let (before, start) = (disk.completed_bytes(), Instant::now());
    sleep(seconds(span));
    (disk.completed_bytes() - before) as f64 / start.elapsed().as_secs_f64()
}

#[test]
fn a_neighbour_has_the_whole_disk_until_protected_work_waits_and_again_afterwards() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [db, backup] = ["apps/db", "apps/backup"].map(Cgroup::create);
    let agent = Agent::start(&config());
    for kind in [Stream::BufferedWrite, Stream::DirectWrite, Stream::DirectRead] {
        let [mut victim, mut hog] = [db.prepare(commits(&folder, 8.0)), backup.prepare(stream(&folder, kind))];
        // The victim has just made its file, perhaps behind the last round's dirty pages.
        shell("sync; sleep 1");
        eventually(PATIENCE, "no cut is left", || limit_of(&backup).is_none());
        hog.go();
        holds_for(seconds(4), "it is not cut while it harms nobody", || limit_of(&backup).is_none());
        let whole = bytes_a_second(&disk, 2);
        victim.go();
        eventually(PATIENCE, "it is cut", || limit_of(&backup).is_some());
        let share = limit_of(&backup).unwrap() as f64 / whole;
        assert!((0.4..0.75).contains(&share), "{kind:?} keeps {share:.2} of the disk");
        assert_explains(&agent, "apps/backup", &["because it made protected work wait for the disk", "It gives way"]);
        let latencies = victim.latencies();
        println!("{kind:?}: {:.3?} s", [50.0, 80.0, 95.0, 100.0].map(|rank| percentile(&latencies, rank)));
        eventually(seconds(10), "the limit goes", || limit_of(&backup).is_none());
    }
    let harm = [("cgroup", "/apps/db"), ("resource", "io"), ("culprit", "/apps/backup")];
    assert!(agent.metrics().value("harm_seconds_total", &harm) > 0.0);
    assert!(!agent.log().contains("no_help"), "{}", agent.log());
}

#[test]
fn a_cut_outlasts_a_restart_and_nothing_outlasts_a_stop_or_a_crash() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [db, backup, parent] =
        [Cgroup::create("apps/db"), Cgroup::create("apps/backup").with_controllers("+io"), Cgroup::at("apps")];
    let owners = format!("{} rbps=max wbps={} riops=max wiops=max", disk.numbers(), 50 * MIB);
    backup.write("io.max", &owners);
    let mut agent = Agent::start(&config());
    let _loads = [db.spawn(commits(&folder, 120.0)), backup.spawn(stream(&folder, Stream::DirectWrite))];
    let is_guarded = || limit_of(&backup) < Some(20 * MIB) && parent.read("memory.low") != "0";
    let state = || [backup.read("io.max"), db.read("memory.low"), parent.read("memory.low")];
    eventually(PATIENCE, "it is cut", is_guarded);
    sleep(seconds(5));

    assert!(is_guarded(), "{}", agent.log());
    let watch = backup.watch();
    agent.signal(Signal::SIGUSR2);
    agent.wait();
    agent.restart();
    holds_for(seconds(3), "the next agent keeps it", is_guarded);
    assert!(watch.writes().iter().all(|write| write.knob != "io.max"), "{}", agent.log());

    agent.stop();
    assert_eq!(state(), [owners.as_str(), "0", "0"]);
    agent.restart();
    eventually(PATIENCE, "it is cut again", is_guarded);
    agent.kill();
    assert_eq!(agent.command("restore --loans").code, Some(0));
    assert_eq!(state(), [owners.as_str(), "0", "0"]);
}

#[test]
fn a_cut_that_stalls_the_victim_is_undone_and_explained() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [db, backup] = ["apps/db", "apps/backup"].map(Cgroup::create);
    let agent = Agent::start(&config());
    // Each `sync` waits for the neighbour's dirty pages too, so it takes longer the lower their limit is.
    let _hog = backup.spawn(Load::Stream {
        file: folder.join("backup"),
        bytes: 8 * MIB,
        kind: Stream::BufferedWrite,
        threads: 1,
    });
    let syncing = format!("cd {}; while :; do echo row >log; sync log; sync -f .; done", folder.display());
    let _victim = Process::spawn(db.command("sh").args(["-c", &syncing]));
    agent.wait_for_log("(no_help: /apps/db waited");
    holds_for(seconds(8), "it is left alone", || limit_of(&backup).is_none());
    assert_explains(
        &agent,
        "apps/db",
        &["a neighbour on the disk, /apps/backup", "cutting /apps/backup does not help it"],
    );
}

#[test]
fn nobody_is_cut_for_another_disk_and_no_daemon_ever_is() {
    let disks = ["first", "second"].map(|name| SlowDisk::new(name, Speed::SLOW));
    let [ours, theirs] = disks.each_ref().map(|disk| disk.mount(Filesystem::Ext4));
    let [db, backup, daemon] = ["apps/db", "apps/backup", "system.slice/systemd-journald.service"].map(Cgroup::create);
    let agent = Agent::start(&config());
    let mut loads = [
        db.prepare(commits(&ours, 60.0)),
        backup.prepare(stream(&theirs, Stream::DirectWrite)),
        daemon.prepare(stream(&ours, Stream::DirectWrite)),
    ];
    Workload::go_together(loads.iter_mut().collect());
    assert_explains(
        &agent,
        "apps/db",
        &["a neighbour on the disk, /system.slice/systemd-journald", "daemons never give way"],
    );
    holds_for(seconds(3), "nobody is cut", || !agent.log().contains("io.max"));
}

const CACHE: u64 = 64 * MIB;

fn available() -> u64 {
    1024 * shell("awk '/^MemAvailable/ {print $2}' /proc/meminfo").parse::<u64>().unwrap()
}

/// A database with a warm cache, on a host that has little else to spare. The ballast belongs to no cgroup's rule.
struct TightHost {
    _loads: [Workload; 2],
    db: Cgroup,
    other: Cgroup,
    disk: Disk,
}

impl TightHost {
    fn new(spare: u64) -> Self {
        let (disk, [db, other]) = (Disk::mount(), ["apps/db", "apps/other"].map(Cgroup::create));
        shell("sync; echo 3 >/proc/sys/vm/drop_caches");
        disk.cache_file(&db, "table", CACHE);
        let mut ballast = Workload::spawn(Load::Hold { bytes: available() - CACHE - spare });
        ballast.wait_until_holding();
        let arrivals = arrivals::poisson(200.0, 200.0, seed());
        let lookups = db.spawn(Load::Lookups { file: disk.path("table"), bytes: CACHE, arrivals });
        Self { _loads: [ballast, lookups], db, other, disk }
    }

    fn cached(&self) -> u64 {
        self.db.stat("memory.stat", "file")
    }
}

#[test]
fn a_working_set_outlasts_a_scanner() {
    let host = TightHost::new(200 * MIB);
    let agent = Agent::start(&config());
    eventually(PATIENCE, "it is protected", || host.db.read("memory.low").parse::<u64>().unwrap() >= CACHE);
    // Holes take as much cache as data do, and no time at the disk.
    let scan = format!(
        "cd {}; truncate -s 600M holes; for at in $(seq 0 4 600); do dd if=holes of=/dev/null bs=1M skip=$at count=4 \
         status=none; sleep 0.1; done",
        host.disk.path("").display()
    );
    assert!(host.other.command("sh").args(["-c", &scan]).status().unwrap().success());
    assert!(host.other.stat("memory.stat", "pgsteal") > 0, "all that it read had room");
    assert!(host.cached() > CACHE * 9 / 10, "only {} bytes are left: {}", host.cached(), agent.log());
    host.other.wait_for("memory.high", "max");
}

#[test]
fn a_leak_is_announced_and_slowed_but_never_stopped() {
    let host = TightHost::new(300 * MIB);
    let agent = Agent::start(&config());
    let mut leak = host.other.spawn(Load::Leak { bytes: MIB, interval: millis(60) });
    agent.wait_for_metric("memory_left_seconds", &[("cgroup", "/apps/other")], |left| left < 30.0);
    assert_explains(&agent, "apps/other", &["a recall, because it would take protected memory"]);
    holds_for(seconds(20), "the cache stays", || host.cached() > CACHE * 9 / 10);
    let size = host.other.stat("memory.stat", "anon");
    eventually(PATIENCE, "it still grows", || host.other.stat("memory.stat", "anon") > size + 2 * MIB);
    assert!(leak.is_running());
    leak.kill();
    host.other.wait_for("memory.high", "max");
}

#[test]
fn a_neighbour_that_fits_only_without_the_cache_gets_it_and_lives() {
    let host = TightHost::new(150 * MIB);
    let agent = Agent::start(&config());
    let protected = || host.db.read("memory.low").parse::<u64>().unwrap();
    eventually(PATIENCE, "it is protected", || protected() >= CACHE);
    let mut large = host.other.spawn(Load::Hold { bytes: available() - CACHE / 4 });
    large.wait_until_holding();
    eventually(PATIENCE, "others are left some cache", || protected() < CACHE / 2);
    assert!(large.is_running());
    assert_eq!(
        (agent.metrics().value("host_oom_kills_total", &[]), host.other.read("memory.high")),
        (0.0, "max".into())
    );
}

#[test]
fn protection_passes_through_the_parents_and_shrinks_when_the_memory_is_not_used() {
    let (disk, [db, parent]) = (Disk::mount(), [Cgroup::create("apps/db"), Cgroup::at("apps")]);
    parent.write("memory.low", 10 * MIB);
    let _agent = Agent::start(&config());
    let protected = |group: &Cgroup| group.read("memory.low").parse::<u64>().unwrap();
    ["table", "scratch"].iter().for_each(|name| disk.cache_file(&db, name, CACHE));
    eventually(PATIENCE, "it follows both files", || protected(&db) >= 2 * CACHE);
    eventually(PATIENCE, "the parent has that on top of its own", || protected(&parent) == protected(&db) + 10 * MIB);
    std::fs::remove_file(disk.path("scratch")).unwrap();
    eventually(PATIENCE, "it follows the one", || (CACHE..CACHE * 5 / 4).contains(&protected(&db)));
    sleep(seconds(100));
    assert!(protected(&db) > CACHE * 9 / 10, "a short rest costs it little");
    sleep(seconds(230));
    assert!(protected(&db) < CACHE * 6 / 10, "{} bytes are still protected", protected(&db));
}

#[test]
fn a_neighbour_that_thrashes_does_not_take_the_disk_with_it() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [db, thrasher] = ["apps/db", "apps/thrasher"].map(Cgroup::create);
    let agent = Agent::start(&(config() + &rule("apps/thrasher", "memory.limit = '24MiB'")));
    let [mut victim, mut hog] =
        [db.prepare(commits(&folder, 12.0)), thrasher.prepare(stream(&folder, Stream::CachedRead))];
    shell("sync; echo 1 >/proc/sys/vm/drop_caches");
    hog.go();
    assert_explains(&agent, "apps/thrasher", &["held back by its own memory limit"]);
    victim.go();
    eventually(PATIENCE, "it is cut", || limit_of(&thrasher).is_some());
    println!("p95 {:.3}", percentile(&victim.latencies(), 95.0));
    assert!(limit_of(&thrasher).is_some(), "{}", agent.log());
}
