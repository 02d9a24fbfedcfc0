//! What a knob holds.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Bound;

pub const LEAST_QUOTA_MICROS: u64 = 1000;
pub const DEFAULT_PERIOD_MICROS: u64 = 100_000;
pub const DEFAULT_WEIGHT: u64 = 100;
pub const MOST_WEIGHT: u64 = 10_000;

/// The value of `cpu.max`, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bandwidth {
    pub quota: Bound<u64>,
    pub period: u64,
}

impl Bandwidth {
    /// The one that allows less, or else this one.
    pub fn lower(self, other: Self) -> Self {
        if Value::Bandwidth(other).is_below(Value::Bandwidth(self)) { other } else { self }
    }

    pub fn cores(self) -> Option<f64> {
        self.quota.amount().map(|quota| quota as f64 / self.period as f64)
    }
}

/// Reads and prints as the kernel's files do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(into = "String", try_from = "String")]
pub enum Value {
    Plain(Bound<u64>),
    #[display("{}", format!("{} {}", _0.quota, _0.period))]
    Bandwidth(Bandwidth),
}

impl Value {
    pub const fn number(number: u64) -> Self {
        Self::Plain(Bound::At(number))
    }

    /// The kernel reads anything past its own most back as "max".
    pub const fn bytes(bytes: u64) -> Self {
        Self::Plain(if bytes < 1 << 62 { Bound::At(bytes) } else { Bound::Max })
    }

    pub const fn quota(quota: u64, period: u64) -> Self {
        Self::Bandwidth(Bandwidth { quota: Bound::At(quota), period })
    }

    /// The number in a plain knob, or the quota in `cpu.max`.
    pub fn bound(self) -> Bound<u64> {
        match self {
            Self::Plain(bound) => bound,
            Self::Bandwidth(bandwidth) => bandwidth.quota,
        }
    }

    /// Quotas are compared in cores, whatever their periods.
    pub fn is_below(self, other: Self) -> bool {
        let period = |value: Self| value.bandwidth().map_or(1, |bandwidth| u128::from(bandwidth.period));
        let scaled = |value: Self, by: Self| value.bound().map(|amount| u128::from(amount) * period(by));
        scaled(self, other) < scaled(other, self)
    }

    pub fn bandwidth(self) -> Option<Bandwidth> {
        match self {
            Self::Plain(_) => None,
            Self::Bandwidth(bandwidth) => Some(bandwidth),
        }
    }
}

impl FromStr for Value {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = |word: &str| if word == "max" { Ok(Bound::Max) } else { word.parse().map(Bound::At) };
        Ok(match text.trim().split_once(' ') {
            Some((quota, period)) => Self::Bandwidth(Bandwidth { quota: bound(quota)?, period: period.parse()? }),
            None => Self::Plain(bound(text.trim())?),
        })
    }
}

impl From<Value> for String {
    fn from(value: Value) -> Self {
        value.to_string()
    }
}

impl TryFrom<String> for Value {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
