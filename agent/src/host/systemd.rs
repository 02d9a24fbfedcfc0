//! Sets a unit's runtime properties through D-Bus.

use cgflex_core::{
    model::{Knob, Problem, Value, properties},
    port::{Outcome, UnitChange},
};
use parking_lot::Mutex;
use zbus::{blocking::Connection, zvariant};

use super::{cgroupfs::CgroupDir, unit_files};

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1",
    gen_async = false
)]
trait Manager {
    fn get_unit(&self, name: &str) -> zbus::Result<zvariant::OwnedObjectPath>;
    fn set_unit_properties(
        &self,
        name: &str,
        runtime: bool,
        values: &[(&str, zvariant::Value<'_>)],
    ) -> zbus::Result<()>;
}

/// Over one connection, which is made at the first call, and again after the bus has restarted.
fn manager() -> zbus::Result<ManagerProxy<'static>> {
    static BUS: Mutex<Option<Connection>> = Mutex::new(None);
    let mut bus = BUS.lock();
    let open = bus.take().filter(|it| !it.is_closed()).map_or_else(Connection::system, Ok)?;
    ManagerProxy::new(bus.insert(open))
}

/// Blocks until systemd answers.
pub fn tell(change: &UnitChange, cgroup: Option<&CgroupDir>, is_wanted: impl Fn() -> bool) -> Outcome {
    let limits = || cgroup.and_then(|cgroup| cgroup.knobs(&change.untouched).ok()).unwrap_or_default();
    let before = limits();
    let outcome = set(change, is_wanted).unwrap_or_else(|cause| {
        let unit = change.unit.name();
        let cause =
            format!("systemd did not take the limits of {unit} ({cause}), so a daemon-reload lifts them for a moment");
        Outcome::Failed(Problem::new(cause, "check that D-Bus is running"))
    });
    // Whatever it is told, systemd writes all of the unit's knobs anew.
    for (knob, now) in limits() {
        if let Some((cgroup, limit)) = cgroup.zip(before.get(&knob).filter(|limit| limit.is_below(now))) {
            _ = cgroup.write(knob.file(), &limit.to_string());
        }
    }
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

fn set(change: &UnitChange, is_wanted: impl Fn() -> bool) -> zbus::Result<Outcome> {
    if change.values.is_empty() {
        return Ok(Outcome::Done);
    }
    let (manager, unit) = (manager()?, change.unit.name());
    // Setting a property would load a unit that systemd has dropped.
    manager.get_unit(unit)?;
    if !is_wanted() {
        return Ok(Outcome::Dropped);
    }
    let send = |values| {
        let properties = Vec::from_iter(properties(values).into_iter().map(|(name, it)| (name, it.into())));
        manager.set_unit_properties(unit, true, &properties).map(|()| Outcome::Done)
    };
    // Before version 252 systemd refuses an idle weight. Nor does it ever write `cpu.idle`, so it need not know.
    let mut without_idle = change.values.clone();
    match (send(&change.values), without_idle.remove(&Knob::CpuIdle)) {
        (Err(_), Some(idle)) if idle == Value::number(1) => send(&without_idle),
        (outcome, _) => outcome,
    }
}
