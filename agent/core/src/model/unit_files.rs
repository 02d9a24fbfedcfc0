//! What a unit's files say of its knobs, as systemd will read them at its next `daemon-reload`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Bandwidth, Bound, DEFAULT_PERIOD_MICROS, Format, Knob, LEAST_QUOTA_MICROS, Value, Values, parse_bound, parse_bytes,
    parse_ratio, parse_time,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitFiles {
    /// Runtime properties: cgflex's, or those of `systemctl set-property --runtime`.
    pub runtime: Values,
    /// What all other files come to.
    pub own: Values,
    /// The files that are read after a knob's runtime property, and so beat it.
    pub overriding: BTreeMap<Knob, String>,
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

impl UnitFiles {
    /// `files` are in the order of their names. Sizes are rounded down to a page, and a percentage is of `memory`.
    pub fn of(files: &[UnitFile], memory: u64, page_size: u64) -> Self {
        let mut found = Self::default();
        for knob in Knob::all() {
            let Some(setting) = knob.unit_settings().first() else { continue };
            let last = |is_runtime: bool, setting: &str| {
                let mut files = files.iter().rev().filter(|file| file.is_runtime == is_runtime);
                files.find_map(|file| Some((file, last_value(&file.text, setting)?)))
            };
            let value = |is_runtime: bool| {
                let period = knob.unit_settings().get(1).and_then(|period| last(is_runtime, period));
                value_of(knob, last(is_runtime, setting)?.1, period.map(|(_, text)| text), (memory, page_size))
            };
            found.runtime.extend(value(true).map(|value| (knob, value)));
            found.own.extend(value(false).map(|value| (knob, value)));
            let later = last(false, setting).filter(|(file, _)| file.name >= drop_in_name(setting));
            found.overriding.extend(later.map(|(file, _)| (knob, file.path.clone())));
        }
        found
    }
}

fn last_value<'a>(text: &'a str, setting: &str) -> Option<&'a str> {
    text.lines().rev().find_map(|line| Some(line.trim().strip_prefix(setting)?.trim_start().strip_prefix('=')?.trim()))
}

/// An empty value stands for the default.
fn value_of(knob: Knob, text: &str, period: Option<&str>, (memory, page_size): (u64, u64)) -> Option<Value> {
    let is_idle = matches!(text, "idle" | "0");
    Some(match knob.format() {
        Format::Flag => Value::number(is_idle.into()),
        Format::Weight if is_idle || text.is_empty() => Value::number(100),
        Format::Weight => Value::number(text.parse().ok()?),
        Format::Bandwidth => {
            let period = period.and_then(|text| parse_time(text).ok()).map(|period| period.as_micros() as u64);
            let period = period.unwrap_or(DEFAULT_PERIOD_MICROS);
            let quota = if text.is_empty() { Bound::Max } else { Bound::At(parse_ratio(text).ok()?.of(period)) };
            Value::Bandwidth(Bandwidth { quota: quota.max(Bound::At(LEAST_QUOTA_MICROS)), period })
        }
        _ if text.is_empty() => Value::Plain(if knob.is_limit() { Bound::Max } else { Bound::At(0) }),
        _ => {
            let bytes = parse_bound(text, |text| text.parse().or_else(|_| parse_bytes(text, memory))).ok()?;
            Value::Plain(bytes.map(|bytes| bytes - bytes % page_size))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_file_by_name_decides_and_one_after_the_runtime_property_beats_it() {
        let files = [
            ("", false, "[Service]\nMemoryMax=1G\n MemoryHigh = 50%\n#MemoryLow=1G\nCPUQuota=150%\nCPUWeight=idle"),
            ("10-early.conf", false, "CPUQuotaPeriodSec=20ms\nMemoryMin=1M\nMemoryMin="),
            ("50-CPUQuota.conf", true, "CPUQuota=30.00%"),
            ("override.conf", false, "MemoryMax=300M\r\nMemorySwapMax=infinity"),
        ];
        let files = files.map(|(name, is_runtime, text)| UnitFile {
            path: name.into(),
            name: name.into(),
            is_runtime,
            text: text.into(),
        });
        let found = UnitFiles::of(&files, 10_000, 4096);
        let shown = |values: &Values| values.iter().map(|(knob, value)| format!("{knob}={value};")).collect::<String>();
        assert_eq!(shown(&found.runtime), "cpu.max=30000 100000;");
        assert_eq!(
            shown(&found.own),
            "cpu.idle=1;cpu.weight=100;cpu.max=30000 20000;memory.min=0;memory.high=4096;memory.swap.max=max;\
             memory.max=314572800;"
        );
        assert_eq!(Vec::from_iter(found.overriding.into_keys()), [Knob::MemorySwapMax, Knob::MemoryMax]);
    }
}
