//! Keeps writes from handing out more than the hard limit, whatever they are for.
//!
//! Each write to `cpu.max` or `cpu.max.burst` refills the cgroup's pool, so it grants a whole quota on
//! top of the period's own. It also forgives what each throttled CPU ran past its share, which is up
//! to a scheduler tick on each. Over a span of N periods a cgroup can use: the pool that it began with,
//! one quota for each period, and those grants. Every period spent below the limit earns some of that
//! back. A write is allowed only if no span that holds it can pass its bound. Where the limit changes,
//! a span is held to the highest that was in force during it.

use std::collections::VecDeque;

/// A span in periods, and how many periods' worth of the limit it may hold on top.
struct Span {
    periods: f64,
    slack: f64,
}

/// 1.2 x over 1 s and 1.03 x over 10 s, at the usual period.
const SHORT: Span = Span { periods: 10.0, slack: 2.0 };
const LONG: Span = Span { periods: 100.0, slack: 3.0 };
/// In periods' worth of the limit.
const MARGIN: f64 = 0.3;
/// The scheduler's tick at 250 Hz, which most distributions use.
const TICK_MICROS: f64 = 4000.0;

/// A write of `cpu.max`, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The quota that it replaces, if there is one.
    pub before: Option<u64>,
    pub quota: u64,
    pub limit: u64,
    pub period: u64,
}

struct Write {
    at: f64,
    /// What the pool may have held just before, and the limit then in cores.
    pool: f64,
    limit_before: f64,
    overrun: f64,
    grant: Grant,
}

#[derive(Default)]
pub struct Grants {
    writes: VecDeque<Write>,
    /// What a write would forgive now.
    overrun: f64,
    /// The most by which the use that was measured can be ahead of the limit over any span that ends
    /// at the last sample, and what has been granted since. They show when grants went unused.
    excess: f64,
    unsampled: f64,
}

/// How much a write may grant.
#[derive(Clone, Copy)]
struct Headroom {
    micros: f64,
    /// No earlier write still counts. Waiting would then gain nothing, so even a write that does not
    /// fit goes ahead, as it must where the limit is only a few ticks.
    is_whole: bool,
}

impl Headroom {
    fn fits(self, micros: f64) -> bool {
        self.is_whole || micros <= self.micros
    }
}

impl Grant {
    fn limit_cores(&self) -> f64 {
        self.limit as f64 / self.period as f64
    }
}

impl Grants {
    /// `used` is in seconds, and absent if it is not known.
    pub fn observe(&mut self, used: Option<f64>, elapsed: f64, throttled_cpus: f64) {
        self.overrun = throttled_cpus * TICK_MICROS;
        let Some(Write { grant, .. }) = self.writes.back() else {
            return self.excess = used.map_or(f64::MAX, |used| used * 1e6);
        };
        let (used, limit) = (used.map_or(f64::MAX, |used| used * 1e6), grant.limit as f64);
        let within_sample = used.min(limit + std::mem::take(&mut self.unsampled));
        let since_earlier = self.excess.min(LONG.slack * limit) + used - grant.limit_cores() * elapsed * 1e6;
        self.excess = since_earlier.max(within_sample);
    }

    pub fn overrun_seconds(&self) -> f64 {
        self.overrun / 1e6
    }

    /// Whether a sample with no use in it would change nothing that matters.
    pub fn are_settled(&self) -> bool {
        self.excess + self.unsampled == 0.0
    }

    pub fn record(&mut self, now: f64, grant: Grant) {
        let pool = grant.before.unwrap_or(0) as f64;
        let limit_before = self.limit_in_force(&grant).max(pool / grant.period as f64);
        self.writes.retain(|write| (now - write.at) * 1e6 < LONG.periods * grant.period as f64);
        self.writes.push_back(Write { at: now, pool, limit_before, overrun: self.overrun, grant });
        self.unsampled += grant.quota as f64 + self.overrun;
    }

    /// Whether a write fits, with enough kept back for a recall to `request` if that is given. A quota
    /// that is over the hard limit is replaced at once.
    pub fn permit(&self, now: f64, grant: &Grant, request: Option<u64>) -> bool {
        let Some(pool) = self.pool(grant) else { return true };
        let cost = grant.quota as f64 + self.overrun;
        let recall =
            request.filter(|request| *request < grant.quota).map_or(0.0, |request| request as f64 + self.overrun);
        // A deep recall must not wait a second for the sake of a few ticks.
        let is_deep_recall = grant.before.is_some_and(|before| 2 * grant.quota <= before);
        let ticks = self.writes.back().filter(|_| is_deep_recall).map_or(0.0, |last| last.overrun + self.overrun);
        self.headroom(now, grant, &SHORT).fits(cost - ticks + recall.min((grant.limit as f64 - pool).max(0.0)))
            && self.headroom(now, grant, &LONG).fits(cost + recall)
    }

    /// The quota to write now on the way to that of `wanted`, if any can be afforded.
    /// A raise waits until it can be had whole; a recall goes deeper rather than wait.
    pub fn afford(&self, now: f64, wanted: &Grant, request: u64) -> Option<u64> {
        if self.permit(now, wanted, Some(request)) {
            return Some(wanted.quota);
        }
        let [short, long] = [SHORT, LONG].map(|span| self.headroom(now, wanted, &span).micros - self.overrun);
        let quota = (short.min(long - request as f64 - self.overrun) as u64).clamp(request, wanted.quota.max(request));
        let is_recall = Some(wanted.quota) < wanted.before;
        (is_recall && self.permit(now, &Grant { quota, ..*wanted }, None)).then_some(quota)
    }

    /// For a write that the tuner did not propose. These can come without end and would fill the long span
    /// to the brim, where one tick more than was reckoned passes the bound. Two overruns are not reckoned: the one that
    /// ends the span, and one that was forgiven before any sample showed the cgroup throttled.
    pub fn permit_with_margin(&self, now: f64, grant: &Grant, request: Option<u64>) -> bool {
        let margin = MARGIN * grant.limit as f64 + 2.0 * self.overrun;
        let cost = grant.quota as f64 + self.overrun + margin;
        self.permit(now, grant, request) && (self.pool(grant).is_none() || self.headroom(now, grant, &LONG).fits(cost))
    }

    /// For a recall that a neighbour's request depends on, which only the long span can put off.
    pub fn permit_urgently(&self, now: f64, grant: &Grant) -> bool {
        self.headroom(now, grant, &LONG).fits(grant.quota as f64 + self.overrun)
    }

    /// For a loan whose credit is spent, which only the short span can put off.
    pub fn permit_at_last(&self, now: f64, grant: &Grant) -> bool {
        self.headroom(now, grant, &SHORT).fits(grant.quota as f64 + self.overrun)
    }

    /// In cores: the higher of the limit at the last write and at the next.
    fn limit_in_force(&self, next: &Grant) -> f64 {
        self.writes.back().map_or(0.0, |last| last.grant.limit_cores()).max(next.limit_cores())
    }

    /// `None` if the quota in force is over every limit, and so someone else's doing.
    fn pool(&self, next: &Grant) -> Option<f64> {
        let most = self.writes.back().map_or(0, |last| last.grant.limit).max(next.limit);
        next.before.filter(|before| *before <= most).map(|before| before as f64)
    }

    fn headroom(&self, now: f64, next: &Grant, span: &Span) -> Headroom {
        let period = next.period as f64;
        let slack = |limit_cores: f64| (span.slack * limit_cores * period).round();
        let (mut limit, is_cut) = (self.limit_in_force(next), Some(next.quota) < next.before);
        let whole = slack(limit) - self.pool(next).unwrap_or(0.0);
        let by_use = slack(limit) - limit * period - self.excess - self.unsampled;

        let (mut least, mut handed_out, mut micros, mut until) = (whole, 0.0, 0.0, now);
        for write in self.writes.iter().rev().take_while(|write| (now - write.at) * 1e6 < span.periods * period) {
            let periods = ((until - write.at) * 1e6 / write.grant.period as f64).floor();
            handed_out += (1.0 + periods) * write.grant.quota as f64 + write.overrun;
            micros += periods * write.grant.period as f64;
            limit = limit.max(write.limit_before);
            // The span goes on after this write, or began before that one, and neither part is spent at the limit.
            let remaining = (span.periods - 1.0 - ((now - write.at) * 1e6 / period).ceil()).max(0.0);
            let unspent = (limit * period - write.pool.max(next.quota as f64)).max(0.0);
            let earned = if is_cut && write.grant.period == next.period { remaining * unspent } else { 0.0 };
            least = least.min(slack(limit) + (limit * micros).round() - write.pool - handed_out + earned);
            until = write.at;
        }
        Headroom { micros: least.max(by_use), is_whole: least >= whole || self.excess + self.unsampled == 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(before: u64, quota: u64) -> Grant {
        Grant { before: Some(before), quota, limit: 100_000, period: 100_000 }
    }

    fn strict(before: u64, quota: u64) -> Grant {
        Grant { limit: quota, ..grant(before, quota) }
    }

    /// Of a cgroup that uses all that it is given.
    fn busy(throttled_cpus: f64) -> Grants {
        let mut grants = Grants::default();
        grants.observe(Some(1.0), 1.0, throttled_cpus);
        grants
    }

    #[test]
    fn a_raise_leaves_room_for_an_immediate_recall() {
        let mut grants = busy(0.0);
        assert_eq!(grants.afford(0.0, &grant(30_000, 100_000), 30_000), Some(100_000));
        grants.record(0.0, grant(30_000, 100_000));
        assert_eq!(grants.afford(0.01, &grant(100_000, 30_000), 30_000), Some(30_000));
    }

    #[test]
    fn a_second_raise_waits_until_the_first_is_earned_back() {
        let mut grants = busy(0.0);
        grants.record(0.0, grant(30_000, 100_000));
        grants.record(0.05, grant(100_000, 30_000));
        assert_eq!(grants.afford(0.16, &grant(30_000, 100_000), 30_000), None);
        assert_eq!(grants.afford(0.26, &grant(30_000, 100_000), 30_000), Some(100_000));
    }

    #[test]
    fn a_recall_that_would_pass_the_limit_waits() {
        let mut grants = busy(0.0);
        grants.record(0.0, grant(90_000, 100_000));
        assert_eq!(grants.afford(0.5, &grant(100_000, 90_000), 90_000), None);
        assert_eq!(grants.afford(1.01, &grant(100_000, 90_000), 90_000), Some(90_000));
    }

    #[test]
    fn what_a_write_forgives_on_many_cpus_must_be_earned_back_too() {
        let may_raise_after = |throttled_cpus, seconds| {
            let mut grants = busy(throttled_cpus);
            grants.record(0.0, grant(100_000, 30_000));
            grants.permit(seconds, &grant(30_000, 100_000), Some(30_000))
        };
        assert_eq!(
            [(0.0, 0.21), (128.0, 0.21), (128.0, 1.01)].map(|(cpus, at)| may_raise_after(cpus, at)),
            [true, false, true]
        );
    }

    #[test]
    fn a_reload_leaves_room_for_what_an_earlier_one_forgave_unseen() {
        let mut grants = busy(0.0);
        grants.record(0.0, strict(30_000, 29_000));
        grants.observe(Some(0.33), 1.0, 2.0);
        assert_eq!([2.95, 3.05].map(|at| grants.permit_with_margin(at, &strict(29_000, 30_000), None)), [false, true]);
    }

    #[test]
    fn a_changing_limit_is_put_off_unless_the_group_is_idle_or_over_every_limit() {
        let mut grants = busy(0.0);
        grants.record(0.0, strict(30_000, 29_000));
        assert!(!grants.permit(0.05, &strict(29_000, 30_000), None));
        assert!(grants.permit(0.05, &strict(70_000, 30_000), None));

        let mut idle = Grants::default();
        idle.record(0.0, strict(30_000, 29_000));
        idle.observe(Some(0.0), 0.05, 0.0);
        assert!(idle.permit(0.05, &strict(29_000, 30_000), None));
    }
}
