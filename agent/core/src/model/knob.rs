//! The cgroup files that cgflex writes. All that differs from one to the next is in [`TABLE`].

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Bandwidth, Bound, DEFAULT_PERIOD_MICROS, DEFAULT_WEIGHT, Device, IoLimit, Value};

pub type Values = BTreeMap<Knob, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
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
    PidsMax,
    IoWeight,
    BfqWeight,
    /// One field of one line of its file.
    IoMax(Device, IoLimit),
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
    /// A limit on tasks, or on bytes or operations in a second.
    Count,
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
        let is_limit = matches!(format, Format::Bandwidth | Format::Ceiling | Format::Count);
        Self { knob, file, format, partner: None, is_limit, unit_settings, if_missing }
    }

    const fn of_io_max(limit: IoLimit, unit_settings: &'static [&'static str]) -> Self {
        let if_missing = "use a kernel built with CONFIG_BLK_DEV_THROTTLING";
        Self { if_missing, ..Self::new(Knob::IoMax(ANY_DISK, limit), "io.max", Format::Count, unit_settings) }
    }
}

const ANY_DISK: Device = Device { major: 0, minor: 0 };

/// In the order of [`Knob`], which is the order of writing: a weight is refused while `cpu.idle` is set.
static TABLE: [Row; 17] = [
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
    Row::new(Knob::PidsMax, "pids.max", Format::Count, &["TasksMax"]),
    Row {
        if_missing: "use a kernel built with CONFIG_BLK_CGROUP_IOCOST, or remove io.weight",
        ..Row::new(Knob::IoWeight, "io.weight", Format::Weight, &["IOWeight"])
    },
    // systemd derives it from IOWeight.
    Row::new(Knob::BfqWeight, "io.bfq.weight", Format::Weight, &[]),
    Row::of_io_max(IoLimit::ReadBytes, &["IOReadBandwidthMax"]),
    Row::of_io_max(IoLimit::WriteBytes, &["IOWriteBandwidthMax"]),
    Row::of_io_max(IoLimit::ReadOperations, &["IOReadIOPSMax"]),
    Row::of_io_max(IoLimit::WriteOperations, &["IOWriteIOPSMax"]),
];

impl Knob {
    /// Those that a cgroup has once, and not for each disk.
    pub fn plain() -> impl Iterator<Item = Self> {
        Self::kinds().filter(|knob| knob.disk().is_none())
    }

    /// One for each row of the table, whatever the disk.
    pub fn kinds() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.knob)
    }

    pub fn of_disk(device: Device) -> [Self; 4] {
        IoLimit::ALL.map(|limit| Self::IoMax(device, limit))
    }

    pub fn disk(self) -> Option<Device> {
        if let Self::IoMax(device, _) = self { Some(device) } else { None }
    }

    fn row(self) -> &'static Row {
        let kind = if let Self::IoMax(_, limit) = self { Self::IoMax(ANY_DISK, limit) } else { self };
        TABLE.iter().find(|row| row.knob == kind).expect("every knob has a row")
    }

    pub fn file(self) -> &'static str {
        self.row().file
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

    /// Whether an operator's hold may set it.
    pub fn can_be_held(self) -> bool {
        matches!(self, Self::CpuMax | Self::CpuBurst | Self::IoMax(_, IoLimit::ReadBytes | IoLimit::WriteBytes))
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
        if let Self::IoMax(device, limit) = self {
            // A disk with no limit has no line.
            let line = text.lines().find_map(|line| line.strip_prefix(&format!("{device} ")));
            let field = line.and_then(|it| it.split(' ').find_map(|it| it.strip_prefix(&format!("{limit}="))));
            return field.unwrap_or("max").parse().ok();
        }
        let fields = if self.format() == Format::Bandwidth { 2 } else { 1 };
        let words = Vec::from_iter(text.trim_start_matches("default ").split_whitespace().take(fields));
        words.join(" ").parse().ok().filter(|_| words.len() == fields)
    }

    /// What is written to its file.
    pub fn text_for(self, value: Value) -> String {
        if let Self::IoMax(device, limit) = self { format!("{device} {limit}={value}") } else { value.to_string() }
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
        match self.file().split('.').next() {
            Some("cpu") => Controller::Cpu,
            Some("memory") => Controller::Memory,
            Some("io") => Controller::Io,
            _ => Controller::Pids,
        }
    }
}

/// Its file, and for `io.max` the disk and the field, like `io.max 8:0 wbps`. The journal stores this.
impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::IoMax(device, limit) => f.pad(&format!("{} {device} {limit}", self.file())),
            _ => f.pad(self.file()),
        }
    }
}

impl FromStr for Knob {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let of_disk = || {
            let (device, limit) = name.strip_prefix("io.max ")?.split_once(' ')?;
            Some(Self::IoMax(device.parse().ok()?, limit.parse().ok()?))
        };
        Self::plain().find(|it| it.file() == name).or_else(of_disk).ok_or_else(|| format!("{name:?} is not a knob"))
    }
}

impl From<Knob> for String {
    fn from(knob: Knob) -> Self {
        knob.to_string()
    }
}

impl TryFrom<String> for Knob {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Controller {
    Cpu,
    Memory,
    Io,
    Pids,
}

impl Controller {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Io, Self::Pids];

    /// Whether it can govern single threads, and not only whole processes.
    pub fn is_threaded(self) -> bool {
        matches!(self, Self::Cpu | Self::Pids)
    }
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
    fn a_disks_limit_is_found_on_its_own_line_and_is_max_without_one() {
        let text = "8:16 rbps=1 wbps=2 riops=3 wiops=4\n8:1 rbps=max wbps=5 riops=6 wiops=max lat=7";
        let shown = |minor| Knob::of_disk(Device { major: 8, minor }).map(|it| it.value_in(text).unwrap().to_string());
        assert_eq!([shown(1), shown(2)], [["max", "5", "6", "max"], ["max"; 4]]);
        assert_eq!(Knob::IoWeight.value_in("default 50\n8:0 200"), Some(Value::number(50)));
    }

    #[test]
    fn each_knob_reads_back_from_its_name_and_partners_are_mutual() {
        for knob in Knob::plain().chain(Knob::of_disk(Device { major: 259, minor: 3 })) {
            assert_eq!(knob.to_string().parse(), Ok(knob));
            assert!(knob.with_partner().all(|partner| partner.with_partner().any(|other| other == knob)));
        }
    }
}
