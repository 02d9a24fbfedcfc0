//! Checks that the simulation gives the tuner what the engine would.

use cgflex_tests::seed;

use super::*;
use crate::model::UNTRACKED;

/// A service that surges under one parent, and a hog under another.
fn slices() -> Scene {
    let service = Workload { parent: Some(0), phases: vec![(4.0, 5.0)], ..Workload::service(32.0, 1.0, vec![0.0]) };
    let hog = Workload { parent: Some(1), load: Load::Spin, ..Workload::service(16.0, 0.0, vec![0.0]) };
    Scene { parents: vec![Parent::PLAIN; 2], ..Scene::flat(8.0, &[service, hog]) }
}

#[test]
fn a_scene_that_is_only_observed_runs_exactly_as_with_no_agent() {
    let [observed, alone] = [slices().run(6.0, seed()), slices().run_without_agent(6.0, seed())];
    assert_eq!(observed[0].latency(99.0, 0.0, 6.0), alone[0].latency(99.0, 0.0, 6.0));
    assert_eq!(observed[1].cores(0.0, 6.0), alone[1].cores(0.0, 6.0));
}

#[test]
fn parents_get_weights_only_with_protect_or_manage_parents_and_the_arrivals_stay_the_same() {
    for (protect, manage_parents) in [(false, false), (true, false), (false, true)] {
        let mut scene = Scene { manage_parents, ..slices() };
        if protect {
            (scene.workloads[0].protect, scene.workloads[1].has_rule) = (true, false);
        } else {
            scene.workloads = scene.workloads.into_iter().map(|workload| workload.ruled(1.5, 7.0)).collect();
        }
        let ((parents, tuned), alone) = (scene.run_with_parents(8.0, seed()), scene.run_without_agent(8.0, seed()));
        assert_eq!(parents.iter().any(|parent| !parent.weights.is_empty()), protect || manage_parents);
        assert!(tuned[0].requests.arrivals().eq(alone[0].requests.arrivals()));
    }
}

#[test]
fn tasks_with_no_rule_count_for_the_nearest_tracked_parent_or_else_as_untracked() {
    let unruled =
        |parent| Workload { parent, has_rule: false, load: Load::Spin, ..Workload::service(1.0, 0.0, vec![0.0]) };
    let workloads = [Workload { parent: Some(0), ..Workload::hog(2.0, 1.0, 3.0) }, unruled(Some(0)), unruled(None)];
    let scene = Scene { parents: vec![Parent::PLAIN], manage_parents: true, ..Scene::flat(8.0, &workloads) };
    let cgroups = Cgroups::of(&scene);
    let mut host = scene.host(&cgroups, &[None; 4], seed());
    host.run_until(1.0, NEVER);
    let sample = Sampler::new(&scene, &host).sample(&mut host, &cgroups);
    let cores = |id| [sample.usage[&id].own, sample.usage[&id].total].map(f64::round);
    assert_eq!((sample.usage.len(), cores(1), cores(2)), (3, [1.0, 3.0], [2.0, 2.0]));
    let untracked = sample.usage[&UNTRACKED];
    assert!(untracked.own.round() == 1.0 && untracked.sleeps > 100, "the kernel's threads count too: {untracked:?}");
}
