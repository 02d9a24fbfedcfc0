//! The probe. These tests run on every kernel series.

pub mod readings;
mod rest;
mod waivers;
mod wakeups;

use cgflex_tests::{
    accuracy::{Cause, Waits},
    *,
};

/// The first kernel whose `fdinfo` has `verified_insns`.
const REPORTS_VERIFIER_STEPS: (u32, u32) = (5, 16);

#[track_caller]
pub fn assert_total_is_accurate(waits: &Waits) {
    println!("{waits:.3?}");
    assert!(waits.by_schedstat > 1.0, "the load hardly waited: {waits:?}");
    assert!(waits.error() <= 0.1, "the total is more than 10% from schedstat's: {waits:?}");
}

#[track_caller]
fn assert_accurate(waits: &Waits, cause: Cause) {
    assert_total_is_accurate(waits);
    assert!(waits.share_of(cause) >= 0.9, "under 90% has the right cause: {waits:?}");
}

fn last_words_of_the_verifier() -> String {
    let script = "RUST_LOG=debug cgflex doctor 2>&1 >/dev/null | tail -c 4000";
    let output = std::process::Command::new("sh").args(["-c", script]).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn it_loads() {
    require_guest();
    let agent = Agent::start(&rule("/", ""));
    assert_eq!(agent.metrics().value("probe_up", &[]), 1.0, "{}", last_words_of_the_verifier());
    // The verifier gives up at a million, and the next kernel may count differently.
    let steps = agent.most_verified_instructions();
    println!("verified in {steps:?} steps");
    match steps {
        Some(steps) => assert!((1..250_000).contains(&steps), "{steps}"),
        None => assert!(kernel_version() < REPORTS_VERIFIER_STEPS, "Linux {} reports the steps", kernel_release()),
    }
}

#[test]
fn throttling_is_measured_and_told_from_contention() {
    assert_accurate(&Waits::measure(Cause::Throttling, seconds(3)), Cause::Throttling);
}

#[test]
fn contention_is_measured_and_told_from_throttling_beside_it() {
    let [throttled, crowded] = ["throttled", "crowded"].map(Cgroup::create);
    throttled.set_quota(0.2);
    // It runs as soon as its quota allows, so next to none of its waiting is contention.
    throttled.write("cpu.weight", 10_000);
    // A quota that cannot be used up, so having one is not the same as being throttled.
    crowded.set_quota(2.0 * cpus() as f64);
    let agent = Agent::start(&(rule("throttled", "") + &rule("crowded", "")));
    let loads = [(&throttled, 1), (&crowded, 3 * cpus())]
        .map(|(group, threads)| (group.prepare(Load::Spin { threads }), group.path()));
    let [of_throttled, of_crowded] = Waits::of_each(&agent, loads, seconds(3));
    assert_eq!(crowded.cpu_stat("nr_throttled"), 0);
    assert_accurate(&of_throttled, Cause::Throttling);
    assert_accurate(&of_crowded, Cause::Contention);
}

#[test]
fn a_wait_with_both_causes_is_split_between_them() {
    let group = Cgroup::create("both");
    group.set_quota(0.5);
    let agent = Agent::start(&rule("both", ""));
    let load = group.prepare(Load::Spin { threads: 3 });
    load.pin(0b10);
    let [waits] = Waits::of_each(&agent, [(load, group.path())], seconds(3));
    assert_total_is_accurate(&waits);
    // On one CPU, two wait for as long as the third runs. The rest is throttling.
    let contention = 2.0 * group.cpu_seconds();
    for (found, expected) in [(waits.contention, contention), (waits.throttled, waits.by_schedstat - contention)] {
        assert!((found / expected - 1.0).abs() <= 0.1, "{found:.3} should be {expected:.3}: {waits:?}");
    }
}

#[test]
fn sub_cgroups_made_later_count_for_their_group_and_the_host() {
    let (_outer, _bystander) = (Cgroup::create("outer"), Cgroup::create("bystander"));
    let agent = Agent::start(&["/", "outer", "bystander"].map(|path| rule(path, "")).concat());
    let inner = Cgroup::create_bare("outer/made/later");

    let waits = Waits::of(&agent, &inner, 3 * cpus(), "/outer", seconds(2));
    assert_accurate(&waits, Cause::Contention);
    let metrics = agent.metrics();
    let waited = |cgroup| metrics.value("runqueue_wait_seconds_sum", &[("cgroup", cgroup), ("cause", "contention")]);
    assert!(waited("/") >= waited("/outer"));
    assert_eq!(metrics.sum("runqueue_wait_seconds_sum", &[("cgroup", "/bystander")]), 0.0);
}

#[test]
fn tasks_far_below_a_group_spend_its_credit() {
    let (runaway, deep) = (Cgroup::create("runaway"), Cgroup::create_bare(&format!("runaway{}", "/d".repeat(70))));
    let agent = Agent::start(&rule("runaway", "cpu.request = 0.3; cpu.limit = 1.5; cpu.credit = '1s'"));
    runaway.wait_for("cpu.max", "150000 100000");
    let _spinners = deep.spawn(Load::Spin { threads: 4 });
    agent.wait_for_metric("cpu_quota_changes_total", &[("reason", "credit_spent")], |count| count > 0.0);
    assert!(runaway.cpu_seconds() < 3.0, "the loan closed only after {} s of CPU", runaway.cpu_seconds());
    agent.wait_for_metric("runqueue_wait_seconds_sum", &[("cause", "throttled")], |waited| waited > 1.0);
}

#[test]
fn tasks_whose_ids_collide_in_the_probes_table_are_kept_apart() {
    let groups = ["first", "second", "third"].map(Cgroup::create);
    let agent = Agent::start(&groups.each_ref().map(|group| rule(group.path(), "")).concat());
    std::fs::write("/proc/sys/kernel/pid_max", "4194304").unwrap();
    let mut pids = [100_000, 100_000 + (1 << 16), 200_000].into_iter();
    // The third keeps both of the others waiting at once.
    let loads = groups.each_ref().map(|group| {
        let pid = pids.next().unwrap();
        std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let load = group.prepare(Load::Spin { threads: 1 });
        assert_eq!(load.pid(), pid);
        load.pin(0b10);
        (load, group.path())
    });
    Waits::of_each(&agent, loads, seconds(3)).iter().for_each(|waits| assert_accurate(waits, Cause::Contention));
    assert_eq!(agent.metrics().value("probe_lost_samples_total", &[("kind", "wait")]), 0.0);
}

#[test]
fn cgroups_that_take_turns_in_one_tally_are_kept_apart() {
    let parent = Cgroup::create("many");
    parent.write("cgroup.subtree_control", "+cpu");
    let first = Cgroup::create("many/first");
    let agent = Agent::start(&rule("many/*", ""));
    // Slots are given out in order, and a CPU has 256 tallies.
    parent.create_children(255);
    agent.wait_for_metric("probe_tracked_cgroups", &[], |count| count == 256.0);
    let last = Cgroup::create("many/last");
    agent.wait_for_metric("probe_tracked_cgroups", &[], |count| count == 257.0);
    let loads = [(&first, 1), (&last, 3)].map(|(group, threads)| {
        let load = group.prepare(Load::Spin { threads });
        load.pin(0b10);
        (load, group.path())
    });
    Waits::of_each(&agent, loads, seconds(3)).iter().for_each(|waits| assert_accurate(waits, Cause::Contention));
}
