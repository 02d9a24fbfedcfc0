//! Takes one step against the borrowers that a victim waits behind: the weight before the quota, and
//! a lower tier before a higher one. The next step needs fresh evidence that the harm remains.

use super::{AIMED_PRESSURE, Culprit, Harm, RECALL_PRESSURE, room_per_weight};
use crate::{
    model::{Id, Tuning},
    tuner::{
        Evidence, Loans, Reason,
        debt::Stage,
        member::{MARGIN, Members},
    },
};

/// Lower than the usual, so that a first cut made before queues had built up is corrected, and a newcomer does not
/// keep a whole loan beside those who were recalled.
const RECALL_PRESSURE_AMONG_HELD: f64 = 0.75;
/// A burst is demoted, and cut, only at these multiples of the tolerance. A recall turns milliseconds of
/// the victim's waiting into seconds of the burst's backlog, and the burst will soon end by itself.
const BURST_DEMOTED_AT: f64 = 3.0;
const BURST_CUT_AT: f64 = 4.0;
/// They are this much higher for a victim whose weight gives it its request, since it builds no backlog.
const PATIENCE_OF_THE_ASSURED: f64 = 4.0;
/// No recall rests on less waiting than this many seconds' tolerance, or than the least below.
/// A burst needs more, so that one which delays a small neighbour by a few milliseconds runs its course.
const EVIDENCE_SECONDS: f64 = 0.1;
const LEAST_EVIDENCE: f64 = 0.02;
const LEAST_EVIDENCE_AGAINST_BURSTS: f64 = 0.25;
/// A hold moves only by this factor or more.
const LEAST_CUT: f64 = 0.85;

enum Step {
    Demote,
    /// To this many cores.
    Cut(f64),
}

struct Recall {
    reason: Reason,
    steps: Vec<(Id, Step)>,
    /// The culprits that are left alone for now.
    spared: Vec<Id>,
}

impl Harm {
    /// `waiting_now` is the victim's waiting in this sample alone.
    pub(super) fn recall_for(
        &mut self,
        victim: Id,
        waiting_now: f64,
        tuning: &Tuning,
        evidence: &Evidence,
        members: &Members,
        loans: &mut Loans,
    ) {
        let now = evidence.now;
        let culprits = self.culprits(victim, members, loans);
        let tolerated = self.recent.tolerated(victim, tuning);
        let goes_on = waiting_now.min(culprits.iter().map(Culprit::waiting).sum()) > tolerated;
        let harmful: Vec<_> = culprits.iter().filter(|_| goes_on).map(|culprit| culprit.id).collect();
        let recall = [false, true]
            .into_iter()
            .find_map(|of_bursts| self.plan(victim, &culprits, of_bursts, tolerated, evidence, members));
        for id in harmful {
            loans.entry(id).and_modify(|loan| loan.harmed_at = now);
        }
        let Some(Recall { reason, steps, spared }) = recall else { return };
        for (id, step) in steps {
            let Some(loan) = loans.get_mut(&id) else { continue };
            loan.harmed_at = now;
            match step {
                Step::Demote => {
                    loan.demotion.begin(now, &loan.terms, &members.0[&id], reason);
                    self.recent.forget_waits_behind(id);
                }
                Step::Cut(cores) => {
                    loan.trust.note_recall(now, victim, self.recent.own_rate(victim));
                    loan.hold_at(cores, reason);
                }
            }
        }
        self.recent.waits.entry(victim).and_modify(|waits| waits.retain(|id, _| !spared.contains(id)));
    }

    /// Weighs the waiting behind bursts, or behind the other borrowers. Either way, it is the lowest
    /// tier of all that makes way.
    fn plan(
        &self,
        victim: Id,
        culprits: &[Culprit],
        of_bursts: bool,
        tolerated: f64,
        evidence: &Evidence,
        members: &Members,
    ) -> Option<Recall> {
        let is_weighed = |culprit: &&Culprit| culprit.is_excused == of_bursts;
        let can_demote =
            |culprit: &Culprit| culprit.loan.can_be_demoted() && evidence.weight_can_help(victim, culprit.id, members);
        // Before a burst is cut, the heavier debtors are held at their requests by quota too.
        let weight_comes_next = culprits.iter().filter(is_weighed).any(can_demote);
        let can_give = |culprit: &&Culprit| {
            let has_given = (is_weighed(culprit) || weight_comes_next) && stands_at_request(culprit, members);
            culprit.loan.has_room() && !has_given && !culprit.loan.demotion.is_behind()
        };
        let tier = culprits.iter().filter(can_give).map(|culprit| culprit.tier).min()?;
        let (giving, others): (Vec<_>, Vec<_>) = culprits.iter().partition(|culprit| culprit.tier == tier);
        let weighed = || culprits.iter().filter(is_weighed).filter(|culprit| culprit.tier >= tier);
        let demotable =
            first_to_demote(giving.iter().copied().filter(|culprit| can_demote(culprit)).collect(), members);
        // A later burst would fall behind for good, so an earlier one is demoted for it promptly, but never cut.
        let is_among_bursts = of_bursts && !members.is_modest(victim);
        if is_among_bursts && tier.stage == Stage::Burst && demotable.is_empty() {
            return None;
        }
        let (multiple, least_evidence) = match of_bursts && (!is_among_bursts || demotable.is_empty()) {
            true => (patience_with_bursts(victim, demotable.is_empty(), members), LEAST_EVIDENCE_AGAINST_BURSTS),
            false => (1.0, LEAST_EVIDENCE),
        };
        let bearable = tolerated * multiple;
        let among_held = !of_bursts && weighed().any(|culprit| culprit.loan.is_held());
        let threshold = bearable * if among_held { RECALL_PRESSURE_AMONG_HELD } else { RECALL_PRESSURE };
        let waiting: f64 = weighed().map(Culprit::waiting).sum();
        let waited: f64 = weighed().map(|culprit| self.recent.waits[&victim][&culprit.id]).sum();

        if waiting <= threshold || waited < (bearable * EVIDENCE_SECONDS).max(least_evidence) {
            return None;
        }

        let reason = Reason::Harm { victim, waiting, threshold };
        if !demotable.is_empty() {
            return Some(Recall {
                reason,
                steps: demotable,
                spared: culprits.iter().map(|culprit| culprit.id).collect(),
            });
        }
        let from_above: f64 = weighed().filter(|culprit| culprit.tier > tier).map(Culprit::waiting).sum();
        let per_weight = room_per_weight(&giving, AIMED_PRESSURE * bearable - from_above);
        let steps: Vec<_> = giving
            .iter()
            .filter(|culprit| can_give(culprit))
            .map(|culprit| (culprit, culprit.share(per_weight)))
            .filter(|(culprit, share)| {
                per_weight == 0.0 || (*share < culprit.rate && *share < LEAST_CUT * culprit.loan.allowed_cores())
            })
            .map(|(culprit, share)| (culprit.id, Step::Cut(share)))
            .collect();
        let spared = others.iter().filter(|culprit| culprit.tier > tier).map(|culprit| culprit.id).collect();
        (!steps.is_empty()).then_some(Recall { reason, steps, spared })
    }
}

/// All of one tier, except that among bursts the larger ones go first.
fn first_to_demote(culprits: Vec<&Culprit>, members: &Members) -> Vec<(Id, Step)> {
    let debt = |culprit: &Culprit| members.0[&culprit.id].debt;
    let goes_later = |culprit: &Culprit| {
        culprit.tier.stage == Stage::Burst && culprits.iter().any(|other| debt(culprit).is_small_beside(debt(other)))
    };
    culprits.iter().filter(|culprit| !goes_later(culprit)).map(|culprit| (culprit.id, Step::Demote)).collect()
}

/// The multiple of its tolerance that a victim must wait behind bursts before they are recalled.
fn patience_with_bursts(victim: Id, is_for_a_cut: bool, members: &Members) -> f64 {
    let multiple = if is_for_a_cut { BURST_CUT_AT } else { BURST_DEMOTED_AT };
    let is_outweighed = members.lineage(victim).any(|(_, member)| member.is_outweighed());
    if is_outweighed { multiple } else { multiple * PATIENCE_OF_THE_ASSURED }
}

/// Whether its weight is as low as its request allows, and leaves it little more. A quota would then spare the
/// victim nothing, and waste the CPU that the victim leaves.
fn stands_at_request(culprit: &Culprit, members: &Members) -> bool {
    let loan = culprit.loan;
    let is_near = members.rate(culprit.id) <= MARGIN * loan.request_cores();
    loan.demotion.weight().is_some() && (is_near || loan.demotion.is_eased())
}
