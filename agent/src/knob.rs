//! The cgroup files that cgflex writes, and their values.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::units::Bound;

pub const LEAST_QUOTA_MICROS: u64 = 1000;

/// Declared in a safe order for writing: a weight is refused while `cpu.idle` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Knob {
    CpuIdle,
    CpuWeight,
    CpuMax,
    CpuBurst,
    MemoryMin,
    MemoryLow,
    MemoryHigh,
    MemorySwapMax,
    MemoryOomGroup,
    MemoryMax,
}

impl Knob {
    pub const ALL: [Self; 10] = [
        Self::CpuIdle,
        Self::CpuWeight,
        Self::CpuMax,
        Self::CpuBurst,
        Self::MemoryMin,
        Self::MemoryLow,
        Self::MemoryHigh,
        Self::MemorySwapMax,
        Self::MemoryOomGroup,
        Self::MemoryMax,
    ];

    pub fn file(self) -> &'static str {
        match self {
            Self::CpuIdle => "cpu.idle",
            Self::CpuWeight => "cpu.weight",
            Self::CpuMax => "cpu.max",
            Self::CpuBurst => "cpu.max.burst",
            Self::MemoryMin => "memory.min",
            Self::MemoryLow => "memory.low",
            Self::MemoryHigh => "memory.high",
            Self::MemorySwapMax => "memory.swap.max",
            Self::MemoryOomGroup => "memory.oom.group",
            Self::MemoryMax => "memory.max",
        }
    }

    pub fn from_file(file: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|knob| knob.file() == file)
    }

    /// The config key behind `memory.min` or `memory.low`.
    pub fn protecting_key(self) -> &'static str {
        if self == Self::MemoryMin { "memory.min" } else { "memory.request" }
    }

    pub fn controller(self) -> &'static str {
        if self <= Self::CpuBurst { "cpu" } else { "memory" }
    }
}

impl From<Knob> for &str {
    fn from(knob: Knob) -> Self {
        knob.file()
    }
}

impl TryFrom<String> for Knob {
    type Error = String;

    fn try_from(file: String) -> Result<Self, String> {
        Self::from_file(&file).ok_or_else(|| format!("{file:?} is not a knob"))
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.file())
    }
}

/// The value of `cpu.max`, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bandwidth {
    pub quota: Bound<u64>,
    pub period: u64,
}

impl Bandwidth {
    pub fn cores(self) -> Option<f64> {
        self.quota.amount().map(|quota| quota as f64 / self.period as f64)
    }
}

/// Reads and prints as the kernel's files do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Value {
    Plain(Bound<u64>),
    Bandwidth(Bandwidth),
}

pub type Values = BTreeMap<Knob, Value>;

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

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain(bound) => bound.fmt(f),
            Self::Bandwidth(Bandwidth { quota, period }) => f.pad(&format!("{quota} {period}")),
        }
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
