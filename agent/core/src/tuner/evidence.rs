//! A sample as the judges see it, with throttling by a shared quota counted as waiting behind borrowers.

use std::borrow::Cow;

use super::{Delay, Id, Loans, Sample, member::Members};
use crate::model::Squeeze;

impl Sample {
    /// A squeeze counts as waiting behind the borrowers under that quota, by how much they use.
    pub(super) fn all_delays(&self, members: &Members, loans: &Loans) -> Cow<'_, [Delay]> {
        let mut delays = Cow::from(self.delays.as_deref().unwrap_or_default());
        for Squeeze { victim, ancestor, seconds } in &self.squeezes {
            let rate_if_under = |id: &Id| {
                let (id, member) = members.apart(*id, *victim).next()?;
                let rate =
                    member.rate.max(self.usage.get(&id).map_or(0.0, |usage| usage.total) / self.elapsed.as_secs_f64());
                (member.entitlement.path.is_below(ancestor) && rate > 0.0).then_some((id, rate))
            };
            let borrowers: Vec<_> = loans.keys().filter_map(rate_if_under).collect();
            let total: f64 = borrowers.iter().map(|(_, rate)| rate).sum();
            let blame = |(culprit, rate)| Delay { victim: *victim, culprit, seconds: seconds * rate / total };
            delays.to_mut().extend(borrowers.into_iter().map(blame));
        }
        delays
    }
}

/// One sample, with its squeezes among the delays.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub now: f64,
    pub sample: &'a Sample,
    pub delays: &'a [Delay],
}

impl Evidence<'_> {
    /// On a host with idle CPUs, a borrower drains a shared quota just as fast at any weight.
    pub fn weight_can_help(&self, victim: Id, borrower: Id, members: &Members) -> bool {
        members.weight_can_help(victim, borrower) && self.sample.squeezes.iter().all(|squeeze| squeeze.victim != victim)
    }
}
