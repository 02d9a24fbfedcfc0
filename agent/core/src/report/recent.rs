//! A cgroup's means over its last few ticks.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::status::{Culprit, Recent};
use crate::{
    inventory::Inventory,
    meter::{Figures, RECENT_TICKS, Throttler, Tick},
    model::{CgroupPath, Id},
};

const NAMED_CULPRITS: usize = 3;

/// `all_ticks` is how many the agent has had.
pub fn recent(figures: &Figures, path: &CgroupPath, all_ticks: u64, inventory: &Inventory) -> Recent {
    let ticks = figures.recent_ticks();
    // A cgroup has no ticks for the time in which it slept. If that were left out, one that has just woken would show
    // more use than the cgroups above it.
    let window = all_ticks.clamp(1, RECENT_TICKS as u64) as f64;
    let measured: f64 = ticks.iter().map(|tick| tick.elapsed).sum();
    let elapsed = if ticks.len() as f64 >= window { measured } else { measured.max(window) };
    let mean = |figure: fn(&Tick) -> f64| ticks.iter().map(figure).fold(0.0, |sum, seconds| sum + seconds) / elapsed;
    let culprits = |behind: fn(&Tick) -> &FxHashMap<Id, f64>| {
        let mut waits = BTreeMap::<Id, f64>::new();
        for (culprit, seconds) in ticks.iter().flat_map(behind) {
            *waits.entry(*culprit).or_default() += seconds / elapsed;
        }
        let mut waits: Vec<_> = waits.into_iter().collect();
        waits.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let named = waits
            .into_iter()
            .filter_map(|(id, wait)| Some(Culprit { cgroup: inventory.cgroups().path_of_culprit(id)?, wait }));
        named.take(NAMED_CULPRITS).collect()
    };
    let limiter = usual(ticks, |tick| (&tick.disk.limiter, tick.disk.seconds));
    let disk = usual(ticks, |tick| (&tick.disk.disk, tick.disk.seconds));
    let throttled = ticks.iter().filter(|tick| tick.throttler.is_some());
    let worst = throttled.max_by(|first, second| first.throttled_wait.total_cmp(&second.throttled_wait));
    let throttler = worst.and_then(|tick| tick.throttler.clone());
    Recent {
        cpu_cores: mean(|tick| tick.used),
        throttled_wait: mean(|tick| tick.throttled_wait),
        contention_wait: mean(|tick| tick.contention_wait),
        neighbour_wait: mean(|tick| tick.delayed_by.values().sum()),
        memory_stall: mean(|tick| tick.memory_stall),
        throttled_for: worst.and_then(|tick| tick.restraint).map(str::to_owned),
        throttled_by_own_quota: throttler == Some(Throttler::Own),
        throttled_by_ancestor: if let Some(Throttler::Ancestor(path)) = throttler { Some(path) } else { None },
        delayed_by: culprits(|tick| &tick.delayed_by),
        memory_wait: mean(|tick| tick.memory_wait),
        memory_shortage: usual(ticks, |tick| (&tick.shortage, tick.memory_wait)),
        refault_bytes_per_second: mean(|tick| tick.refault_bytes),
        io_bytes_per_second: [mean(|tick| tick.disk_bytes[0]), mean(|tick| tick.disk_bytes[1])],
        io_wait: mean(|tick| tick.disk.seconds),
        io_disk: disk.map(|disk| inventory.policy().config.disks.name_of(disk)),
        io_limited_by: limiter.map(|it| if let Throttler::Ancestor(above) = it { above } else { path.clone() }),
        io_neighbour_wait: mean(|tick| tick.disk.behind.values().sum()),
        io_delayed_by: culprits(|tick| &tick.disk.behind),
        io_own_share: mean(|tick| tick.disk.own_share * tick.elapsed),
        refused_forks_per_second: mean(|tick| tick.refused_forks),
    }
}

/// The finding that stands for most of the waiting. `of` gives a tick's finding, and its wait.
fn usual<T: Clone + PartialEq>(ticks: &VecDeque<Tick>, of: fn(&Tick) -> (&Option<T>, f64)) -> Option<T> {
    let weight = |finding: &Option<T>| ticks.iter().map(of).filter(|it| it.0 == finding).map(|it| it.1).sum::<f64>();
    ticks.iter().map(|tick| of(tick).0).max_by(|first, second| weight(first).total_cmp(&weight(second)))?.clone()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{port::Setup, spec::testing::policy};

    fn means(figures: &Figures, all_ticks: u64) -> Recent {
        recent(figures, &CgroupPath::root(), all_ticks, &Inventory::new(&Setup::default(), policy("").into()))
    }

    #[test]
    fn a_child_that_has_just_woken_shows_no_more_use_than_its_parent() {
        let cores = |seconds: &[f64]| {
            let mut figures = Figures::default();
            seconds.iter().for_each(|&used| figures.close_tick(Tick { elapsed: 1.0, used, ..Tick::default() }));
            means(&figures, 100).cpu_cores
        };
        assert_eq!([cores(&[1.0]), cores(&[0.125, 0.125, 0.125, 0.125, 1.125])], [0.2, 0.325]);
    }

    #[test]
    fn throttling_keeps_its_reason_after_the_loan_has_returned() {
        let mut figures = Figures::default();
        for (throttled_wait, restraint) in [(2.0, Some("harm")), (0.1, None)] {
            let throttler = Some(Throttler::Own);
            figures.close_tick(Tick {
                elapsed: 1.0,
                used: 0.5,
                throttled_wait,
                throttler,
                restraint,
                ..Tick::default()
            });
        }
        let recent = means(&figures, 2);
        assert_eq!((recent.throttled_wait, recent.throttled_for.as_deref()), (1.05, Some("harm")));
    }
}
