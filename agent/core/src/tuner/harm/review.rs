//! Gives back the quota that the evidence allows.

use std::collections::BTreeMap;

use super::{AIMED_PRESSURE, Harm, MEMORY_SECONDS, RECALL_PRESSURE, room_per_weight};
use crate::{
    model::{Id, Tuning},
    tuner::{Loans, Reason, debt::Stage, delivery, loan::Loan, member::Members, tally::Tally, trust::Trust},
};

/// With its loan open again, the most pressure that the recent evidence may predict.
const REOPEN_PRESSURE: f64 = 0.7;
/// The same for one review window alone, which is noisier.
const QUIET_PRESSURE: f64 = 0.25;
/// A hold moves only by this factor or more.
const LEAST_EASING: f64 = 1.3;

/// The waiting that is predicted for one victim, and what that victim tolerates.
#[derive(Clone, Copy)]
struct Forecast {
    waiting: f64,
    tolerated: f64,
}

impl Forecast {
    fn pressure(self) -> f64 {
        self.waiting / self.tolerated
    }
}

impl Harm {
    pub(super) fn review(&mut self, now: f64, tuning: &Tuning, cpus: f64, members: &Members, loans: &mut Loans) {
        let window = std::mem::take(&mut self.window);
        let busy = std::mem::take(&mut self.window_busy) / window.wall;
        let is_hog = |id: &Id| loans[id].is_held() || members.0.get(id).is_some_and(|member| member.debt.is_lasting());
        let of_hogs: f64 = loans.keys().filter(|id| is_hog(id)).map(|id| window.rate(*id)).sum();
        let idle = (cpus - busy).max(0.0);
        let by_window = forecasts_if_open(&window, tuning, loans, f64::INFINITY);
        let by_recent = forecasts_if_open(&self.recent, tuning, loans, idle);
        let shares = self.aimed_shares(tuning, members, loans);
        let nobody_waits = Forecast { waiting: 0.0, tolerated: tuning.tolerated_wait.as_secs_f64() };
        for (id, loan) in loans.iter_mut().filter(|(_, loan)| loan.is_held()) {
            let is_ours = delivery::held_for(loan).is_none();
            let victim_left = loan.trust.follow_host((busy - of_hogs) / cpus)
                | (is_ours && loan.trust.follow_victim(|victim| window.own_rate(victim)));
            if victim_left {
                loan.trust.lift_doubt();
            }
            let Some(member) = members.0.get(id).filter(|_| is_ours && loan.may_return(now, tuning)) else { continue };
            let [quiet, recent] = [&by_window, &by_recent].map(|all| all.get(id).copied().unwrap_or(nobody_waits));
            // What one burst did says little of the next, which must not find the loan shut.
            if !member.is_borrowing() && member.debt.stage() == Stage::Burst {
                loan.ease_to(f64::INFINITY, Reason::BorrowingEnded { used: member.rate, request: member.request() });
                loan.trust = Trust::default();
                self.recent.forget_waits_behind(*id);
                continue;
            }
            // Those who are left did not ask for the cut, and a low weight still protects them.
            let bearable = if victim_left && member.is_demoted { RECALL_PRESSURE } else { QUIET_PRESSURE };
            if quiet.pressure() < bearable && !loan.trust.is_doubted(now) {
                let threshold = bearable * quiet.tolerated;
                loan.ease_to(f64::INFINITY, Reason::HarmEnded { predicted: quiet.waiting, threshold });
                self.recent.forget_waits_behind(*id);
                if victim_left {
                    loan.trust = Trust::default();
                } else {
                    loan.trust.note_easing(now, true);
                }
                continue;
            }
            if now - loan.changed_at < MEMORY_SECONDS.max(window.wall) || loan.trust.is_doubted(now) {
                continue;
            }
            let (cores, predicted, tolerated) = match shares.get(id) {
                _ if recent.pressure() < REOPEN_PRESSURE => (f64::INFINITY, recent.waiting, recent.tolerated),
                // Twice at most, since waiting grows faster than the quota that causes it.
                Some(&Share { cores, intensity, tolerated }) if cores > LEAST_EASING * loan.allowed_cores() => {
                    let cores = cores.min(2.0 * loan.allowed_cores());
                    (cores, intensity * cores.min(loan.limit_cores()), tolerated)
                }
                _ => continue,
            };
            loan.ease_to(cores, Reason::HarmEased { predicted, threshold: REOPEN_PRESSURE * tolerated });
            loan.trust.note_easing(now, false);
        }
    }

    /// For each borrower, the least of the shares that its victims can bear.
    fn aimed_shares(&self, tuning: &Tuning, members: &Members, loans: &Loans) -> BTreeMap<Id, Share> {
        let mut shares = BTreeMap::<Id, Share>::new();
        for victim in self.recent.waits.keys() {
            let culprits = self.culprits(*victim, members, loans);
            if culprits.iter().any(|culprit| culprit.loan.is_held()) {
                let tolerated = self.recent.tolerated(*victim, tuning);
                let per_weight = room_per_weight(&culprits.iter().collect::<Vec<_>>(), AIMED_PRESSURE * tolerated);
                for culprit in culprits {
                    let share = Share { cores: culprit.share(per_weight), intensity: culprit.intensity, tolerated };
                    let least = shares.entry(culprit.id).or_insert(share);
                    if share.cores < least.cores {
                        *least = share;
                    }
                }
            }
        }
        shares
    }
}

/// The cores that one victim can bear from a borrower.
#[derive(Clone, Copy)]
struct Share {
    cores: f64,
    intensity: f64,
    tolerated: f64,
}

/// For each recalled borrower, the forecast for the worst off of its victims if all their culprits
/// were let go and could each find `idle` more cores.
fn forecasts_if_open(tally: &Tally, tuning: &Tuning, loans: &Loans, idle: f64) -> BTreeMap<Id, Forecast> {
    let mut forecasts = BTreeMap::<Id, Forecast>::new();
    for (victim, waits) in &tally.waits {
        let held = || {
            waits.iter().filter_map(|(id, waited)| Some((*id, *waited, loans.get(id).filter(|loan| loan.is_held())?)))
        };
        let if_open = |(id, waited, loan): (Id, f64, &Loan)| {
            tally.intensity(id, waited) * (tally.rate(id) + idle).min(loan.limit_cores())
        };
        let forecast = Forecast { waiting: held().map(if_open).sum(), tolerated: tally.tolerated(*victim, tuning) };
        for (id, ..) in held() {
            let worst = forecasts.entry(id).or_insert(forecast);
            if forecast.pressure() > worst.pressure() {
                *worst = forecast;
            }
        }
    }
    forecasts
}
