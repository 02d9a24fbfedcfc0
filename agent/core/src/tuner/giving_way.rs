//! Answers complaints, with weights where those can act and otherwise with quotas, and ends what is no longer needed.

use super::{
    Id, P, Reason, Tuner,
    complaints::Complaint,
    demotion::Demotion,
    habit::Kind,
    loan::Loan,
    member::{Member, Rank},
};

/// A victim has left once it uses less than this share of what it did.
const LEFT: f64 = 0.5;

impl Tuner {
    /// Tells whether the weight had already done all that it can for a request.
    pub(super) fn demote_for(&mut self, complaint: &Complaint, now: f64) -> bool {
        let rank_of = |id| self.members.get(&id).map(Member::rank);
        let victim_before = |it: &Member| it.demotion.as_ref()?.cause.victim();
        let had_a_better_victim =
            self.members.get(&complaint.culprit).and_then(victim_before).and_then(rank_of) >= rank_of(complaint.victim);
        let Some(member) = self.members.get_mut(&complaint.culprit).filter(|it| it.entitlement.may_be_demoted) else {
            return true;
        };
        let reason = complaint.reason;
        let lowest = if member.loan.as_ref().is_none_or(Loan::has_room) { 0.0 } else { 1.0 };
        let standing = member.demotion.as_mut().filter(|demotion| demotion.is_in_force);
        match (reason, standing) {
            (Reason::Request { got, request, .. }, standing) => {
                // A share moves far less than the weights do.
                let factor = (got / request).powi(3).min(0.5);
                let Some(demotion) = standing else {
                    member.demotion = Some(Demotion::new(reason, factor, now));
                    return false;
                };
                demotion.needed_at = now;
                if demotion.is_spent() {
                    return true;
                }
                demotion.keep(demotion.kept * factor, reason, now);
            }
            (_, Some(demotion)) if had_a_better_victim && !demotion.is_for_a_request() => demotion.needed_at = now,
            (_, Some(demotion)) if !demotion.is_for_a_request() => {
                (demotion.cause, demotion.needed_at, demotion.victims_peak) = (reason, now, 0.0);
            }
            _ => member.demotion = Some(Demotion::new(reason, lowest, now)),
        }
        false
    }

    /// Demotes the hungry ahead of any harm, and ends each demotion whose cause has gone.
    pub(super) fn review_demotions(&mut self, now: f64) {
        for id in self.watched.clone() {
            let Some(mut demotion) = self.members.get_mut(&id).map(|member| member.demotion.take()) else { continue };
            let member = &self.members[&id];
            let is_hungry = member.kind() == Kind::Hungry && member.loan.is_some();
            let hunger = Reason::Hungry { cores: member.cores(now) };
            let ending = demotion.as_mut().and_then(|demotion| self.review(demotion, member, now));
            if let Some((ending, ended)) = ending.zip(demotion.take_if(|_| ending.is_some())) {
                let stays = is_hungry && ended.cause.victim().is_some() && now - member.active_at < P.rest_seconds;
                let kept = if ended.is_for_a_request() { 0.0 } else { ended.kept };
                demotion = stays.then_some(Demotion { cause: hunger, kept, news: ending, ..ended });
                self.endings.insert(id, ending);
            } else if demotion.is_none() && is_hungry && member.presses(now) {
                demotion = Some(Demotion::new(hunger, 0.0, now));
            }
            let demotion = demotion.filter(|_| member.entitlement.may_be_demoted);
            self.members.entry(id).and_modify(|member| member.demotion = demotion);
        }
    }

    /// Gives the reason for its end, if that has come.
    fn review(&self, demotion: &mut Demotion, member: &Member, now: f64) -> Option<Reason> {
        let is_due = now - demotion.needed_at >= self.tuning.return_after.as_secs_f64();
        let at_rest = Reason::BorrowingEnded { used: member.cores(now), request: member.request() };
        if now - member.active_at > P.rest_seconds && (self.idle_cores > member.request() || demotion.kept == 1.0) {
            return Some(at_rest);
        }
        let Some(victims_id) = demotion.cause.victim() else {
            return (member.kind() != Kind::Hungry || member.loan.is_none()).then_some(Reason::AtEase);
        };
        let left = Reason::VictimLeft { victim: victims_id };
        let Some(victim) = self.members.get(&victims_id) else { return Some(left) };
        demotion.victims_peak = demotion.victims_peak.max(victim.used.at(now));
        // Nobody waits behind a hog that is demoted, so what tells is whether the victim still runs.
        let stays = match demotion.is_for_a_request() {
            true => victim.needs_request(now),
            false if member.kind() != Kind::Service => now - victim.active_at < P.rest_seconds,
            false => victim.used.at(now) > LEFT * demotion.victims_peak && member.presses(now),
        };
        // A sibling that is demoted like it needs only to raise its own weight.
        let are_siblings = victim.entitlement.path.parent() == member.entitlement.path.parent();
        if demotion.is_for_a_request() && are_siblings && victim.gives_way() && victim.rank() == member.rank() {
            return Some(left);
        }
        // A victim that has lost its rank may still need this for its request.
        let (got, request) = (victim.used.at(now), victim.request());
        if stays
            && !victim.outranks(member)
            && victim.wants_request
            && victim.entitlement.claims_request
            && got < P.plainly * request
        {
            demotion.cause = Reason::Request { victim: victims_id, got, request };
        }
        if !stays || !(demotion.is_for_a_request() || victim.outranks(member)) {
            // A service that is short of its request in one burst would be so in the next.
            let is_due = is_due && (!demotion.is_for_a_request() || now - demotion.needed_at >= P.rest_seconds);
            return is_due.then_some(if member.presses(now) { left } else { at_rest });
        }
        if !demotion.is_for_a_request() {
            demotion.needed_at = now;
            return None;
        }
        let (used, request) = (victim.used.at(now).min(victim.latest.used), victim.request());
        let met = Reason::RequestMet { victim: victims_id, used, request };
        if is_due && used > P.plainly * request {
            demotion.keep(demotion.kept.max(P.depth.powi(-2)) * used / (P.margin * request), met, now);
            demotion.needed_at = now;
        }
        (demotion.kept == 1.0 && demotion.news == met).then_some(met)
    }

    /// Weights do not always share the CPU as they should, so protected work is lifted less while others go short.
    pub(super) fn review_lift(&mut self, now: f64) {
        let is_protected = |id| self.members.get(&id).is_some_and(|member| member.entitlement.protected);
        let is_crowded_out =
            |it: &Member| it.short_pace(now).is_some() && it.behind.all(now).any(|(id, _)| is_protected(id));
        let short: Vec<_> = self.watched().filter(|(_, member)| is_crowded_out(member)).map(|(id, _)| id).collect();
        if !short.is_empty() {
            self.halved_lifts = self.halved_lifts.saturating_add(1);
        } else if !self.watched().any(|(_, member)| member.entitlement.protected && member.habit.is_flat_out) {
            self.halved_lifts = 0;
        }
        for id in short {
            self.members.entry(id).and_modify(|member| member.window.forgive());
        }
    }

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
            if needs_quota && !must_wait && loan.cut(reason, now) {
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
            loan.victims_peak = loan.victims_peak.max(victims_cores);
            match step.filter(|_| loan.may_return(now, &self.tuning)) {
                Some((None, reason)) => loan.reopen(reason),
                Some((Some(cores), reason)) => loan.try_out(cores, reason, self.idle_share.at(now), now),
                None if is_near_harm && matches!(loan.held_for(), Some(Reason::Harm { .. })) => {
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
            let is_as_busy = victim.used.at(now) >= LEFT * loan.victims_peak;
            let may_ask = is_as_busy && victim.outranks(member) && !victim.depends_on(id, now);
            if is_for_harm { may_ask } else { victim.needs_request(now) }
        };
        let Some(victim) = self.members.get(&of).filter(stays) else {
            return Some((None, Reason::VictimLeft { victim: of }));
        };
        let (used, allowed) = (member.cores(now), Loan::allowed_cores(loan));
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
        (spare > P.noticeable * allowed)
            .then_some((Some(allowed + spare), Reason::RequestMet { victim: of, used, request }))
    }
}
