//! What to tell systemd, so that its idea of a unit's limits is ours, and is its own again afterwards.

use std::collections::BTreeSet;

use crate::{
    model::{Controller, Entry, Knob, Unit, UnitFiles, Value, Values, as_kept},
    port::UnitChange,
    reconcile::Ledger,
    spec::Spec,
};

/// What systemd keeps for an elastic cgroup in place of the quota of the moment.
pub fn hard_limit(spec: &Spec) -> Option<(Knob, Value)> {
    spec.after_startup
        .as_deref()
        .unwrap_or(spec)
        .terms
        .map(|terms| (Knob::CpuMax, Value::quota(terms.limit, terms.period)))
}

/// What to tell systemd, and the entry that must be journalled first. `fixed` are the limits that it should keep,
/// and `now` the values in force. Of what it has heard before, only the knobs `in_step` are left out.
///
/// systemd writes a value at once, so it hears only of those that were safely put in force.
pub fn change(
    ledger: &Ledger,
    (unit, files): (Unit, &UnitFiles),
    fixed: &Values,
    now: &Values,
    in_step: &BTreeSet<Knob>,
) -> (Entry, Option<UnitChange>) {
    let is_others = |knob: &Knob| !ledger.entry.knobs.contains_key(knob) && !fixed.contains_key(knob);
    // Of a disk that it knows one limit of, systemd writes all four.
    let disks = BTreeSet::from_iter(fixed.keys().chain(ledger.entry.unit_values.keys()).filter_map(|knob| knob.disk()));
    let written = Knob::plain().chain(disks.into_iter().flat_map(Knob::of_disk));
    let untouched = written.filter(|knob| knob.is_limit() && is_others(knob)).collect();
    let mut change = UnitChange { untouched, ..UnitChange::of(unit) };
    let mut entry = ledger.entry.clone();
    for (knob, value) in fixed {
        // A memory limit that is deferred has a higher one in force, and systemd would kill to apply it.
        let in_force = ledger.confirmed(*knob).filter(|it| knob.controller() == Controller::Cpu || it == value);
        let (Some(in_force), Some(kept)) = (in_force, as_kept(*knob, *value)) else { continue };
        entry.expect(*knob, in_force, &[in_force]);
        let told = entry.unit_values.insert(*knob, kept);
        // systemd may write what it had until it has heard, and that must not pass for an operator's new limit.
        let had = told.or(files.runtime.get(knob).or(files.own.get(knob)).copied());
        let leftover = had.filter(|had| *had != kept && !entry.unit_leftovers.contains(&(*knob, *had)));
        entry.unit_leftovers.extend(leftover.map(|had| (*knob, had)));
        // Idle and the weight share one setting, which may be ours already.
        let is_ours =
            |tied: Knob| ledger.entry.unit_values.contains_key(&tied) && !ledger.entry.unit_presets.contains(&tied);
        let is_copy = knob.disk().is_some() && files.runtime.get(knob) == files.own.get(knob);
        if told.is_none() && files.runtime.contains_key(knob) && !is_copy && !knob.with_partner().any(is_ours) {
            entry.unit_presets.insert(*knob);
        }
        if told.is_none() && files.own.contains_key(knob) {
            entry.unit_lines.insert(*knob);
        }
        if !in_step.contains(knob) || told != Some(kept) {
            change.values.insert(*knob, kept);
        }
    }
    let is_kept = |knob: &Knob| fixed.get(knob).is_some_and(|value| as_kept(*knob, *value).is_some());
    for knob in entry.unit_values.keys().copied().filter(|knob| !is_kept(knob)) {
        let (original, found) = (entry.knobs.get(&knob).map(|record| record.original), now.get(&knob).copied());
        let is_ours = found.is_some_and(|found| entry.original_behind(knob, found).is_some());
        // Until a deferred memory limit is back, systemd would kill to apply it.
        if is_ours && found != original && knob.controller() == Controller::Memory && ledger.confirmed(knob).is_none() {
            continue;
        }
        change.released.push(knob);
        if !is_taken_over(&entry, files, knob) {
            // systemd writes what it is told, so it must not be told to undo someone else's value.
            let value = if is_ours { original } else { found.or(original) };
            change.values.extend(value.map(|value| (knob, value)));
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
    let told = Vec::from_iter(entry.unit_values.keys().copied());
    change.erased = erasable(change.erased, &told, files);
    (entry, (!change.values.is_empty() || !change.released.is_empty()).then_some(change))
}

/// One drop-in holds a property for every disk, so it stays while it has a limit that is not among those `erased`.
fn erasable(erased: Vec<Knob>, told: &[Knob], files: &UnitFiles) -> Vec<Knob> {
    // systemd copies the unit's own limits into it.
    let others = files.runtime.iter().filter(|(knob, value)| files.own.get(knob) != Some(value)).map(|(knob, _)| knob);
    let staying = Vec::from_iter(others.chain(told).filter(|knob| knob.disk().is_some() && !erased.contains(knob)));
    erased.into_iter().filter(|knob| staying.iter().all(|it| it.unit_settings() != knob.unit_settings())).collect()
}

/// Gives a stopped unit its own values back.
pub fn release(unit: Unit, mut entry: Entry, files: &UnitFiles) -> UnitChange {
    follow_files(&mut entry, files);
    let ours = || entry.unit_values.keys().copied().filter(|knob| !is_taken_over(&entry, files, *knob));
    UnitChange {
        values: ours().filter_map(|knob| Some((knob, entry.knobs.get(&knob)?.original))).collect(),
        erased: erasable(ours().filter(|knob| !entry.unit_presets.contains(knob)).collect(), &[], files),
        released: entry.unit_values.keys().copied().collect(),
        ..UnitChange::of(unit)
    }
}

/// The knobs for which systemd plainly has what the journal says. To tell it again would undo the tuner's values for a moment.
pub fn heard_before(entry: &Entry, files: &UnitFiles) -> BTreeSet<Knob> {
    let is_heard = |(knob, value): &(&Knob, &Value)| {
        files.runtime.get(knob) == Some(value) && !files.overriding.contains_key(knob)
    };
    entry
        .unit_values
        .iter()
        .filter(is_heard)
        .map(|(knob, _)| *knob)
        .filter(|_| entry.unit_leftovers.is_empty())
        .collect()
}

/// Whether someone else has replaced our runtime property with their own.
fn is_taken_over(entry: &Entry, files: &UnitFiles, knob: Knob) -> bool {
    files.runtime.get(&knob).is_some_and(|value| !entry.was_told(knob, *value))
}

/// Our properties hide any change to the unit's files from its cgroup, so the originals are taken from the files.
pub fn follow_files(entry: &mut Entry, files: &UnitFiles) {
    let is_hidden = |knob: &Knob| entry.unit_values.contains_key(knob) && !entry.unit_presets.contains(knob);
    for (knob, record) in entry.knobs.iter_mut().filter(|(knob, record)| is_hidden(knob) && !record.ours.is_empty()) {
        match files.own.get(knob) {
            Some(value) => (record.original, _) = (*value, entry.unit_lines.insert(*knob)),
            None if files.is_whole && entry.unit_lines.remove(knob) => record.original = knob.unset(),
            None => {}
        }
    }
}

/// Whether all that systemd was `told` is still what a spec says.
pub fn is_current(told: &Values, spec: &Spec) -> bool {
    let mut fixed = spec.values();
    fixed.extend(hard_limit(spec));
    told.iter().all(|(knob, value)| fixed.get(knob).and_then(|fixed| as_kept(*knob, *fixed)) == Some(*value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::CgroupPath,
        spec::{
            Facts,
            testing::{group, policy},
        },
    };

    #[test]
    fn a_stopped_units_limits_are_stale_once_any_is_changed_or_removed() {
        let told =
            Values::from([(Knob::CpuMax, Value::quota(50_000, 100_000)), (Knob::MemoryMax, Value::number(1 << 30))]);
        let is_right = |memory| {
            let policy = policy(&group(&format!("cpu.request = 0.2\ncpu.limit = 0.5\n{memory}")));
            is_current(&told, &policy.spec(0, &CgroupPath::new("g"), Facts::default()))
        };
        assert_eq!(["memory.limit = '1G'", "memory.limit = '2G'", ""].map(is_right), [true, false, false]);
    }
}
