//! Holds the simulation's model of CFS against the kernel.

use std::{thread::sleep, time::Instant};

use cgflex_tests::{cfs, *};

const MODELLED_SECONDS: f64 = 20.0;
const MEASURED_SECONDS: f64 = 3.0;

/// Weight, quota in cores, and spinning threads.
type Setup = (u64, f64, usize);

/// Cores used by the first group, whose quota is written again every `gap` seconds.
fn modelled(setups: &[Setup], gap: f64) -> f64 {
    let group = |&(weight, quota, threads): &Setup| {
        let mut group = cfs::Group::new(weight as f64, quota, 0.5);
        group.runnable = threads as f64;
        group
    };
    let mut host = cfs::Host { cpus: cpus() as f64, now: 0.0, groups: setups.iter().map(group).collect() };
    let mut written = 0.0;
    while host.now < MODELLED_SECONDS {
        if host.now - written >= gap {
            written += gap;
            host.groups[0].write_quota(setups[0].1);
        }
        host.step();
    }
    host.groups[0].totals.used / host.now
}

fn assert_kernel_agrees(setups: &[Setup], gap: f64) {
    let groups: Vec<_> = (0..setups.len()).map(|index| Cgroup::create(&format!("model-{index}"))).collect();
    let start = |(group, (weight, quota, threads)): (&Cgroup, &Setup)| {
        group.write("cpu.weight", weight);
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
    let mut groups = vec![cfs::Group::new(100.0, f64::INFINITY, 0.0); 2];
    for (path, weight) in leaves {
        let mut group = cfs::Group::new(f64::from(weight), f64::INFINITY, 0.0);
        (group.parent, group.runnable) = (Some(usize::from(path.starts_with("jobs"))), 8.0);
        groups.push(group);
    }
    let mut host = cfs::Host { cpus: cpus() as f64, now: 0.0, groups };
    host.step();

    let cgroups = leaves.map(|(path, _)| Cgroup::create(path));
    cgroups.iter().zip(leaves).for_each(|(cgroup, (_, weight))| cgroup.write("cpu.weight", weight));
    let _loads = cgroups.each_ref().map(|cgroup| cgroup.spawn(Load::Spin { threads: 8 }));
    for (cgroup, modelled) in cgroups.iter().zip(&host.groups[2..]) {
        cgroup.assert_gets_by_weight(modelled.totals.used / host.now);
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
