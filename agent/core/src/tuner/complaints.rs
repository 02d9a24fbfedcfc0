//! Finds who is owed CPU that it does not get, and from whom.

use super::{
    Id, P, Reason, Tuner,
    average::Span,
    habit::Kind,
    loan::Loan,
    member::{Member, Rank},
};
use crate::model::ENOUGH;

/// One victim's case against one culprit.
pub struct Complaint {
    pub victim: Id,
    pub culprit: Id,
    pub reason: Reason,
    /// Whether it is grave enough for a quota.
    pub is_grave: bool,
}

impl Tuner {
    /// Records how each cgroup that wants its request keeps up with it.
    pub(super) fn follow_requests(&mut self, span: Span, cpus: f64) {
        let giving_way = self.watched().filter(|(_, member)| member.gives_way());
        let left_over = self.idle_cores + giving_way.map(|(_, member)| member.latest.used).sum::<f64>();
        let is_taker = |it: &&Member| {
            it.habit.is_flat_out && it.kind() != Kind::Service && !it.is_cut_to_request() && it.competes(span.now, cpus)
        };
        let is_lowered = |it: &Member| it.demotion.as_ref().map_or(it.gives_way_unasked(), |it| it.kept < 1.0);
        let taker = |it: &Member| (it.rank(), is_lowered(it));
        let takers: Vec<_> = self.watched().map(|(_, it)| it).filter(is_taker).map(taker).collect();
        for id in &self.watched {
            let Some(member) = self.members.get_mut(id) else { continue };
            let rank = member.rank();
            let takes = |(other, is_demoted): &&(Rank, bool)| *other > rank || !is_demoted;
            let kind_of = |(other, _): &(Rank, bool)| if other.is_set_above(rank) { Kind::Hungry } else { other.kind };
            let taker = takers
                .iter()
                .filter(takes)
                .map(kind_of)
                .min_by_key(|it| (!it.has_no_end_in_sight(), *it))
                .unwrap_or(Kind::Service);
            let (latest, is_demoted) = (member.latest, member.is_demoted());
            // Those with no request have the reserve between them.
            let (request, used) =
                member.entitlement.request.map_or((P.reserve * cpus, left_over), |it| (it, latest.used));
            let has_backlog = latest.rested <= P.rested_share * latest.used && latest.demand() >= ENOUGH * request;
            // A wait is counted when it ends, so a starved cgroup looks idle. But none of its threads has gone to sleep.
            let is_kept_off = self.idle_cores < request || member.runs_out_of_quota(span.now);
            let is_starved = latest.sleeps == 0.0 && is_kept_off && span.now - member.active_at < P.rest_seconds;
            let has_waiting_thread = member.was_ready && latest.used + latest.throttled < ENOUGH * request.min(1.0);
            member.wants_request = has_backlog || (is_starved && (member.wants_request || has_waiting_thread));
            member.follow_demotion();
            let has_room = !member.is_cut_to_request();
            if let Some(demotion) = member.demotion.as_mut().filter(|demotion| demotion.is_in_force) {
                let wants = member.wants_request || (is_demoted && left_over < request);
                let got = if wants { used } else { used.max(left_over).max(request) };
                member.window.observe_warily(span, got * span.elapsed / request);
                demotion.taker = if member.entitlement.request.is_some() { taker } else { Kind::Service };
                match has_room {
                    true => demotion.deliver_request(&member.window, request, span.now),
                    false => demotion.keep(1.0, Reason::AtRequest, span.now),
                }
            } else if !member.entitlement.claims_request || !member.wants_request {
                member.window.clear();
            } else if member.window.is_empty() && !member.was_ready {
                // It may have been idle for most of this sample.
                member.window.observe(span, span.elapsed);
            } else {
                member.window.observe(span, latest.used * span.elapsed / request);
            }
        }
    }

    pub(super) fn complaints(&self, now: f64) -> Vec<Complaint> {
        let victims = self.watched().filter(|(_, member)| {
            (member.latest.waited > 0.0 || !member.window.is_empty()) && !member.entitlement.revocable
        });
        let of = |(id, victim)| self.of_waiting(id, victim, now).into_iter().chain(self.of_shortfall(id, victim, now));
        victims.flat_map(of).collect()
    }

    /// Those past their requests that it waits behind and that pass `test`, with that waiting, the lowest rank first.
    fn culprits(&self, victim: &Member, now: f64, test: impl Fn(&Member) -> bool) -> Vec<(Id, &Member, f64)> {
        let known = victim.behind.all(now).filter_map(|(id, waiting)| Some((id, self.members.get(&id)?, waiting)));
        let mut culprits: Vec<_> = known.filter(|(_, culprit, _)| test(culprit) && culprit.presses(now)).collect();
        let worst = culprits.iter().map(|(.., waiting)| *waiting).fold(0.0, f64::max);
        culprits.retain(|(.., waiting)| *waiting > P.noticeable * worst);
        culprits.sort_by_key(|(_, culprit, _)| culprit.rank());
        culprits
    }

    /// In seconds for each second.
    pub(super) fn tolerated_by(&self, victim: &Member, now: f64) -> f64 {
        (self.tuning.tolerated_slowdown * victim.used.at(now)).max(self.tuning.tolerated_wait.as_secs_f64())
    }

    /// How long it waits behind those that should give way to it.
    pub(super) fn harm_to(&self, victim: &Member, now: f64) -> f64 {
        self.culprits(victim, now, |culprit| victim.outranks(culprit)).iter().map(|(.., waiting)| waiting).sum()
    }

    /// A low weight costs a hog nothing while nobody waits, so far less waiting calls for that than for a quota.
    fn of_waiting(&self, id: Id, victim: &Member, now: f64) -> Vec<Complaint> {
        let culprits = self.culprits(victim, now, |culprit| victim.outranks(culprit));
        let tolerated = self.tolerated_by(victim, now);
        let complain = |&(culprit, member, _): &(Id, &Member, f64)| {
            // Lower ranks give way first, so it does not answer for what they cause.
            let waiting = culprits.iter().filter(|(_, it, _)| it.rank() >= member.rank()).map(|(.., it)| it).sum();
            // One in doubt may yet be a service, which a recall would leave with a backlog.
            let is_certain = member.kind().has_no_end_in_sight() || victim.rank().is_set_above(member.rank());
            let may_be_demoted = is_certain || !member.habit.sleeps();
            let is_grave = is_certain && waiting > tolerated;
            let threshold = if is_grave || member.kind() == Kind::Service { 1.0 } else { P.noticeable } * tolerated;
            let reason = Reason::Harm { victim: id, waiting, threshold };
            (may_be_demoted && waiting > threshold).then_some(Complaint { victim: id, culprit, reason, is_grave })
        };
        culprits.iter().filter_map(complain).collect()
    }

    /// A request comes before any rank, but the lowest ranks are asked first.
    fn of_shortfall(&self, id: Id, victim: &Member, now: f64) -> Vec<Complaint> {
        let Some(pace) = victim.short_pace(now).filter(|_| victim.entitlement.claims_request) else {
            return Vec::new();
        };
        let request = victim.request();
        let reason = Reason::Request { victim: id, got: pace * request, request };
        let can_give = |it: &Member| {
            it.loan.as_ref().is_some_and(|loan| loan.has_room())
                && it.cores(now) > if it.is_catching_up() { P.plainly } else { 1.0 } * it.request()
        };
        let mut culprits = self.culprits(victim, now, can_give);
        // Until its first wait has ended, any borrower on a full host may be the cause.
        if culprits.is_empty()
            && victim.latest.waited < P.noticeable * request
            && victim.latest.throttled == 0.0
            && self.idle_cores < request
        {
            let is_apart = |other: Id| {
                self.members.apart(other, id).next().is_some() && self.members.apart(id, other).next().is_some()
            };
            let suspects = self.watched().filter(|(other, it)| is_apart(*other) && can_give(it) && it.presses(now));
            culprits.extend(suspects.map(|(other, it)| (other, it, 0.0)));
            culprits.sort_by_key(|(_, culprit, _)| culprit.rank());
        }
        let (mut complaints, mut lacking) = (Vec::new(), 2.0 * (P.margin - pace) * request);
        for rank in culprits.chunk_by(|(_, first, _), (_, second, _)| first.rank() == second.rank()) {
            // What the lower ranks give up would go to a hog that nothing limits.
            let takes_it = |it: &Member| it.kind() != Kind::Service && it.throttled.at(now) < P.busy_cores;
            let is_needed = lacking > 0.0;
            for &(culprit, member, _) in rank.iter().filter(|(_, it, _)| is_needed || takes_it(it)) {
                lacking -= member.cores(now) - member.request();
                complaints.push(Complaint { victim: id, culprit, reason, is_grave: true });
            }
        }
        complaints
    }
}

impl Member {
    /// Whether it could fall short of its request if those that give way for it were let go.
    pub fn needs_request(&self, now: f64) -> bool {
        self.entitlement.claims_request && (self.wants_request || self.cores(now) * P.plainly > self.request())
    }

    fn runs_out_of_quota(&self, now: f64) -> bool {
        self.throttled.at(now) > P.noticeable * self.request().max(self.latest.demand())
    }

    /// The share of its request that it gets, if that is too little and its own weight is not the cause.
    pub fn short_pace(&self, now: f64) -> Option<f64> {
        // One that runs out of quota is up to a period behind by that alone, and pays back what it overran.
        let quota = self.loan.as_ref().map(Loan::quota_cores).or(self.entitlement.limit);
        // Its first throttling is counted only when it ends.
        let may_be_throttled =
            quota.is_some_and(|it| it < P.plainly * self.request()) && 2.0 * self.latest.used < self.request();
        let lump = if may_be_throttled || self.runs_out_of_quota(now) {
            P.step_seconds.max(self.grants.overrun_seconds() / self.request())
        } else {
            0.0
        };
        // Its own full weight gets its chance first.
        let awaits_weight = self.gives_way()
            && self.demotion.as_ref().is_some_and(|it| it.kept < 1.0 || now - it.changed_at < P.step_seconds);
        let is_owed = self.entitlement.claims_request || (self.gives_way() && self.entitlement.request.is_none());
        let may_ask = is_owed && !awaits_weight && !self.window.is_empty();
        let pace = self.window.pace(P.step_seconds + 2.0 * lump);
        // What it lost before its last complaint still counts against the promise.
        let allowed = (P.first_shortfall + lump) * if self.window.was_just_forgiven(now) { 0.5 } else { 1.0 };
        (may_ask && pace < ENOUGH && self.window.shortfall_at(1.0) > allowed).then_some(pace.max(0.0))
    }
}
