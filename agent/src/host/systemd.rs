//! Sets a unit's runtime properties through D-Bus, and finds and erases the files in which systemd keeps them.

use std::{fs, path::PathBuf};

use cgroups_rs::systemd::{Property, SystemdClient};

use crate::{
    engine::protocol::{Outcome, UnitChange},
    model::{
        knob::Knob,
        problem::Problem,
        unit::{RuntimeSettings, Unit, properties},
    },
};

/// Where systemd keeps runtime properties, which outlast a restart of the unit.
const DROP_INS: &str = "/run/systemd/system.control";

fn drop_ins(unit: &Unit, knob: Knob) -> impl Iterator<Item = PathBuf> {
    knob.unit_settings().iter().map(|setting| format!("{DROP_INS}/{}.d/50-{setting}.conf", unit.name()).into())
}

pub fn runtime_settings(unit: &Unit) -> RuntimeSettings {
    Knob::all().filter(|knob| drop_ins(unit, *knob).any(|file| file.exists())).collect()
}

/// Blocks until systemd answers.
pub fn tell(change: &UnitChange, is_wanted: impl Fn() -> bool) -> Outcome {
    let outcome = set(change, is_wanted).unwrap_or_else(|cause| {
        let unit = change.unit.name();
        let cause =
            format!("systemd did not take the limits of {unit} ({cause}), so a daemon-reload lifts them for a moment");
        Outcome::Failed(Problem::new(cause, "check that D-Bus is running"))
    });
    if outcome == Outcome::Done {
        erase(change);
    }
    outcome
}

/// A unit that systemd has unloaded cannot be told, and will be read from its files.
pub fn release(change: &UnitChange, is_wanted: impl Fn() -> bool) -> Outcome {
    if set(change, is_wanted) == Ok(Outcome::Dropped) {
        return Outcome::Dropped;
    }
    erase(change);
    Outcome::Done
}

fn set(change: &UnitChange, is_wanted: impl Fn() -> bool) -> Result<Outcome, String> {
    if change.values.is_empty() {
        return Ok(Outcome::Done);
    }
    let mut client = SystemdClient::new(change.unit.name(), Vec::new()).map_err(|error| error.to_string())?;
    // The client would report success for a unit that it cannot reach.
    if !client.exists() {
        return Err("no answer, or no such unit".to_owned());
    }
    if !is_wanted() {
        return Ok(Outcome::Dropped);
    }
    let properties: Vec<Property> =
        properties(&change.values).into_iter().map(|(name, it)| (name, it.into())).collect();
    client.set_properties(&properties).map(|()| Outcome::Done).map_err(|error| error.to_string())
}

/// Lets the unit's own file decide again, from the next time that systemd reads it.
fn erase(change: &UnitChange) {
    for file in change.erased.iter().flat_map(|knob| drop_ins(&change.unit, *knob)) {
        // What is left holds the original value, so a failure does no harm.
        let _ = fs::remove_file(&file).and_then(|()| fs::remove_dir(file.with_file_name("")));
    }
}
