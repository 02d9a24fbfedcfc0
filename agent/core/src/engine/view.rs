//! What reports and commands ask of the parts together.

use std::time::Duration;

use super::Engine;
use crate::{
    model::{CgroupPath, Handover, Id, Identity, Knob, Problem, Time},
    port::Chore,
};

impl Engine {
    pub fn now(&self) -> Time {
        self.now
    }

    /// The clock that overrides go by.
    pub fn since_boot(&self) -> Duration {
        self.setup.started + self.now
    }

    pub fn is_ready(&self) -> bool {
        self.first_pass.is_none()
    }

    /// Grows whenever the status of any cgroup may have changed.
    pub fn revision(&self) -> u64 {
        let Self { inventory, meter, reconciler, units, .. } = self;
        inventory.cgroups().revision()
            + meter.figures().revision()
            + reconciler.knobs.revision()
            + units.running().revision()
    }

    pub fn revision_of(&self, id: Id) -> u64 {
        self.inventory.cgroups().revision_of(id)
            + self.meter.figures().revision_of(id)
            + self.reconciler.knobs.revision_of(id)
            + self.units.running().revision_of(id)
    }

    /// The quota that a cgroup's owner set, where cgflex puts another in its place, or in a dry run would.
    pub fn old_limit_cores(&self, id: Id) -> Option<f64> {
        let spec = &self.inventory.cgroups().get(id)?.spec;
        let record = self.reconciler.knobs.get(id)?.ledger.entry.knobs.get(&Knob::CpuMax);
        record.and_then(|it| it.original.bandwidth()?.cores()).or(spec.request.filter(|_| spec.is_inherited))
    }

    pub fn hand_over(&self) -> Handover {
        let known = self.inventory.cgroups().iter().filter(|cgroup| cgroup.identity != Identity::Unknown);
        Handover {
            containers: known.map(|it| (it.id, it.identity.clone())).collect(),
            guarded: self.guard.hand_over(),
            ..self.tuner.hand_over()
        }
    }

    pub fn chores(&self) -> [&Chore; 3] {
        [&self.meter.readings.chore, &self.inventory.totals.chore, &self.inventory.newcomers.chore]
    }

    /// All that keeps a cgroup from its spec now.
    pub fn problems(&self) -> impl Iterator<Item = (&CgroupPath, &Problem)> {
        let of_cgroups = self.inventory.cgroups().iter().flat_map(|cgroup| {
            let of_unit = self.units.running().get(cgroup.id).and_then(|unit| unit.failure());
            self.reconciler.knobs[cgroup.id].problems().iter().chain(of_unit).map(|problem| (&cgroup.path, problem))
        });
        self.inventory.uncreated().iter().chain(self.inventory.missed()).chain(of_cgroups)
    }
}
