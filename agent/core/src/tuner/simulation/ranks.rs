//! The hungry give way to services, on seeded random hosts, and no service is the worse for it.

use proptest::prelude::*;

use super::{History, Load, Parent, Scene, Workload, promise::any_cpus, sharing::spinning};
use crate::model::{LEAST_INTERVAL, testing::seeded};

const SURGE: f64 = 2.0;
const END: f64 = 12.0;

/// It needs an eighth of the host for 2 s, and then 0.6 of it.
fn surging(cpus: f64, work: f64) -> Workload {
    let calm = Workload::service(4.0 * cpus, cpus / 8.0, vec![0.0]);
    Workload { work, phases: vec![(SURGE, 0.6 * cpus)], ..calm }
}

fn elastic(workload: Workload, cpus: f64) -> Workload {
    workload.ruled(0.2 * cpus, 0.9 * cpus)
}

fn any_hog() -> impl Strategy<Value = Load> {
    prop_oneof![Just(Load::Spin), (0.005..0.1f64).prop_map(|burn| Load::Nap { burn, sleep: burn / 15.0 })]
}

/// The service is the first workload. It is held to the oracle, in which all branches but its own are idle-class.
fn check_as_if_alone(scene: &Scene, seed: u64) -> Result<Vec<History>, TestCaseError> {
    let (mut oracle, own) = (scene.clone(), scene.workloads[0].parent);
    oracle.workloads[1..].iter_mut().filter(|hog| hog.parent == own).for_each(|hog| hog.weight = 0);
    oracle.parents.iter_mut().skip(1).take(1).for_each(|parent| parent.weight = 0);
    let (all, oracle) = (scene.run(END, seed), oracle.run_without_agent(END, seed));
    let [tuned, best] = [&all[0], &oracle[0]].map(|service| service.latency(95.0, SURGE, END - 1.0));
    let changes: Vec<_> = all.iter().map(|history| (&history.writes, &history.weights)).collect();
    prop_assert!(tuned <= 1.3 * best, "{tuned:.4} s against {best:.4} s: {changes:.2?}");
    prop_assert!(all.iter().all(|history| history.writes.is_empty()), "no quota is needed: {changes:.2?}");
    let left_over = scene.cpus - all[0].cores(END - 3.0, END);
    let taken: f64 = all[1..].iter().map(|hog| hog.cores(END - 3.0, END)).sum();
    prop_assert!(taken > 0.85 * left_over, "{taken:.2} of {left_over:.2} cores: {changes:.2?}");
    Ok(all)
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn a_surge_of_any_length_runs_as_if_alone_whenever_the_hog_starts(
        cpus in any_cpus(),
        work in 0.002..0.02f64,
        load in any_hog(),
        start in 0.0..8.0f64,
        concur: bool,
        seed: u64,
    ) {
        let hog = Workload { load, ..spinning(2.0 * cpus, vec![start]) };
        let scene = Scene { concur, ..Scene::flat(cpus, &[surging(cpus, work), hog].map(|it| elastic(it, cpus))) };
        prop_assert!(check_as_if_alone(&scene, seed)?[0].weights.is_empty());
    }

    #[test]
    fn a_hog_in_another_slice_gives_way_by_its_parents_weight(cpus in any_cpus(), depth in 1..=2usize, seed: u64) {
        let under = |parent, workload| Workload { parent: Some(parent), ..elastic(workload, cpus) };
        let workloads = [under(0, surging(cpus, 0.005)), under(depth, spinning(2.0 * cpus, vec![0.0]))];
        let parents = vec![Parent::PLAIN, Parent::PLAIN, Parent { parent: Some(1), ..Parent::PLAIN }];
        check_as_if_alone(&Scene { parents, manage_parents: true, ..Scene::flat(cpus, &workloads) }, seed)?;
    }

    #[test]
    fn protection_needs_no_figure_and_no_rule_for_the_hogs(cpus in any_cpus(), start in 0.0..8.0f64, concur: bool, seed: u64) {
        let hog = |parent, start| Workload { parent: Some(parent), has_rule: false, ..spinning(2.0 * cpus, vec![start]) };
        let workloads = [Workload { parent: Some(0), protect: true, ..surging(cpus, 0.005) }, hog(0, 0.0), hog(1, start)];
        check_as_if_alone(&Scene { parents: vec![Parent::PLAIN; 2], concur, ..Scene::flat(cpus, &workloads) }, seed)?;
    }

    #[test]
    fn a_heavy_service_in_another_slice_does_not_undo_protection(cpus in any_cpus(), weight in 100..=10_000u64, seed: u64) {
        let hog = Workload { parent: Some(0), has_rule: false, ..spinning(2.0 * cpus, vec![0.0]) };
        let client = Workload { weight, ..Workload::service(cpus, 0.1 * cpus, vec![0.0]) };
        let workloads = [Workload { parent: Some(0), protect: true, ..surging(cpus, 0.005) }, hog, client];
        let (parents, all) = Scene { parents: vec![Parent::PLAIN], ..Scene::flat(cpus, &workloads) }.run_with_parents(8.0, seed);
        let weight = all[2].weights.last().map_or(weight, |(_, lowered)| *lowered);
        let is_lifted = parents[0].weights.last().is_some_and(|(_, lifted)| *lifted >= weight);
        let is_calm = parents[0].weights.iter().filter(|(at, _)| *at > 1.0).count() <= 2 + all[2].weights.len();
        prop_assert!(is_lifted && is_calm, "{:.2?}", parents[0].weights);
        prop_assert!(all[1].weights.iter().any(|(_, weight)| *weight == 0), "the hog is idle-class: {:.2?}", all[1].weights);
    }

    #[test]
    fn protected_work_leaves_others_their_requests_and_the_rest_a_twentieth(cpus in any_cpus(), has_request: bool, seed: u64) {
        let other = spinning(2.0 * cpus, vec![0.0]);
        let (other, owed) = if has_request { (elastic(other, cpus), 0.2) } else { (other, 0.05) };
        let workloads = [Workload { protect: true, ..spinning(2.0 * cpus, vec![2.0]) }, other];
        let [protected, other] = &Scene::flat(cpus, &workloads).run(END + 1.0, seed)[..] else { unreachable!() };
        prop_assert!(other.least_cores(0.0, 10.0) >= 0.95 * owed * cpus, "{} {:.2?}", other.least_cores(0.0, 10.0) / cpus, other.weights);
        prop_assert!(protected.cores(4.0, END) > (0.9 - owed) * cpus, "{:.2?}", other.weights);
    }

    #[test]
    fn a_service_that_runs_away_loses_its_rank(cpus in any_cpus(), from in 1.0..4.0f64, seed: u64) {
        // Two that grow alike in the same sample give the same readings, whichever of them has run away.
        prop_assume!((from - SURGE).abs() > LEAST_INTERVAL.as_secs_f64());
        let runaway = Workload { spins_from: Some(from), ..Workload::service(2.0 * cpus, cpus / 8.0, vec![0.0]) };
        let scene = Scene::flat(cpus, &[surging(cpus, 0.005), runaway].map(|it| elastic(it, cpus)));
        let [service, runaway] = &scene.run(16.0, seed)[..] else { unreachable!() };
        prop_assert!(runaway.weights.first().is_some_and(|(at, _)| (from..from + 6.0).contains(at)), "{:.2?}", runaway.weights);
        prop_assert!(service.weights.is_empty() && service.writes.is_empty(), "{:.2?} {:.2?}", service.weights, runaway.weights);
        prop_assert!(service.latency(95.0, 13.0, 15.0) < 0.05, "its backlog has drained: {:.2?}", runaway.weights);
    }

    #[test]
    fn no_service_is_slower_than_with_no_agent(cpus in any_cpus(), manage_parents: bool, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (services, hogs) = (random.usize(1..=3), random.usize(1..=3));
        let request = 0.8 * cpus / (services + hogs) as f64;
        let mut workload = |index| {
            let (start, parent) = (4.0 * random.f64(), random.choice([None, Some(0), Some(1)]).flatten());
            // Each stays within its request, so that nobody's request is at odds with its latency.
            let service = Workload::service(2.0 * cpus, request * (0.3 + 0.5 * random.f64()), vec![0.0]);
            let workload = if index < services { service } else { spinning(2.0 * cpus, vec![start]) };
            Workload { parent, demote: random.u8(..4) > 0, ..workload.ruled(request, cpus) }
        };
        let workloads: Vec<_> = (0..services + hogs).map(&mut workload).collect();
        let scene = Scene { parents: vec![Parent::PLAIN; 2], manage_parents, ..Scene::flat(cpus, &workloads) };
        let (tuned, untuned) = (scene.run(END, seed), scene.run_without_agent(END, seed));
        let changes: Vec<_> = tuned.iter().map(|history| (&history.writes, &history.weights)).collect();
        for index in 0..services {
            let [with, without] = [&tuned[index], &untuned[index]].map(|service| service.latency(95.0, 0.0, END - 1.0));
            prop_assert!(with <= 1.1 * without, "{with:.4} s against {without:.4} s for {index} in {scene}: {changes:.2?}");
        }
    }

    #[test]
    fn one_thread_gets_its_request_beside_many_where_threads_multiply_weights(cpus in 4..=16u32, start in 0.0..3.0f64, seed: u64) {
        let cpus = f64::from(cpus);
        let workloads = [spinning(1.0, vec![start]).ruled(1.0, 2.0), spinning(4.0 * cpus, vec![0.0]).ruled(cpus - 1.5, cpus)];
        let [one, many] = &Scene { concur: true, ..Scene::flat(cpus, &workloads) }.run(14.0, seed)[..] else { unreachable!() };
        let least = [one.least_cores(start, 2.0), one.least_cores(start, 10.0), many.least_cores(0.0, 2.0) / (cpus - 1.5)];
        prop_assert!(least[0] >= 0.9 && least[1] >= 0.95 && least[2] >= 0.9, "{least:.3?}: {:.2?} {:.2?}", many.weights, many.writes);
    }

    #[test]
    fn idle_cgroups_that_overcommit_the_host_change_nothing(cpus in any_cpus(), seed: u64) {
        let mut workloads = Vec::from([surging(cpus, 0.005), spinning(2.0 * cpus, vec![0.0])].map(|it| elastic(it, cpus)));
        workloads.extend(vec![spinning(1.0, Vec::new()).ruled(0.5 * cpus, cpus); 6]);
        check_as_if_alone(&Scene::flat(cpus, &workloads), seed)?;
    }
}

#[test]
fn a_scene_gets_the_same_decisions_at_ten_times_the_size() {
    let decisions = |cpus: f64| {
        let workloads = [surging(cpus, 0.005), spinning(2.0 * cpus, vec![0.0]), spinning(2.0 * cpus, vec![6.0])];
        let scene = Scene::flat(cpus, &workloads.map(|workload| workload.ruled(0.1 * cpus, 0.9 * cpus)));
        let last = |history: &History| (history.writes.len(), history.weights.last().map(|(_, weight)| *weight));
        scene.run(END, cgflex_tests::seed()).iter().map(last).collect::<Vec<_>>()
    };
    assert_eq!([8.0, 80.0].map(decisions), [[(0, None), (0, Some(0)), (0, Some(0))]; 2]);
}
