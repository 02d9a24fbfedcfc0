//! Shares, allocation, floors and revocable work.

use cgflex_tests::*;

fn busy() -> Load {
    Load::Spin { threads: 4 * cpus() }
}

/// The part of their joint use that falls to `first`.
fn part_of(first: &Cgroup, second: &Cgroup) -> f64 {
    let before = [first, second].map(Cgroup::cpu_seconds);
    std::thread::sleep(seconds(1));
    let used = first.cpu_seconds() - before[0];
    used / (used + second.cpu_seconds() - before[1])
}

#[track_caller]
fn assert_split(first: &Cgroup, second: &Cgroup, part: f64) {
    let claim = format!("{} gets {part:.2} of the CPU", first.path());
    assert_steady(&claim, part - 0.04..=part + 0.04, || part_of(first, second));
}

#[test]
fn two_processes_use_one_strict_limit_together() {
    let group = Cgroup::create("pair");
    let _agent = Agent::start(&rule("pair", "cpu.mode = 'strict'; cpu.request = 1.5"));
    let _loads = [1, 2].map(|_| group.spawn(Load::Spin { threads: 1 }));
    group.assert_uses(1.5);
}

#[test]
fn shares_split_a_busy_cpu_whatever_the_requests_and_either_takes_it_all_alone() {
    let [big, small] = ["big", "small"].map(Cgroup::create);
    let config = rule("big", "cpu.mode = 'shared'; cpu.request = 0.1; cpu.shares = 2048")
        + &rule("small", "cpu.mode = 'shared'; cpu.request = 1.5; cpu.shares = 1024");
    let _agent = Agent::start(&config);
    assert_eq!([big.read("cpu.weight"), small.read("cpu.weight")], ["200", "100"]);
    let mut first = big.spawn(busy());
    big.assert_uses(cpus() as f64);
    let _second = small.spawn(busy());
    assert_split(&big, &small, 2.0 / 3.0);
    first.kill();
    small.assert_uses(cpus() as f64);
}

#[test]
fn a_request_is_counted_once_whatever_its_weight() {
    let [executor, task] = ["executor", "executor/task"].map(Cgroup::create);
    let config = rule("executor", "cpu.request = 0.1; cpu.weight = 5000; memory.request = '64MiB'")
        + &rule("executor/task", "cpu.request = 0.1; cpu.shares = 512");
    let agent = Agent::start(&format!("host.cpu = 4\nhost.memory = '1GiB'\n{config}"));
    let metrics = agent.metrics();
    let cpu = ["capacity", "allocated", "free"].map(|figure| metrics.value(&format!("host_cpu_{figure}_cores"), &[]));
    assert_eq!(cpu, [4.0, 0.1, 3.9]);
    assert_eq!(metrics.value("host_memory_free_bytes", &[]), (960 * MIB) as f64);
    assert_eq!([executor.read("cpu.weight"), task.read("cpu.weight")], ["5000", "50"]);
}

#[test]
fn revocable_work_gets_leftovers_and_causes_no_recall() {
    run_first();
    let [batch, service] = ["batch", "service"].map(Cgroup::create);
    // A quota of exactly all CPUs still throttles at times, and idle work can then keep a CPU for 100 ms.
    let elastic = format!("cpu.request = 0.3; cpu.limit = {}", cpus() + 1);
    let config = rule("batch", "cpu.revocable = true; cpu.request = 1") + &rule("service", &elastic);
    let agent = Agent::start(&config);
    assert_eq!(agent.metrics().value("host_cpu_allocated_cores", &[]), 0.3);
    let _batch = batch.spawn(Load::Spin { threads: 2 * cpus() });
    batch.assert_uses(cpus() as f64);
    let _service = service.spawn(busy());
    let watch = service.watch();
    service.assert_uses(cpus() as f64);
    assert_split(&batch, &service, 0.0);
    assert!(watch.writes().is_empty(), "{:?}", watch.writes());
    assert_eq!(agent.metrics().value("cpu_quota_changes_total", &[("group", "service"), ("reason", "harm")]), 0.0);
}
