//! The tuner: from samples of who ran, who slept and who waited behind whom, the weights and the quotas. It proposes
//! and never writes, and it has no clock but the samples' elapsed time.
//!
//! **Each cgroup has its request, and the rest of the CPU goes by rank.**
//!
//! 1. *Rank* is protection first, then `cpu.priority`, and then habit: a service ranks above a hungry cgroup, whose
//!    work never runs out ([`habit`]). Equals share by weight, as they would with no agent.
//! 2. A cgroup *complains* when it waits behind a lower rank, or has a backlog and gets less than its request
//!    ([`complaints`]). The culprit then *gives way* ([`giving_way`]). A hungry borrower does so before anyone waits.
//! 3. Giving way is a lower weight, or the idle class, where the two branches of the tree part ([`weights`]). That
//!    leaves no CPU idle. It keeps as much weight as its own request needs ([`demotion`]).
//! 4. Only where no weight can act is the quota cut to the request. It grows back for as long as the victim stays
//!    unharmed, and is whole again when the victim leaves ([`recalls`]).
//!
//! Credit closes a loan too, and without the probe only CPU that is plainly spare is lent ([`cautious`]). Every change
//! of a quota passes [`grants`], because writing one hands out CPU time. The figures are all in [`parameters`].

mod average;
mod cautious;
mod complaints;
mod demotion;
mod entitlement;
mod giving_way;
mod grants;
mod habit;
mod handover;
mod loan;
mod member;
mod observing;
mod pacing;
mod parameters;
mod reason;
mod recalls;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod weights;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use average::{Average, Span};
pub use entitlement::Entitlement;
pub use grants::Grant;
pub use habit::Hunger;
use habit::Kind;
use loan::Loan;
use member::{Member, Members};
pub use parameters::P;
pub use reason::Reason;
use weights::{Plan, Setting};

use crate::model::{CgroupPath, Delay, Handover, Id, Lever, Role, Sample, Share, Terms, Tuning, UNTRACKED};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    Quota(u64),
    Share(Share),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub id: Id,
    pub adjustment: Adjustment,
    pub reason: Reason,
    /// The cgroup that the reason speaks of: itself, or one below it.
    pub subject: Id,
}

#[derive(Default)]
pub struct Tuner {
    tuning: Tuning,
    /// Seconds, summed from the samples.
    now: f64,
    /// In the last sample.
    idle_cores: f64,
    /// The share of the host that has lately lain idle, or gone to the hungry.
    spare_share: Average,
    members: Members,
    by_path: BTreeMap<CgroupPath, Id>,
    /// The members that have just run or have something under way. A sample costs nothing for the rest.
    watched: BTreeSet<Id>,
    /// The members whose entitlements say so.
    protected: BTreeSet<Id>,
    daemons: BTreeSet<Id>,
    outweighed: BTreeSet<Id>,
    /// The proven services that have lately been busy, and when they last were.
    services: BTreeMap<Id, f64>,
    /// The members whose roles may have changed since they were last taken.
    unannounced: BTreeSet<Id>,
    levers: BTreeMap<CgroupPath, (Id, Lever)>,
    /// Until when each lever is left alone that could not be written.
    stuck: BTreeMap<Id, f64>,
    settings: BTreeMap<Id, Setting>,
    /// How often the factor that lifts protected work has been halved.
    halved_lifts: u8,
    /// Why demotions have ended in this step.
    endings: BTreeMap<Id, Reason>,
    /// What is yet to be taken up of what the last agent knew.
    handed: Handover,
    has_just_acted: bool,
    alarm_gap: Duration,
}

impl Tuner {
    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.tuning = tuning;
        self.members.entry(UNTRACKED).or_default();
        self.take_up_handed(UNTRACKED, None);
        self.unannounced.insert(UNTRACKED);
    }

    pub fn set_entitlement(&mut self, id: Id, entitlement: Entitlement) {
        let Entitlement { protected, is_daemon, is_outweighed, unseen, .. } = entitlement;
        self.enrol(id, [protected, is_daemon, is_outweighed]);
        self.watched.extend(unseen.then_some(id));
        self.unannounced.insert(id);
        self.by_path.insert(entitlement.path.clone(), id);
        let member = self.members.entry(id).or_default();
        // The probe may have given it another slot.
        (member.entitlement, member.announced_role) = (entitlement, None);
    }

    fn enrol(&mut self, id: Id, is_in: [bool; 3]) {
        for (set, is_in) in [&mut self.protected, &mut self.daemons, &mut self.outweighed].into_iter().zip(is_in) {
            _ = if is_in { set.insert(id) } else { set.remove(&id) };
        }
    }

    /// Says what a cgroup's own weight is and how far it may be moved. The cgroup need not be tracked.
    pub fn set_lever(&mut self, id: Id, path: &CgroupPath, lever: Option<Lever>) {
        self.take_up_handed(id, lever);
        self.stuck.retain(|_, until| *until > self.now);
        let lever = lever.map(|lever| if self.stuck.contains_key(&id) { Lever::fixed(lever.weight) } else { lever });
        match lever {
            Some(lever) => _ = self.levers.insert(path.clone(), (id, lever)),
            None if self.levers.get(path).is_some_and(|(known, _)| *known == id) => _ = self.levers.remove(path),
            None => {}
        }
        if self.settings.get(&id).is_some_and(|setting| !lever.is_some_and(|lever| lever.allows(setting.share))) {
            self.settings.remove(&id);
        }
    }

    /// To be called when a share that was proposed could not be written. Complaints then go on to the quota.
    pub fn note_stuck_lever(&mut self, id: Id) {
        self.stuck.insert(id, self.now + P.first_retry_seconds);
    }

    /// Makes a cgroup elastic, or changes its terms; its credit and any recall carry over.
    /// Gives the quota that should be in force. `found` is the one that is, if it has the same
    /// period. A new loan starts open unless that one will do or there is no probe.
    pub fn lend(&mut self, id: Id, terms: Terms, found: Option<u64>, has_probe: bool) -> u64 {
        let terms = terms.within_credit();
        let usable = found.filter(|quota| (terms.request..=terms.limit).contains(quota));
        let first = usable.or((!has_probe).then_some(terms.request));
        let loan = self.members.entry(id).or_default().loan.get_or_insert_with(|| Loan::new(terms, first));
        loan.set_terms(terms, usable);
        self.handed.loans.remove(&id).into_iter().for_each(|handed| loan.take_up(handed, usable, self.now));
        self.watched.extend((!loan.is_settled()).then_some(id));
        self.unannounced.insert(id);
        loan.quota
    }

    pub fn end_loan(&mut self, id: Id) {
        if self.members.get_mut(&id).and_then(|member| member.loan.take()).is_some() {
            self.unannounced.insert(id);
        }
    }

    /// For a cgroup that has lost its rule.
    pub fn forget(&mut self, id: Id) {
        let Some(member) = self.members.remove(&id) else { return };
        self.enrol(id, [false; 3]);
        if self.by_path.get(&member.entitlement.path) == Some(&id) {
            self.by_path.remove(&member.entitlement.path);
        }
    }

    /// Whether a write that the tuner did not propose may be made now. `since_sample` is the time
    /// since the last sample was taken.
    pub fn may_write(&self, id: Id, grant: &Grant, since_sample: Duration) -> bool {
        let now = self.now + since_sample.as_secs_f64();
        let request = |member: &Member| member.loan.as_ref().map(|loan| loan.terms.request);
        self.members.get(&id).is_none_or(|member| member.grants.permit_with_margin(now, grant, request(member)))
    }

    /// To be called for every write that refills a cgroup's pool, whatever it was for.
    pub fn granted(&mut self, id: Id, grant: Grant, since_sample: Duration) {
        let now = self.now + since_sample.as_secs_f64();
        self.members.entry(id).and_modify(|member| member.grants.record(now, grant));
        self.watched.insert(id);
    }

    /// To be called when an elastic cgroup has come to have a new quota.
    pub fn note_quota(&mut self, id: Id, quota: u64, since_sample: Duration) {
        let now = self.now + since_sample.as_secs_f64();
        self.members.get_mut(&id).and_then(|it| it.loan.as_mut()).into_iter().for_each(|loan| loan.wrote(now, quota));
        self.watched.insert(id);
        self.unannounced.insert(id);
    }

    pub fn step(&mut self, sample: &Sample) -> Vec<Proposal> {
        if sample.elapsed.is_zero() {
            return Vec::new();
        }
        let elapsed = sample.elapsed.as_secs_f64();
        self.now += elapsed;
        self.idle_cores = (sample.cpus - sample.busy / elapsed).max(0.0);
        let (span, now) = (Span { now: self.now, elapsed }, self.now);
        self.observe(sample, span);
        let mut complaints = Vec::new();
        if sample.delays.is_some() {
            self.follow_requests(span, sample.cpus);
            self.review_demotions(now);
            complaints = self.complaints(now);
            self.review_lift(now);
        } else {
            self.share_spare(sample);
        }
        let is_weight_spent: Vec<_> = complaints.iter().map(|complaint| self.demote_for(complaint, now)).collect();
        let mut proposals = self.put_in_force(self.plan_weights(now, sample.cpus), sample.cpus);
        self.cut_quotas(&complaints, &is_weight_spent, now);
        self.ease_quotas(now);
        for id in &self.watched {
            let Some(Member { loan: Some(loan), grants, .. }) = self.members.get_mut(id) else { continue };
            let propose =
                |(quota, reason)| Proposal { id: *id, adjustment: Adjustment::Quota(quota), reason, subject: *id };
            proposals.extend(loan.propose(now, grants).map(propose));
        }
        self.unannounced.extend(&self.watched);
        self.pace_alarms(sample, proposals.is_empty());
        proposals
    }

    fn put_in_force(&mut self, Plan { settings, in_force }: Plan, cpus: f64) -> Vec<Proposal> {
        for id in &self.watched {
            let Some(member) = self.members.get_mut(id) else { continue };
            let quota = member.loan.as_ref().map_or(f64::INFINITY, Loan::allowed_cores);
            let Some(demotion) = &mut member.demotion else { continue };
            demotion.is_in_force = in_force.contains_key(id);
            let (cores, request) = (in_force.get(id).map_or(0.0, |it| it.min(quota)), member.entitlement.request);
            (demotion.full_pace, demotion.full_share) = (request.map_or(1.0, |request| cores / request), cores / cpus);
        }
        let before = std::mem::replace(&mut self.settings, settings);
        let endings = std::mem::take(&mut self.endings);
        let changed = self.settings.iter().filter(|(id, now)| before.get(id).is_none_or(|it| it.share != now.share));
        let propose = |(id, it): (&Id, &Setting)| {
            let is_told = before.get(id).is_some_and(|before| before.news == it.news);
            proposal(
                *id,
                it.share,
                if is_told { Reason::NeighboursChanged(it.cause.label()) } else { it.news },
                it.subject,
            )
        };
        let mut proposals: Vec<_> = changed.map(propose).collect();
        for (id, Setting { subject, .. }) in before.into_iter().filter(|(id, _)| !self.settings.contains_key(id)) {
            let Some((_, lever)) = self.levers.values().find(|(known, _)| *known == id) else { continue };
            let demotion = self.members.get(&subject).and_then(|member| member.demotion.as_ref());
            let eased = demotion.filter(|demotion| demotion.kept == 1.0).map(|demotion| demotion.news);
            let reason = endings.get(&subject).copied().or(eased).unwrap_or(Reason::Unopposed);
            proposals.push(proposal(id, Share::Weight(lever.weight), reason, subject));
        }
        proposals
    }

    fn watched(&self) -> impl Iterator<Item = (Id, &Member)> {
        self.watched.iter().filter_map(|id| Some((*id, self.members.get(id)?)))
    }

    /// Every member below a cgroup.
    fn below<'a>(&'a self, parent: &CgroupPath) -> impl Iterator<Item = (&'a CgroupPath, &'a Member)> + use<'a> {
        let prefix = parent.prefix();
        let after = self.by_path.range((Bound::Excluded(parent.clone()), Bound::Unbounded));
        let (start, length) = (prefix.clone(), prefix.len());
        let from_first = after.skip_while(move |(path, _)| path.as_str() < start.as_str());
        let inside = from_first.take_while(move |(path, _)| path.as_str().get(..length) == Some(&prefix));
        inside.filter_map(|(path, id)| Some((path, self.members.get(id)?)))
    }

    /// The share that a cgroup is to have in place of its own weight, and why.
    pub fn share(&self, id: Id) -> Option<(Share, Reason)> {
        self.settings.get(&id).map(|setting| (setting.share, setting.cause))
    }

    /// Why its weight is lowered, or that of a parent for its sake.
    pub fn demoted_for(&self, id: Id) -> Option<Reason> {
        let own = self.members.get(&id).filter(|member| member.is_demoted()).and_then(|it| it.demotion.as_ref());
        own.map(|demotion| demotion.cause)
            .or(self.share(id).map(|(_, cause)| cause))
            .filter(|it| *it != Reason::Protected)
    }

    /// Whether its own threads make it look hungry, whatever its rank.
    pub fn has_hungry_habit(&self, id: Id) -> bool {
        self.members.get(&id).is_some_and(|it| it.habit.kind() == Kind::Hungry && it.called_until.is_none())
    }

    pub fn is_hungry(&self, id: Id) -> bool {
        self.members.get(&id).is_some_and(|it| it.kind() == Kind::Hungry && self.now - it.active_at <= P.rest_seconds)
    }

    /// Whether the culprit, or a cgroup that answers for it, should give way to the victim.
    pub fn outranks(&self, victim: Id, culprit: Id) -> bool {
        let culprit = self.members.get(&self.members.answerable(culprit, victim));
        self.members.get(&victim).zip(culprit).is_some_and(|(victim, culprit)| victim.outranks(culprit))
    }

    /// Why it is hungry, unless it has just come to ease.
    pub fn hunger(&self, id: Id) -> Option<Hunger> {
        let member = self.members.get(&id).filter(|_| self.is_hungry(id))?;
        member.habit.hunger()
    }

    /// In CPU seconds, for a cgroup that has a request.
    pub fn debt(&self, id: Id) -> Option<f64> {
        self.members.get(&id)?.debt(self.now)
    }

    pub fn credit(&self, id: Id) -> Option<f64> {
        self.members.get(&id)?.loan.as_ref()?.credit()
    }

    /// Why a cgroup's quota is under its hard limit.
    pub fn restraint(&self, id: Id) -> Option<Reason> {
        self.members.get(&id)?.loan.as_ref()?.restraint()
    }
}

fn proposal(id: Id, share: Share, reason: Reason, subject: Id) -> Proposal {
    Proposal { id, adjustment: Adjustment::Share(share), reason, subject }
}
