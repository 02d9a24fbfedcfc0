//! The elastic promise, over seeded random hosts and loads.

use std::time::Duration;

use cgflex_tests::cfs::{PERIOD, TICK};
use proptest::prelude::*;

use super::{History, Load, Scene, Workload, simulate};
use crate::model::{Tuning, testing::seeded};

pub fn any_cpus() -> impl Strategy<Value = f64> {
    prop_oneof![16 => 2..=8u32, 3 => 9..=32u32, 1 => 33..=128u32].prop_map(f64::from)
}

/// The default, or anything down to the most eager that is accepted.
fn any_tuning() -> impl Strategy<Value = Tuning> {
    let eager = (0.0..0.6f64, 1..50u64, 200..600u64).prop_map(|(tolerated_slowdown, wait, return_after)| Tuning {
        tolerated_slowdown,
        tolerated_wait: Duration::from_millis(wait),
        return_after: Duration::from_millis(return_after),
    });
    prop_oneof![Just(Tuning::default()), eager]
}

/// Specs of every kind that come and go at their own pace, and together want more than the host has.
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
        Workload { load, weight, credit, switches, demote: random.bool(), ..Workload::hog(threads, request, limit) }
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
        // One write's overrun cannot be avoided, and only a limit of a few ticks has no room for it.
        let overrun = workload.threads * TICK;
        let unavoidable = if overrun > (limit - request) * PERIOD { overrun } else { 0.0 };
        prop_assert!(
            history.peak_cores(1.0) <= 1.2001 * limit + unavoidable,
            "{} over 1 s: {}",
            history.peak_cores(1.0),
            context()
        );
        let unavoidable = if overrun > limit * PERIOD { overrun / 10.0 } else { 0.0 };
        prop_assert!(
            history.peak_cores(10.0) <= 1.03 * limit + unavoidable,
            "{} over 10 s: {}",
            history.peak_cores(10.0),
            context()
        );
        if let Some(credit) = workload.credit {
            let (used, allowed) = (history.at(seconds).used, request * seconds + credit);
            let unavoidable = if overrun > request * PERIOD { overrun } else { 0.0 };
            prop_assert!(used <= 1.05 * allowed + unavoidable, "used {used} of {allowed}: {}", context());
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
    #![proptest_config(seeded(50))]

    #[test]
    fn request_limit_and_credit_bound_every_load(cpus in any_cpus(), count in 2..24usize, tuning in any_tuning(), seed: u64) {
        let workloads = crowd(cpus, count, 16.0, seed);
        check_bounds(&workloads, &Scene { tuning, ..Scene::flat(cpus, &workloads) }.run(16.0, seed), 16.0)?;
    }

    #[test]
    fn no_rate_of_reloads_passes_the_hard_limit(
        cpus in any_cpus(),
        gap in 0.02..3.0f64,
        factor in prop_oneof![Just(0.97), 0.1..1.0f64],
        relax in prop_oneof![Just(1.0), 1.0..6.0f64],
        seed: u64,
    ) {
        let hog = Workload { reloads: Some((gap, factor)), ..Workload::hog(cpus, 0.15 * cpus, 0.15 * cpus * relax) };
        let history = simulate(cpus, &[hog], true, 25.0, seed).remove(0);
        prop_assert!(history.writes.len() >= 2, "the reloads should take effect: {:.2?}", history.writes);
        prop_assert!(history.peak_cores(10.0) <= 1.03 * 0.15 * cpus * relax, "{:.2?}", history.writes);
    }

    #[test]
    fn no_loan_returns_sooner_than_the_tuning_says(cpus in any_cpus(), return_after in 0.2..4.0f64, has_probe: bool, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let visits = (0..3).flat_map(|visit| [0.0, if has_probe { 0.5 } else { 2.0 }].map(|end| 4.0 + 10.0 * f64::from(visit) + end));
        let offset = return_after * random.f64();
        let victim = Workload::service(2.0 * cpus, 0.6 * cpus, visits.map(|at| at + offset).collect());
        let workloads = [Workload { weight: 300, ..Workload::hog(cpus, 0.1 * cpus, 0.9 * cpus) }, victim];
        let tuning = Tuning { return_after: Duration::from_secs_f64(return_after), ..Tuning::default() };
        let writes = Scene { tuning, has_probe, ..Scene::flat(cpus, &workloads) }.run(40.0, seed).remove(0).writes;
        let returns: Vec<_> = writes.windows(2).filter(|pair| pair[1].1 > pair[0].1).map(|pair| pair[1].0 - pair[0].0).collect();
        let after_cuts = writes.windows(3).filter(|it| it[1].1 < it[0].1 && it[2].1 > it[1].1).map(|it| it[2].0 - it[1].0);
        prop_assert!(!returns.is_empty() && after_cuts.chain(returns.first().copied()).all(|gap| gap >= return_after - 1e-6), "{writes:.2?}");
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
    fn a_harmful_loan_is_recalled_at_once_stays_calm_and_returns(cpus in any_cpus(), came in 4.0..5.0f64, seed: u64) {
        let left = came + 12.0;
        let workloads = [
            Workload { weight: 200, ..Workload::hog(4.0 * cpus, 0.1 * cpus, 0.9 * cpus) },
            Workload { phases: vec![(came, 0.6 * cpus)], ..Workload::service(2.0 * cpus, 0.01, vec![0.0, left]) },
        ];
        let [hog, victim] = &simulate(cpus, &workloads, true, left + 3.0, seed)[..] else { unreachable!() };
        prop_assert!(hog.writes.first().is_some_and(|(at, _)| (came..came + 0.2).contains(at)), "{:?}", hog.writes);
        prop_assert!(victim.cores(came + 2.0, left) > 0.54 * cpus, "the victim should keep up");
        prop_assert!(hog.cuts(came + 4.0, left) <= 2, "{:.2?}", hog.writes);
        prop_assert!(hog.cores(left + 1.7, left + 2.7) > 0.81 * cpus, "{:.2?}", hog.writes);
    }

    #[test]
    fn borrowers_that_harm_only_together_do_not_flap_and_return_when_the_victim_leaves(cpus in 6..=24u32, seed: u64) {
        let cpus = f64::from(cpus);
        let mut workloads = vec![Workload::hog((cpus / 6.0).ceil(), 0.002 * cpus, cpus); 8];
        workloads.push(Workload::service(cpus, 0.4 * cpus, vec![4.0, 28.0]));
        for hog in &simulate(cpus, &workloads, true, 31.0, seed)[..8] {
            prop_assert!(hog.cuts(8.0, 28.0) <= 4, "{:.2?}", hog.writes);
            prop_assert!(hog.writes.last().is_none_or(|(at, cores)| *at < 30.0 && *cores == cpus), "{:.2?}", hog.writes);
        }
    }

    #[test]
    fn borrowers_on_an_empty_host_keep_their_weights_and_recall_nobody(cpus in any_cpus(), weights: [u8; 3], demote: bool, seed: u64) {
        let workloads = weights.map(|weight| Workload { weight: 50 + u64::from(weight), demote, ..Workload::hog(cpus, 0.03 * cpus, cpus) });
        for (workload, history) in workloads.iter().zip(simulate(cpus, &workloads, true, 8.0, seed)) {
            // One may be found hungry a moment before the others.
            let has_own_weight = history.weights.last().is_none_or(|(at, weight)| *at < 1.0 && *weight == workload.weight);
            prop_assert!(history.writes.is_empty() && has_own_weight, "{:.2?} {:.2?}", history.writes, history.weights);
        }
    }

    #[test]
    fn what_a_victim_leaves_is_shared_by_weight(cpus in 8..=32u32, seed: u64) {
        let cpus = f64::from(cpus);
        let hog = |weight| Workload { weight, ..Workload::hog(cpus, 0.01 * cpus, cpus) };
        let victim = Workload::service(cpus, 0.4 * cpus, vec![4.0]);
        let histories = simulate(cpus, &[hog(100), hog(300), victim], true, 15.0, seed);
        let [light, heavy] = [0, 1].map(|index| histories[index].cores(11.0, 15.0) - 0.01 * cpus);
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
