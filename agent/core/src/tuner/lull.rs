//! Adds samples up while there is no loan to recall or return, so that they are judged as one.
//!
//! Judging a sample takes time for every cgroup, and on a crowded host someone always waits a little. So samples come
//! several times a second even when nobody borrows.

use std::time::Duration;

use super::{Id, Loans, Sample, Usage, member::LEAST_LOAN};

/// With fewer loans, judging costs too little to put off.
pub const CROWD: usize = 100;
/// Just under a tick, which is as seldom as a quiet host is sampled.
const LONGEST: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Lull {
    /// Whether every loan is open, at its full weight, with no write to come.
    pub is_settled: bool,
    sum: Option<Sample>,
}

impl Lull {
    /// Whether `sample` may be added, because no cgroup has borrowed more than a trifle since the lull began.
    pub fn admits(&self, sample: &Sample, loans: &Loans) -> bool {
        let elapsed = (self.elapsed() + sample.elapsed).as_secs_f64();
        let has_borrowed = |(id, usage): (&Id, &Usage)| {
            let used = usage.total + self.sum.as_ref().and_then(|sum| sum.usage.get(id)).map_or(0.0, |it| it.total);
            loans.get(id).map(|loan| loan.request_cores()).is_some_and(|request| {
                // A start after idle samples shows only in the first, and slow borrowing only in the second.
                usage.total - request * sample.elapsed.as_secs_f64() > LEAST_LOAN
                    || used - request * elapsed > LEAST_LOAN
            })
        };
        let is_plain = sample.delays.is_some() && sample.squeezes.is_empty();
        self.is_settled && loans.len() >= CROWD && is_plain && !sample.usage.iter().any(has_borrowed)
    }

    pub fn add(&mut self, sample: &Sample) {
        let sum = self.sum.get_or_insert_default();
        (sum.elapsed, sum.cpus, sum.busy) = (sum.elapsed + sample.elapsed, sample.cpus, sum.busy + sample.busy);
        sum.delays.get_or_insert_default().extend(sample.delays.iter().flatten());
        for (id, usage) in &sample.usage {
            let sum = sum.usage.entry(*id).or_default();
            (sum.total, sum.own, sum.throttled) =
                (sum.total + usage.total, sum.own + usage.own, sum.throttled + usage.throttled);
        }
    }

    fn elapsed(&self) -> Duration {
        self.sum.as_ref().map_or(Duration::ZERO, |sum| sum.elapsed)
    }

    pub fn goes_on(&self) -> bool {
        self.sum.is_some() && self.elapsed() < LONGEST
    }

    pub fn end(&mut self) -> Option<Sample> {
        self.sum.take()
    }
}
