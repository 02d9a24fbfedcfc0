//! A cgroup's means over its last few ticks.

use std::collections::BTreeMap;

use super::status::{Culprit, Recent};
use crate::{
    meter::{Figures, RECENT_TICKS, Throttler, Tick},
    model::{CgroupPath, Id},
};

const NAMED_CULPRITS: usize = 3;

/// `all_ticks` is how many the agent has had.
pub fn recent(figures: &Figures, all_ticks: u64, path_of: impl Fn(Id) -> Option<CgroupPath>) -> Recent {
    let ticks = figures.recent_ticks();
    // A cgroup has no ticks for the time in which it slept. If that were left out, one that has just woken would show
    // more use than the cgroups above it.
    let window = all_ticks.clamp(1, RECENT_TICKS as u64) as f64;
    let measured: f64 = ticks.iter().map(|tick| tick.elapsed).sum();
    let elapsed = if ticks.len() as f64 >= window { measured } else { measured.max(window) };
    let mean = |figure: fn(&Tick) -> f64| ticks.iter().map(figure).fold(0.0, |sum, seconds| sum + seconds) / elapsed;
    let mut waits = BTreeMap::<Id, f64>::new();
    for (culprit, seconds) in ticks.iter().flat_map(|tick| &tick.delayed_by) {
        *waits.entry(*culprit).or_default() += seconds / elapsed;
    }
    let mut waits: Vec<_> = waits.into_iter().collect();
    waits.sort_by(|(_, first), (_, second)| second.total_cmp(first));
    let culprits = waits.into_iter().filter_map(|(id, wait)| Some(Culprit { cgroup: path_of(id)?, wait }));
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
        delayed_by: culprits.take(NAMED_CULPRITS).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_has_just_woken_shows_no_more_use_than_its_parent() {
        let cores = |seconds: &[f64]| {
            let mut figures = Figures::default();
            seconds.iter().for_each(|&used| figures.close_tick(Tick { elapsed: 1.0, used, ..Tick::default() }));
            recent(&figures, 100, |_| None).cpu_cores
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
        let recent = recent(&figures, 2, |_| None);
        assert_eq!((recent.throttled_wait, recent.throttled_for.as_deref()), (1.05, Some("harm")));
    }
}
