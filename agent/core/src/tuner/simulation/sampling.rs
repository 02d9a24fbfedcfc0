//! Makes the tuner's samples from the model's totals, as the meter does from the probe or from `cpu.stat`.

use std::time::Duration;

use cgflex_tests::cfs::{Host, Totals};

use super::{
    Scene,
    cgroups::{Cgroup, Cgroups},
};
use crate::model::{Delay, Id, Sample, Squeeze, UNTRACKED};

pub struct Sampler {
    pub sampled_at: f64,
    /// The groups that have threads, with their totals at the last sample.
    sampled: Vec<(usize, Totals)>,
    has_probe: bool,
    cpus: f64,
}

impl Sampler {
    pub fn new(scene: &Scene, host: &Host) -> Self {
        let sampled = (scene.parents.len()..host.groups.len()).map(|index| (index, Totals::default())).collect();
        Self { sampled_at: 0.0, sampled, has_probe: scene.has_probe, cpus: scene.cpus }
    }

    pub fn sample(&mut self, host: &mut Host, cgroups: &Cgroups) -> Sample {
        let elapsed = host.now - std::mem::replace(&mut self.sampled_at, host.now);
        let mut sample = Sample { elapsed: Duration::from_secs_f64(elapsed), cpus: self.cpus, ..Sample::default() };
        for (index, before) in &mut self.sampled {
            let mut spent = since(host.totals(*index), std::mem::replace(before, host.totals(*index)));
            let is_root = *index == cgroups.all.len();
            if is_root {
                // It comes last, and its use includes that of all the others.
                spent.used = (spent.used - sample.busy).max(0.0);
            }
            sample.busy += spent.used;
            if spent.used > 0.0 {
                let tracked: Vec<_> = if is_root { Vec::new() } else { cgroups.tracked_from(*index).collect() };
                if self.has_probe {
                    add_reading(&mut sample, &tracked, spent);
                } else {
                    add_counters(&mut sample, &tracked, spent);
                }
            }
        }
        let delay = |(victim, culprit, seconds)| Delay { victim: victim as Id, culprit: culprit as Id, seconds };
        sample.delays = self.has_probe.then(|| host.probe.take_delays().into_iter().map(delay).collect());
        sample
    }
}

fn add_reading(sample: &mut Sample, tracked: &[&Cgroup], spent: Totals) {
    let victim = tracked.first().map_or(UNTRACKED, |nearest| nearest.id);
    let usage = sample.usage.entry(victim).or_default();
    usage.own += spent.used;
    usage.rested += spent.rested;
    usage.sleeps += spent.sleeps;
    usage.waited += spent.waited;
    usage.throttled += spent.throttled + spent.squeezed;
    tracked.iter().for_each(|cgroup| sample.usage.entry(cgroup.id).or_default().total += spent.used);
    let ancestor = tracked.first().and_then(|it| it.outlook.shared_quotas.first()).filter(|_| spent.squeezed > 0.0);
    sample.squeezes.extend(ancestor.map(|it| Squeeze { victim, ancestor: it.clone(), seconds: spent.squeezed }));
}

fn add_counters(sample: &mut Sample, tracked: &[&Cgroup], spent: Totals) {
    for cgroup in tracked {
        let usage = sample.usage.entry(cgroup.id).or_default();
        (usage.total, usage.own) = (usage.total + spent.used, usage.own + spent.used);
        usage.throttled += spent.throttled;
        usage.stalled = sample.elapsed.as_secs_f64().min(usage.stalled + spent.behind_others);
    }
}

fn since(now: Totals, before: Totals) -> Totals {
    Totals {
        used: now.used - before.used,
        rested: now.rested - before.rested,
        sleeps: now.sleeps - before.sleeps,
        throttled: now.throttled - before.throttled,
        squeezed: now.squeezed - before.squeezed,
        waited: now.waited - before.waited,
        behind_others: now.behind_others - before.behind_others,
    }
}
