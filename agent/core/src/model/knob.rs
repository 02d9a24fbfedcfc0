//! The cgroup files that cgflex writes. All that differs from one to the next is in [`TABLE`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Bandwidth, Bound, DEFAULT_PERIOD_MICROS, DEFAULT_WEIGHT, Value};

pub type Values = BTreeMap<Knob, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(into = "&str", try_from = "String")]
#[display("{}", self.file())]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Flag,
    Weight,
    /// A quota and a period.
    Bandwidth,
    Microseconds,
    Bytes,
    /// Bytes that the kernel frees at once when the value is lowered, by killing if need be.
    Ceiling,
}

struct Row {
    knob: Knob,
    file: &'static str,
    format: Format,
    /// The knob whose value decides which values the kernel accepts for this one.
    partner: Option<Knob>,
    /// Whether a lower value restrains the workload more.
    is_limit: bool,
    /// Its names in a systemd unit file.
    unit_settings: &'static [&'static str],
    /// The remedy where the controller is on and the file is still missing.
    if_missing: &'static str,
}

impl Row {
    const fn new(knob: Knob, file: &'static str, format: Format, unit_settings: &'static [&'static str]) -> Self {
        let if_missing = "use a kernel that has it, or remove the key";
        let is_limit = matches!(format, Format::Bandwidth | Format::Ceiling);
        Self { knob, file, format, partner: None, is_limit, unit_settings, if_missing }
    }
}

/// In the order of [`Knob`], which is the order of writing: a weight is refused while `cpu.idle` is set.
const TABLE: [Row; 10] = [
    Row { partner: Some(Knob::CpuWeight), ..Row::new(Knob::CpuIdle, "cpu.idle", Format::Flag, &["CPUWeight"]) },
    Row { partner: Some(Knob::CpuIdle), ..Row::new(Knob::CpuWeight, "cpu.weight", Format::Weight, &["CPUWeight"]) },
    Row {
        partner: Some(Knob::CpuBurst),
        if_missing: "use a kernel built with CONFIG_CFS_BANDWIDTH",
        ..Row::new(Knob::CpuMax, "cpu.max", Format::Bandwidth, &["CPUQuota", "CPUQuotaPeriodSec"])
    },
    Row {
        partner: Some(Knob::CpuMax),
        if_missing: "use Linux 5.14 or later, or remove cpu.burst",
        ..Row::new(Knob::CpuBurst, "cpu.max.burst", Format::Microseconds, &[])
    },
    Row::new(Knob::MemoryMin, "memory.min", Format::Bytes, &["MemoryMin"]),
    Row::new(Knob::MemoryLow, "memory.low", Format::Bytes, &["MemoryLow"]),
    Row::new(Knob::MemoryHigh, "memory.high", Format::Ceiling, &["MemoryHigh"]),
    Row {
        is_limit: true,
        if_missing: "boot with swapaccount=1, or remove memory.swap",
        ..Row::new(Knob::MemorySwapMax, "memory.swap.max", Format::Bytes, &["MemorySwapMax"])
    },
    Row::new(Knob::MemoryOomGroup, "memory.oom.group", Format::Flag, &[]),
    Row::new(Knob::MemoryMax, "memory.max", Format::Ceiling, &["MemoryMax"]),
];

impl Knob {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.knob)
    }

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    pub fn file(self) -> &'static str {
        self.row().file
    }

    pub fn from_file(file: &str) -> Option<Self> {
        Self::all().find(|knob| knob.file() == file)
    }

    pub fn format(self) -> Format {
        self.row().format
    }

    /// Itself, and the knob that the kernel ties to it. They are read and given back together.
    pub fn with_partner(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(self.row().partner)
    }

    pub fn is_limit(self) -> bool {
        self.row().is_limit
    }

    /// What a new cgroup has.
    pub fn unset(self) -> Value {
        match self.format() {
            Format::Bandwidth => Value::Bandwidth(Bandwidth { quota: Bound::Max, period: DEFAULT_PERIOD_MICROS }),
            Format::Weight => Value::number(DEFAULT_WEIGHT),
            _ if self.is_limit() => Value::Plain(Bound::Max),
            _ => Value::number(0),
        }
    }

    /// Reads its file. A later kernel may add fields or lines after the value.
    pub fn value_in(self, text: &str) -> Option<Value> {
        let fields = if self.format() == Format::Bandwidth { 2 } else { 1 };
        let words = Vec::from_iter(text.split_whitespace().take(fields));
        words.join(" ").parse().ok().filter(|_| words.len() == fields)
    }

    pub fn unit_settings(self) -> &'static [&'static str] {
        self.row().unit_settings
    }

    pub fn remedy_if_missing(self) -> &'static str {
        self.row().if_missing
    }

    /// The config key behind `memory.min` or `memory.low`.
    pub fn protecting_key(self) -> &'static str {
        if self == Self::MemoryMin { "memory.min" } else { "memory.request" }
    }

    pub fn controller(self) -> Controller {
        if self.file().starts_with("cpu.") { Controller::Cpu } else { Controller::Memory }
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

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Controller {
    Cpu,
    Memory,
}

impl Controller {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{knob} {from} -> {to}")]
pub struct Change {
    pub knob: Knob,
    pub from: Value,
    pub to: Value,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_value_is_ignored_and_half_a_quota_is_none() {
        assert_eq!(Knob::CpuMax.value_in("5000 100000 7\nnew 1"), Some(Value::quota(5000, 100_000)));
        assert_eq!(
            [Knob::CpuWeight.value_in("100 5"), Knob::CpuMax.value_in("5000")],
            [Some(Value::number(100)), None]
        );
    }

    #[test]
    fn each_knob_finds_its_own_row_and_partners_are_mutual() {
        for knob in Knob::all() {
            assert_eq!(knob.row().knob, knob);
            assert!(knob.with_partner().all(|partner| partner.with_partner().any(|other| other == knob)));
        }
    }
}
