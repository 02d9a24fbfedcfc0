//! How much a cgroup has borrowed, and for how long.
//!
//! A burst and a runaway look alike at first, and only time tells them apart. So borrowing goes through
//! stages, each reached when it is both large and some seconds old, or after longer if it is small.
//! With a request of 0.3 cores, a hog that takes 1.8 owes 1.5 s more each second. It is *heavy* after
//! 1.3 s and *lasting* after 2.5 s. A service that takes 1.2 for 2 s stays a *burst*, and pays its debt
//! off while it uses less than its request.

/// The time constant with which a debt fades.
const FADE_SECONDS: f64 = 20.0;
const HEAVY: Threshold = Threshold { debt: 6.5, spell: 1.25, spell_alone: 6.0 };
const LASTING: Threshold = Threshold { debt: 10.0, spell: 2.5, spell_alone: 10.0 };
/// Of two that are not lasting yet, one is lighter if it began this many seconds later, and the other
/// owes this many seconds of its request.
const HEAD_START: f64 = 1.0;
const TELLING_DEBT: f64 = 3.0;
/// So that a hog that stops is forgiven in this many seconds.
const LONGEST_SPELL: f64 = 20.0;
/// A cgroup counts as clearly short of a bound under this share of it. Without the gap, the first
/// of two like hogs to pass the bound would be recalled for the second.
const CLEARLY_SHORT: f64 = 0.8;

/// A debt in seconds of the cgroup's request together with a spell, or else a longer spell.
struct Threshold {
    debt: f64,
    spell: f64,
    spell_alone: f64,
}

/// In the order in which they give way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Lasting,
    Heavy,
    Burst,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Debt {
    /// CPU seconds used above the request.
    pub seconds: f64,
    /// The same in seconds of its request.
    relative: f64,
    /// Seconds in which it borrowed or wanted to, less those in which it did not.
    pub spell: f64,
}

impl Debt {
    pub fn observe(&mut self, used: f64, request: f64, is_borrowing: bool, elapsed: f64) {
        let kept = if self.seconds > 0.0 { (-elapsed / FADE_SECONDS).exp() } else { 0.0 };
        self.seconds = (self.seconds * kept + used - request * elapsed).max(0.0);
        self.relative = self.seconds / request.max(f64::EPSILON);
        self.spell = (self.spell + if is_borrowing { elapsed } else { -elapsed }).clamp(0.0, LONGEST_SPELL);
    }

    /// Reaches 1 at the threshold.
    fn nearness(self, threshold: &Threshold) -> f64 {
        (self.relative / threshold.debt).min(self.spell / threshold.spell).max(self.spell / threshold.spell_alone)
    }

    pub fn stage(self) -> Stage {
        match (self.nearness(&LASTING), self.nearness(&HEAVY)) {
            (1.0.., _) => Stage::Lasting,
            (_, 1.0..) => Stage::Heavy,
            _ => Stage::Burst,
        }
    }

    pub fn is_lasting(self) -> bool {
        self.stage() == Stage::Lasting
    }

    /// Whether it is under half of `other`, each in seconds of its own request.
    pub fn is_small_beside(self, other: Self) -> bool {
        self.relative < other.relative / 2.0
    }

    pub fn is_far_from_lasting(self) -> bool {
        self.nearness(&LASTING) < CLEARLY_SHORT
    }

    /// Hogs come to owe different amounts, by their weights. They still count as alike once both
    /// debts are large and old, or else they would share by debt and not by weight.
    pub fn is_lighter_than(self, other: Self) -> bool {
        let is_small_or_new = self.relative < CLEARLY_SHORT * LASTING.debt || self.spell < other.spell / 2.0;
        match other.stage() {
            Stage::Lasting => self.is_far_from_lasting() || (self.is_small_beside(other) && is_small_or_new),
            Stage::Heavy | Stage::Burst => {
                self.is_far_from_lasting() && self.spell + HEAD_START < other.spell && other.relative > TELLING_DEBT
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After each of these spans of so many cores, with a request of 0.3.
    fn after(spans: &[(f64, f64)]) -> Debt {
        let mut debt = Debt::default();
        for (seconds, cores) in spans {
            (0..(seconds * 10.0) as usize).for_each(|_| debt.observe(cores * 0.1, 0.3, *cores > 0.3, 0.1));
        }
        debt
    }

    #[test]
    fn a_burst_is_not_lasting_however_hard_and_a_small_overdraft_is_in_the_end() {
        let lasting = |spans| after(spans).is_lasting();
        assert!(!lasting(&[(2.0, 30.0)]) && !lasting(&[(2.5, 1.5)]) && !lasting(&[(9.0, 0.4)]));
        assert!(lasting(&[(2.8, 1.5)]) && lasting(&[(11.0, 0.4)]));
        assert!(!lasting(&[(3600.0, 1.5), (20.0, 0.2)]), "it is forgiven");
    }

    #[test]
    fn debt_fades_and_is_paid_off() {
        assert!((after(&[(600.0, 1.3)]).seconds - FADE_SECONDS).abs() < 0.1);
        assert_eq!(after(&[(2.0, 1.3), (7.0, 0.0)]).seconds, 0.0);
    }

    #[test]
    fn bursts_and_small_debts_are_lighter_than_a_hog_and_hogs_are_alike() {
        let hog = after(&[(3600.0, 1.5)]);
        for lighter in [after(&[(2.0, 1.8)]), after(&[(5.0, 1.5)]), after(&[(3600.0, 0.4)])] {
            assert!(lighter.is_lighter_than(hog) && !hog.is_lighter_than(lighter), "{lighter:?}");
        }
        assert!(after(&[(0.5, 1.8)]).is_lighter_than(after(&[(2.0, 1.8)])), "a head start of some seconds is enough");
        assert!(!after(&[(0.1, 1.8)]).is_lighter_than(after(&[(2.0, 0.6)])), "but not with a small debt");
        assert!(!after(&[(0.1, 1.8)]).is_lighter_than(after(&[(1.0, 1.8)])), "bursts that come together are alike");
        assert!(!after(&[(60.0, 0.6)]).is_lighter_than(hog));
        assert!(!after(&[(2.6, 1.5)]).is_lighter_than(after(&[(2.8, 1.5)])));
    }
}
