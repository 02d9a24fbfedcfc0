//! What the config tells the tuner.

use std::time::Duration;

/// Derived weights are rounded, so a share this close to a request counts as giving it.
pub const ENOUGH: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq, smart_default::SmartDefault)]
pub struct Tuning {
    /// Waiting behind lower ranks is harm past this share of the victim's own CPU time...
    #[default(0.6)]
    pub tolerated_slowdown: f64,
    /// ...and past this much in each second.
    #[default(Duration::from_millis(50))]
    pub tolerated_wait: Duration,
    /// How long harm must be absent before a loan returns.
    #[default(Duration::from_millis(500))]
    pub return_after: Duration,
}

/// What an elastic cgroup may borrow. Quotas and the period are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub request: u64,
    pub limit: u64,
    pub period: u64,
    pub credit: Option<Duration>,
}

impl Terms {
    pub fn cores(&self, quota: u64) -> f64 {
        quota as f64 / self.period as f64
    }

    /// Use is seen only after the fact, so no one period may take much of the credit.
    pub fn within_credit(self) -> Self {
        let most_in_a_period = |credit: Duration| self.request.saturating_add(credit.as_micros() as u64 / 4);
        Self { limit: self.credit.map_or(self.limit, |credit| self.limit.min(most_in_a_period(credit))), ..self }
    }

    pub fn period_seconds(&self) -> f64 {
        self.period as f64 / 1e6
    }
}

/// What a cgroup has of a busy CPU among its siblings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Share {
    /// `cpu.idle`
    Idle,
    Weight(u64),
}

/// A cgroup's own weight, and how far the tuner may move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lever {
    /// Zero if it is idle by its rule or by its owner.
    pub weight: u64,
    pub least: u64,
    pub most: u64,
    pub may_idle: bool,
    /// Whether it is lowered for nothing but protected work.
    pub is_only_for_protection: bool,
}

impl Lever {
    pub fn fixed(weight: u64) -> Self {
        Self { weight, least: weight, most: weight, may_idle: false, is_only_for_protection: false }
    }

    pub fn can_be_lowered(self) -> bool {
        self.least < self.weight
    }

    pub fn allows(self, share: Share) -> bool {
        match share {
            Share::Idle => self.may_idle && self.can_be_lowered(),
            Share::Weight(weight) => weight != self.weight && (self.least..=self.most).contains(&weight),
        }
    }
}
