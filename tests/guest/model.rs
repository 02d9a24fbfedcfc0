//! Holds the simulation's model of CFS against the kernel.

use std::{thread::sleep, time::Instant};

use cgflex_tests::{cfs, *};

const MODELLED_SECONDS: f64 = 20.0;
const MEASURED_SECONDS: f64 = 3.0;

/// Weight or 0 for the idle class, quota in cores, and spinning threads.
type Setup = (u64, f64, usize);

fn like_this_host(groups: Vec<cfs::Group>) -> cfs::Host {
    cfs::Host::new(cfs::Machine { cpus: cpus(), concur: kernel_version() >= (7, 3), kernel_threads: 1 }, groups, seed())
}

fn spinning(&(weight, quota, threads): &Setup) -> cfs::Group {
    cfs::Group::new(weight, quota, None, cfs::Demand::spin(threads))
}

/// Cores used by the first group, whose quota is written again every `gap` seconds.
fn modelled(setups: &[Setup], gap: f64) -> f64 {
    let mut host = like_this_host(setups.iter().map(spinning).collect());
    while host.now < MODELLED_SECONDS {
        host.run_until(MODELLED_SECONDS.min(host.now + gap), f64::INFINITY);
        host.write_quota(0, setups[0].1);
    }
    host.totals(0).used / host.now
}

fn assert_kernel_agrees(setups: &[Setup], gap: f64) {
    let groups: Vec<_> = (0..setups.len()).map(|index| Cgroup::create(&format!("model-{index}"))).collect();
    let start = |(group, (weight, quota, threads)): (&Cgroup, &Setup)| {
        if *weight == 0 {
            group.write("cpu.idle", 1)
        } else {
            group.write("cpu.weight", weight)
        }
        group.set_quota(*quota);
        group.spawn(Load::Spin { threads: *threads })
    };
    let _loads: Vec<_> = groups.iter().zip(setups).map(start).collect();
    let expected = modelled(setups, gap);
    let claim = format!("{setups:?}, rewritten every {gap} s, uses the modelled {expected:.2}");
    assert_steady(&claim, 0.9 * expected..=1.1 * expected, || {
        let (before, began) = (groups[0].cpu_seconds(), Instant::now());
        while began.elapsed().as_secs_f64() < MEASURED_SECONDS {
            sleep(std::time::Duration::from_secs_f64(gap.min(MEASURED_SECONDS)));
            groups[0].set_quota(setups[0].1);
        }
        (groups[0].cpu_seconds() - before) / began.elapsed().as_secs_f64()
    });
}

/// This holds on 2 CPUs. On 4, the kernel strays by up to a fifth from the model in this scene.
#[test]
fn the_model_agrees_with_the_kernel_that_weights_count_among_siblings_alone() {
    let leaves = [("apps/db", 150), ("apps/cache", 50), ("jobs/one", 3)];
    let parents = [(); 2].map(|()| spinning(&(100, f64::INFINITY, 0)));
    let children = leaves.map(|(path, weight)| {
        cfs::Group::new(weight, f64::INFINITY, Some(usize::from(path.starts_with("jobs"))), cfs::Demand::spin(8))
    });
    let mut host = like_this_host(parents.into_iter().chain(children).collect());
    host.run_until(MODELLED_SECONDS, f64::INFINITY);

    let cgroups = leaves.map(|(path, _)| Cgroup::create(path));
    cgroups.iter().zip(leaves).for_each(|(cgroup, (_, weight))| cgroup.write("cpu.weight", weight));
    let _loads = cgroups.each_ref().map(|cgroup| cgroup.spawn(Load::Spin { threads: 8 }));
    for (cgroup, group) in cgroups.iter().zip(2..) {
        cgroup.assert_gets_by_weight(host.totals(group).used / host.now);
    }
}

#[test]
fn the_model_agrees_with_the_kernel_on_quotas_weights_and_refills() {
    run_first();
    let (whole, threads) = (cpus() as f64, 4 * cpus());
    let cases: [(&[Setup], f64); 4] = [
        (&[(100, 0.3, 2)], 0.23),
        (&[(100, 0.3, 2)], 0.07),
        (&[(300, whole, threads), (100, whole, threads)], f64::INFINITY),
        (&[(100, whole, threads), (300, 0.5, threads)], f64::INFINITY),
    ];
    for (setups, gap) in cases {
        assert_kernel_agrees(setups, gap);
    }
}

/// On 4 CPUs the lone thread gets about 0.35 cores since Linux 7.3, and a whole one before.
#[test]
fn the_model_agrees_with_the_kernel_on_one_thread_beside_many() {
    run_first();
    let whole = cpus() as f64;
    assert_kernel_agrees(&[(100, whole, 1), (250, whole, 4 * cpus())], f64::INFINITY);
}

#[test]
fn the_model_agrees_with_the_kernel_on_the_weight_of_the_idle_class() {
    run_first();
    let (whole, threads) = (cpus() as f64, 4 * cpus());
    assert_kernel_agrees(&[(0, whole, threads), (1, whole, threads)], f64::INFINITY);
}

/// The model's tail is too short: even at a low load, the kernel delays about a tenth of the requests by some 2.5 ms.
/// So the benchmarks judge tails, and not the model.
#[test]
fn the_model_agrees_with_the_kernel_on_a_service_beside_the_idle_class() {
    const WORK: f64 = 0.005;
    const TICK: f64 = 0.004;
    let (service, hog, threads) = (Cgroup::create("service"), Cgroup::create("hog"), 2 * cpus());
    hog.write("cpu.idle", 1);
    let _hog = hog.spawn(Load::Spin { threads });
    for (busy, tolerance) in [(0.1, TICK / 2.0), (0.4, TICK)] {
        let load = cfs::Load::Service(busy * cpus() as f64);
        let modelled =
            cfs::Group::new(100, f64::INFINITY, None, cfs::Demand { load, work: WORK, ..cfs::Demand::spin(threads) });
        let mut host = like_this_host(vec![modelled, spinning(&(0, f64::INFINITY, threads))]);
        host.run_until(MEASURED_SECONDS, f64::INFINITY);
        let requests = host.groups[0].requests();

        let (work, arrivals) = (std::time::Duration::from_secs_f64(WORK), requests.arrivals().collect());
        let latencies = service.spawn(Load::Service { threads, work, arrivals }).latencies();
        let expected =
            Vec::from_iter((0..100).map(|it| requests.latency(f64::from(it) + 0.5, 0.0, host.now, host.now)));
        let figures = |sorted: &[f64]| [sorted[sorted.len() / 2], sorted.iter().sum::<f64>() / sorted.len() as f64];
        for ((name, measured), expected) in ["median", "mean"].iter().zip(figures(&latencies)).zip(figures(&expected)) {
            let finding =
                format!("at a load of {busy}, the {name} is {measured:.4} s, and {expected:.4} s in the model");
            println!("{finding}");
            assert!((measured - expected).abs() <= tolerance, "{finding}");
        }
    }
}
