//! What to tell systemd, so that its idea of a unit's limits is ours, and is its own again afterwards.

use super::{Time, ledger::Ledger, protocol::UnitChange};
use crate::{
    model::{
        entry::Entry,
        knob::{Controller, Knob, Values},
        problem::Problem,
        unit::{RuntimeSettings, Unit, as_kept},
        value::Value,
    },
    spec::Spec,
};

#[derive(Default)]
pub struct UnitState {
    /// Whether systemd is known to hold what the journal says.
    pub is_in_step: bool,
    /// Whether a job is telling it.
    pub is_busy: bool,
    pub failed: Option<(Time, Problem)>,
}

impl UnitState {
    pub fn failure(&self) -> Option<&Problem> {
        self.failed.as_ref().map(|(_, problem)| problem)
    }
}

/// What systemd keeps for an elastic cgroup in place of the quota of the moment.
pub fn hard_limit(spec: &Spec) -> Option<(Knob, Value)> {
    spec.terms.map(|terms| (Knob::CpuMax, Value::quota(terms.limit, terms.period)))
}

/// Whether [`change`] needs to know the unit's runtime settings.
pub fn tells_a_new_knob(ledger: &Ledger, fixed: &Values) -> bool {
    let is_told = |knob: Knob, value: Value| ledger.held(knob).is_some() && as_kept(knob, value).is_some();
    fixed.iter().any(|(knob, value)| is_told(*knob, *value) && !ledger.entry.unit_values.contains_key(knob))
}

/// What to tell systemd, and the entry that must be journalled first. `fixed` are the limits that it should keep,
/// and `now` the values in force. With `afresh`, it is told even what it has heard before.
///
/// systemd writes a value at once, so it hears only of those that were safely put in force.
pub fn change(
    ledger: &Ledger,
    (unit, settings): (Unit, &RuntimeSettings),
    fixed: &Values,
    now: &Values,
    afresh: bool,
) -> (Entry, Option<UnitChange>) {
    let mut change = UnitChange { unit, values: Values::new(), released: Vec::new(), erased: Vec::new() };
    let mut entry = ledger.entry.clone();
    for (knob, value) in fixed {
        let (Some(held), Some(kept)) = (ledger.held(*knob), as_kept(*knob, *value)) else { continue };
        entry.expect(*knob, held, &[held]);
        let told = entry.unit_values.insert(*knob, kept);
        let leftover = told.filter(|told| *told != kept && !entry.unit_leftovers.contains(&(*knob, *told)));
        entry.unit_leftovers.extend(leftover.map(|told| (*knob, told)));
        // Idle and the weight share one setting, which may be ours already.
        let is_ours =
            |tied: Knob| ledger.entry.unit_values.contains_key(&tied) && !ledger.entry.unit_presets.contains(&tied);
        if told.is_none() && settings.contains(knob) && !knob.with_partner().any(is_ours) {
            entry.unit_presets.insert(*knob);
        }
        if afresh || told != Some(kept) {
            change.values.insert(*knob, kept);
        }
    }
    let is_kept = |knob: &Knob| fixed.get(knob).is_some_and(|value| as_kept(*knob, *value).is_some());
    for knob in entry.unit_values.keys().copied().filter(|knob| !is_kept(knob)) {
        let (original, found) = (entry.knobs.get(&knob).map(|record| record.original), now.get(&knob).copied());
        let is_ours = found.is_some_and(|found| entry.original_behind(knob, found).is_some());
        // Until a deferred memory limit is back, systemd would kill to apply it.
        if is_ours && found != original && knob.controller() == Controller::Memory {
            continue;
        }
        change.released.push(knob);
        // Any other value is someone else's, who may have set it through systemd.
        if is_ours || found.is_none_or(|found| Some(found) == original) {
            change.values.extend(original.map(|original| (knob, original)));
            change.erased.extend(Some(knob).filter(|knob| !entry.unit_presets.contains(knob)));
        }
    }
    // Being one property, a weight that stays must be told again when idle goes.
    if change.released.contains(&Knob::CpuIdle) && !change.released.contains(&Knob::CpuWeight) {
        change.values.extend(entry.unit_values.get_key_value(&Knob::CpuWeight));
        change.erased.retain(|knob| *knob != Knob::CpuIdle || !entry.unit_values.contains_key(&Knob::CpuWeight));
    }
    if is_kept(&Knob::CpuIdle) {
        change.erased.retain(|knob| *knob != Knob::CpuWeight);
    }
    (entry, (!change.values.is_empty() || !change.released.is_empty()).then_some(change))
}

/// Gives a stopped unit its own values back.
pub fn release(unit: Unit, entry: &Entry) -> UnitChange {
    let released: Vec<_> = entry.unit_values.keys().copied().collect();
    UnitChange {
        unit,
        values: released.iter().filter_map(|knob| Some((*knob, entry.knobs.get(knob)?.original))).collect(),
        erased: released.iter().copied().filter(|knob| !entry.unit_presets.contains(knob)).collect(),
        released,
    }
}

/// Whether all that systemd was `told` is still what a spec says.
pub fn still_holds(told: &Values, spec: &Spec) -> bool {
    let mut fixed = spec.values();
    fixed.extend(hard_limit(spec));
    told.iter().all(|(knob, value)| fixed.get(knob).and_then(|fixed| as_kept(*knob, *fixed)) == Some(*value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{
        policy::Facts,
        testing::{group, policy},
    };

    #[test]
    fn a_stopped_units_limits_are_stale_once_any_is_changed_or_removed() {
        let told =
            Values::from([(Knob::CpuMax, Value::quota(50_000, 100_000)), (Knob::MemoryMax, Value::number(1 << 30))]);
        let holds = |memory| {
            let policy = policy(&group(&format!("cpu.request = 0.2\ncpu.limit = 0.5\n{memory}")));
            still_holds(&told, &policy.spec(0, Facts::default()))
        };
        assert_eq!(["memory.limit = '1G'", "memory.limit = '2G'", ""].map(holds), [true, false, false]);
    }
}
