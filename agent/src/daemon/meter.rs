//! One cgroup's figures between ticks, and their means over the last few.

use std::collections::{HashMap, VecDeque};

use crate::{
    control::{Id, Usage},
    path::CgroupPath,
    probe::Waits,
    status::{Culprit, Recent},
};

const RECENT_TICKS: usize = 5;
const NAMED_CULPRITS: usize = 3;

/// Seconds spent during one tick.
#[derive(Default)]
pub struct Tick {
    pub elapsed: f64,
    pub used: f64,
    pub throttled_wait: f64,
    pub contention_wait: f64,
    pub memory_stall: f64,
    pub throttler: Option<Throttler>,
    /// Why its quota was under its limit at some time in the tick.
    pub restraint: Option<String>,
    pub delayed_by: HashMap<Id, f64>,
}

#[derive(Clone, PartialEq)]
pub enum Throttler {
    Own,
    Ancestor(CgroupPath),
}

#[derive(Default)]
pub struct Meter {
    pub waits: Waits,
    pub inflicted: f64,
    pub suffered: f64,
    /// Without the probe: the kernel's counters at the last sample.
    pub blind_totals: Option<Usage>,
    open: Tick,
    closed: VecDeque<Tick>,
    /// For how many more ticks the kernel's counters are worth reading.
    awake_for: usize,
}

impl Meter {
    /// The figures may have changed, and the next tick should look.
    pub fn wake(&mut self) {
        self.awake_for = self.awake_for.max(1);
    }

    pub fn is_awake(&self) -> bool {
        self.awake_for > 0
    }

    pub fn add_waits(&mut self, waits: &Waits) {
        self.waits.add(waits);
        self.open.throttled_wait += waits.throttled.seconds();
        self.open.contention_wait += waits.contention.seconds();
        self.wake();
    }

    pub fn add_delay(&mut self, culprit: Id, seconds: f64) {
        self.suffered += seconds;
        *self.open.delayed_by.entry(culprit).or_default() += seconds;
    }

    pub fn add_inflicted(&mut self, seconds: f64) {
        self.inflicted += seconds;
        self.wake();
    }

    pub fn note_restraint(&mut self, reason: Option<String>) {
        self.open.restraint = reason.or(self.open.restraint.take());
    }

    pub fn take_tick(&mut self) -> Tick {
        std::mem::take(&mut self.open)
    }

    /// A cgroup that ran stays awake until that has left its means.
    pub fn close_tick(&mut self, tick: Tick) {
        self.awake_for = if tick.used > 0.0 { RECENT_TICKS } else { self.awake_for.saturating_sub(1) };
        if self.closed.len() == RECENT_TICKS {
            self.closed.pop_front();
        }
        self.closed.push_back(tick);
        if !self.is_awake() {
            self.closed = VecDeque::new();
        }
    }

    pub fn recent(&self, path_of: impl Fn(Id) -> Option<CgroupPath>) -> Recent {
        let elapsed = self.closed.iter().map(|tick| tick.elapsed).sum::<f64>().max(f64::EPSILON);
        let mean =
            |figure: fn(&Tick) -> f64| self.closed.iter().map(figure).fold(0.0, |sum, seconds| sum + seconds) / elapsed;
        let mut waits = HashMap::<Id, f64>::new();
        for (culprit, seconds) in self.closed.iter().flat_map(|tick| &tick.delayed_by) {
            *waits.entry(*culprit).or_default() += seconds / elapsed;
        }
        let mut waits: Vec<_> = waits.into_iter().collect();
        waits.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        let culprits = waits.into_iter().filter_map(|(id, wait)| Some(Culprit { cgroup: path_of(id)?, wait }));
        let throttled = self.closed.iter().filter(|tick| tick.throttler.is_some());
        let worst = throttled.max_by(|first, second| first.throttled_wait.total_cmp(&second.throttled_wait));
        let throttler = worst.and_then(|tick| tick.throttler.clone());
        Recent {
            cpu_cores: mean(|tick| tick.used),
            throttled_wait: mean(|tick| tick.throttled_wait),
            contention_wait: mean(|tick| tick.contention_wait),
            neighbour_wait: mean(|tick| tick.delayed_by.values().sum()),
            memory_stall: mean(|tick| tick.memory_stall),
            throttled_for: worst.and_then(|tick| tick.restraint.clone()),
            throttled_by_own_quota: throttler == Some(Throttler::Own),
            throttled_by_ancestor: if let Some(Throttler::Ancestor(path)) = throttler { Some(path) } else { None },
            delayed_by: culprits.take(NAMED_CULPRITS).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_keeps_its_reason_after_the_loan_has_returned() {
        let mut meter = Meter::default();
        for (throttled_wait, restraint) in [(2.0, Some("harm".to_owned())), (0.1, None)] {
            let throttler = Some(Throttler::Own);
            meter.close_tick(Tick { elapsed: 1.0, used: 0.5, throttled_wait, throttler, restraint, ..Tick::default() });
        }
        let recent = meter.recent(|_| None);
        assert_eq!((recent.throttled_wait, recent.throttled_for.as_deref()), (1.05, Some("harm")));
    }
}
