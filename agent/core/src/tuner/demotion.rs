//! Lowers a borrower's weight, which hands the CPU to a sibling the moment that it wakes and takes it
//! back when it sleeps. A quota would leave that CPU idle.
//!
//! A low weight costs nothing while nobody waits, so a lasting borrower is demoted before any harm. On
//! a full host it could cost the borrower its request, so the weight is raised as far as that needs.

use rustc_hash::FxHashMap;

use super::{
    Id, Loans, Reason, Sample, Terms, Tuning,
    debt::Stage,
    member::{Member, Members},
    tally::Tally,
    window::Window,
};

/// A demotion divides the weight by this, or by the second for a burst, which must stay above the hogs.
const DEPTH: u64 = 12;
const DEPTH_FOR_BURSTS: u64 = 3;
/// A demoted cgroup gets more weight once it would end some span this many seconds of its request
/// behind, and at the second figure all of it. The promise allows 0.2.
const FIRST_SHORTFALL: f64 = 0.06;
const LAST_SHORTFALL: f64 = 0.14;
/// Catching up is trusted to this much of what the full weight assures above the request, and no
/// faster than this multiple of it.
const TRUSTED_SURPLUS: f64 = 0.7;
const FASTEST_PACE: f64 = 1.4;
/// The weight is set to give this much more than is needed, and goes down again past the second figure.
const AIMED_MARGIN: f64 = 1.1;
const AMPLE_MARGIN: f64 = 1.25;
const LARGEST_RAISE: f64 = 5.0;
/// How long a weight is watched before it is raised again, and before it is lowered.
const RAISE_AFTER_SECONDS: f64 = 0.1;
const LOWER_AFTER_SECONDS: f64 = 0.3;
/// A victim has left once it runs less than this share of what it did.
const LEFT: f64 = 0.25;
/// A sibling that uses fewer cores does not compete.
const BUSY_CORES: f64 = 0.05;

#[derive(Default)]
pub struct Demotion {
    lowered: Option<Lowered>,
    window: Window,
    /// Why the weight has changed since it was last asked for.
    news: Option<Reason>,
}

struct Lowered {
    weight: u64,
    /// Whether it is above its lowest, for the sake of the cgroup's own request.
    is_eased: bool,
    cause: Reason,
    changed_at: f64,
    /// When there was last cause for it.
    needed_at: f64,
    /// The most cores that the victim was seen to use.
    victims_peak: f64,
}

fn allows_demotion(terms: &Terms) -> bool {
    terms.least_weight.is_some_and(|least| least < terms.weight)
}

fn lowest(terms: &Terms, member: &Member) -> u64 {
    let depth = if member.debt.stage() == Stage::Burst { DEPTH_FOR_BURSTS } else { DEPTH };
    ((terms.weight + depth / 2) / depth).max(terms.least_weight.unwrap_or(terms.weight))
}

/// The multiple of its request that a cgroup can count on at its full weight, with a quota of so many cores.
fn catching_up(member: &Member, quota: f64) -> f64 {
    let assured = member.entitlement.assured.map_or(1.0, |cores| cores / member.request());
    (1.0 + TRUSTED_SURPLUS * (assured - 1.0)).min(quota / member.request()).clamp(1.0, FASTEST_PACE)
}

impl Demotion {
    pub fn weight(&self) -> Option<u64> {
        self.lowered.as_ref().map(|lowered| lowered.weight)
    }

    pub fn cause(&self) -> Option<Reason> {
        self.lowered.as_ref().map(|lowered| lowered.cause)
    }

    pub fn can_begin(&self, terms: &Terms) -> bool {
        self.lowered.is_none() && allows_demotion(terms)
    }

    pub fn is_eased(&self) -> bool {
        self.lowered.as_ref().is_some_and(|lowered| lowered.is_eased)
    }

    /// Whether it needs more than its request for a while, to make up for what a low weight cost it.
    pub fn is_behind(&self) -> bool {
        self.lowered.is_some() && self.window.shortfall_at(1.0) > FIRST_SHORTFALL
    }

    pub fn begin(&mut self, now: f64, terms: &Terms, member: &Member, cause: Reason) {
        let weight = lowest(terms, member);
        self.lowered =
            Some(Lowered { weight, is_eased: false, cause, changed_at: now, needed_at: now, victims_peak: 0.0 });
        self.news = Some(cause);
    }

    /// Keeps its depth under new terms, as far as they allow.
    pub fn carry(&mut self, old: &Terms, new: &Terms) {
        let least = new.least_weight.filter(|_| allows_demotion(new));
        self.lowered = self.lowered.take().zip(least).map(|(lowered, least)| Lowered {
            weight: (lowered.weight * new.weight / old.weight).max(least),
            ..lowered
        });
    }

    /// For when a weight could not be written. It stays a demotion, so that harm goes on to the quota.
    pub fn give_way(&mut self, terms: &Terms) {
        self.lowered.iter_mut().for_each(|lowered| (lowered.weight, lowered.is_eased) = (terms.weight, false));
    }

    pub fn take_news(&mut self) -> Option<Reason> {
        self.news.take()
    }

    fn end(&mut self, terms: &Terms, reason: Reason) {
        if self.lowered.take().is_some_and(|lowered| lowered.weight != terms.weight) {
            self.news = Some(reason);
        }
    }

    /// Keeps the weight as low as the cgroup's own request allows.
    fn deliver_request(&mut self, now: f64, terms: &Terms, member: &Member, quota: f64) {
        let is_behind = self.is_behind();
        let Some(lowered) = &mut self.lowered else { return };
        let (request, catching_up, since_change) =
            (member.request(), catching_up(member, quota), now - lowered.changed_at);
        let shortfall = self.window.shortfall_at(catching_up);
        let pace = self.window.pace(since_change.min(LOWER_AFTER_SECONDS));
        let needed = if is_behind { catching_up } else { 1.0 };
        let (factor, reason) = if shortfall > FIRST_SHORTFALL && pace < catching_up {
            let factor = match shortfall > LAST_SHORTFALL {
                true => f64::INFINITY,
                false if since_change < RAISE_AFTER_SECONDS => return,
                false => (AIMED_MARGIN * catching_up / pace.max(0.0)).min(LARGEST_RAISE),
            };
            (factor, Reason::OwnRequest { got: pace * request, needed: catching_up * request })
        } else if pace > AMPLE_MARGIN * needed && since_change > LOWER_AFTER_SECONDS {
            (AIMED_MARGIN * needed / pace, Reason::OwnRequestPassed { got: pace * request, request })
        } else {
            return;
        };
        let (lowest, scaled) = (lowest(terms, member).min(lowered.weight), lowered.weight as f64 * factor);
        let weight = (if factor > 1.0 { scaled.ceil() } else { scaled.round() } as u64).clamp(lowest, terms.weight);
        if weight != lowered.weight {
            lowered.is_eased = weight > lowest;
            (lowered.weight, lowered.changed_at, self.news) = (weight, now, Some(reason));
        }
    }

    /// Seconds until the cgroup could be too far behind its request.
    pub fn attention_within(&self, terms: &Terms, member: &Member, quota: f64) -> Option<f64> {
        let pace = catching_up(member, quota);
        let is_low = self.weight()? < terms.weight;
        Some(if is_low { (LAST_SHORTFALL - self.window.shortfall_at(pace)) / pace } else { LOWER_AFTER_SECONDS })
    }
}

/// The tracked children of one cgroup.
#[derive(Default)]
struct Siblings<'a> {
    /// The highest priority among those that do not borrow lastingly.
    lightest: Option<i8>,
    /// Whether one competes that ranks no higher than a lasting borrower and keeps its weight.
    has_rival: bool,
    has_lasting_borrower: bool,
    /// The one that began to borrow last, of those that are in a burst now.
    latest_burst: Option<&'a Member>,
}

impl Siblings<'_> {
    /// A heavy borrower may yet be a burst, which must not sink to the level of a hog. So it makes way
    /// only where there is no hog, and only once another burst is under way.
    fn oppose(&self, member: &Member) -> bool {
        let priority = member.entitlement.priority;
        let ranks_above =
            |burst: &Member| burst.entitlement.priority >= priority && burst.debt.is_lighter_than(member.debt);
        !self.has_rival
            && match member.debt.stage() {
                Stage::Lasting => self.lightest >= Some(priority),
                Stage::Heavy if self.has_lasting_borrower => false,
                Stage::Heavy => member.is_yielding || self.latest_burst.is_some_and(ranks_above),
                Stage::Burst => false,
            }
    }
}

fn siblings<'a>(members: &'a Members, loans: &Loans) -> FxHashMap<&'a str, Siblings<'a>> {
    let mut families = FxHashMap::<_, Siblings>::default();
    for (id, member) in members.0.iter().filter(|(_, member)| !member.entitlement.path.is_root()) {
        let family = families.entry(member.entitlement.path.sibling_prefix()).or_default();
        if member.entitlement.revocable || member.debt.is_lasting() {
            let keeps_weight = member.is_outweighed() || loans.get(id).is_none_or(|loan| !allows_demotion(&loan.terms));
            family.has_rival |= keeps_weight && member.steady_rate > BUSY_CORES && !member.is_held_at_request();
            family.has_lasting_borrower |= member.is_borrowing() && !member.entitlement.revocable;
        } else {
            if member.request() > 0.0
                && member.rate > member.request()
                && family.latest_burst.is_none_or(|it| member.debt.spell < it.debt.spell)
            {
                family.latest_burst = Some(member);
            }
            family.lightest = family.lightest.max(Some(member.entitlement.priority));
        }
    }
    families
}

/// Begins, adjusts and ends demotions. `recent` tells what their victims use.
pub fn review(now: f64, tuning: &Tuning, sample: &Sample, recent: &Tally, members: &Members, loans: &mut Loans) {
    let is_past_a_burst =
        |id: &Id| members.0.get(id).is_some_and(|member| member.is_borrowing() && member.debt.stage() != Stage::Burst);
    let families = if loans.keys().any(is_past_a_burst) { siblings(members, loans) } else { FxHashMap::default() };
    for (id, loan) in loans.iter_mut().filter(|(_, loan)| loan.terms.least_weight.is_some()) {
        let quota = loan.dependable_cores();
        let (Some(member), terms, demotion) = (members.0.get(id), &loan.terms, &mut loan.demotion) else { continue };
        if !member.is_borrowing() && demotion.lowered.is_none() {
            demotion.window.clear();
            continue;
        }
        let used = sample.usage.get(id).map_or(0.0, |usage| usage.total);
        demotion.window.observe(now, sample.elapsed.as_secs_f64(), used / member.request());
        let family = families.get(member.entitlement.path.sibling_prefix());
        let is_opposed =
            member.is_borrowing() && !member.is_outweighed() && family.is_some_and(|family| family.oppose(member));
        let Some(lowered) = &mut demotion.lowered else {
            if is_opposed && demotion.can_begin(terms) {
                demotion.begin(
                    now,
                    terms,
                    member,
                    Reason::Debt { debt: member.debt.seconds, seconds: member.debt.spell },
                );
            }
            continue;
        };
        let victim_stays = lowered.cause.victim().is_some_and(|victim| {
            let rate = recent.own_rate(victim).max(recent.rate(victim));
            lowered.victims_peak = lowered.victims_peak.max(rate);
            rate > LEFT * lowered.victims_peak
                && (members.0.get(&victim).is_some_and(Member::presses_for_request) || members.outranks(victim, *id))
        });
        if is_opposed || victim_stays {
            lowered.needed_at = now;
        }
        if !member.is_borrowing() && member.rate <= member.request() {
            demotion.end(terms, Reason::BorrowingEnded { used: member.rate, request: member.request() });
        } else if now - lowered.needed_at >= tuning.return_after.as_secs_f64() {
            let reason = lowered.cause.victim().map_or(Reason::Unopposed, |victim| Reason::VictimLeft { victim });
            demotion.end(terms, reason);
        } else {
            demotion.deliver_request(now, terms, member, quota);
        }
    }
}
