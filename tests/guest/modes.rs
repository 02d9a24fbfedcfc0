//! Each CPU mode, by what spinning threads get to use.

use cgflex_tests::*;

fn assert_mode_gives(keys: &str, cores: f64) {
    let group = Cgroup::create_bare("modes/spinner");
    let _agent = Agent::start(&rule("modes/spinner", &format!("cpu.request = 0.4; {keys}")));
    let _load = group.spawn(Load::Spin { threads: cpus() });
    group.assert_uses(cores);
}

#[test]
fn strict_holds_a_group_to_its_request() {
    assert_mode_gives("cpu.mode = 'strict'", 0.4);
}

#[test]
fn relaxed_gives_the_request_times_the_factor() {
    assert_mode_gives("cpu.mode = 'relaxed'; cpu.relax = 1.5", 0.6);
}

#[test]
fn elastic_gives_the_hard_limit_on_an_idle_guest() {
    assert_mode_gives("cpu.mode = 'elastic'; cpu.limit = 1.2", 1.2);
}

#[test]
fn shared_lifts_a_quota_and_gives_the_whole_guest() {
    let group = Cgroup::create("shared");
    group.set_quota(0.4);
    let _agent = Agent::start(&rule("shared", "cpu.mode = 'shared'; cpu.request = 0.4"));
    assert_eq!(group.read("cpu.weight"), "40");
    let _load = group.spawn(Load::Spin { threads: 2 * cpus() });
    group.assert_uses(cpus() as f64);
}

#[test]
fn weight_burst_and_period_reach_the_kernel() {
    let group = Cgroup::at("knobs");
    let keys = "create = true; cpu.limit = 0.29; cpu.shares = 2048; cpu.period = '200ms'; cpu.burst = '20ms'";
    let _agent = Agent::start(&rule("knobs", keys));
    assert_eq!(group.read("cpu.max"), "58000 200000");
    assert_eq!(group.read("cpu.weight"), "200");
    assert_eq!(group.read("cpu.max.burst"), "20000");
}
