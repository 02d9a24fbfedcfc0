//! The tuner: from samples of who ran and who waited behind whom, the quota of each elastic group.
//!
//! A loan stays open, at the hard limit, unless something holds it back:
//!
//! - **Harm.** A protected group may wait behind borrowers for some share of its own CPU time
//!   ([`Tuning`]). From the probe's data we know each borrower's *intensity* for each victim: the
//!   waiting that one second of its running causes. That predicts the waiting at any quota. Past
//!   the tolerance, the culprits are cut to where the prediction is well under it, and what is left
//!   of their loans is shared by weight. A recalled group still runs its request, so its
//!   intensity stays in sight, and the loan reopens when the prediction allows. See [`harm`].
//! - **Credit.** Use above the request drains it and use below refills it. See [`loan`].
//! - **Blindness.** Without the probe, only CPU that is plainly spare is lent. See [`cautious`].
//!
//! Every change then passes [`grants`], because writing a quota hands out CPU time.
//!
//! The controller proposes and never writes. It has no clock but the samples' elapsed time.

mod cautious;
mod grants;
mod harm;
mod loan;
mod member;
#[cfg(test)]
mod simulation;
mod tally;
#[cfg(test)]
mod tests;
mod trust;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use harm::Harm;
use loan::Loan;
use member::Members;

/// A cgroup's inode.
pub type Id = u64;
/// Stands for the tasks that are in no tracked cgroup.
pub const UNTRACKED: Id = 0;
/// However often the probe calls, samples are at least this far apart.
pub const LEAST_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// Waiting behind borrowers is harm past this share of the victim's own CPU time...
    pub tolerated_slowdown: f64,
    /// ...and past this much in each second.
    pub tolerated_wait: Duration,
    /// How long harm must be absent before a loan returns.
    pub return_after: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            tolerated_slowdown: 0.6,
            tolerated_wait: Duration::from_millis(50),
            return_after: Duration::from_millis(500),
        }
    }
}

/// What an elastic group may borrow. Quotas and the period are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub request: u64,
    pub limit: u64,
    pub period: u64,
    pub weight: u64,
    pub credit: Option<Duration>,
}

impl Terms {
    pub fn cores(&self, quota: u64) -> f64 {
        quota as f64 / self.period as f64
    }

    /// Use is seen only after the fact, so no one period may take much of the credit.
    fn within_credit(self) -> Self {
        let most_in_a_period = |credit: Duration| self.request.saturating_add(credit.as_micros() as u64 / 4);
        Self { limit: self.credit.map_or(self.limit, |credit| self.limit.min(most_in_a_period(credit))), ..self }
    }

    fn period_seconds(&self) -> f64 {
        self.period as f64 / 1e6
    }
}

/// Where a cgroup stands in the tree and what it is owed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    /// The nearest tracked cgroup above.
    pub parent: Option<Id>,
    /// In cores.
    pub request: Option<f64>,
    pub revocable: bool,
}

/// Seconds spent during one sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// CPU time, sub-cgroups included.
    pub total: f64,
    /// CPU time outside tracked sub-cgroups.
    pub own: f64,
    pub throttled: f64,
    /// CPU pressure. Only used without the probe.
    pub stalled: f64,
}

/// Seconds that the tasks of `victim` waited while those of `culprit` ran.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    pub victim: Id,
    pub culprit: Id,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub elapsed: Duration,
    pub cpus: f64,
    /// CPU seconds used on the whole host.
    pub busy: f64,
    /// Cgroups that did nothing may be left out.
    pub usage: HashMap<Id, Usage>,
    /// `None` without the probe.
    pub delays: Option<Vec<Delay>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Room,
    /// Rates are in seconds of waiting per second.
    Harm {
        victim: Id,
        waiting: f64,
        tolerated: f64,
    },
    HarmEased,
    HarmEnded,
    CreditSpent,
    CreditRefilled,
    HostBusy,
}

impl Reason {
    pub const LABELS: [&str; 7] =
        ["room", "harm", "harm_eased", "harm_ended", "credit_spent", "credit_refilled", "host_busy"];

    pub fn label(self) -> &'static str {
        Self::LABELS[match self {
            Self::Room => 0,
            Self::Harm { .. } => 1,
            Self::HarmEased => 2,
            Self::HarmEnded => 3,
            Self::CreditSpent => 4,
            Self::CreditRefilled => 5,
            Self::HostBusy => 6,
        }]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub id: Id,
    pub quota: u64,
    pub reason: Reason,
}

/// What the probe must know of a cgroup to tell when harm begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub protected: bool,
    pub on_loan: bool,
}

type Loans = BTreeMap<Id, Loan>;

#[derive(Default)]
pub struct Controller {
    tuning: Tuning,
    /// Seconds, summed from the samples.
    now: f64,
    members: Members,
    loans: Loans,
    harm: Harm,
}

impl Controller {
    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.tuning = tuning;
    }

    pub fn set_standing(&mut self, id: Id, standing: Standing) {
        self.members.0.entry(id).or_default().standing = standing;
    }

    /// Makes a group elastic, or changes its terms; its credit and any recall carry over.
    /// Gives the quota that should be in force. `found` is the one that is, if it has the same
    /// period. A new loan starts open unless that one will do or there is no probe.
    pub fn lend(&mut self, id: Id, terms: Terms, found: Option<u64>, has_probe: bool) -> u64 {
        let terms = terms.within_credit();
        let usable = found.filter(|quota| (terms.request..=terms.limit).contains(quota));
        let loan =
            self.loans.entry(id).or_insert_with(|| Loan::new(terms, usable.or((!has_probe).then_some(terms.request))));
        loan.set_terms(terms, usable);
        loan.quota
    }

    pub fn end_loan(&mut self, id: Id) {
        self.loans.remove(&id);
    }

    pub fn forget(&mut self, id: Id) {
        self.loans.remove(&id);
        self.members.0.remove(&id);
    }

    /// To be called after every write to an elastic group's `cpu.max`, whatever it was for.
    /// `since_sample` is the time since the last sample was taken.
    pub fn wrote(&mut self, id: Id, quota: u64, since_sample: Duration) {
        if let Some(loan) = self.loans.get_mut(&id) {
            loan.wrote(self.now + since_sample.as_secs_f64(), quota);
        }
    }

    pub fn step(&mut self, sample: &Sample) -> Vec<Proposal> {
        let elapsed = sample.elapsed.as_secs_f64();
        if elapsed <= 0.0 {
            return Vec::new();
        }
        self.now += elapsed;
        self.members.observe(sample);
        for (id, loan) in &mut self.loans {
            loan.spend(sample.usage.get(id).map_or(0.0, |usage| usage.total), elapsed);
        }
        match &sample.delays {
            Some(delays) => self.harm.judge(self.now, &self.tuning, sample, delays, &self.members, &mut self.loans),
            None => cautious::share_spare(&self.tuning, sample, &self.members, &mut self.loans),
        }
        self.loans
            .iter_mut()
            .filter_map(|(id, loan)| loan.propose(self.now).map(|(quota, reason)| Proposal { id: *id, quota, reason }))
            .collect()
    }

    /// How soon after the last sample the next is needed, even if the probe stays silent.
    pub fn next_sample_within(&self) -> Option<Duration> {
        let review = self.loans.values().any(Loan::is_held).then(|| self.harm.until_review(&self.tuning));
        let soonest = self.loans.values().filter_map(Loan::attention_within).chain(review).reduce(f64::min)?;
        Some(Duration::from_secs_f64(soonest.clamp(0.0, 3600.0)).max(LEAST_INTERVAL))
    }

    pub fn roles(&self) -> impl Iterator<Item = (Id, Role)> {
        self.members.0.keys().copied().chain([UNTRACKED]).map(|id| (id, self.role(id)))
    }

    fn role(&self, id: Id) -> Role {
        let on_loan = self.members.lineage(id).any(|(id, _)| self.loans.get(&id).is_some_and(Loan::is_open));
        Role { protected: self.members.is_protected(id), on_loan }
    }

    pub fn credit(&self, id: Id) -> Option<f64> {
        self.loans.get(&id)?.credit()
    }

    /// Why a group's quota is under its hard limit.
    pub fn restraint(&self, id: Id) -> Option<Reason> {
        self.loans.get(&id)?.restraint()
    }
}
