//! Sets a unit's runtime properties through D-Bus.

use cgflex_core::{
    engine::protocol::{Outcome, UnitChange},
    model::{knob::Knob, problem::Problem, unit::properties, value::Value},
};
use cgroups_rs::systemd::{Property, SystemdClient};

use super::unit_files;

/// Blocks until systemd answers.
pub fn tell(change: &UnitChange, is_wanted: impl Fn() -> bool) -> Outcome {
    let outcome = set(change, is_wanted).unwrap_or_else(|cause| {
        let unit = change.unit.name();
        let cause =
            format!("systemd did not take the limits of {unit} ({cause}), so a daemon-reload lifts them for a moment");
        Outcome::Failed(Problem::new(cause, "check that D-Bus is running"))
    });
    if outcome == Outcome::Done {
        unit_files::erase_runtime_properties(&change.unit, &change.erased);
    }
    outcome
}

/// A unit that systemd has unloaded cannot be told, and will be read from its files.
pub fn release(change: &UnitChange, is_wanted: impl Fn() -> bool) -> Outcome {
    if set(change, is_wanted) == Ok(Outcome::Dropped) {
        return Outcome::Dropped;
    }
    unit_files::erase_runtime_properties(&change.unit, &change.erased);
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
    let mut send = |values| {
        let properties: Vec<Property> = properties(values).into_iter().map(|(name, it)| (name, it.into())).collect();
        client.set_properties(&properties).map(|()| Outcome::Done).map_err(|error| error.to_string())
    };
    // Before version 252 systemd refuses an idle weight. Nor does it ever write `cpu.idle`, so it need not know.
    let mut without_idle = change.values.clone();
    match (send(&change.values), without_idle.remove(&Knob::CpuIdle)) {
        (Err(_), Some(idle)) if idle == Value::number(1) => send(&without_idle),
        (outcome, _) => outcome,
    }
}
