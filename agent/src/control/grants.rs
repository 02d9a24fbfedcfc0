//! Keeps tuning from handing out more than the hard limit.
//!
//! Each write to `cpu.max` refills the group's pool, so it grants a whole quota on top of the
//! period's own. Over a span of N periods a group can use: the pool that it began with, one quota
//! for each period, and one for each write. Every period spent below the limit earns some of that
//! back. A write is allowed only if no span that holds it can pass its bound.

use std::collections::VecDeque;

use super::Terms;

/// A span in periods, and how many periods' worth of the limit it may hold on top.
struct Span {
    periods: f64,
    slack: i64,
}

/// 1.2 x over 1 s and 1.03 x over 10 s, at the usual period.
const SHORT: Span = Span { periods: 10.0, slack: 2 };
const LONG: Span = Span { periods: 100.0, slack: 3 };

struct Write {
    at: f64,
    before: u64,
    quota: u64,
}

#[derive(Default)]
pub struct Grants {
    writes: VecDeque<Write>,
}

impl Grants {
    pub fn record(&mut self, now: f64, terms: &Terms, before: u64, quota: u64) {
        self.writes.retain(|write| now - write.at < LONG.periods * terms.period_seconds());
        self.writes.push_back(Write { at: now, before, quota });
    }

    /// The quota to write now on the way from `current` to `wanted`, if any can be afforded.
    /// A raise waits until it can be had whole; a recall goes deeper rather than wait.
    pub fn afford(&self, now: f64, terms: &Terms, current: u64, wanted: u64) -> Option<u64> {
        let short = self.headroom(now, terms, current, &SHORT);
        let long = self.headroom(now, terms, current, &LONG);
        let request = terms.request as i64;
        // Enough is kept back for a recall to the request.
        if wanted > current {
            let kept = request.min((terms.limit - current) as i64);
            return (wanted as i64 <= (short - kept).min(long - request)).then_some(wanted);
        }
        let quota = (wanted as i64).min(short).min(long - request).max(request);
        (quota <= short.min(long)).then_some(quota as u64)
    }

    /// The largest quota that a write may grant now.
    fn headroom(&self, now: f64, terms: &Terms, current: u64, span: &Span) -> i64 {
        let period = terms.period_seconds();
        let limit = terms.limit as i64;
        let (mut worst, mut granted, mut until) = (current as i64, 0, now);
        for write in self.writes.iter().rev().take_while(|write| now - write.at < span.periods * period) {
            let quota = write.quota as i64;
            granted += quota - ((until - write.at) / period) as i64 * (limit - quota);
            worst = worst.max(write.before as i64 + granted);
            until = write.at;
        }
        span.slack * limit - worst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(request: u64) -> Terms {
        Terms { request, limit: 100_000, period: 100_000, weight: 100, credit: None }
    }

    #[test]
    fn a_raise_leaves_room_for_an_immediate_recall() {
        let (terms, mut grants) = (terms(30_000), Grants::default());
        assert_eq!(grants.afford(0.0, &terms, 30_000, 100_000), Some(100_000));
        grants.record(0.0, &terms, 30_000, 100_000);
        assert_eq!(grants.afford(0.01, &terms, 100_000, 30_000), Some(30_000));
    }

    #[test]
    fn a_second_raise_waits_until_the_first_is_earned_back() {
        let (terms, mut grants) = (terms(30_000), Grants::default());
        grants.record(0.0, &terms, 30_000, 100_000);
        grants.record(0.05, &terms, 100_000, 30_000);
        assert_eq!(grants.afford(0.16, &terms, 30_000, 100_000), None);
        assert_eq!(grants.afford(0.26, &terms, 30_000, 100_000), Some(100_000));
    }

    #[test]
    fn a_recall_that_would_pass_the_limit_waits() {
        let (terms, mut grants) = (terms(90_000), Grants::default());
        grants.record(0.0, &terms, 90_000, 100_000);
        assert_eq!(grants.afford(0.5, &terms, 100_000, 90_000), None);
        assert_eq!(grants.afford(1.01, &terms, 100_000, 90_000), Some(90_000));
    }
}
