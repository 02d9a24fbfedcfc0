//! The probe. These tests run on every kernel series.

use cgflex_tests::{
    accuracy::{Cause, Waits},
    *,
};

fn assert_accurate(cause: Cause) {
    let waits = Waits::measure(cause, seconds(3));
    println!("{waits:.3?}");
    assert!(waits.by_schedstat > 1.0, "the load hardly waited: {waits:?}");
    assert!(waits.error() <= 0.1, "the total is more than 10% from schedstat's: {waits:?}");
    assert!(waits.share_of(cause) >= 0.9, "under 90% has the right cause: {waits:?}");
}

#[test]
fn it_loads() {
    require_guest();
    let agent = Agent::start(&rule("/", ""));
    assert_eq!(agent.metrics().value("probe_up", &[]), 1.0);
    // The verifier gives up at a million, and the next kernel may count differently.
    let steps = agent.most_verified_instructions();
    println!("verified in {steps:?} steps");
    assert!(steps.is_none_or(|steps| steps < 250_000), "{steps:?}");
}

#[test]
fn throttling_is_measured_and_told_from_contention() {
    assert_accurate(Cause::Throttling);
}

#[test]
fn contention_is_measured_and_told_from_throttling() {
    assert_accurate(Cause::Contention);
}

#[test]
fn sub_cgroups_made_later_count_for_their_group_and_the_host() {
    let (_outer, _bystander) = (Cgroup::create("outer"), Cgroup::create("bystander"));
    let agent = Agent::start(&["/", "outer", "bystander"].map(|path| rule(path, "")).concat());
    let inner = Cgroup::create_bare("outer/made/later");

    let waits = Waits::of(&agent, &inner, 3 * cpus(), "/outer", seconds(2));
    assert!(waits.by_schedstat > 1.0 && waits.error() <= 0.1, "{waits:?}");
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
