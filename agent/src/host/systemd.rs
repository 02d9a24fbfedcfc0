//! Sets a unit's runtime properties through D-Bus, and asks whether it is ready.

use std::collections::BTreeSet;

use cgflex_core::{
    model::{Device, Knob, Problem, Property, Unit, Value, properties},
    port::{Outcome, UnitChange},
};
use parking_lot::Mutex;
use zbus::{
    blocking::{Connection, Proxy},
    zvariant,
};

use super::{cgroupfs::CgroupDir, disks, unit_files};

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
            _ = cgroup.set(knob, *limit);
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
    let object = manager.get_unit(unit)?;
    let has_disks = change.values.keys().any(|knob| knob.disk().is_some());
    let paths = if has_disks { paths_of_disks(&manager, &change.unit, object)? } else { BTreeSet::new() };
    if !is_wanted() {
        return Ok(Outcome::Dropped);
    }
    let send = |values| {
        let encode = |Property { name, disk, value }| match disk {
            Some(disk) => (name, Vec::from_iter(spellings(disk, &paths).into_iter().map(|path| (path, value))).into()),
            None => (name, value.into()),
        };
        let properties = Vec::from_iter(properties(values).into_iter().map(encode));
        manager.set_unit_properties(unit, true, &properties).map(|()| Outcome::Done)
    };
    // Before version 252 systemd refuses an idle weight. Nor does it ever write `cpu.idle`, so it need not know.
    let mut without_idle = change.values.clone();
    match (send(&change.values), without_idle.remove(&Knob::CpuIdle)) {
        (Err(_), Some(idle)) if idle == Value::number(1) => send(&without_idle),
        (outcome, _) => outcome,
    }
}

/// `None` for a service of a type that is active as soon as it runs.
pub fn is_ready(unit: &Unit) -> zbus::Result<Option<bool>> {
    let manager = manager()?;
    let object = manager.get_unit(unit.name())?;
    let kind: String = properties_of(&manager, object.clone(), &unit.section())?.get_property("Type")?;
    let state: String = properties_of(&manager, object, "Unit")?.get_property("ActiveState")?;
    Ok((!["simple", "exec", "idle"].contains(&kind.as_str())).then_some(state != "activating"))
}

fn properties_of(
    manager: &ManagerProxy,
    object: zvariant::OwnedObjectPath,
    section: &str,
) -> zbus::Result<Proxy<'static>> {
    let (manager, interface) = (manager.inner(), format!("org.freedesktop.systemd1.{section}"));
    let proxy = zbus::blocking::proxy::Builder::<Proxy>::new(manager.connection())
        .destination(manager.destination().to_owned())?;
    proxy.path(object)?.interface(interface)?.cache_properties(zbus::proxy::CacheProperties::No).build()
}

/// The paths for which the unit has any limit on a disk.
fn paths_of_disks(
    manager: &ManagerProxy,
    unit: &Unit,
    object: zvariant::OwnedObjectPath,
) -> zbus::Result<BTreeSet<String>> {
    let (proxy, mut paths) = (properties_of(manager, object, &unit.section())?, BTreeSet::new());
    for property in Knob::of_disk(Device::default()).iter().flat_map(|knob| knob.unit_settings()) {
        paths.extend(proxy.get_property::<Vec<(String, u64)>>(property)?.into_iter().map(|(path, _)| path));
    }
    Ok(paths)
}

/// systemd keeps limits by path, and writes all four for each. So a second path to a disk would undo the first's.
fn spellings(disk: Device, known: &BTreeSet<String>) -> Vec<String> {
    let same = known.iter().filter(|path| disks::limited_by_systemd(path) == Some(disk));
    Some(Vec::from_iter(same.cloned())).filter(|same| !same.is_empty()).unwrap_or_else(|| vec![disks::path_of(disk)])
}
