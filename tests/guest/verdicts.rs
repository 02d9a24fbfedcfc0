//! What an agent that only observes says of memory, disks and tasks.

use cgflex_tests::*;

use crate::explain::assert_explains;

#[track_caller]
fn wait_for_verdict(agent: &Agent, cgroup: &str, [resource, cause, culprit]: [&str; 3]) {
    let labels = [("cgroup", cgroup), ("resource", resource), ("cause", cause), ("culprit", culprit)];
    agent.wait_for_metric("held_back", &labels, |wait| wait > 0.0);
}

#[test]
fn whoever_fills_the_disk_is_named_although_the_io_controller_is_off() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [db, backup] = ["apps/db", "jobs/backup"].map(Cgroup::create);
    let agent = Agent::start(&rule("**", ""));
    let _victim = db.spawn(Load::Commits { file: folder.join("log"), arrivals: arrivals::poisson(20.0, 90.0, seed()) });
    // Nothing syncs it, so only the kernel's own threads write.
    shell("echo 8000000 >/proc/sys/vm/dirty_background_bytes");
    let filling =
        format!("while :; do dd if=/dev/zero of={}/dump bs=1M count=100 conv=notrunc; sleep 2; done", folder.display());
    let _hog = Process::spawn(backup.command("sh").args(["-c", &filling]));
    wait_for_verdict(&agent, "/apps/db", ["io", "neighbour", "/jobs/backup"]);
    assert_explains(&agent, "apps/db", &["held back by a neighbour on the disk, /jobs/backup", "set protect = true"]);
    let table = agent.command("status").stdout;
    assert!(table.contains("disk neighbour") && table.contains("\n/apps/db is held back by a neighbour"), "{table}");
    agent.wait_for_metric("io_bytes_total", &[("cgroup", "/jobs/backup"), ("op", "write")], |sum| sum > 2e7);
    assert!(backup.try_read("io.max").is_err(), "an agent that observes turns no controller on");
    shell("echo 10 >/proc/sys/vm/dirty_background_ratio");
}

#[test]
fn its_own_limit_or_load_is_never_put_down_to_a_neighbour() {
    let disk = SlowDisk::new("shared", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4);
    let [app, logger, parent] =
        [Cgroup::create("team/app").with_controllers("+io +pids"), Cgroup::create("logger"), Cgroup::at("team")];
    let agent = Agent::start(&rule("**", ""));
    let _innocent =
        logger.spawn(Load::Commits { file: folder.join("log"), arrivals: arrivals::poisson(10.0, 90.0, seed()) });
    let load =
        app.spawn(Load::Stream { file: folder.join("data"), bytes: 32 * MIB, kind: Stream::DirectWrite, threads: 2 });
    assert_explains(&agent, "team/app", &["held back by its own load on the disk"]);
    for (limited, words) in [(&parent, "the disk limit of its parent /team"), (&app, "its own limit on the disk")] {
        limited.write(
            "io.max",
            format!("{} wbps={}", disk.numbers(), if limited.path() == "/team" { 4 * MIB } else { MIB }),
        );
        assert_explains(&agent, "team/app", &[words]);
    }
    assert!(
        agent
            .metrics()
            .all("harm_seconds_total", &[("cgroup", "/team/app"), ("resource", "io")])
            .iter()
            .all(|it| it.value < 1.0)
    );
    drop(load);
    app.write("pids.max", 2);
    let _forks = Process::spawn(
        app.command("sh").args(["-c", "while :; do sh -c 'sleep 1 & wait'; read -t 1 </dev/ptmx; done"]),
    );
    wait_for_verdict(&agent, "/team/app", ["tasks", "own", ""]);
}

#[test]
fn a_cgroup_that_has_just_died_is_still_explained() {
    let (agent, app) = (Agent::start(&rule("apps/*", "")), Cgroup::create("apps/app.service"));
    app.write("memory.max", 16 * MIB);
    agent.wait_for_metric("memory_limit_bytes", &[], |_| true);
    app.spawn(Load::Hold { bytes: 64 * MIB }).wait();
    let _parent = Cgroup::at("apps");
    drop(app);
    let phrases =
        ["It ended", "lost a process to the OOM killer", "because of its own memory limit", "memory.limit = \"32MiB\""];
    assert_explains(&agent, "app.service", &phrases);
    wait_for_verdict(&agent, "/apps/app.service", ["memory", "own", ""]);
    assert!(agent.command("status").stdout.contains("app.service lost a process to the OOM killer"));
    let _next = Cgroup::create("apps/app.service");
    assert_explains(&agent, "app.service", &["Its last run lost a process"]);
}
