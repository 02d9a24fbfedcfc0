//! A `state_dir` or a history that is lost, full, unreadable or from a later version.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, process::Command};

use cgflex_tests::*;

fn journal_file(agent: &Agent, group: &Cgroup) -> PathBuf {
    agent.state_dir().join(format!("journal/{}.json", group.directory().metadata().unwrap().ino()))
}

#[test]
fn a_lowered_weight_and_a_hold_do_not_become_the_originals_when_the_state_dir_is_lost() {
    let groups @ [_, service, hog, held] = &["apps", "apps/service", "apps/hog", "apps/held"].map(Cgroup::create);
    held.set_quota(0.7);
    crate::tenants::delegate(held);
    let originals = groups.each_ref().map(Cgroup::knobs);
    let _loads = [service.spawn(Load::poisson(0.4, seconds(60))), hog.spawn(Load::Spin { threads: 4 })];
    for is_restarted in [true, false] {
        let mut agent = Agent::start(&(rule("apps/service", "protect = true") + &rule("apps/*", "")));
        assert_eq!((agent.command("hold held --cpu 0.01").code, held.quota()), (Some(0), 0.01));
        eventually(PATIENCE, "the hog gives way", || hog.weight() < 100);
        agent.kill();
        fs::remove_dir_all(agent.state_dir()).unwrap();
        if is_restarted {
            agent.restart();
            held.wait_for("cpu.max", "70000 100000");
            agent.stop();
        }
        assert_eq!(agent.command("restore").code, Some(0));
        assert_eq!(groups.each_ref().map(Cgroup::knobs), originals);
    }
}

#[test]
fn a_backup_is_not_trusted_on_a_cgroup_that_its_tenant_may_write_to() {
    let group = Cgroup::create("tenant");
    let mut agent = Agent::start(&rule("tenant", "memory.limit = '64MiB'"));
    agent.kill();
    std::os::unix::fs::chown(group.directory(), Some(1000), None).unwrap();
    fs::remove_dir_all(agent.state_dir()).unwrap();
    assert_eq!(
        (agent.command("restore").stdout.as_str(), group.read("memory.max").as_str()),
        ("nothing to restore\n", "67108864")
    );
}

#[test]
fn a_journal_file_that_is_unreadable_or_from_a_later_version_is_left_whole_until_it_can_be_read() {
    let [ruled, freed] = ["ruled", "freed"].map(Cgroup::create);
    [&ruled, &freed].iter().for_each(|group| group.set_quota(0.7));
    let mut agent = Agent::start(&(rule("ruled", "cpu.limit = 0.5") + &rule("freed", "cpu.limit = 0.5")));
    agent.kill();
    let files = [&ruled, &freed].map(|group| journal_file(&agent, group));
    let text = fs::read_to_string(&files[1]).unwrap();
    fs::write(&files[1], text.replace("\"version\":1", "\"version\":2")).unwrap();
    std::os::unix::fs::chown(&files[0], Some(1000), None).unwrap();
    agent.write_config(&rule("ruled", "cpu.limit = 0.4"));
    let mut powerless = Command::new("cgflex");
    drop_capabilities(&mut powerless);
    agent.respawn_by(powerless);
    agent.wait_for_log("Permission denied");
    agent.wait_for_metric("skipped_cgroups", &[], |count| count == 1.0);
    assert_eq!([ruled.quota(), freed.quota()], [0.5; 2]);

    std::os::unix::fs::chown(&files[0], Some(0), None).unwrap();
    ruled.wait_for("cpu.max", "40000 100000");
    agent.wait_for_log("is from a later cgflex (format 2)");
    fs::write(&files[1], text).unwrap();
    freed.wait_for("cpu.max", "70000 100000");
    assert_eq!(agent.metrics().value("journal_damaged_files_total", &[]), 0.0);
    agent.stop();
    assert_eq!((agent.command("restore").code, ruled.quota()), (Some(0), 0.7));
}

#[test]
fn a_history_that_cannot_be_read_at_the_start_is_not_overwritten() {
    let (directory, stored) = (tempfile::tempdir().unwrap(), include_str!("../history-1/usage.v1"));
    let file = directory.path().join("usage.v1");
    fs::write(&file, stored).unwrap();
    shell(&format!("chown 1000 {0}; chmod 600 {0}", file.display()));
    let mut powerless = Command::new("cgflex");
    drop_capabilities(&mut powerless);
    let mut agent =
        Launch::by(powerless).config(&format!("agent.history_dir = '{}'", directory.path().display())).start();
    agent.wait_for_log("cannot read the history");
    holds_for(seconds(3), "it is left as it is", || fs::read_to_string(&file).unwrap() == stored);
    std::os::unix::fs::chown(&file, Some(0), None).unwrap();
    eventually(PATIENCE, "it is read", || agent.get("/api/internal/history").text().contains("shop"));
    agent.stop();
    assert_eq!(fs::read_to_string(&file).unwrap().lines().count(), stored.lines().count());
}

#[test]
fn hold_and_pause_work_on_a_full_state_dir_and_a_kill_then_loses_no_original() {
    let [held, paused] = ["apps/held", "apps/paused"].map(Cgroup::create);
    held.set_quota(0.7);
    let mut agent = Agent::start(&rule("apps/*", ""));
    agent.kill();
    let state_dir = agent.state_dir().display().to_string();
    shell(&format!("mount -t tmpfs -o size=16k tmpfs {state_dir}; ! head -c 99999 /dev/zero >{state_dir}/filler"));
    agent.restart();
    for order in ["hold held --cpu 0.1", "pause paused"] {
        let outcome = agent.command(order);
        assert!(outcome.code == Some(0) && outcome.stdout.contains("a restart of the agent would undo"), "{outcome:?}");
    }
    assert_eq!((held.quota(), agent.metrics().value("override", &[("cgroup", paused.path())])), (0.1, 1.0));
    agent.restart();
    held.wait_for("cpu.max", "70000 100000");

    agent.command("hold held --cpu 0.1");
    fs::remove_file(format!("{state_dir}/filler")).unwrap();
    eventually(PATIENCE, "it catches up", || fs::exists(format!("{state_dir}/overrides.v1.json")).unwrap());
    agent.restart();
    holds_for(seconds(1), "the hold has been saved", || held.quota() == 0.1);
    agent.kill();
    shell(&format!("umount -l {state_dir}"));
}
