//! Sharing a host: priority, demotion and the delivery of requests, on seeded random hosts.

use cgflex_tests::cfs::PERIOD;
use proptest::prelude::*;

use super::{Load, Parent, Scene, Workload, promise::any_cpus};
use crate::model::testing::seeded;

const BURST: [f64; 2] = [5.0, 7.0];

pub fn spinning(threads: f64, switches: Vec<f64>) -> Workload {
    Workload { load: Load::Spin, ..Workload::service(threads, 0.0, switches) }
}

/// A bursty service, a steady one and a hog, with the weights that their requests give.
fn shared_host(cpus: f64) -> Scene {
    let phases = vec![(BURST[0], 0.5 * cpus), (BURST[1], 0.0)];
    let bursty =
        Workload { phases, ..Workload::service(4.0 * cpus, 0.05 * cpus, vec![0.0]) }.ruled(0.15 * cpus, 0.9 * cpus);
    let steady = Workload::service(2.0 * cpus, 0.25 * cpus, vec![0.0]).ruled(0.35 * cpus, 0.7 * cpus);
    Scene::flat(cpus, &[bursty, steady, spinning(4.0 * cpus, vec![0.0]).ruled(0.15 * cpus, 0.9 * cpus)])
}

/// A random tree with random weights, and cgroups whose requests fit the host. All are elastic or strict.
fn random_tree(cpus: f64, seed: u64, seconds: f64, only_spin: bool) -> Scene {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut scene = Scene::flat(cpus, &[]);
    for index in 0..random.usize(..5) {
        let parent = random.choice(0..index).filter(|_| random.bool());
        scene.parents.push(Parent { parent, weight: [50, 100, 100, 300][random.usize(..4)], quota: None });
    }
    let shares: Vec<f64> = (0..random.usize(2..7)).map(|_| 0.2 + random.f64()).collect();
    let unit = (0.5 + 0.4 * random.f64()) * cpus / shares.iter().sum::<f64>();
    for share in shares {
        let request = (share * unit * 100.0).round() / 100.0;
        let limit = (request * [1.0, 2.0, 6.0, 30.0][random.usize(..4)]).min(cpus);
        let (threads, start) = ((cpus * (1.0 + 3.0 * random.f64())).ceil(), 6.0 * random.f64());
        let workload = if only_spin || random.bool() {
            spinning(threads, vec![start])
        } else {
            let pace = [0.3, 1.0, 3.0][random.usize(..3)];
            let switches = std::iter::successors(Some(start), |at| Some(at + pace * (0.5 + random.f64())));
            let switches = switches.take_while(|at| *at < seconds).collect();
            Workload::service(threads, request * [0.8, 1.5, 3.0][random.usize(..3)], switches)
        };
        let ruled = workload.ruled(request, limit);
        scene.workloads.push(Workload {
            parent: random.choice(0..scene.parents.len()).filter(|_| random.u8(..4) > 0),
            weight: if random.bool() { ruled.weight } else { 100 },
            demote: random.u8(..4) > 0,
            priority: [0, 0, 0, -5, 5][random.usize(..5)],
            ..ruled
        });
    }
    scene
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn a_burst_beside_a_hog_is_served_and_the_hog_keeps_its_request_and_the_idle_time(cpus in any_cpus(), seed: u64) {
        let [bursty, steady, hog] = &shared_host(cpus).run(12.0, seed)[..] else { unreachable!() };
        prop_assert!(bursty.writes.is_empty() && steady.writes.is_empty(), "{:.2?}", bursty.writes);
        // Weights alone would give it 0.375 of the host, and a backlog of 0.25 s on every CPU.
        prop_assert!(bursty.worst_backlog < 0.08 * cpus, "{}", bursty.worst_backlog);
        prop_assert!(hog.weights.first().is_some_and(|(at, _)| *at < BURST[0]), "it is demoted before any harm");
        prop_assert!(hog.least_cores(0.0, 2.0) >= 0.9 * 0.15 * cpus, "{:?}", hog.weights);
        let left_over = cpus - bursty.cores(0.0, 12.0) - steady.cores(0.0, 12.0);
        prop_assert!(hog.cores(0.0, 12.0) > 0.9 * left_over, "{:.2?}", hog.writes);
    }

    #[test]
    fn where_only_a_quota_can_act_the_hog_gives_way_and_borrows_again(cpus in any_cpus(), has_parents: bool, seed: u64) {
        let mut scene = shared_host(cpus);
        scene.parents = vec![Parent::PLAIN; if has_parents { 3 } else { 0 }];
        for (index, workload) in scene.workloads.iter_mut().enumerate() {
            (workload.weight, workload.demote, workload.parent) = (100, has_parents, has_parents.then_some(index));
        }
        let [bursty, _, hog] = &scene.run(12.0, seed)[..] else { unreachable!() };
        // Equal weights alone would leave a backlog of 0.25 s on every CPU.
        prop_assert!(bursty.worst_backlog < 0.16 * cpus, "{} {:.2?}", bursty.worst_backlog, bursty.writes);
        let at_request = hog.writes.iter().find(|(_, cores)| *cores < 0.151 * cpus).map_or(f64::INFINITY, |(at, _)| *at);
        prop_assert!(bursty.writes.iter().all(|(at, _)| *at > at_request), "{:.2?} {:.2?}", bursty.writes, hog.writes);
        prop_assert!(hog.weights.is_empty() && hog.cores(10.0, 12.0) > 0.25 * cpus, "{:.2?}", hog.writes);
    }

    #[test]
    fn a_hog_with_no_rule_shares_by_weight_with_a_hungry_borrower(cpus in any_cpus(), start in 0.0..3.0f64, seed: u64) {
        let unnamed = Workload { has_rule: false, ..spinning(4.0 * cpus, vec![start]) };
        let borrower = Workload { weight: 100, ..spinning(4.0 * cpus, vec![0.0]).ruled(0.1 * cpus, cpus) };
        let idle_service = Workload::service(1.0, 0.1, Vec::new());
        let borrower = Scene::flat(cpus, &[borrower, unnamed, idle_service]).run(12.0, seed).remove(0);
        prop_assert!((0.45..0.55).contains(&(borrower.cores(6.0, 12.0) / cpus)), "{:?}", borrower.weights);
    }

    #[test]
    fn a_hog_whose_weight_can_go_no_lower_gains_nothing_while_a_service_rests(cpus in any_cpus(), has_loan: bool, seed: u64) {
        let large = Workload { weight: 20, ..spinning(4.0 * cpus, vec![0.0]).ruled(0.25 * cpus, cpus) };
        let tiny = spinning(4.0 * cpus, vec![1.0]).ruled(0.01, cpus);
        let tiny = Workload { request: tiny.request.filter(|_| has_loan), ..tiny };
        let large = Scene::flat(cpus, &[large, tiny, Workload::service(1.0, 0.1, Vec::new())]).run(6.0, seed).remove(0);
        prop_assert!(large.cores(3.0, 6.0) > 0.9 * cpus, "{:?}", large.weights);
    }

    #[test]
    fn priority_ranks_before_habit_and_takes_nobodys_request(cpus in any_cpus(), demote: bool, seed: u64) {
        let group = |priority, start| Workload { priority, demote, ..spinning(4.0 * cpus, vec![start]).ruled(0.2 * cpus, cpus) };
        let [high, low] = &Scene::flat(cpus, &[group(1, 0.0), group(0, 6.0)]).run(10.0, seed)[..] else { unreachable!() };
        prop_assert!(high.writes.is_empty() && high.weights.is_empty(), "the one that has borrowed for longer is left alone");
        prop_assert!(high.cores(7.0, 8.0) > 0.65 * cpus, "{:.2?} {:?}", low.writes, low.weights);
        prop_assert!(low.least_cores(6.0, 2.0) >= 0.9 * 0.2 * cpus, "{:?}", low.weights);
    }

    #[test]
    fn the_lower_priority_is_recalled_first_for_a_third_party(cpus in any_cpus(), seed: u64) {
        let hog = |priority| Workload { priority, ..Workload::hog(4.0 * cpus, 0.05 * cpus, 0.45 * cpus) };
        let victim = Workload { weight: 30, priority: 2, ..Workload::service(cpus, 0.3 * cpus, vec![11.0]) };
        let [low, high, _] = &Scene::flat(cpus, &[hog(-1), hog(1), victim]).run(14.0, seed)[..] else { unreachable!() };
        let at_request = low.writes.iter().find(|(_, cores)| *cores < 0.056 * cpus).map_or(f64::INFINITY, |(at, _)| *at);
        prop_assert!(!low.writes.is_empty() && high.writes.iter().all(|(at, _)| *at > at_request), "{:.2?} {:.2?}", low.writes, high.writes);
    }

    #[test]
    fn a_sibling_that_drains_a_parents_quota_is_recalled(cpus in any_cpus(), seed: u64) {
        let under = |workload| Workload { parent: Some(0), ..workload };
        let victim = Workload { request: Some(0.25 * cpus), phases: vec![(4.0, 0.2 * cpus)], ..Workload::service(cpus, 0.01, vec![0.0]) };
        let mut scene = Scene::flat(cpus, &[under(spinning(cpus, vec![0.0]).ruled(0.05 * cpus, cpus)), under(victim)]);
        scene.parents = vec![Parent { quota: Some(0.4 * cpus), ..Parent::PLAIN }];
        let [hog, victim] = &scene.run(12.0, seed)[..] else { unreachable!() };
        prop_assert!(hog.writes.first().is_some_and(|(at, _)| *at < 4.5), "{:.2?}", hog.writes);
        let untuned = scene.run_without_agent(12.0, seed).remove(1);
        let [with, without] = [victim, &untuned].map(|victim| victim.at(12.0).squeezed - victim.at(8.0).squeezed);
        prop_assert!(with < without / 3.0, "{with:.2} s against {without:.2} s: {:.2?}", hog.writes);
    }

    #[test]
    fn every_request_is_delivered_in_any_tree(cpus in any_cpus(), seed: u64) {
        let scene = random_tree(cpus, seed, 20.0, true);
        let histories = scene.run(20.0, seed);
        for ((workload, history), outlook) in scene.workloads.iter().zip(&histories).zip(scene.outlooks()) {
            prop_assert_eq!(outlook.cap, None, "with every loan recalled the requests fit");
            let share = |span| history.least_cores(workload.switches[0], span) / workload.request.unwrap();
            let writes: Vec<_> = histories.iter().map(|history| (&history.writes, &history.weights)).collect();
            // A quota at the request is spent in lumps, one in each period, and a span can just miss one.
            let quotas = history.writes.iter().map(|(_, cores)| *cores).chain(workload.limit);
            let lump = if quotas.fold(f64::MAX, f64::min) < 1.01 * workload.request.unwrap() { PERIOD / 2.0 } else { 0.0 };
            // Where only recalls deliver a request, each start costs some of it.
            let starts = || scene.workloads.iter().map(|it| it.switches[0]).filter(|at| *at >= workload.switches[0]);
            let has_close_starts = starts().any(|first| starts().any(|next| first < next && next < first + 2.0));
            let is_outweighed = outlook.assured < workload.request;
            let lost_to_starts = if is_outweighed { 0.02 * starts().count() as f64 } else { 0.0 };
            let promised = if is_outweighed && has_close_starts { 0.8 } else { 0.9 };
            prop_assert!(share(2.0) >= promised - lump && share(10.0) >= 1.0 - lost_to_starts.max(0.05), "{:.3} and {:.3} for {:?} in {scene}: {writes:.2?}", share(2.0), share(10.0), workload.request);
        }
    }

    #[test]
    fn no_mix_leaves_a_service_worse_off_than_a_strict_limit(cpus in any_cpus(), seed: u64) {
        let scene = random_tree(cpus, seed, 14.0, false);
        let is_elastic_service = |workload: &Workload| matches!(workload.load, Load::Service(_)) && workload.limit > workload.request;
        let Some(index) = scene.workloads.iter().position(is_elastic_service) else { return Err(TestCaseError::reject("no service")) };
        let (mut strict, request) = (scene.clone(), scene.workloads[index].request.unwrap());
        strict.workloads[index].limit = Some(request);
        let [all, with_strict] = [&scene, &strict].map(|scene| scene.run(14.0, seed));
        let (elastic, strict) = (&all[index], &with_strict[index]);
        let writes = || all.iter().map(|history| (&history.writes, &history.weights)).collect::<Vec<_>>();
        // The promise lets a request come 0.2 s late.
        let lag = elastic.totals.iter().zip(&strict.totals).map(|(elastic, strict)| strict.used - elastic.used).fold(0.0, f64::max);
        prop_assert!(lag <= 0.2 * request, "{:.2} s behind for {index} in {scene}: {:.2?}", lag / request, writes());
    }
}
