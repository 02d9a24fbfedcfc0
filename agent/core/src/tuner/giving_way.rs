//! Begins and ends demotions.

use super::{P, Reason, Tuner, complaints::Complaint, demotion::Demotion, habit::Kind, member::Member};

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
        let lowest = if member.is_cut_to_request() { 1.0 } else { 0.0 };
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
                if demotion.is_for_a_request() {
                    demotion.cause = reason;
                }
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
            let is_hungry = member.gives_way_unasked();
            let hunger = match member.kind() {
                Kind::Starting => Reason::Starting,
                _ => Reason::Hungry { cores: member.cores(now) },
            };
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
            self.members.entry(id).and_modify(|member| {
                member.demotion = demotion;
                member.follow_demotion();
            });
        }
    }

    /// Gives the reason for its end, if that has come.
    fn review(&self, demotion: &mut Demotion, member: &Member, now: f64) -> Option<Reason> {
        let return_after = self.tuning.return_after.as_secs_f64();
        let at_rest = Reason::BorrowingEnded { used: member.cores(now), request: member.request() };
        // On a full host, one that does not run may be starved.
        let could_run = self.idle_cores > member.request().max(P.noticeable) || demotion.kept == 1.0;
        if now - member.active_at > P.rest_seconds && could_run {
            return Some(at_rest);
        }
        let Some(victims_id) = demotion.cause.victim() else {
            let is_at_ease =
                member.kind() == Kind::Service || (member.kind() == Kind::Doubtful && member.habit.sleeps());
            return (is_at_ease || member.loan.is_none()).then_some(Reason::AtEase);
        };
        let left = Reason::VictimLeft { victim: victims_id };
        let Some(victim) = self.members.get(&victims_id) else { return Some(left) };
        demotion.victims_peak = demotion.victims_peak.max(victim.used.at(now));
        // Nobody waits behind a hog that is demoted, so what tells is whether the victim still runs.
        let stays = match demotion.is_for_a_request() {
            true => victim.needs_request(now),
            false if member.kind() != Kind::Service => now - victim.active_at < P.rest_seconds,
            false => victim.used.at(now) > P.left * demotion.victims_peak && member.presses(now),
        };
        // A sibling that is demoted like it needs only to raise its own weight.
        let are_siblings = victim.entitlement.path.parent() == member.entitlement.path.parent();
        if demotion.is_for_a_request() && are_siblings && victim.is_demoted() && victim.rank() == member.rank() {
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
            let wait = if demotion.is_for_a_request() { return_after.max(P.rest_seconds) } else { return_after };
            return (now - demotion.needed_at >= wait).then_some(if member.presses(now) { left } else { at_rest });
        }
        demotion.needed_at = now;
        if !demotion.is_for_a_request() {
            return None;
        }
        let (used, request) = (victim.used.at(now).min(victim.latest.used), victim.request());
        let met = Reason::RequestMet { victim: victims_id, used, request };
        if now - demotion.changed_at >= return_after && used > P.plainly * request {
            demotion.keep(demotion.kept.max(P.depth.powi(-2)) * used / (P.margin * request), met, now);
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
}
