//! Recalls loans that make protected groups wait, and returns them.
//!
//! *Pressure* is a victim's predicted waiting over what it tolerates. The gaps between the
//! pressures at which a loan is recalled, aimed at and returned are what keeps the quota calm.

use std::collections::{BTreeMap, BTreeSet};

use super::{Delay, Id, Loans, Reason, Sample, Tuning, loan::Loan, member::Members, tally::Tally, trust::Trust};

/// The time constant of the evidence for recalls, in seconds.
const MEMORY_SECONDS: f64 = 1.0;
const RECALL_PRESSURE: f64 = 1.0;
/// Lower, so that a first cut made before queues had built up is corrected, and a newcomer does not
/// keep a whole loan beside those who were recalled.
const RECALL_PRESSURE_AMONG_HELD: f64 = 0.5;
/// Well under those, since queues build up and make waiting grow faster than the quota.
const AIMED_PRESSURE: f64 = 0.3;
/// With its loan open again, the most pressure that the recent evidence may predict.
const REOPEN_PRESSURE: f64 = 0.45;
/// The same for one review window alone, which is noisier.
const QUIET_PRESSURE: f64 = 0.25;
/// No recall rests on less waiting than this many seconds' tolerance, or than the least below.
const EVIDENCE_SECONDS: f64 = 0.1;
const LEAST_EVIDENCE: f64 = 0.02;
/// A borrower this much less intense than the worst one is a bystander.
const BYSTANDER: f64 = 0.2;
/// A hold moves only by these factors or more.
const LEAST_CUT: f64 = 0.85;
const LEAST_EASING: f64 = 1.5;

/// A borrower as one victim sees it.
struct Culprit<'a> {
    id: Id,
    loan: &'a Loan,
    intensity: f64,
    /// Cores that it uses now.
    rate: f64,
}

impl Culprit<'_> {
    /// Its request, and `per_weight` cores of room for each unit of its weight.
    fn share(&self, per_weight: f64) -> f64 {
        self.loan.request_cores() + per_weight * self.loan.terms.weight as f64
    }

    /// What it would use if allowed. A recalled group's appetite is hidden by its quota.
    fn appetite(&self) -> f64 {
        if self.loan.is_held() { self.loan.limit_cores() } else { self.rate }
    }
}

#[derive(Default)]
pub struct Harm {
    recent: Tally,
    /// Since the last review.
    window: Tally,
    window_busy: f64,
    trust: BTreeMap<Id, Trust>,
}

impl Harm {
    pub fn judge(
        &mut self,
        now: f64,
        tuning: &Tuning,
        sample: &Sample,
        delays: &[Delay],
        members: &Members,
        loans: &mut Loans,
    ) {
        self.recent.fade((-sample.elapsed.as_secs_f64() / MEMORY_SECONDS).exp());
        self.recent.add_usage(sample);
        self.window.add_usage(sample);
        self.window_busy += sample.busy;
        let mut waiting_now = BTreeSet::new();
        for delay in delays.iter().filter(|delay| members.is_protected(delay.victim)) {
            if let Some(borrower) = answerable(delay, members, loans) {
                self.recent.add_wait(delay.victim, borrower, delay.seconds);
                self.window.add_wait(delay.victim, borrower, delay.seconds);
                waiting_now.insert(delay.victim);
            }
        }
        if self.until_review(tuning) <= 0.0 {
            self.review(now, tuning, sample.cpus, members, loans);
        }
        for victim in waiting_now {
            self.recall_for(victim, now, tuning, members, loans);
        }
    }

    pub fn until_review(&self, tuning: &Tuning) -> f64 {
        // Timers fire a little early as often as late.
        tuning.return_after.as_secs_f64() * 0.98 - self.window.wall
    }

    fn culprits<'a>(&self, victim: Id, members: &Members, loans: &'a Loans) -> Vec<Culprit<'a>> {
        let waits = self.recent.waits.get(&victim).into_iter().flatten();
        let mut culprits: Vec<_> = waits
            .filter_map(|(id, waited)| {
                let loan = loans.get(id)?;
                let rate =
                    members.rate(*id).max(self.recent.rate(*id)).min(loan.allowed_cores()).min(loan.quota_cores());
                let borrows = loan.is_held() || rate > loan.request_cores();
                borrows.then(|| Culprit { id: *id, loan, intensity: self.recent.intensity(*id, *waited), rate })
            })
            .collect();
        let worst = culprits.iter().map(|culprit| culprit.intensity).fold(0.0, f64::max);
        culprits.retain(|culprit| culprit.intensity > BYSTANDER * worst);
        culprits
    }

    fn recall_for(&mut self, victim: Id, now: f64, tuning: &Tuning, members: &Members, loans: &mut Loans) {
        let culprits = self.culprits(victim, members, loans);
        let tolerated = self.recent.tolerated(victim, tuning);
        let waiting: f64 = culprits.iter().map(|culprit| culprit.intensity * culprit.rate).sum();
        let evidence: f64 = culprits.iter().map(|culprit| self.recent.waits[&victim][&culprit.id]).sum();
        let any_held = culprits.iter().any(|culprit| culprit.loan.is_held());
        let threshold = if any_held { RECALL_PRESSURE_AMONG_HELD } else { RECALL_PRESSURE };
        if waiting <= threshold * tolerated || evidence < (tolerated * EVIDENCE_SECONDS).max(LEAST_EVIDENCE) {
            return;
        }
        let per_weight = room_per_weight(&culprits, AIMED_PRESSURE * tolerated);
        let cuts: Vec<_> = culprits
            .iter()
            .map(|culprit| (culprit, culprit.share(per_weight)))
            .filter(|(culprit, share)| {
                *share < culprit.rate && (*share < LEAST_CUT * culprit.loan.allowed_cores() || per_weight == 0.0)
            })
            .map(|(culprit, share)| (culprit.id, share))
            .collect();
        for (id, share) in cuts {
            let Some(loan) = loans.get_mut(&id) else { continue };
            self.trust.entry(id).or_default().note_recall(now, victim, self.recent.own_rate(victim));
            loan.hold_at(share, Reason::Harm { victim, waiting, tolerated });
        }
    }

    /// Gives back what the evidence allows.
    fn review(&mut self, now: f64, tuning: &Tuning, cpus: f64, members: &Members, loans: &mut Loans) {
        let window = std::mem::take(&mut self.window);
        let idle = (cpus - std::mem::take(&mut self.window_busy) / window.wall).max(0.0);
        let window_pressures = pressures_if_open(&window, tuning, loans, f64::INFINITY);
        let recent_pressures = pressures_if_open(&self.recent, tuning, loans, idle);
        let shares = self.aimed_shares(tuning, members, loans);
        let mut cleared = BTreeSet::new();
        for (id, loan) in loans.iter_mut().filter(|(_, loan)| loan.is_held()) {
            let held_for = now - loan.changed_at;
            let pressure = |pressures: &BTreeMap<Id, f64>| pressures.get(id).copied().unwrap_or(0.0);
            let trust = self.trust.entry(*id).or_default();
            let victim_left = trust.follow_victim(|victim| window.own_rate(victim));
            if pressure(&window_pressures) < QUIET_PRESSURE && (victim_left || !trust.is_doubted(now)) {
                loan.ease_to(f64::INFINITY, Reason::HarmEnded);
                cleared.insert(*id);
                if victim_left {
                    *trust = Trust::default();
                } else {
                    trust.note_easing(now, true);
                }
                continue;
            }
            if held_for < MEMORY_SECONDS.max(window.wall) || trust.is_doubted(now) {
                continue;
            }
            let cores = match shares.get(id) {
                _ if pressure(&recent_pressures) < REOPEN_PRESSURE => f64::INFINITY,
                // Twice at most, since waiting grows faster than the quota that causes it.
                Some(share) if *share > LEAST_EASING * loan.allowed_cores() => share.min(2.0 * loan.allowed_cores()),
                _ => continue,
            };
            loan.ease_to(cores, Reason::HarmEased);
            trust.note_easing(now, false);
        }
        self.trust.retain(|id, trust| loans.get(id).is_some_and(|loan| loan.is_held() || trust.is_on_trial(now)));
        self.recent.waits.values_mut().for_each(|waits| waits.retain(|id, _| !cleared.contains(id)));
    }

    /// For each borrower, the least of the shares that its victims can bear.
    fn aimed_shares(&self, tuning: &Tuning, members: &Members, loans: &Loans) -> BTreeMap<Id, f64> {
        let mut shares = BTreeMap::new();
        for victim in self.recent.waits.keys() {
            let culprits = self.culprits(*victim, members, loans);
            if culprits.iter().any(|culprit| culprit.loan.is_held()) {
                let per_weight = room_per_weight(&culprits, AIMED_PRESSURE * self.recent.tolerated(*victim, tuning));
                for culprit in culprits {
                    let share = shares.entry(culprit.id).or_insert(f64::INFINITY);
                    *share = culprit.share(per_weight).min(*share);
                }
            }
        }
        shares
    }
}

/// The loan that a delay is charged to: the outermost one in use that holds the culprit and not
/// the victim. Waiting inside one group is that group's own affair.
fn answerable(delay: &Delay, members: &Members, loans: &Loans) -> Option<Id> {
    let apart = members
        .lineage(delay.culprit)
        .take_while(|(id, _)| members.lineage(delay.victim).all(|(above, _)| above != *id));
    let elastic = apart.filter_map(|(id, member)| Some((id, member.rate, loans.get(&id)?)));
    let (id, ..) = elastic.reduce(
        |inner, outer @ (_, rate, loan)| if loan.is_held() || rate > loan.request_cores() { outer } else { inner },
    )?;
    (!members.borrows_alike(delay.victim, id)).then_some(id)
}

/// The room for each unit of weight at which the culprits together cause `budget` of waiting.
fn room_per_weight(culprits: &[Culprit], budget: f64) -> f64 {
    let waiting = |per_weight| {
        culprits
            .iter()
            .map(|culprit| culprit.intensity * culprit.share(per_weight).min(culprit.appetite()))
            .sum::<f64>()
    };
    let (mut low, mut high) = (0.0, culprits.iter().map(|culprit| culprit.loan.limit_cores()).fold(0.0, f64::max));
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if waiting(middle) > budget { high = middle } else { low = middle }
    }
    low
}

/// For each recalled borrower, the worst pressure on any of its victims if all their culprits
/// were let go and could each find `idle` more cores.
fn pressures_if_open(tally: &Tally, tuning: &Tuning, loans: &Loans, idle: f64) -> BTreeMap<Id, f64> {
    let mut pressures = BTreeMap::new();
    for (victim, waits) in &tally.waits {
        let held = || {
            waits.iter().filter_map(|(id, waited)| Some((*id, *waited, loans.get(id).filter(|loan| loan.is_held())?)))
        };
        let if_open = |(id, waited, loan): (Id, f64, &Loan)| {
            tally.intensity(id, waited) * (tally.rate(id) + idle).min(loan.limit_cores())
        };
        let pressure = held().map(if_open).sum::<f64>() / tally.tolerated(*victim, tuning);
        for (id, ..) in held() {
            let worst = pressures.entry(id).or_insert(0.0);
            *worst = pressure.max(*worst);
        }
    }
    pressures
}
