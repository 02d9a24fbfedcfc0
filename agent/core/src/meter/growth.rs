//! Tells a leak from memory that comes and goes: it grows in each of three equal spans, and has not nearly stopped.

use crate::model::MIB;

/// The lengths of those spans, in seconds, for fast leaks and for slow ones.
const SPANS: [f64; 3] = [2.0, 20.0, 200.0];
/// A trend is trusted for so many times as long as it has been seen.
const HORIZON: f64 = 20.0;
const LEAST_STEP_BYTES: f64 = MIB as f64 / 4.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leak {
    pub bytes_per_second: f64,
    /// The seconds for which it may be expected to go on.
    pub horizon: f64,
}

/// For each span, the times and sizes at its last four ends, oldest first.
#[derive(Default)]
pub struct Growth([[(f64, f64); 4]; 3]);

impl Growth {
    pub fn new(now: f64, bytes: u64) -> Self {
        Self([[(now, bytes as f64); 4]; 3])
    }

    pub fn note(&mut self, now: f64, bytes: u64) {
        // Readings are about a second apart, and not exactly.
        for (marks, _) in self.0.iter_mut().zip(SPANS).filter(|(marks, span)| now - marks[3].0 >= span - 0.5) {
            marks.rotate_left(1);
            marks[3] = (now, bytes as f64);
        }
    }

    /// By how much `bytes` is more than the least in the last minute or so.
    pub fn gain_to(&self, bytes: u64) -> f64 {
        self.0[..2].iter().flatten().map(|(_, earlier)| bytes as f64 - earlier).fold(0.0, f64::max)
    }

    /// The one with the longest horizon comes last.
    pub fn leaks(&self) -> impl Iterator<Item = Leak> {
        let latest = self.0[0][3].1;
        self.0.iter().filter_map(move |marks| {
            let (seconds, bytes) = (marks[3].0 - marks[0].0, marks[3].1 - marks[0].1);
            let least = LEAST_STEP_BYTES.max(bytes / 12.0);
            let is_steady = marks.windows(2).all(|pair| pair[1].1 - pair[0].1 >= least) && latest > marks[2].1;
            is_steady.then(|| Leak { bytes_per_second: bytes / seconds, horizon: HORIZON * seconds })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate of the fastest leak, in MiB a second, after `size` has been followed for so many seconds.
    fn found(seconds: u64, size: impl Fn(u64) -> u64) -> Option<f64> {
        let mut growth = Growth::new(0.0, size(0));
        (1..=seconds).for_each(|second| growth.note(second as f64, size(second)));
        growth.leaks().next().map(|leak| leak.bytes_per_second / MIB as f64)
    }

    #[test]
    fn steady_growth_is_a_leak_at_any_pace() {
        assert_eq!(found(6, |second| 10 * MIB * second), Some(10.0));
        assert!(found(700, |second| MIB * (second / 60)).is_some_and(|rate| (rate * 60.0 - 1.0).abs() < 0.2));
    }

    #[test]
    fn a_gain_is_remembered_for_about_a_minute() {
        let gain_after = |seconds: u32| {
            let mut growth = Growth::new(0.0, MIB);
            (1..=seconds).for_each(|second| growth.note(second.into(), 3 * MIB));
            growth.gain_to(3 * MIB) / MIB as f64
        };
        assert_eq!([1, 60, 90].map(gain_after), [2.0, 2.0, 0.0]);
    }

    #[test]
    fn a_step_a_warm_up_a_sawtooth_and_a_freed_leak_are_none() {
        let shapes: [fn(u64) -> u64; 4] = [
            |second| if second > 597 { 500 * MIB } else { 0 },
            |second| 10 * MIB * second.min(250),
            |second| 10 * MIB * (second % 5),
            |second| if second > 605 { 0 } else { MIB * second },
        ];
        assert_eq!(shapes.map(|shape| found(610, shape)), [None; 4]);
    }
}
