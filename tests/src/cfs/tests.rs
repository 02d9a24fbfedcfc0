use super::*;
use crate::seed;

const UNLIMITED: f64 = f64::INFINITY;
const NEVER: f64 = f64::INFINITY;

/// Each group's slot is its index plus 1.
fn host(cpus: usize, mut groups: Vec<Group>) -> Host {
    groups.iter_mut().zip(1..).for_each(|(group, slot)| group.slot = slot);
    Host::new(Machine { cpus, concur: false, kernel_threads: 1 }, groups, seed())
}

fn after(seconds: f64, cpus: usize, groups: Vec<Group>) -> Host {
    let mut host = host(cpus, groups);
    host.run_until(seconds, NEVER);
    host
}

fn plain(weight: u64, demand: Demand) -> Group {
    Group::new(weight, UNLIMITED, None, demand)
}

fn service(threads: usize, cores: f64) -> Demand {
    Demand { load: Load::Service(cores), work: 0.005, ..Demand::spin(threads) }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} should be near {expected}");
}

/// A light group can get more, since it gains part of a tick when it moves.
#[test]
fn no_busy_group_falls_short_of_its_share_on_any_host() {
    for cpus in [2, 8, 128] {
        let setups = [(50, cpus), (130, 3 * cpus / 2), (300, 4 * cpus)];
        let host = after(2.0, cpus, setups.map(|(weight, threads)| plain(weight, Demand::spin(threads))).into());
        for (group, (weight, _)) in setups.into_iter().enumerate() {
            let (used, share) = (host.totals(group).used, 2.0 * cpus as f64 * weight as f64 / 480.0);
            assert!(used >= 0.95 * share, "{used} of {share} on {cpus} CPUs");
        }
    }
}

#[test]
fn a_wait_is_put_down_to_the_quota_that_caused_it() {
    let child = |quota| Group::new(100, quota, Some(0), Demand::spin(1));
    let host = after(10.0, 4, vec![Group::new(100, 0.6, None, Demand::default()), child(0.1), child(UNLIMITED)]);
    let [parent, limited, free] = [0, 1, 2].map(|group| host.totals(group));
    assert_near(parent.used, 6.0, 0.02);
    assert_near(limited.used, 1.0, 0.02);
    assert_near(limited.throttled + limited.squeezed, 9.0, 0.02);
    assert_near(free.squeezed, 5.0, 0.03);
    // The parent stops it for half of each period, and the last wait has not ended.
    assert!(limited.throttled > 4.0 - PERIOD && free.throttled == 0.0 && free.waited < 0.05, "{limited:?} {free:?}");
}

#[test]
fn the_idle_class_protects_better_than_a_low_weight_and_arrivals_do_not_depend_on_it() {
    let [idle, low, equal] =
        [0, 1, 100].map(|weight| after(4.0, 8, vec![plain(100, service(16, 4.5)), plain(weight, Demand::spin(16))]));
    let median = |host: &Host| host.groups[0].requests().latency(50.0, 0.0, 4.0, 4.0);
    assert_near(median(&idle), 0.005, 0.02);
    assert!(median(&idle) < median(&low) && 2.0 * median(&low) < median(&equal));
    assert_near(idle.totals(0).used + idle.totals(1).used, 32.0, 0.01);
    assert!(idle.groups[0].requests().arrivals().eq(equal.groups[0].requests().arrivals()));
}

#[test]
fn a_service_follows_its_phases_and_then_spins() {
    let demand = Demand { phases: vec![(10.0, 3.0)], spins_from: Some(20.0), ..service(6, 1.0) };
    let host = after(21.01, 8, vec![plain(100, demand)]);
    let at = |time: f64| host.groups[0].log[(time / LOG_GAP).round() as usize];
    for (from, to, cores) in [(0.0, 10.0, 1.0), (10.0, 20.0, 3.0), (20.0, 21.0, 6.0)] {
        assert_near((at(to).used - at(from).used) / (to - from), cores, 0.1);
    }
    assert_near(at(20.0).rested, at(20.0).used, 0.02);
    assert_eq!(at(21.0).rested, at(20.0).rested);
}

#[test]
fn a_short_nap_earns_little_rest() {
    let totals =
        after(10.0, 4, vec![plain(100, Demand { load: Load::Nap { burn: 0.02, sleep: 0.001 }, ..Demand::spin(2) })])
            .totals(0);
    assert_near(totals.rested / totals.used, 0.2, 0.05);
    assert_near(totals.sleeps as f64, 20.0 / 0.021, 0.02);
}

#[test]
fn the_waits_of_the_idle_class_and_of_the_kernel_are_waived() {
    let mut host =
        after(2.0, 4, vec![plain(0, Demand::spin(8)), plain(100, Demand::spin(8)), plain(100, Demand::spin(8))]);
    let delays = host.probe.take_delays();
    assert!(delays.iter().all(|(victim, ..)| [2, 3].contains(victim)), "{delays:?}");
    assert!(host.totals(3).waited > 0.0 && host.totals(0).behind_others > 0.0);
    let blamed: f64 = delays.iter().filter(|(victim, ..)| *victim == 2).map(|(.., seconds)| seconds).sum();
    assert_near(blamed, host.totals(1).behind_others, 1e-6);
    assert_near(host.totals(1).waited + host.totals(1).used, 16.0, 0.02);
}

#[test]
fn the_alarm_rings_only_for_a_protected_victim_behind_a_loan() {
    for (protected, on_loan) in [(true, true), (true, false), (false, true)] {
        let late = Demand { switches: vec![1.0], ..Demand::spin(4) };
        let mut host = host(4, vec![plain(100, late), plain(100, Demand::spin(4))]);
        (host.probe.roles[1].protected, host.probe.roles[2].on_loan) = (protected, on_loan);
        host.run_until(2.0, 0.0);
        let expected = if protected && on_loan { 1.0..1.05 } else { 2.0..2.01 };
        assert!(expected.contains(&host.now), "{}", host.now);
    }
}
