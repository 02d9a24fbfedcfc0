//! Keeps systemd's idea of a unit's limits in step with ours, and gives its own back afterwards.

use super::Keeper;
use crate::{
    journal::{Entry, Journal},
    knob::{Knob, Values},
    plan,
    problem::Problem,
    systemd::{self, Unit},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitChange {
    pub unit: Unit,
    /// Limits, and the originals of the knobs that are released.
    values: Values,
    released: Vec<Knob>,
    /// The released knobs that had no runtime setting before ours.
    erased: Vec<Knob>,
}

impl UnitChange {
    /// Blocks until systemd answers.
    pub fn run(&self) -> Result<(), Problem> {
        if !self.values.is_empty() {
            self.unit.set(&self.values)?;
        }
        self.erased.iter().for_each(|knob| self.unit.remove_runtime_setting(*knob));
        Ok(())
    }
}

impl Keeper {
    /// What to tell systemd, journalled already. `fixed` are the limits that it should keep, and
    /// `now` the values in force. With `afresh`, it is told even what it has heard before.
    ///
    /// systemd writes a value at once, so it hears only of those that were safely put in force.
    pub fn plan_for_unit(
        &mut self,
        unit: Unit,
        fixed: &Values,
        now: &Values,
        afresh: bool,
        journal: &Journal,
    ) -> Result<Option<UnitChange>, Problem> {
        let mut change = UnitChange { unit, values: Values::new(), released: Vec::new(), erased: Vec::new() };
        let mut entry = self.entry.clone();
        for (knob, value) in fixed {
            let (Some(held), Some(kept)) = (self.held(*knob), systemd::as_kept(*knob, *value)) else { continue };
            entry.expect(*knob, held, &[held]);
            let told = entry.unit_values.insert(*knob, kept);
            // Idle and the weight share one setting, which may be ours already.
            let is_ours =
                |tied: &Knob| self.entry.unit_values.contains_key(tied) && !self.entry.unit_presets.contains(tied);
            if told.is_none() && change.unit.has_runtime_setting(*knob) && !plan::tied_to(*knob).iter().any(is_ours) {
                entry.unit_presets.insert(*knob);
            }
            if afresh || told != Some(kept) {
                change.values.insert(*knob, kept);
            }
        }
        let is_kept = |knob: &Knob| fixed.get(knob).is_some_and(|value| systemd::as_kept(*knob, *value).is_some());
        for knob in entry.unit_values.keys().copied().filter(|knob| !is_kept(knob)) {
            let (original, found) = (entry.knobs.get(&knob).map(|record| record.original), now.get(&knob).copied());
            let is_ours = found.is_some_and(|found| entry.original_behind(knob, found).is_some());
            // Until a deferred memory limit is back, systemd would kill to apply it.
            if is_ours && found != original && knob.controller() == "memory" {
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
        if entry != self.entry {
            journal.save(&entry)?;
            self.entry = entry;
        }
        Ok((!change.values.is_empty() || !change.released.is_empty()).then_some(change))
    }

    /// To be called when systemd has taken a change.
    pub fn settle_with_unit(&mut self, change: &UnitChange, journal: &Journal) {
        if !change.released.is_empty() {
            self.entry.unit_values.retain(|knob, _| !change.released.contains(knob));
            self.entry.unit_presets.retain(|knob| !change.released.contains(knob));
            // If this fails, the originals are only told once more.
            let _ = journal.save(&self.entry);
        }
    }
}

/// Whether systemd still holds limits of ours for a unit whose cgroup is gone, as when a service
/// is stopped. Its next cgroup will have them, so the entry is still needed.
pub fn outlives_its_cgroup(entry: &Entry) -> bool {
    Unit::of(&entry.cgroup).is_some_and(|unit| entry.unit_values.keys().any(|knob| unit.has_runtime_setting(*knob)))
}

/// Gives a stopped unit its own values back. Blocks until systemd answers.
pub fn release_stopped_unit(entry: &Entry) {
    let Some(unit) = Unit::of(&entry.cgroup) else { return };
    let originals = entry.unit_values.keys().filter_map(|knob| Some((*knob, entry.knobs.get(knob)?.original)));
    // A unit that systemd has unloaded cannot be told, and will be read from its files.
    let _ = unit.set(&originals.collect());
    entry
        .unit_values
        .keys()
        .filter(|knob| !entry.unit_presets.contains(knob))
        .for_each(|knob| unit.remove_runtime_setting(*knob));
}
