//! The tuner: from samples of who ran and who waited behind whom, the quota and the weight of each elastic cgroup.
//! It proposes and never writes, and it has no clock but the samples' elapsed time.
//!
//! A loan stays open, at the hard limit and the full weight, unless one of these holds it back:
//!
//! - **Debt.** A cgroup that has borrowed for long gets a low weight beside siblings that have not. See [`debt`]
//!   and [`demotion`].
//! - **Harm.** A cgroup may wait behind the borrowers that it outranks ([`rank`]) for some share of its own CPU
//!   time ([`Tuning`]). Past that, their weights are lowered, and if the harm remains their quotas are cut. See
//!   [`harm`].
//! - **A request** that the weights in the tree do not deliver. See [`delivery`].
//! - **Credit.** Use above the request drains it, and use below refills it. See [`loan`].
//! - **Blindness.** Without the probe, only CPU that is plainly spare is lent. See [`cautious`].
//!
//! Every change of a quota then passes [`grants`], because writing one hands out CPU time.
//!
//! # A recall, worked through
//!
//! `hog` has a request of 0.3 cores and uses its limit of 1.8. `api` uses 0.5 cores, which is within its request,
//! and waits behind `hog` for 0.9 s in each second.
//!
//! 1. `api` tolerates 60% of its own CPU time, or 0.3 s a second. Its *pressure* is 0.9 / 0.3 = 3, and anything
//!    above 1 is harm.
//! 2. `hog`'s weight goes to a twelfth. Suppose that `api` still waits 0.45 s a second.
//! 3. Each second that `hog` runs then costs `api` 0.45 / 1.8 = 0.25 s. That *intensity* predicts the waiting at
//!    any quota.
//! 4. The aim is a pressure of 0.5, or 0.15 s a second. So the quota is cut to 0.15 / 0.25 = 0.6 cores. Several
//!    culprits would each keep their request, and share the rest by weight.
//! 5. `hog` still runs, so its intensity is still measured. If `api` calms down and it falls to 0.01, then 1.8
//!    cores predict 0.018 s a second. That is well under what anyone tolerates, and the loan returns.

mod cautious;
mod debt;
mod delivery;
mod demotion;
mod entitlement;
mod evidence;
mod grants;
mod harm;
mod loan;
mod lull;
mod member;
mod rank;
mod reason;
#[cfg(test)]
mod simulation;
mod tally;
#[cfg(test)]
mod tests;
mod trust;
mod window;

use std::{collections::BTreeMap, time::Duration};

use delivery::Delivery;
use evidence::Evidence;

pub use grants::Grant;
use harm::Harm;
use loan::Loan;
use lull::Lull;
use member::{Member, Members};
pub use reason::Reason;

use crate::model::{CgroupPath, Delay, Id, LEAST_INTERVAL, Role, Sample, Terms, Tuning, UNTRACKED, Usage};

/// On a full host the probe can call without end about waiting that no recall would ease, and the agent's
/// own CPU time then adds to it. So each call in a row that changes nothing is answered later, up to this.
const LONGEST_ALARM_GAP: Duration = Duration::from_millis(120);
const ALARM_GAP_GROWTH: f64 = 1.2;

/// Where a cgroup stands in the tree and what it is owed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entitlement {
    pub path: CgroupPath,
    /// The nearest tracked cgroup above.
    pub parent: Option<Id>,
    /// In cores.
    pub request: Option<f64>,
    pub priority: i8,
    pub revocable: bool,
    /// The cores that the weights in the tree give it when all who are managed take what they can.
    pub assured: Option<f64>,
    /// Whether a borrower can use up a quota above it.
    pub shares_quota: bool,
    /// Whether samples leave it out even when it runs.
    pub unseen: bool,
    /// Whether tasks with no request have no say in its loan. On a node, those are the control plane's and kubelet's,
    /// which always wait a little.
    pub heeds_only_requests: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    Quota(u64),
    Weight(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub id: Id,
    pub adjustment: Adjustment,
    pub reason: Reason,
}

type Loans = BTreeMap<Id, Loan>;

#[derive(Default)]
pub struct Tuner {
    tuning: Tuning,
    /// Seconds, summed from the samples.
    now: f64,
    members: Members,
    loans: Loans,
    harm: Harm,
    delivery: Delivery,
    lull: Lull,
    alarm_gap: Duration,
}

impl Tuner {
    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.tuning = tuning;
    }

    pub fn set_entitlement(&mut self, id: Id, entitlement: Entitlement) {
        self.members.0.entry(id).or_default().entitlement = entitlement;
    }

    /// Makes a cgroup elastic, or changes its terms; its credit and any recall carry over.
    /// Gives the quota that should be in force. `found` is the one that is, if it has the same
    /// period. A new loan starts open unless that one will do or there is no probe.
    pub fn lend(&mut self, id: Id, terms: Terms, found: Option<u64>, has_probe: bool) -> u64 {
        let terms = terms.within_credit();
        let usable = found.filter(|quota| (terms.request..=terms.limit).contains(quota));
        let loan =
            self.loans.entry(id).or_insert_with(|| Loan::new(terms, usable.or((!has_probe).then_some(terms.request))));
        loan.set_terms(terms, usable);
        self.lull.is_settled &= loan.is_settled();
        loan.quota
    }

    pub fn end_loan(&mut self, id: Id) {
        self.loans.remove(&id);
        self.members.0.entry(id).and_modify(|member| (member.is_demoted, member.is_yielding) = (false, false));
    }

    pub fn forget(&mut self, id: Id) {
        self.loans.remove(&id);
        self.members.0.remove(&id);
    }

    /// Whether a write that the tuner did not propose may be made now. `since_sample` is the time
    /// since the last sample was taken.
    pub fn may_write(&self, id: Id, grant: &Grant, since_sample: Duration) -> bool {
        let request = self.loans.get(&id).map(|loan| loan.terms.request);
        let now = self.now + since_sample.as_secs_f64();
        self.members.0.get(&id).is_none_or(|member| member.grants.permit_with_margin(now, grant, request))
    }

    /// To be called for every write that refills a cgroup's pool, whatever it was for.
    pub fn granted(&mut self, id: Id, grant: Grant, since_sample: Duration) {
        let now = self.now + since_sample.as_secs_f64();
        self.members.0.entry(id).and_modify(|member| member.grants.record(now, grant));
    }

    /// To be called when an elastic cgroup has come to have a new quota.
    pub fn note_quota(&mut self, id: Id, quota: u64, since_sample: Duration) {
        let now = self.now + since_sample.as_secs_f64();
        if let Some(loan) = self.loans.get_mut(&id) {
            loan.wrote(now, quota);
            self.lull.is_settled &= loan.is_settled();
        }
    }

    /// To be called when a weight that was proposed could not be written.
    pub fn keep_full_weight(&mut self, id: Id) {
        self.loans.entry(id).and_modify(|loan| loan.demotion.give_way(&loan.terms));
    }

    pub fn step(&mut self, sample: &Sample) -> Vec<Proposal> {
        if sample.elapsed.is_zero() {
            return Vec::new();
        }
        let began = self.now;
        self.now += sample.elapsed.as_secs_f64();
        if self.lull.admits(sample, &self.loans) {
            self.lull.add(sample);
            if self.lull.goes_on() {
                self.pace_alarms(sample, true);
                return Vec::new();
            }
            self.lull.end().inspect(|sum| self.judge(sum, self.now, true));
        } else {
            // In one sum with the lull, a cgroup that has just begun to run hard would seem to run gently.
            self.lull.end().inspect(|sum| self.judge(sum, began, false));
            self.judge(sample, self.now, true);
        }
        let proposals = self.propose();
        self.lull.is_settled = self.loans.values().all(Loan::is_settled);
        let is_behind = |it: &Member| it.shortfall.behind > 0.0 && it.is_outweighed() && it.is_borrowing();
        self.pace_alarms(sample, proposals.is_empty() && !self.members.0.values().any(is_behind));
        proposals
    }

    /// `now` is the end of the sample.
    fn judge(&mut self, sample: &Sample, now: f64, is_latest: bool) {
        let Self { tuning, members, loans, harm, delivery, .. } = self;
        let delays = sample.all_delays(members, loans);
        members.observe(sample, &delays, is_latest);
        for (id, loan) in loans.iter_mut() {
            loan.spend(sample.usage.get(id).map_or(0.0, |usage| usage.total), sample.elapsed.as_secs_f64());
        }
        if sample.delays.is_some() {
            let evidence = Evidence { now, sample, delays: &delays };
            harm.judge(tuning, &evidence, members, loans);
            delivery.judge(tuning, &evidence, members, loans);
            demotion::review(now, tuning, sample, &harm.recent, members, loans);
        } else {
            cautious::share_spare(now, tuning, sample, members, loans);
        }
    }

    fn propose(&mut self) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        for (&id, loan) in &mut self.loans {
            let Some(member) = self.members.0.get_mut(&id) else { continue };
            let weight = loan.demotion.weight().unwrap_or(loan.terms.weight);
            (member.is_demoted, member.is_yielding) = (weight < loan.terms.weight, loan.demotion.weight().is_some());
            let of_weight = loan.demotion.take_news().map(|reason| (Adjustment::Weight(weight), reason));
            let of_quota =
                loan.propose(self.now, &member.grants).map(|(quota, reason)| (Adjustment::Quota(quota), reason));
            let changes = of_weight.into_iter().chain(of_quota);
            proposals.extend(changes.map(|(adjustment, reason)| Proposal { id, adjustment, reason }));
        }
        proposals
    }

    fn pace_alarms(&mut self, sample: &Sample, had_nothing_to_do: bool) {
        let was_in_vain = had_nothing_to_do && sample.elapsed < self.alarm_gap() + LEAST_INTERVAL / 2;
        self.alarm_gap = if was_in_vain { self.alarm_gap().mul_f64(ALARM_GAP_GROWTH) } else { LEAST_INTERVAL };
    }

    /// Whether the last sample was only added to others, so that the roles and the need for samples are unchanged.
    pub fn is_in_a_lull(&self) -> bool {
        self.lull.goes_on()
    }

    /// How long after the last sample a call from the probe is to be answered.
    pub fn alarm_gap(&self) -> Duration {
        self.alarm_gap.clamp(LEAST_INTERVAL, LONGEST_ALARM_GAP)
    }

    /// How soon after the last sample the next is needed, even if the probe stays silent.
    pub fn next_sample_within(&self) -> Option<Duration> {
        let with_members = || self.loans.iter().filter_map(|(id, loan)| Some((loan, self.members.0.get(id)?)));
        let review = self.loans.values().any(Loan::is_held).then(|| self.harm.until_review(&self.tuning));
        let demotions = with_members()
            .filter_map(|(loan, member)| loan.demotion.attention_within(&loan.terms, member, loan.dependable_cores()));
        let outweighed = || self.members.0.values().filter(|member| member.is_outweighed());
        let open = || with_members().filter(|(loan, _)| loan.is_open());
        let request_at_risk = (outweighed().any(Member::presses_for_request) && open().next().is_some())
            || (outweighed().next().is_some() && open().any(|(_, member)| member.is_borrowing()));
        let others = review.into_iter().chain(demotions).chain(request_at_risk.then_some(delivery::WATCH_SECONDS));
        let soonest = self.loans.values().filter_map(Loan::attention_within).chain(others).reduce(f64::min)?;
        Some(Duration::from_secs_f64(soonest.clamp(0.0, 3600.0)).max(LEAST_INTERVAL))
    }

    pub fn roles(&self) -> impl Iterator<Item = (Id, Role)> {
        let borrowers = || self.loans.keys().filter_map(|id| self.members.0.get(id)).map(|member| &member.entitlement);
        let lowest_priority = borrowers().map(|it| it.priority).min().unwrap_or(0);
        let are_all_heeded = self.loans.is_empty() || borrowers().any(|it| !it.heeds_only_requests);
        self.members.0.keys().copied().chain([UNTRACKED]).map(move |id| {
            let protected = self.members.may_outrank(id, lowest_priority, are_all_heeded);
            let on_loan = self.members.lineage(id).any(|(id, _)| self.loans.get(&id).is_some_and(Loan::is_open));
            let shares_quota =
                protected && self.members.0.get(&id).is_some_and(|member| member.entitlement.shares_quota);
            (id, Role { protected, on_loan, shares_quota })
        })
    }

    /// The weight that a demoted cgroup is to have, and why it was demoted.
    pub fn demotion(&self, id: Id) -> Option<(u64, Reason)> {
        let loan = self.loans.get(&id)?;
        loan.demotion.weight().filter(|weight| *weight < loan.terms.weight).zip(loan.demotion.cause())
    }

    /// In CPU seconds, for a cgroup that has a request.
    pub fn debt(&self, id: Id) -> Option<f64> {
        self.members.0.get(&id).and_then(|member| member.entitlement.request.and(Some(member.debt.seconds)))
    }

    pub fn credit(&self, id: Id) -> Option<f64> {
        self.loans.get(&id)?.credit()
    }

    /// Why a cgroup's quota is under its hard limit.
    pub fn restraint(&self, id: Id) -> Option<Reason> {
        self.loans.get(&id)?.restraint()
    }
}
