//! Recalls loans that make others wait, and returns them.
//!
//! *Pressure* is a victim's predicted waiting over what it tolerates. The gaps between the
//! pressures at which a loan is recalled, aimed at and returned are what keeps the quota calm.

mod recall;
mod review;

use std::collections::BTreeMap;

use super::{Evidence, Id, Loans, Tuning, debt::Stage, loan::Loan, member::Members, rank::Tier, tally::Tally};

/// The time constant of the evidence for recalls, in seconds.
const MEMORY_SECONDS: f64 = 1.0;
const RECALL_PRESSURE: f64 = 1.0;
/// Well under that, since queues build up and make waiting grow faster than the quota.
const AIMED_PRESSURE: f64 = 0.5;
/// A borrower this much less intense than the worst one is a bystander.
const BYSTANDER: f64 = 0.2;

/// A borrower as one victim sees it.
struct Culprit<'a> {
    id: Id,
    loan: &'a Loan,
    tier: Tier,
    /// Whether it is in a burst, of which the victim bears more than of lasting borrowing.
    is_excused: bool,
    intensity: f64,
    /// Cores that it uses now.
    rate: f64,
}

impl Culprit<'_> {
    /// Its request, and `per_weight` cores of room for each unit of its weight.
    fn share(&self, per_weight: f64) -> f64 {
        self.loan.request_cores() + per_weight * self.loan.terms.weight as f64
    }

    /// What it would use if allowed. A recalled cgroup's appetite is hidden by its quota.
    fn appetite(&self) -> f64 {
        if self.loan.is_held() { self.loan.limit_cores() } else { self.rate }
    }

    /// The waiting that it causes at its present use.
    fn waiting(&self) -> f64 {
        self.intensity * self.rate
    }
}

#[derive(Default)]
pub struct Harm {
    pub recent: Tally,
    /// Since the last review.
    window: Tally,
    window_busy: f64,
}

impl Harm {
    pub fn judge(&mut self, tuning: &Tuning, evidence: &Evidence, members: &Members, loans: &mut Loans) {
        let sample = evidence.sample;
        self.recent.fade((-sample.elapsed.as_secs_f64() / MEMORY_SECONDS).exp());
        self.recent.add_usage(sample);
        self.window.add_usage(sample);
        self.window_busy += sample.busy;
        let mut waiting_now = BTreeMap::<Id, f64>::new();
        for delay in evidence.delays {
            if let Some(borrower) = members.answerable(delay, loans).filter(|id| members.outranks(delay.victim, *id)) {
                self.recent.add_wait(delay.victim, borrower, delay.seconds);
                self.window.add_wait(delay.victim, borrower, delay.seconds);
                *waiting_now.entry(delay.victim).or_default() += delay.seconds / sample.elapsed.as_secs_f64();
            }
        }
        for (victim, waiting) in waiting_now {
            self.recall_for(victim, waiting, tuning, evidence, members, loans);
        }
        if self.until_review(tuning) <= 0.0 {
            self.review(evidence.now, tuning, sample.cpus, members, loans);
        }
    }

    pub fn until_review(&self, tuning: &Tuning) -> f64 {
        // Timers fire a little early as often as late.
        tuning.return_after.as_secs_f64() * 0.98 - self.window.wall
    }

    fn culprits<'a>(&self, victim: Id, members: &Members, loans: &'a Loans) -> Vec<Culprit<'a>> {
        let waits = self.recent.waits.get(&victim).into_iter().flatten();
        let mut culprits: Vec<_> = waits
            .filter_map(|(id, waited)| {
                let (loan, member) = (loans.get(id)?, members.0.get(id)?);
                let rate = member.rate.max(self.recent.rate(*id)).min(loan.allowed_cores()).min(loan.quota_cores());
                let (tier, intensity) = (member.tier(), self.recent.intensity(*id, *waited));
                let is_excused = tier.stage == Stage::Burst && tier.priority >= members.priority(victim);
                let borrows = loan.is_held() || (member.is_borrowing() && rate > loan.request_cores());
                borrows.then_some(Culprit { id: *id, loan, tier, is_excused, intensity, rate })
            })
            .collect();
        let worst = culprits.iter().map(|culprit| culprit.intensity).fold(0.0, f64::max);
        culprits.retain(|culprit| culprit.intensity > BYSTANDER * worst);
        culprits
    }
}

/// The room for each unit of weight at which the culprits together cause `budget` of waiting.
fn room_per_weight(culprits: &[&Culprit], budget: f64) -> f64 {
    let waiting = |per_weight| {
        culprits
            .iter()
            .map(|culprit| culprit.intensity * culprit.share(per_weight).min(culprit.appetite()))
            .sum::<f64>()
    };
    let (mut low, mut high) = (0.0, culprits.iter().map(|culprit| culprit.loan.limit_cores()).fold(0.0, f64::max));
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if waiting(middle) > budget { high = middle } else { low = middle }
    }
    low
}
