//! systemd's units, and how it spells the knobs. It writes its own idea of them at every `daemon-reload`.

use serde::{Deserialize, Serialize};

use super::{CgroupPath, DEFAULT_WEIGHT, Device, Format, Knob, Value, Values};

const UNIT_KINDS: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];
/// systemd's word for "no limit" and for "not set".
const UNSET: u64 = u64::MAX;
const IDLE_WEIGHT: u64 = 0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unit(String);

impl Unit {
    /// Goes by the name alone. `None` below a unit, where the cgroups are that unit's own affair.
    pub fn of(path: &CgroupPath) -> Option<Self> {
        // An underscore escapes a name that the kernel might use itself.
        let name = path.name().strip_prefix('_').unwrap_or(path.name());
        let in_slices = || path.ancestors().all(|above| above.is_root() || above.name().ends_with(".slice"));
        (UNIT_KINDS.iter().any(|kind| name.ends_with(kind)) && in_slices()).then(|| Self(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Those whose drop-ins apply to it, the closest first: its own, its template's, each prefix's and its kind's.
    pub fn names(&self) -> Vec<String> {
        let (stem, kind) = self.0.rsplit_once('.').unwrap_or_default();
        let template = stem.split_once('@').map(|(template, _)| template);
        let base = template.unwrap_or(stem);
        let prefixes = base.rmatch_indices('-').map(|(at, _)| format!("{}.{kind}", &base[..=at]));
        let template = template.map(|template| format!("{template}@.{kind}"));
        [self.0.clone()].into_iter().chain(template).chain(prefixes).chain([kind.to_owned()]).collect()
    }

    /// The section of its files that has its limits, such as `Service`.
    pub fn section(&self) -> String {
        let kind = self.0.rsplit('.').next().unwrap_or_default();
        kind.chars().enumerate().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }).collect()
    }

    pub fn may_be_defined_by(&self, name: &str) -> bool {
        name == self.0 || name.contains("@.")
    }
}

/// The value that systemd will write when told `value`, or `None` if it has no such property.
pub fn as_kept(knob: Knob, value: Value) -> Option<Value> {
    match value.bandwidth() {
        _ if knob.unit_settings().is_empty() => None,
        // It stores whole percent, and rounding up would pass the limit.
        Some(bandwidth) if let Some(quota) = bandwidth.quota.amount() => {
            let percent = (u128::from(quota) * 100 / u128::from(bandwidth.period)).max(1);
            Some(Value::quota((percent * u128::from(bandwidth.period)).div_ceil(100) as u64, bandwidth.period))
        }
        _ => Some(value).filter(|value| knob != Knob::CpuIdle || *value == Value::number(1)),
    }
}

/// One of a unit's properties, as D-Bus carries it.
#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    pub name: &'static str,
    /// The one that it is set for, if it is a list by disk.
    pub disk: Option<Device>,
    pub value: u64,
}

/// Those that put `values` in force.
pub fn properties(values: &Values) -> Vec<Property> {
    // `cpu.idle` and the weight are one property, and idle overrules.
    let is_idle = values.get(&Knob::CpuIdle) == Some(&Value::number(1));
    let told = values.iter().filter(|(knob, _)| !(is_idle && **knob == Knob::CpuWeight));
    let of = |(knob, value): (&Knob, &Value)| {
        let disk = knob.disk();
        properties_of(*knob, *value).into_iter().map(move |(name, value)| Property { name, disk, value })
    };
    told.flat_map(of).collect()
}

fn properties_of(knob: Knob, value: Value) -> Vec<(&'static str, u64)> {
    if let Some(bandwidth) = value.bandwidth() {
        let per_second = |quota| (u128::from(quota) * 1_000_000 / u128::from(bandwidth.period)) as u64;
        return vec![
            ("CPUQuotaPerSecUSec", bandwidth.quota.amount().map_or(UNSET, per_second)),
            ("CPUQuotaPeriodUSec", bandwidth.period),
        ];
    }
    let number = match (knob.format(), value.bound().amount()) {
        (Format::Flag, Some(1)) => IDLE_WEIGHT,
        (Format::Flag, _) | (Format::Weight, Some(DEFAULT_WEIGHT)) | (_, None) => UNSET,
        (_, Some(number)) => number,
    };
    knob.unit_settings().iter().map(|setting| (*setting, number)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_system_manager_runs_is_a_unit() {
        let unit = |path| Unit::of(&CgroupPath::new(path)).map(|unit| unit.0);
        assert_eq!(unit("system.slice/_cpu.service").as_deref(), Some("cpu.service"));
        assert_eq!(unit("machine.slice").as_deref(), Some("machine.slice"));
        for path in ["/", "apps/api.service", "system.slice/a.service/worker", "user.slice/user@1.service/app.slice"] {
            assert_eq!(unit(path), None, "{path}");
        }
    }

    #[test]
    fn drop_ins_come_from_the_template_each_prefix_and_the_kind() {
        let names = Unit("a-b-c@x-y.service".into()).names();
        assert_eq!(names, ["a-b-c@x-y.service", "a-b-c@.service", "a-b-.service", "a-.service", "service"]);
    }

    #[test]
    fn a_quota_is_rounded_down_to_what_systemd_stores() {
        let kept = as_kept(Knob::CpuMax, Value::quota(14_950, 50_000)).unwrap();
        assert_eq!(
            properties_of(Knob::CpuMax, kept),
            [("CPUQuotaPerSecUSec", 290_000), ("CPUQuotaPeriodUSec", 50_000)]
        );
    }
}
