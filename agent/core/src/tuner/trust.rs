//! How far predictions about one borrower are trusted.
//!
//! Borrowers that harm only together, or only on a full host, look harmless once they are
//! recalled. Returning their loans on that evidence would flap, so each mistake buys a longer wait.

use super::Id;

/// A recall this soon after a loan grew shows that growing it was a mistake.
const MISTAKE_SECONDS: f64 = 30.0;
/// The same if no waiting at all was seen, when new harm is the likelier reason.
const QUIET_MISTAKE_SECONDS: f64 = 2.0;
const FIRST_DOUBT_SECONDS: f64 = 15.0;
const LONGEST_DOUBT_SECONDS: f64 = 240.0;
/// A victim has left once it runs less than this share of what it did.
const LEFT: f64 = 0.5;
/// For the host, the fall must also be this share of all its CPUs.
const CALMED_BY: f64 = 0.25;

#[derive(Clone, Copy, Default)]
pub struct Trust {
    /// Whom the last recall was for, and the most cores that it was seen to use since.
    victim: Id,
    victims_peak: f64,
    /// The same, as a share of the host, for all but the hogs. A steady victim may have waited
    /// only because of another's burst.
    hosts_peak: f64,
    on_trial_until: f64,
    doubt_seconds: f64,
    doubted_until: f64,
}

impl Trust {
    pub fn note_recall(&mut self, now: f64, victim: Id, victims_rate: f64) {
        if now > self.on_trial_until.max(self.doubted_until) + LONGEST_DOUBT_SECONDS {
            self.doubt_seconds = 0.0;
        }
        if now < std::mem::take(&mut self.on_trial_until) {
            self.doubt_seconds = (2.0 * self.doubt_seconds).clamp(FIRST_DOUBT_SECONDS, LONGEST_DOUBT_SECONDS);
            self.doubted_until = now + self.doubt_seconds;
        }
        (self.victim, self.victims_peak, self.hosts_peak) = (victim, victims_rate, 0.0);
    }

    pub fn note_easing(&mut self, now: f64, was_quiet: bool) {
        self.on_trial_until = now + if was_quiet { QUIET_MISTAKE_SECONDS } else { MISTAKE_SECONDS };
    }

    /// Tells whether the victim has left.
    pub fn follow_victim(&mut self, rate_of: impl FnOnce(Id) -> f64) -> bool {
        let rate = rate_of(self.victim);
        self.victims_peak = self.victims_peak.max(rate);
        rate <= LEFT * self.victims_peak
    }

    /// Tells whether the host has calmed down, given the share of it that is used by all but the hogs.
    pub fn follow_host(&mut self, share: f64) -> bool {
        self.hosts_peak = self.hosts_peak.max(share);
        share < (LEFT * self.hosts_peak).min(self.hosts_peak - CALMED_BY)
    }

    pub fn lift_doubt(&mut self) {
        self.doubted_until = 0.0;
    }

    pub fn is_doubted(&self, now: f64) -> bool {
        now < self.doubted_until
    }
}
