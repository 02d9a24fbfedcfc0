//! What a unit's files say of its knobs, as systemd will read them at its next `daemon-reload`.
//!
//! systemd cannot be asked, since it shows cgflex's runtime properties in place of the unit's own values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Bandwidth, Bound, DEFAULT_PERIOD_MICROS, Device, Format, IoLimit, Knob, LEAST_QUOTA_MICROS, MOST_WEIGHT, Unit,
    Value, Values,
    unit_syntax::{assignments, micros, number, permyriad, size},
};

const SECOND_MICROS: u64 = 1_000_000;
/// Setting any of these switches `MemoryLimit=` off.
const NEWER_MEMORY_KNOBS: [Knob; 5] =
    [Knob::MemoryMin, Knob::MemoryLow, Knob::MemoryHigh, Knob::MemorySwapMax, Knob::MemoryMax];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitFiles {
    /// Runtime properties: cgflex's, or those of `systemctl set-property --runtime`.
    pub runtime: Values,
    /// What all other files come to.
    pub own: Values,
    /// The files that are read after a knob's runtime property, and so beat it.
    pub overriding: BTreeMap<Knob, String>,
    /// The file whose `MemoryLimit=` limits the unit, for as long as no newer memory property is set.
    pub old_memory_limit: Option<String>,
    /// Whether every file could be read.
    pub is_whole: bool,
}

pub struct UnitFile {
    pub path: String,
    /// Drop-ins are read in the order of their names, whatever their folders. The main file has none.
    pub name: String,
    pub is_runtime: bool,
    pub text: String,
}

/// The name of the drop-in in which systemd keeps a property.
pub fn drop_in_name(setting: &str) -> String {
    format!("50-{setting}.conf")
}

/// Every assignment in the files that count, in the order of reading.
struct Lines<'a>(Vec<(&'a UnitFile, String, String)>);

impl<'a> Lines<'a> {
    fn of(files: impl Iterator<Item = &'a UnitFile>, section: &str) -> Self {
        let lines = |file: &'a UnitFile| assignments(&file.text, section).into_iter().map(move |it| (file, it.0, it.1));
        Self(files.flat_map(lines).collect())
    }

    /// A line that cannot be read leaves the one before it in force.
    fn last<T>(&self, setting: &str, read: impl Fn(&str) -> Option<T>) -> Option<(&'a UnitFile, T)> {
        self.0.iter().rev().filter(|(_, key, _)| key == setting).find_map(|(file, _, text)| Some((*file, read(text)?)))
    }

    fn value(&self, knob: Knob, memory: (u64, u64)) -> Option<(&'a UnitFile, Value)> {
        let read_period =
            |text: &str| if matches!(text, "" | "infinity") { Some(None) } else { micros(text).map(Some) };
        let period = knob.unit_settings().get(1).and_then(|setting| self.last(setting, read_period)?.1);
        self.last(knob.unit_settings().first()?, |text| value_of(knob, text, period, memory))
    }

    /// Each line names a path and a limit, and an empty one lifts all before it.
    fn disk_limits(&self, limit: IoLimit, disks_at: DisksAt) -> BTreeMap<Knob, (&'a UnitFile, Value)> {
        let (mut found, setting) = (BTreeMap::new(), Knob::IoMax(Device::default(), limit).unit_settings()[0]);
        for (file, _, text) in self.0.iter().filter(|(_, key, _)| key == setting) {
            if text.is_empty() {
                found.clear();
            }
            let Some((path, amount)) = text.rsplit_once(char::is_whitespace) else { continue };
            let amount = if amount == "infinity" { Some(u64::MAX) } else { size(amount, 1000).filter(|it| *it > 0) };
            let Some(value) = amount.map(Value::bytes) else { continue };
            let disks = disks_at(path.trim().trim_matches(['"', '\''])).into_iter();
            found.extend(disks.map(|disk| (Knob::IoMax(disk, limit), (*file, value))));
        }
        found
    }

    fn values(&self, memory: (u64, u64), disks_at: DisksAt) -> BTreeMap<Knob, (&'a UnitFile, Value)> {
        let plain = Knob::plain().filter_map(|knob| Some((knob, self.value(knob, memory)?)));
        plain.chain(IoLimit::ALL.into_iter().flat_map(|limit| self.disk_limits(limit, disks_at))).collect()
    }
}

/// Gives the disks that a path lies on.
type DisksAt<'a> = &'a dyn Fn(&str) -> Vec<Device>;

impl UnitFiles {
    /// `files` are in the order of their names. `memory` is the host's, and the size of a page.
    pub fn of(unit: &Unit, files: &[UnitFile], memory: (u64, u64), disks_at: DisksAt) -> Self {
        let [runtime, own] =
            [true, false].map(|kind| Lines::of(files.iter().filter(|it| it.is_runtime == kind), &unit.section()));
        let mut found = Self { is_whole: true, ..Self::default() };
        found.runtime.extend(runtime.values(memory, disks_at).into_iter().map(|(knob, (_, value))| (knob, value)));
        for (knob, (file, value)) in own.values(memory, disks_at) {
            found.own.insert(knob, value);
            if file.name >= drop_in_name(knob.unit_settings()[0]) {
                found.overriding.insert(knob, file.path.clone());
            }
        }
        let is_set = |knob: &Knob| found.own.get(knob).is_some_and(|value| *value != knob.unset());
        let old = own.last("MemoryLimit", |text| value_of(Knob::MemoryMax, text, None, memory));
        if let Some((file, limit)) =
            old.filter(|it| it.1.bound() != Bound::Max && !NEWER_MEMORY_KNOBS.iter().any(is_set))
        {
            found.old_memory_limit = Some(file.path.clone());
            found.own.entry(Knob::MemoryMax).and_modify(|unset| *unset = limit);
        }
        found
    }

    /// Whether telling systemd of `knob` would lift the unit's own memory limit, with none of ours to take its place.
    pub fn must_withhold(&self, knob: Knob, has_our_limit: bool) -> bool {
        self.old_memory_limit.is_some() && NEWER_MEMORY_KNOBS.contains(&knob) && !has_our_limit
    }
}

/// An empty value stands for the default.
fn value_of(knob: Knob, text: &str, period: Option<u64>, (memory, page_size): (u64, u64)) -> Option<Value> {
    let weight = || number(text).filter(|weight| (1..=MOST_WEIGHT).contains(weight)).map(Value::number);
    match (knob.format(), text) {
        (_, "") | (Format::Weight, "idle") => Some(knob.unset()),
        (Format::Flag, "idle") => Some(Value::number(1)),
        (Format::Flag, _) => weight().map(|_| knob.unset()),
        (Format::Weight, _) => weight(),
        (Format::Bandwidth, _) => {
            permyriad(text).filter(|share| *share > 0).map(|share| bandwidth(100 * share, period))
        }
        (_, "infinity") => Some(Value::Plain(Bound::Max)),
        (Format::Count, _) => number(text).filter(|count| *count > 0).map(Value::number),
        (format, _) => {
            let share = permyriad(text).filter(|share| *share <= 10_000);
            let size =
                share.map(|share| memory / page_size * share / 10_000 * page_size).or_else(|| size(text, 1024))?;
            (size > 0 || format != Format::Ceiling).then_some(Value::bytes(size - size % page_size))
        }
    }
}

/// systemd lengthens the period until the quota comes to the kernel's least.
fn bandwidth(micros_a_second: u64, period: Option<u64>) -> Value {
    let shortest = (LEAST_QUOTA_MICROS * SECOND_MICROS / micros_a_second).max(LEAST_QUOTA_MICROS);
    let period = period.unwrap_or(DEFAULT_PERIOD_MICROS).max(shortest).min(SECOND_MICROS);
    let quota = (micros_a_second * period / SECOND_MICROS).max(LEAST_QUOTA_MICROS);
    Value::Bandwidth(Bandwidth { quota: Bound::At(quota), period })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CgroupPath;

    fn read(files: &[(&str, bool, &str)]) -> UnitFiles {
        let file = |&(name, is_runtime, text): &(&str, bool, &str)| UnitFile {
            path: name.into(),
            name: name.into(),
            is_runtime,
            text: format!("[Service]\n{text}"),
        };
        let unit = Unit::of(&CgroupPath::new("a.service")).unwrap();
        let disks_at = |path: &str| Vec::from_iter(path.strip_prefix("/dev/block/").and_then(|it| it.parse().ok()));
        UnitFiles::of(&unit, &Vec::from_iter(files.iter().map(file)), (10_000, 4096), &disks_at)
    }

    fn shown(values: &Values) -> String {
        values.iter().map(|(knob, value)| format!("{knob}={value};")).collect()
    }

    #[test]
    fn the_last_file_by_name_decides_and_one_after_the_runtime_property_beats_it() {
        let found = read(&[
            ("", false, "MemoryMax=1G\n MemoryHigh = 50%\n#MemoryLow=1G\nCPUQuota=150%\nCPUWeight=idle"),
            ("10-early.conf", false, "CPUQuotaPeriodSec=20ms\nMemoryMin=1M\nMemoryMin="),
            ("50-CPUQuota.conf", true, "CPUQuota=30.00%"),
            ("override.conf", false, "MemoryMax=300M\r\nMemorySwapMax=infinity\nCPUQuota=20"),
        ]);
        assert_eq!(shown(&found.runtime), "cpu.max=30000 100000;");
        assert_eq!(
            shown(&found.own),
            "cpu.idle=1;cpu.weight=100;cpu.max=30000 20000;memory.min=0;memory.high=4096;memory.swap.max=max;\
             memory.max=314572800;"
        );
        assert_eq!(Vec::from_iter(found.overriding.into_keys()), [Knob::MemorySwapMax, Knob::MemoryMax]);
    }

    #[test]
    fn a_disks_limits_count_in_thousands_and_an_empty_line_lifts_those_before_it() {
        let found = read(&[
            ("", false, "TasksMax=40\nIOReadIOPSMax=/dev/block/8:0 1K\nIOWriteBandwidthMax=/dev/block/8:0 5M"),
            ("9.conf", false, "IOWriteBandwidthMax=\nIOWriteBandwidthMax=/dev/block/8:16 1.5M\nIOReadIOPSMax=/gone 7"),
        ]);
        assert_eq!(shown(&found.own), "pids.max=40;io.max 8:0 riops=1000;io.max 8:16 wbps=1500000;");
    }

    #[test]
    fn the_old_memory_limit_counts_until_a_newer_property_is_set() {
        let counts = |text| read(&[("", false, text)]).old_memory_limit.is_some();
        let texts =
            ["MemoryLimit=64M", "MemoryLimit=64M\nMemoryLow=0", "MemoryLimit=64M\nMemoryLow=1M", "MemoryLimit="];
        assert_eq!(texts.map(counts), [true, true, false, false]);
    }
}
