//! Who makes way for whom.
//!
//! | Waiting by                 | Counts against                                          |
//! |----------------------------|---------------------------------------------------------|
//! | a cgroup within its request | every borrower                                          |
//! | a borrower                 | one of lower priority, or of the same with a heavy debt |
//! | tasks with no request      | lasting borrowers, except those in pods                 |
//! | revocable work             | nobody                                                  |

use std::cmp::Ordering;

use super::{
    Delay, Id, Loans,
    debt::Stage,
    member::{MARGIN, Member, Members},
};

/// Borrowers are recalled in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub priority: i8,
    pub stage: Stage,
}

impl Member {
    pub fn tier(&self) -> Tier {
        Tier { priority: self.entitlement.priority, stage: self.debt.stage() }
    }
}

impl Members {
    /// The nearest cgroup at or above `id` that has a request.
    fn requester(&self, id: Id) -> Option<&Member> {
        self.lineage(id).map(|(_, member)| member).find(|member| member.entitlement.request.is_some())
    }

    pub fn is_revocable(&self, id: Id) -> bool {
        self.lineage(id).any(|(_, member)| member.entitlement.revocable)
    }

    pub fn priority(&self, id: Id) -> i8 {
        self.requester(id).map_or(0, |member| member.entitlement.priority)
    }

    /// Whether it keeps within its request, or has none.
    pub fn is_modest(&self, id: Id) -> bool {
        !self.is_revocable(id) && self.requester(id).is_none_or(|member| !member.is_borrowing())
    }

    /// Whether its waiting is worth waking the agent for. What a lasting borrower has to say against
    /// a heavier one can wait for the next sample.
    pub fn may_outrank(&self, id: Id, lowest_priority: i8, are_all_heeded: bool) -> bool {
        let is_urgent = |member: &Member| {
            !member.is_borrowing()
                || member.is_outweighed()
                || (!member.is_held_at_request()
                    && (member.debt.is_far_from_lasting() || member.entitlement.priority > lowest_priority))
        };
        !self.is_revocable(id) && self.requester(id).map_or(are_all_heeded, is_urgent)
    }

    pub fn outranks(&self, victim: Id, borrower: Id) -> bool {
        let Some(borrower) = self.0.get(&borrower).filter(|_| !self.is_revocable(victim)) else { return false };
        let Some(victim) = self.requester(victim) else {
            return borrower.debt.is_lasting() && !borrower.entitlement.heeds_only_requests;
        };
        let by_debt = || match victim.entitlement.priority.cmp(&borrower.entitlement.priority) {
            Ordering::Equal => victim.debt.is_lighter_than(borrower.debt),
            higher_or_lower => higher_or_lower.is_gt(),
        };
        if victim.is_borrowing() {
            return !victim.is_held_at_request() && by_debt();
        }
        // One that has just begun to borrow has leeway left. Specs that burst together would use
        // that to recall each other, and a hog that starts would use it to recall a burst.
        let has_begun = victim.latest_rate.is_none_or(|latest| {
            let stretch = latest.max(victim.rate) / victim.request();
            stretch > MARGIN.max((0.75 * borrower.rate / borrower.request()).min(2.0))
        });
        !has_begun || by_debt()
    }

    /// The loan that a delay is charged to: the outermost one in use that holds the culprit and not
    /// the victim. Waiting inside one cgroup is that cgroup's own affair.
    pub fn answerable(&self, delay: &Delay, loans: &Loans) -> Option<Id> {
        let apart = self.apart(delay.culprit, delay.victim);
        let elastic = apart.filter_map(|(id, member)| Some((id, member.rate, loans.get(&id)?)));
        let (id, ..) = elastic.reduce(
            |inner, outer @ (_, rate, loan)| if loan.is_held() || rate > loan.request_cores() { outer } else { inner },
        )?;
        Some(id)
    }

    /// Weights count among siblings alone, so the victim must be in or under one of the borrower's.
    /// Tasks that belong to a cgroup above the borrower, or to none that is tracked, may be.
    /// A borrower whose full weight does not give it its own request has none to spare.
    pub fn weight_can_help(&self, victim: Id, borrower: Id) -> bool {
        if self.0.get(&borrower).is_some_and(Member::is_outweighed) {
            return false;
        }
        let path = |id| self.0.get(&id).map(|member| &member.entitlement.path);
        path(victim).zip(path(borrower)).is_none_or(|(victim, borrower)| {
            victim.as_str().starts_with(borrower.sibling_prefix()) || borrower.is_below(victim)
        })
    }
}
