//! Tells systemd a unit's fixed limits, since it writes its own idea of them at every `daemon-reload`.

use std::{fs, path::PathBuf};

use cgroups_rs::systemd::{Property, SystemdClient};

use crate::{
    knob::{Knob, Value, Values},
    path::CgroupPath,
    problem::Problem,
};

/// Where systemd keeps runtime properties, which outlast a restart of the unit.
const DROP_INS: &str = "/run/systemd/system.control";
const UNIT_KINDS: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];
/// systemd's word for "no limit" and for "not set".
const UNSET: u64 = u64::MAX;
const IDLE_WEIGHT: u64 = 0;
const DEFAULT_WEIGHT: u64 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit(String);

impl Unit {
    /// `None` without systemd, and below a unit, where the cgroups are that unit's own affair.
    pub fn of(path: &CgroupPath) -> Option<Self> {
        Self::named_by(path).filter(|_| sd_notify::booted().unwrap_or(false))
    }

    pub fn named_by(path: &CgroupPath) -> Option<Self> {
        let in_slices = path.ancestors().all(|above| above.is_root() || above.name().ends_with(".slice"));
        // An underscore escapes a name that the kernel might use itself.
        let name = path.name().strip_prefix('_').unwrap_or(path.name());
        (in_slices && UNIT_KINDS.iter().any(|kind| name.ends_with(kind))).then(|| Self(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    fn drop_ins(&self, knob: Knob) -> impl Iterator<Item = PathBuf> {
        let settings: &[&str] = match knob {
            Knob::CpuMax => &["CPUQuota", "CPUQuotaPeriodSec"],
            Knob::CpuWeight | Knob::CpuIdle => &["CPUWeight"],
            Knob::MemoryMin => &["MemoryMin"],
            Knob::MemoryLow => &["MemoryLow"],
            Knob::MemoryHigh => &["MemoryHigh"],
            Knob::MemoryMax => &["MemoryMax"],
            Knob::MemorySwapMax => &["MemorySwapMax"],
            Knob::CpuBurst | Knob::MemoryOomGroup => &[],
        };
        settings.iter().map(|setting| format!("{DROP_INS}/{}.d/50-{setting}.conf", self.0).into())
    }

    pub fn has_runtime_setting(&self, knob: Knob) -> bool {
        self.drop_ins(knob).any(|file| file.exists())
    }

    /// Lets the unit's own file decide again, from the next time that systemd reads it.
    pub fn remove_runtime_setting(&self, knob: Knob) {
        for file in self.drop_ins(knob) {
            // What is left holds the original value, so a failure does no harm.
            let _ = fs::remove_file(&file).and_then(|()| fs::remove_dir(file.with_file_name("")));
        }
    }

    /// Blocks until systemd answers.
    pub fn set(&self, values: &Values) -> Result<(), Problem> {
        let failed = |cause: String| {
            let cause = format!(
                "systemd did not take the limits of {} ({cause}), so a daemon-reload lifts them for a moment",
                self.0
            );
            Problem::new(cause, "check that D-Bus is running")
        };
        let mut client = SystemdClient::new(&self.0, Vec::new()).map_err(|error| failed(error.to_string()))?;
        // The client would report success for a unit that it cannot reach.
        if !client.exists() {
            return Err(failed("no answer, or no such unit".to_owned()));
        }
        let numbers = values.iter().flat_map(|(knob, value)| properties(*knob, *value));
        let mut properties: Vec<Property> = numbers.map(|(name, number)| (name, number.into())).collect();
        // `cpu.idle` and the weight are one property, and idle overrules.
        if values.get(&Knob::CpuIdle) == Some(&Value::number(1)) && values.contains_key(&Knob::CpuWeight) {
            properties.remove(1);
        }
        client.set_properties(&properties).map_err(|error| failed(error.to_string()))
    }
}

/// The value that systemd will write when told `value`, or `None` if it has no such property.
pub fn as_kept(knob: Knob, value: Value) -> Option<Value> {
    match (knob, value.bandwidth()) {
        (Knob::CpuBurst | Knob::MemoryOomGroup, _) => None,
        (Knob::CpuIdle, _) => Some(value).filter(|value| *value == Value::number(1)),
        // It stores whole percent, and rounding up would pass the limit.
        (_, Some(bandwidth)) if let Some(quota) = bandwidth.quota.amount() => {
            let percent = (u128::from(quota) * 100 / u128::from(bandwidth.period)).max(1);
            Some(Value::quota((percent * u128::from(bandwidth.period)).div_ceil(100) as u64, bandwidth.period))
        }
        _ => Some(value),
    }
}

fn properties(knob: Knob, value: Value) -> Vec<(&'static str, u64)> {
    let number = value.bound().amount().unwrap_or(UNSET);
    match (knob, value.bandwidth()) {
        (_, Some(bandwidth)) => {
            let per_second = |quota| (u128::from(quota) * 1_000_000 / u128::from(bandwidth.period)) as u64;
            vec![
                ("CPUQuotaPerSecUSec", bandwidth.quota.amount().map_or(UNSET, per_second)),
                ("CPUQuotaPeriodUSec", bandwidth.period),
            ]
        }
        (Knob::CpuIdle, _) => vec![("CPUWeight", if number == 1 { IDLE_WEIGHT } else { UNSET })],
        (Knob::CpuWeight, _) => vec![("CPUWeight", if number == DEFAULT_WEIGHT { UNSET } else { number })],
        (Knob::MemoryMin, _) => vec![("MemoryMin", number)],
        (Knob::MemoryLow, _) => vec![("MemoryLow", number)],
        (Knob::MemoryHigh, _) => vec![("MemoryHigh", number)],
        (Knob::MemoryMax, _) => vec![("MemoryMax", number)],
        (Knob::MemorySwapMax, _) => vec![("MemorySwapMax", number)],
        (Knob::CpuMax | Knob::CpuBurst | Knob::MemoryOomGroup, None) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_system_manager_runs_is_a_unit() {
        let unit = |path| Unit::named_by(&CgroupPath::new(path)).map(|unit| unit.0);
        assert_eq!(unit("system.slice/_cpu.service").as_deref(), Some("cpu.service"));
        assert_eq!(unit("machine.slice").as_deref(), Some("machine.slice"));
        for path in ["/", "apps/api.service", "system.slice/a.service/worker", "user.slice/user@1.service/app.slice"] {
            assert_eq!(unit(path), None, "{path}");
        }
    }

    #[test]
    fn a_quota_is_rounded_down_to_what_systemd_stores() {
        let kept = as_kept(Knob::CpuMax, Value::quota(14_950, 50_000)).unwrap();
        assert_eq!(properties(Knob::CpuMax, kept), [("CPUQuotaPerSecUSec", 290_000), ("CPUQuotaPeriodUSec", 50_000)]);
    }
}
