//! Recalls loans for a cgroup that wants its request and does not get it.
//!
//! Where the weights from the root down give a cgroup its request, the kernel delivers it and nothing
//! here applies. For any other cgroup, the cores that it lacks are taken from the borrowers that it
//! waits behind, and given back as far as it then has more than it needs.

use std::collections::BTreeMap;

use super::{
    Evidence, Id, Loans, Reason, Tuning,
    debt::Stage,
    loan::Loan,
    member::{MARGIN, Member, Members, Shortfall},
    tally::Tally,
    trust::Trust,
};

use crate::model::ENOUGH;

/// The time constant of the evidence, in seconds.
const MEMORY_SECONDS: f64 = 0.5;
/// In seconds of its request. Over any 2 s a cgroup may fall behind by 0.2.
const SHORTFALL: f64 = 0.05;
const DOUBTFUL_SHORTFALL: f64 = 0.15;
/// A cgroup that runs out of quota is up to a period behind by that alone.
const SLOW_SHORTFALL: f64 = 0.2;
/// In CPU seconds. A cgroup with a tiny request loses less than this whenever it waits for its turn.
const LEAST_LOSS: f64 = 0.0009;
/// The multiple of its request that a cgroup is to be left, so that it catches up.
const AIMED_USE: f64 = 1.08;
/// It wants its request no longer under this share of it.
const LEFT: f64 = 0.7;
/// With this much, the promise over 2 s holds by weight alone.
const NEARLY_ENOUGH: f64 = 0.9;
const AT_ITS_SHARE: f64 = 0.85;
const LEAST_OF_ITS_SHARE: f64 = 0.7;
/// Trying a larger loan can put the cgroup behind again, and two such lapses must not share 2 s.
const TRIAL_GAP_SECONDS: f64 = 2.5;
const ESCALATION: f64 = 3.0;
const LEAST_EASING: f64 = 1.1;
const LARGEST_EASING: f64 = 2.0;
/// The probe raises no alarm for waiting that is tolerable, so such a cgroup must be looked at.
pub const WATCH_SECONDS: f64 = 0.15;

#[derive(Default)]
pub struct Delivery {
    recent: Tally,
    idle_cores: f64,
}

impl Delivery {
    pub fn judge(&mut self, tuning: &Tuning, evidence: &Evidence, members: &mut Members, loans: &mut Loans) {
        let Evidence { now, sample, .. } = *evidence;
        let kept = (-sample.elapsed.as_secs_f64() / MEMORY_SECONDS).exp();
        let idle = (sample.cpus - sample.busy / sample.elapsed.as_secs_f64()).max(0.0);
        self.idle_cores = self.idle_cores * kept + idle * (1.0 - kept);
        self.recent.fade(kept);
        for delay in evidence.delays {
            let outweighed = members.apart(delay.victim, delay.culprit).filter(|(_, member)| member.is_outweighed());
            for (victim, _) in outweighed {
                members
                    .answerable(delay, loans)
                    .into_iter()
                    .for_each(|id| self.recent.add_wait(victim, id, delay.seconds));
            }
        }
        self.note_neighbours(members, loans);
        for victim in self.recent.waits.keys().copied().collect::<Vec<_>>() {
            let Some(member) = members.0.get(&victim) else { continue };
            // A demoted cgroup gets its own weight back first.
            if !member.is_demoted && self.recall_for(victim, evidence, members, loans) {
                members.0.entry(victim).and_modify(|member| {
                    member.shortfall = member.shortfall.answered(SHORTFALL / 2.0);
                    member.slow_shortfall = member.slow_shortfall.answered(SLOW_SHORTFALL / 2.0);
                });
            }
        }

        self.give_back(now, tuning, members, loans);
    }

    fn note_neighbours(&self, members: &Members, loans: &mut Loans) {
        loans.values_mut().for_each(|loan| (loan.hungry_neighbour, loan.is_urgent) = (None, false));
        for (victim, waits) in &self.recent.waits {
            let Some(member) = members.0.get(victim).filter(|member| member.is_outweighed()) else { continue };
            for id in waits.keys() {
                let Some(loan) = loans.get_mut(id) else { continue };
                loan.hungry_neighbour = loan.hungry_neighbour.or(member.is_borrowing().then_some(*victim));
                loan.is_urgent |= is_short(member);
            }
        }
    }

    /// Tells whether anything could be taken.
    fn recall_for(&mut self, victim: Id, evidence: &Evidence, members: &Members, loans: &mut Loans) -> bool {
        let member = &members.0[&victim];
        let Some((shortfall, last_stage)) = shortfall_of(member) else { return false };
        let (request, share_got) = (member.request(), shortfall.share_got());
        let reason = Reason::Request { victim, got: share_got * request, request };
        let borrowed = |id: &Id| {
            let (borrower, loan) = (members.0.get(id)?, loans.get(id).filter(|loan| loan.has_room())?);
            let rate = borrower.rate.max(borrower.steady_rate).min(loan.allowed_cores());
            (rate > loan.request_cores() && !borrower.owes_a_trifle() && borrower.debt.stage() <= last_stage)
                .then(|| (borrower.tier(), *id, rate, rate - loan.request_cores()))
        };
        let mut culprits: Vec<_> = self.recent.waits[&victim].keys().filter_map(borrowed).collect();
        culprits.sort_by_key(|(tier, ..)| *tier);

        // What one borrower gives up may go to another, so each further recall takes more.
        let mut lacking = (AIMED_USE - share_got) * request * ESCALATION.powi(shortfall.recalls.into());
        for tier in culprits.chunk_by(|first, second| first.0 == second.0) {
            let on_loan: f64 = tier.iter().map(|(.., borrowed)| borrowed).sum();
            for (_, id, rate, borrowed) in tier {
                let Some(loan) = loans.get_mut(id) else { continue };
                loan.harmed_at = evidence.now;
                if loan.can_be_demoted() && evidence.weight_can_help(victim, *id, members) {
                    loan.demotion.begin(evidence.now, &loan.terms, &members.0[id], reason);
                } else {
                    loan.hold_at(rate - borrowed * (lacking / on_loan).min(1.0), reason);
                    loan.trust.note_recall(evidence.now, victim, member.rate);
                }
            }
            // The figures are rough, so a higher tier is left for the next sample unless much is still lacking.
            lacking -= on_loan;
            if lacking < on_loan {
                break;
            }
        }
        !culprits.is_empty()
    }

    fn give_back(&self, now: f64, tuning: &Tuning, members: &Members, loans: &mut Loans) {
        let mut holds = BTreeMap::<Id, f64>::new();
        loans.values().filter_map(held_for).for_each(|victim| *holds.entry(victim).or_default() += 1.0);
        for loan in loans.values_mut() {
            let Some(victim) = held_for(loan) else { continue };
            let member = members.0.get(&victim);
            let (used, request) = member.map_or((0.0, 0.0), |member| (member.steady_rate, member.request()));
            let reason = Reason::RequestMet { victim, used, request };
            let has_left = loan.trust.follow_victim(|_| used) && used <= LEFT * request;
            if member.is_some_and(is_short) {
                loan.harmed_at = now;
            }
            if !loan.may_return(now, tuning) {
                continue;
            }
            let may_try = now - loan.changed_at > TRIAL_GAP_SECONDS && !loan.trust.is_doubted(now);
            if has_left {
                loan.ease_to(f64::INFINITY, reason);
                loan.trust = Trust::default();
            } else if may_try {
                let spare = ((used - MARGIN * request).max(0.0) + self.idle_cores / 2.0) / holds[&victim];
                let cores = match member.is_some_and(Member::presses_for_request) {
                    true => (loan.allowed_cores() + spare).min(LARGEST_EASING * loan.allowed_cores()),
                    false => f64::INFINITY,
                };
                if cores > LEAST_EASING * loan.allowed_cores() {
                    loan.ease_to(cores, reason);
                    loan.trust.note_easing(now, true);
                }
            }
        }
    }
}

impl Member {
    pub fn is_outweighed(&self) -> bool {
        self.entitlement.assured.is_some_and(|cores| cores < ENOUGH * self.request())
    }

    /// Whether it would lose part of its request if the borrowers around it were let go.
    pub fn presses_for_request(&self) -> bool {
        self.is_outweighed() && self.steady_rate > LEFT * self.request()
    }
}

fn is_short(member: &Member) -> bool {
    shortfall_of(member).is_some()
}

/// A cgroup that uses less than the weights give it is not held back by them. It waits, but all its work
/// gets done. That is hard to tell where its share is near its request, and a burst that is cut by mistake
/// pays dearly. So this also gives the last stage of borrowers that the evidence is good enough to recall.
fn shortfall_of(member: &Member) -> Option<(Shortfall, Stage)> {
    let (share, request) = (member.entitlement.assured.filter(|_| member.is_outweighed())?, member.request());
    let plainly_at_share = (2.0 * share - request).max(LEAST_OF_ITS_SHARE * share)..request;
    let if_plain = if share < NEARLY_ENOUGH * request { Stage::Burst } else { Stage::Lasting };
    let signs = [
        (member.shortfall, SHORTFALL, plainly_at_share, if_plain),
        (member.shortfall, DOUBTFUL_SHORTFALL, AT_ITS_SHARE * share..request, Stage::Lasting),
        (member.slow_shortfall, SLOW_SHORTFALL, AT_ITS_SHARE * share..ENOUGH * request, Stage::Lasting),
    ];
    signs.into_iter().find_map(|(shortfall, most, cores, stage)| {
        let is_far_behind = shortfall.behind > most && shortfall.behind * request > LEAST_LOSS;
        (is_far_behind && cores.contains(&(shortfall.share_got() * request))).then_some((shortfall, stage))
    })
}

/// The cgroup whose request a loan is held back for, whoever it was first recalled for.
pub fn held_for(loan: &Loan) -> Option<Id> {
    match loan.held_for()? {
        Reason::Request { victim, .. } => Some(victim),
        _ => loan.hungry_neighbour,
    }
}
