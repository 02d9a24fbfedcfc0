//! One elastic cgroup's quota: what holds it back, how it grows again, and its credit.

use super::{
    P, Reason, Terms, Tuning,
    grants::{Grant, Grants},
};

use crate::model::HandedLoan;

/// When a trial that failed is repeated.
#[derive(Default)]
struct Retry {
    wait: f64,
    at: f64,
    /// The least share of the host that was spare since the trial began. On a far calmer host its failure says nothing.
    spare_share: f64,
}

pub struct Loan {
    pub terms: Terms,
    /// In force now.
    pub quota: u64,
    /// When there was last cause to hold it back, or the quota last changed. Nothing returns until `return_after` later.
    pub harmed_at: f64,
    /// The most cores that the victim of its recall was seen to use.
    pub victims_peak: f64,
    /// The cores to go back to if a trial fails.
    fallback: Option<f64>,
    /// No trial begins before this time.
    pub calm_at: f64,
    retry: Retry,
    /// The most that harm or a busy host allows, and why.
    hold: Option<(u64, Reason)>,
    /// What to say when the quota next rises.
    release: Reason,
    /// CPU seconds drawn from the credit. A limit lowered by a reload leaves the debt standing.
    drawn: f64,
    /// Why the credit closes the loan, if it does.
    spent: Option<Reason>,
}

impl Loan {
    /// With no `quota` to start from, it starts as open as its credit allows.
    pub fn new(terms: Terms, quota: Option<u64>) -> Self {
        let mut loan = Self {
            terms,
            quota: 0,
            harmed_at: f64::NEG_INFINITY,
            victims_peak: 0.0,
            fallback: None,
            calm_at: 0.0,
            retry: Retry::default(),
            hold: None,
            release: Reason::Room,
            drawn: 0.0,
            spent: None,
        };
        loan.spend(0.0, 0.0);
        loan.quota = quota.unwrap_or_else(|| loan.wanted());
        loan
    }

    /// `usable` is the quota in force, if it lies within the new terms.
    pub fn set_terms(&mut self, terms: Terms, usable: Option<u64>) {
        if terms == self.terms {
            return;
        }
        let carry = |quota: u64| (self.terms.cores(quota) * terms.period as f64) as u64;
        self.hold = self.hold.map(|(quota, reason)| (carry(quota).clamp(terms.request, terms.limit), reason));
        self.terms = terms;
        self.spend(0.0, 0.0);
        self.quota = usable.unwrap_or_else(|| self.wanted());
    }

    /// `None` if a new loan would be the same.
    pub fn hand_over(&self) -> Option<HandedLoan> {
        let recall = self.held_for().and_then(Reason::handed).map(|cause| (cause, self.allowed_cores()));
        let handed = HandedLoan { credit_drawn_seconds: self.drawn, is_credit_spent: self.spent.is_some(), recall };
        (self.drawn > 0.0 || recall.is_some()).then_some(handed)
    }

    /// `usable` is the quota in force, if it lies within the terms.
    pub fn take_up(&mut self, handed: HandedLoan, usable: Option<u64>, now: f64) {
        if let Some((cause, cores)) = handed.recall {
            let quota = (cores * self.terms.period as f64).round() as u64;
            self.hold = Some((quota.clamp(self.terms.request, self.terms.limit), cause.into()));
        }
        (self.drawn, self.harmed_at) = (handed.credit_drawn_seconds, now);
        let left = self.credit().filter(|_| handed.is_credit_spent);
        self.spent = left.map(|left| Reason::CreditSpent { left, reserve: self.reserve() });
        self.spend(0.0, 0.0);
        self.quota = usable.unwrap_or_else(|| self.wanted());
    }

    pub fn request_cores(&self) -> f64 {
        self.terms.cores(self.terms.request)
    }

    pub fn limit_cores(&self) -> f64 {
        self.terms.cores(self.terms.limit)
    }

    pub fn quota_cores(&self) -> f64 {
        self.terms.cores(self.quota)
    }

    pub fn is_open(&self) -> bool {
        self.quota > self.terms.request
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    /// Whether nothing can change it but borrowing.
    pub fn is_settled(&self) -> bool {
        self.quota == self.terms.limit && self.restraint().is_none() && self.terms.credit.is_none()
    }

    pub fn held_for(&self) -> Option<Reason> {
        self.hold.map(|(_, reason)| reason)
    }

    /// Whether a recall could still take anything.
    pub fn has_room(&self) -> bool {
        self.hold.map_or(self.terms.limit, |(quota, _)| quota) > self.terms.request
    }

    pub fn may_return(&self, now: f64, tuning: &Tuning) -> bool {
        now - self.harmed_at >= tuning.return_after.as_secs_f64()
    }

    /// The most that it may use for now, in cores, credit aside.
    pub fn allowed_cores(&self) -> f64 {
        self.terms.cores(self.hold.map_or(self.terms.limit, |(quota, _)| quota))
    }

    /// Takes back what it last got on trial, or else the whole loan; for mild harm, half of that. Tells whether there
    /// was anything to take.
    pub fn cut(&mut self, reason: Reason, now: f64) -> bool {
        let had_room = self.has_room();
        // Waiting that the loan does not cause must not decide when it returns.
        if !had_room && self.is_held() && matches!(reason, Reason::Harm { .. }) {
            self.harmed_at = now;
            return false;
        }
        if self.fallback.is_some() && now >= self.retry.at {
            self.retry.wait = (2.0 * self.retry.wait).clamp(P.first_retry_seconds, P.longest_retry_seconds);
            self.retry.at = now + self.retry.wait;
        }
        if self.held_for().and_then(Reason::victim) != reason.victim() {
            self.victims_peak = 0.0;
        }
        let harmless = self.fallback.unwrap_or(self.request_cores());
        // Harm at a quota that had been harmless for a while is mild, or it will soon be back.
        let is_mild = matches!(reason, Reason::Harm { .. })
            && self.is_held()
            && now - self.harmed_at > P.memory_seconds
            && self.allowed_cores() > P.plainly * harmless;
        self.fallback.take_if(|_| !is_mild);
        self.hold_at(if is_mild { harmless.midpoint(self.allowed_cores()) } else { harmless }, reason);
        self.harmed_at = now;
        had_room
    }

    pub fn note_load(&mut self, victims_cores: f64, spare_share: f64) {
        self.victims_peak = self.victims_peak.max(victims_cores);
        self.retry.spare_share = self.retry.spare_share.min(spare_share);
    }

    pub fn try_out(&mut self, cores: f64, reason: Reason, spare_share: f64, now: f64) {
        let before = self.allowed_cores();
        let may_retry = now >= self.retry.at || spare_share > self.retry.spare_share + 2.0 * P.noticeable;
        if may_retry && now >= self.calm_at && self.wanted() == self.quota {
            (self.retry.at, self.retry.spare_share) = (now, spare_share);
            // No hold lies between this and the limit.
            let highest = self.limit_cores() - self.request_cores();
            self.ease_to(if before * P.margin > highest { f64::INFINITY } else { cores }, reason);
            // The first step is the largest, and its failure need not cost the whole loan.
            let may_halve = before == self.request_cores() && matches!(reason, Reason::HarmEased { .. });
            self.fallback = Some(if may_halve { before.midpoint(cores.min(highest)) } else { before });
        }
    }

    pub fn reopen(&mut self, reason: Reason) {
        self.ease_to(f64::INFINITY, reason);
        (self.fallback, self.retry) = (None, Retry::default());
    }

    pub fn hold_at(&mut self, cores: f64, reason: Reason) {
        let Terms { request, limit, period, .. } = self.terms;
        // Whole hundredths of a period keep `cpu.max` readable.
        let step = (period / 100).max(1);
        let quota = (cores * period as f64) as u64 / step * step;
        // From any higher, a return to the limit would use up the grants that the next recall needs.
        let held = quota.min(limit - request);
        let near_request = (held as f64) < request as f64 * (1.0 + P.noticeable);
        self.hold = (quota < limit).then_some((if near_request { request } else { held }, reason));
    }

    /// Raises the hold to `cores`, or lifts it if that reaches the limit.
    pub fn ease_to(&mut self, cores: f64, reason: Reason) {
        if let Some((_, held_for)) = self.hold {
            self.hold_at(cores.min(2.0 * self.limit_cores()), held_for);
            self.release = reason;
        }
    }

    pub fn spend(&mut self, used: f64, elapsed: f64) {
        let Some(credit) = self.terms.credit.map(|credit| credit.as_secs_f64()) else {
            (self.drawn, self.spent) = (0.0, None);
            return;
        };
        self.drawn = (self.drawn + used - self.request_cores() * elapsed).max(0.0);
        let left = credit - self.drawn;
        let reserve = self.reserve();
        // Reopening for less than a second at full speed would only flap.
        let worth_reopening = (self.limit_cores() - self.request_cores()).min(credit / 2.0) + reserve;
        let enough = worth_reopening.min(credit);
        if left <= reserve {
            self.spent = Some(Reason::CreditSpent { left: left.max(0.0), reserve });
        } else if self.spent.take_if(|_| left >= enough).is_some() {
            self.release = Reason::CreditRefilled { left, enough };
        }
    }

    /// What can still be used once the credit is seen to be low: a period's loan, and the request
    /// that the closing write grants.
    fn reserve(&self) -> f64 {
        self.terms.limit as f64 / 1e6
    }

    pub fn credit(&self) -> Option<f64> {
        self.terms.credit.map(|credit| (credit.as_secs_f64() - self.drawn).max(0.0))
    }

    pub fn restraint(&self) -> Option<Reason> {
        self.spent.or(self.held_for())
    }

    fn wanted(&self) -> u64 {
        if self.spent.is_some() { self.terms.request } else { self.hold.map_or(self.terms.limit, |(quota, _)| quota) }
    }

    pub fn propose(&mut self, now: f64, grants: &Grants) -> Option<(u64, Reason)> {
        let wanted = self.wanted();
        if wanted == self.quota {
            return None;
        }
        let Terms { request, limit, period, .. } = self.terms;
        let grant = |quota| Grant { before: Some(self.quota), quota, limit, period };
        let is_urgent = matches!(self.held_for(), Some(Reason::Request { .. }));
        // Spent credit would be overdrawn by far more than one write can hand out.
        let cannot_wait = || match self.spent {
            Some(_) => grants.permit_at_last(now, &grant(request)),
            None => is_urgent && wanted < self.quota && grants.permit_urgently(now, &grant(request)),
        };
        let quota = grants.afford(now, &grant(wanted), request).or_else(|| cannot_wait().then_some(request))?;
        if wanted > self.quota {
            return Some((quota, self.release));
        }
        if let Some((held, _)) = self.hold.as_mut().filter(|_| self.spent.is_none()) {
            *held = quota;
        }
        self.restraint().map(|reason| (quota, reason))
    }

    pub fn wrote(&mut self, now: f64, quota: u64) {
        self.quota = quota;
        self.harmed_at = now;
        if quota == self.wanted() {
            self.release = Reason::Room;
        }
    }

    /// Seconds until a postponed write should be tried again, or the credit could run out.
    pub fn attention_within(&self) -> Option<f64> {
        if self.wanted() != self.quota {
            return Some(self.terms.period_seconds());
        }
        self.credit()
            .filter(|_| self.is_open())
            .map(|left| (left - self.reserve()) / (self.quota_cores() - self.request_cores()))
    }
}
