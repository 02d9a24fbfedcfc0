//! The elastic promise, over seeded random hosts and loads.

use std::time::Duration;

use proptest::prelude::*;

use super::{History, Load, Workload, simulate, simulate_tuned};
use crate::{control::Tuning, testing::seeded};

fn any_cpus() -> impl Strategy<Value = f64> {
    prop_oneof![2..=8u32, 2..=128u32].prop_map(f64::from)
}

/// Groups of every kind that come and go at their own pace, and together want more than the host has.
fn crowd(cpus: f64, count: usize, seconds: f64, seed: u64) -> Vec<Workload> {
    let mut random = fastrand::Rng::with_seed(seed);
    let share = cpus / count as f64;
    let workload = |index| {
        let pace = [0.2, 0.5, 4.0][random.usize(..3)];
        let switches = std::iter::successors(Some(random.f64()), |at| Some(at + pace * (1.0 + 1.5 * random.f64())));
        let switches = switches.take_while(|at| *at < seconds).collect();
        let threads = (share * 8.0 * random.f64()).ceil().max(2.0);
        if index % 3 == 1 {
            return Workload::service(threads, share * (0.5 + 1.5 * random.f64()), switches);
        }
        let request = ((share * random.f64()).max(0.01) * 100.0).round() / 100.0;
        let limit = request * [1.1, 2.0, 6.0, 30.0][random.usize(..4)];
        let (weight, credit) = (random.u64(1..=400), random.bool().then(|| limit * 3.0 * random.f64()));
        let load = if random.bool() { Load::Spin } else { Load::Service(limit * random.f64() + 0.01) };
        Workload { load, weight, credit, switches, ..Workload::hog(threads, request, limit) }
    };
    (0..count).map(workload).collect()
}

fn check_bounds(workloads: &[Workload], histories: &[History], seconds: f64) -> Result<(), TestCaseError> {
    for (workload, history) in workloads.iter().zip(histories) {
        let (Some(request), Some(limit)) = (workload.request, workload.limit) else { continue };
        let context = || format!("{workload:?} with writes {:.2?}", history.writes);
        prop_assert!(
            history.writes.iter().all(|(_, cores)| (request - 1e-4..=limit + 1e-4).contains(cores)),
            "{}",
            context()
        );
        prop_assert!(history.peak_cores(1.0) <= 1.2001 * limit, "{} over 1 s: {}", history.peak_cores(1.0), context());
        prop_assert!(history.peak_cores(10.0) <= 1.03 * limit, "{} over 10 s: {}", history.peak_cores(10.0), context());
        if let Some(credit) = workload.credit {
            let (used, allowed) = (history.at(seconds).used, request * seconds + credit);
            prop_assert!(used <= 1.05 * allowed, "used {used} of {allowed}: {}", context());
        }
    }
    Ok(())
}

#[test]
fn the_bounds_hold_for_a_thousand_groups_on_128_cpus() {
    let workloads = crowd(128.0, 1000, 11.0, 1);
    let histories = simulate(128.0, &workloads, true, 11.0, 1);
    assert!(histories.iter().any(|history| history.writes.len() > 1), "the load should call for tuning");
    check_bounds(&workloads, &histories, 11.0).unwrap();
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn request_limit_and_credit_bound_every_load(cpus in any_cpus(), count in 2..24usize, return_after in 200..600u64, seed: u64) {
        let tuning = Tuning { return_after: Duration::from_millis(return_after), ..Tuning::default() };
        let workloads = crowd(cpus, count, 16.0, seed);
        check_bounds(&workloads, &simulate_tuned(tuning, cpus, &workloads, true, 16.0, seed), 16.0)?;
    }

    #[test]
    fn bursts_on_a_host_with_room_are_never_throttled_and_cause_no_writes(cpus in any_cpus(), seed: u64) {
        let half = (cpus / 2.0).floor();
        let workloads = [
            Workload { switches: vec![1.0, 1.3, 2.0, 5.0], ..Workload::hog(half, 0.1, half + 0.1) },
            Workload::service(half, half * 0.7, vec![0.0]),
        ];
        let bursty = &simulate(cpus, &workloads, true, 6.0, seed)[0];
        prop_assert_eq!((bursty.at(6.0).throttled, &bursty.writes[..]), (0.0, &[][..]));
    }

    #[test]
    fn a_harmful_loan_is_recalled_at_once_stays_calm_and_returns(cpus in any_cpus(), came in 1.0..2.0f64, seed: u64) {
        let left = came + 12.0;
        let workloads = [
            Workload { weight: 200, ..Workload::hog(4.0 * cpus, 0.1 * cpus, 0.9 * cpus) },
            Workload::service(2.0 * cpus, 0.6 * cpus, vec![came, left]),
        ];
        let [hog, victim] = &simulate(cpus, &workloads, true, left + 3.0, seed)[..] else { unreachable!() };
        prop_assert!(hog.writes.first().is_some_and(|(at, _)| (came..came + 0.2).contains(at)), "{:?}", hog.writes);
        prop_assert!(victim.cores(came + 2.0, left) > 0.54 * cpus, "the victim should keep up");
        prop_assert!(hog.writes.iter().filter(|(at, _)| (came + 4.0..left).contains(at)).count() <= 2, "{:.2?}", hog.writes);
        prop_assert!(hog.cores(left + 1.7, left + 2.7) > 0.81 * cpus, "{:.2?}", hog.writes);
    }

    #[test]
    fn borrowers_that_harm_only_together_do_not_flap_and_return_when_the_victim_leaves(cpus in 16..=128u32, seed: u64) {
        let cpus = f64::from(cpus);
        let mut workloads = vec![Workload::hog((cpus / 6.0).ceil(), 0.002 * cpus, cpus); 8];
        workloads.push(Workload { load: Load::Spin, ..Workload::service(0.4 * cpus, 0.0, vec![1.0, 25.0]) });
        for hog in &simulate(cpus, &workloads, true, 28.0, seed)[..8] {
            prop_assert!(hog.writes.iter().filter(|(at, _)| (5.0..25.0).contains(at)).count() <= 4, "{:.2?}", hog.writes);
            prop_assert!(hog.cores(27.0, 28.0) > 0.12 * cpus, "{:.2?}", hog.writes);
        }
    }

    #[test]
    fn borrowers_share_an_empty_host_by_weight_and_recall_nobody(cpus in any_cpus(), weights: [u8; 3], seed: u64) {
        let workloads = weights.map(|weight| Workload { weight: 50 + u64::from(weight), ..Workload::hog(cpus, 0.03 * cpus, cpus) });
        let total: u64 = workloads.iter().map(|workload| workload.weight).sum();
        for (workload, history) in workloads.iter().zip(simulate(cpus, &workloads, true, 5.0, seed)) {
            let fair = cpus * workload.weight as f64 / total as f64;
            prop_assert!((history.cores(3.0, 5.0) / fair - 1.0).abs() < 0.05, "{:.2?}", history.writes);
        }
    }

    #[test]
    fn what_a_victim_leaves_is_shared_by_weight(cpus in 8..=128u32, seed: u64) {
        let cpus = f64::from(cpus);
        let hog = |weight| Workload { weight, ..Workload::hog(cpus, 0.01 * cpus, cpus) };
        let victim = Workload { load: Load::Spin, ..Workload::service(0.6 * cpus, 0.0, vec![1.0]) };
        let histories = simulate(cpus, &[hog(100), hog(300), victim], true, 12.0, seed);
        let [light, heavy] = [0, 1].map(|index| histories[index].cores(8.0, 12.0) - 0.01 * cpus);
        prop_assert!(light > 0.0 && (2.0..4.5).contains(&(heavy / light)), "{light:.2} and {heavy:.2} cores");
    }

    #[test]
    fn a_runaway_gets_its_credit_and_settles_at_its_request(cpus in any_cpus(), credit in 0.5..3.0f64, has_probe: bool, seed: u64) {
        let (request, credit) = (0.15 * cpus, credit * cpus);
        let workloads = [Workload { credit: Some(credit), ..Workload::hog(cpus, request, 0.9 * cpus) }];
        let histories = simulate(cpus, &workloads, has_probe, 12.0, seed);
        check_bounds(&workloads, &histories, 12.0)?;
        prop_assert!(histories[0].at(12.0).used > 0.9 * (request * 12.0 + credit));
        prop_assert!(histories[0].cores(8.0, 12.0) < 1.03 * request);
    }

    #[test]
    fn without_the_probe_a_busy_neighbour_still_ends_the_loan(cpus in any_cpus(), seed: u64) {
        let workloads = [Workload::hog(cpus, 0.1 * cpus, 0.9 * cpus), Workload::service(2.0 * cpus, 0.6 * cpus, vec![3.0, 8.0])];
        let hog = &simulate(cpus, &workloads, false, 12.0, seed)[0];
        let [before, during, after] = [2.0, 6.0, 11.0].map(|at| hog.cores(at, at + 1.0) / cpus);
        prop_assert!(before > 0.8 && during < 0.15 && after > 0.8, "{before:.2}, {during:.2}, {after:.2}");
    }
}
