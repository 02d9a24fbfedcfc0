//! Cuts a quota where no weight can act, and lets it grow again.

use super::{
    Id, P, Reason, Tuner,
    complaints::Complaint,
    member::{Member, Rank},
};
use crate::model::ENOUGH;

impl Tuner {
    /// `is_weight_spent` has an entry for each complaint.
    pub(super) fn cut_quotas(&mut self, complaints: &[Complaint], is_weight_spent: &[bool], now: f64) {
        let mut cut_at: Option<(Id, Rank)> = None;
        for (complaint @ &Complaint { victim, culprit, reason, .. }, is_spent) in complaints.iter().zip(is_weight_spent)
        {
            let (Some(waiter), Some(member)) = (self.members.get(&victim), self.members.get(&culprit)) else {
                continue;
            };
            let (rank, is_for_harm) = (member.rank(), matches!(reason, Reason::Harm { .. }));
            // The next rank is cut only if the harm remains.
            let must_wait = is_for_harm && cut_at.is_some_and(|(earlier, lowest)| earlier == victim && lowest < rank);
            let needs_quota = complaint.is_grave
                && (*is_spent || waiter.entitlement.shares_quota || !self.weight_can_act(member, waiter, is_for_harm))
                && !(is_for_harm
                    && (waiter.depends_on(culprit, now)
                        || member.is_catching_up()
                        || self.has_idle_cpus(waiter, member)));
            let Some(loan) = self.members.get_mut(&culprit).and_then(|it| it.loan.as_mut()) else { continue };
            // The write would hand out more than so small a loan.
            let is_worth_it = loan.limit_cores() - loan.request_cores() > P.busy_cores;
            if needs_quota && is_worth_it && !must_wait && loan.cut(reason, now) {
                cut_at = Some((victim, rank));
                self.members.entry(victim).and_modify(|victim| victim.behind.forget(culprit));
            }
        }
        // The next step needs fresh evidence.
        for complaint in complaints.iter().filter(|complaint| matches!(complaint.reason, Reason::Request { .. })) {
            self.members.entry(complaint.victim).and_modify(|victim| victim.window.forgive());
        }
    }

    /// A culprit that runs out of quota fills the host for a part of each period, however idle that is on average.
    fn has_idle_cpus(&self, victim: &Member, culprit: &Member) -> bool {
        let may_use_them = !victim.entitlement.is_confined && !victim.entitlement.shares_quota;
        may_use_them && culprit.latest.throttled == 0.0 && self.idle_cores >= victim.latest.waited.max(1.0)
    }

    /// Lends what lies idle, half at a time and by weight, until the loans are whole or the harm is back.
    pub(super) fn ease_quotas(&mut self, now: f64) {
        let held = || self.watched().filter_map(|(id, it)| Some((id, it, it.loan.as_ref()?.held_for()?.victim()?)));
        let weights: f64 = held().map(|(_, member, _)| self.weight_of(&member.entitlement.path)).sum();
        let steps: Vec<_> =
            held().map(|(id, member, victim)| (id, victim, self.easing(id, member, victim, weights, now))).collect();
        for (id, victim, step) in steps {
            let is_near = |victim| 2.0 * self.harm_to(victim, now) >= self.tolerated_by(victim, now);
            let is_near_harm = self.members.get(&victim).is_some_and(is_near);
            let victims_cores = self.members.get(&victim).map_or(0.0, |victim| victim.used.at(now));
            let Some(loan) = self.members.get_mut(&id).and_then(|member| member.loan.as_mut()) else { continue };
            loan.note_load(victims_cores, self.spare_share.at(now));
            match step.filter(|_| loan.may_return(now, &self.tuning)) {
                Some((None, reason)) => loan.reopen(reason),
                Some((Some(cores), reason)) => loan.try_out(cores, reason, self.spare_share.at(now), now),
                None if is_near_harm && loan.has_room() && matches!(loan.held_for(), Some(Reason::Harm { .. })) => {
                    loan.calm_at = now + P.rest_seconds
                }
                None => {}
            }
        }
    }

    /// The quota to try next in cores, or `None` for the whole loan.
    fn easing(&self, id: Id, member: &Member, of: Id, weights: f64, now: f64) -> Option<(Option<f64>, Reason)> {
        let loan = member.loan.as_ref()?;
        let is_for_harm = matches!(loan.held_for()?, Reason::Harm { .. });
        let stays = |victim: &&Member| {
            let is_as_busy = victim.used.at(now) >= P.left * loan.victims_peak;
            let may_ask = is_as_busy && victim.outranks(member) && !victim.depends_on(id, now);
            if is_for_harm { may_ask } else { victim.needs_request(now) }
        };
        let Some(victim) = self.members.get(&of).filter(stays) else {
            return Some((None, Reason::VictimLeft { victim: of }));
        };
        let (used, allowed) = (member.cores(now), loan.allowed_cores());
        if !member.presses(now) && used * P.plainly < allowed {
            return Some((None, Reason::BorrowingEnded { used, request: member.request() }));
        }
        let share = self.weight_of(&member.entitlement.path) / weights;
        // A shared quota runs out however idle the host is.
        let idle = if victim.entitlement.shares_quota { 0.0 } else { share * self.idle_cores / 2.0 };
        if is_for_harm {
            let (waiting, threshold) = (self.harm_to(victim, now), self.tolerated_by(victim, now));
            let step =
                (Some((allowed + idle).max(P.plainly * allowed)), Reason::HarmEased { victim: of, waiting, threshold });
            return (2.0 * waiting < threshold).then_some(step);
        }
        let (used, request) = (victim.used.at(now), victim.request());
        let spare = idle + share * (used.min(victim.latest.used) - P.margin * request).max(0.0);
        (spare > P.noticeable * allowed && (used >= ENOUGH * request || !victim.wants_request))
            .then_some((Some(allowed + spare), Reason::RequestMet { victim: of, used, request }))
    }
}
