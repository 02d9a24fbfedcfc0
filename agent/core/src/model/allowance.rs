//! A share of one CPU for some kind of work.

use std::time::Duration;

/// Times count from any fixed moment.
pub struct Allowance {
    cores: f64,
    /// CPU time that may be used at once after a quiet spell.
    burst: Duration,
    /// When all that was used will have been earned.
    paid_at: Duration,
}

impl Allowance {
    /// However much one piece of work costs, the next waits no longer than this.
    const LONGEST_WAIT: Duration = Duration::from_secs(30);

    pub const fn new(cores: f64, burst: Duration) -> Self {
        Self { cores, burst, paid_at: Duration::ZERO }
    }

    pub fn charge(&mut self, now: Duration, used: Duration) {
        let latest = now + self.burst.div_f64(self.cores) + Self::LONGEST_WAIT;
        self.paid_at = (self.paid_at.max(now) + used.div_f64(self.cores)).min(latest);
    }

    /// When more work may start.
    pub fn free_at(&self) -> Duration {
        self.paid_at.saturating_sub(self.burst.div_f64(self.cores))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_starts_whenever_it_may_uses_the_burst_and_then_the_share() {
        let (piece, quiet) = (Duration::from_millis(10), Duration::from_secs(1000));
        let (mut allowance, mut now, mut used) = (Allowance::new(0.1, 100 * piece), quiet, Duration::ZERO);
        while now < quiet + Duration::from_secs(100) {
            allowance.charge(now, piece);
            (now, used) = (allowance.free_at().max(now + piece), used + piece);
        }
        assert!((10.99..=11.02).contains(&used.as_secs_f64()), "{used:?}");
        allowance.charge(now, quiet);
        assert_eq!(allowance.free_at(), now + Allowance::LONGEST_WAIT);
    }
}
