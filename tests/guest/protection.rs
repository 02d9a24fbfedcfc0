//! Soft memory limits.

use cgflex_tests::*;

const CACHE: u64 = 48 * MIB;

#[test]
fn page_cache_within_a_request_outlasts_pressure_that_empties_an_unprotected_group() {
    let disk = Disk::mount();
    // The pressure is on `box`, and `team` is a parent that cgflex must make and protect.
    let [kept, lost, eater, _box] = ["box/team/kept", "box/lost", "box/eater", "box"].map(Cgroup::at);
    let config = rule("box", "memory.limit = '200MiB'")
        + &rule("box/team/kept", "create = true; memory.request = '64MiB'")
        + &rule("box/lost", "create = true; memory.limit = 'max'")
        + &rule("box/eater", "create = true");
    let _agent = Agent::start(&config);
    disk.cache_file(&kept, "kept", CACHE);
    disk.cache_file(&lost, "lost", CACHE);
    let cached = |group: &Cgroup| group.stat("memory.stat", "file");
    eventually(PATIENCE, "both files are cached", || cached(&kept).min(cached(&lost)) > CACHE * 9 / 10);

    let mut pressure = eater.spawn(Load::Hold { bytes: 135 * MIB });
    pressure.wait_until_holding();
    eventually(PATIENCE, "the unprotected group loses its cache", || cached(&lost) < CACHE / 2);
    assert!(cached(&kept) > CACHE * 9 / 10, "only {} bytes are left", cached(&kept));
}

#[test]
fn someone_elses_parent_is_left_alone_with_a_warning() {
    let [_child, parent] = [Cgroup::create("theirs/ours"), Cgroup::at("theirs")];
    let agent = Agent::start(&rule("theirs/ours", "memory.request = '64MiB'"));
    let warning = "/theirs has less memory.low than the groups below it ask for";
    agent.wait_for_log(warning);
    assert!(cgflex(&["check", "--config", &agent.config_file()]).stderr.contains(warning));
    assert_eq!(parent.read("memory.low"), "0");
}
