//! The guard: what `protect` means for memory and the disks. Like the tuner, it proposes and never writes.
//!
//! **A neighbour may borrow whatever harms no protected work, and gives way when it does.**
//!
//! 1. On a disk, a borrower's `io.max` is cut from its measured rate, for as long as that helps ([`recall`]).
//! 2. In memory, protection follows the working set ([`working_set`]), so others' cache gives way first.
//! 3. A neighbour that fills the cache reuses its own ([`fence`]), and one that leaks is slowed ([`brake`]).
//!
//! Those that give way keep the tuner's reserve between them, and the host's daemons never do.

mod brake;
mod disks;
mod fence;
mod memory;
mod neighbours;
mod parameters;
mod recall;
mod sample;
#[cfg(test)]
mod tests;
mod working_set;

use std::collections::{BTreeMap, BTreeSet};

use brake::Brake;
use fence::Fence;
use parameters::G;
use recall::Recall;
use working_set::WorkingSet;

pub use crate::model::GuardReason as Reason;
use crate::{
    inventory::{Change, Inventory},
    model::{Device, Guarded, Id, Kind, Knob, layout},
};

/// In bytes, or in bytes a second.
type Settings = BTreeMap<(Id, Knob), (u64, Reason)>;

#[derive(Default)]
pub struct Guard {
    /// The protected cgroups that are in no other.
    protected: BTreeSet<Id>,
    recalls: BTreeMap<Device, Recall>,
    working_sets: BTreeMap<Id, WorkingSet>,
    brakes: BTreeMap<Id, Brake>,
    fences: BTreeMap<Id, Fence>,
    of_disks: Settings,
    of_memory: Settings,
    /// Why a knob is no longer set, until that has been told.
    endings: BTreeMap<(Id, Knob), Reason>,
}

impl Guard {
    pub fn succeeding(handed: &[(Id, Guarded)]) -> Self {
        let settings = handed.iter().map(|(id, it)| ((*id, it.knob), (it.amount, it.reason)));
        let (of_disks, of_memory): (Settings, Settings) = settings.partition(|((_, knob), _)| knob.disk().is_some());
        let mut guard = Self { of_disks, of_memory, ..Self::default() };
        guard.resume_neighbours();
        guard.resume_recalls();
        guard
    }

    pub fn hand_over(&self) -> Vec<(Id, Guarded)> {
        self.of_disks.iter().chain(&self.of_memory).map(|(key, setting)| (key.0, guarded(key, setting))).collect()
    }

    pub fn follow(&mut self, change: &Change, inventory: &Inventory) {
        let id = match change {
            Change::Entitled(id) | Change::Released(id, _) => *id,
            Change::Gone(cgroup) => cgroup.id,
            _ => return,
        };
        let cgroup = inventory.cgroups().get(id);
        if cgroup.is_some_and(|it| it.spec.is_protected && it.parent.is_none_or(|above| !inventory.is_protected(above)))
        {
            self.protected.insert(id);
        } else {
            self.protected.remove(&id);
        }
    }

    /// What it wants of one cgroup's knobs.
    pub fn settings_of(&self, id: Id) -> impl Iterator<Item = Guarded> {
        let own = (id, Knob::CpuIdle)..(id + 1, Knob::CpuIdle);
        self.of_memory.range(own.clone()).chain(self.of_disks.range(own)).map(|(key, setting)| guarded(key, setting))
    }

    /// Why it has let go of some of a cgroup's knobs since this was last asked.
    pub fn take_endings(&mut self, id: Id) -> BTreeMap<Knob, Reason> {
        let own = self.endings.extract_if((id, Knob::CpuIdle)..(id + 1, Knob::CpuIdle), |_, _| true);
        own.map(|((_, knob), reason)| (knob, reason)).collect()
    }

    pub fn has_memory_to_follow(&self) -> bool {
        !self.protected.is_empty() || !self.of_memory.is_empty()
    }
}

fn guarded(&(_, knob): &(Id, Knob), &(amount, reason): &(u64, Reason)) -> Guarded {
    Guarded { knob, amount, reason }
}

/// A limit binds all that is below a cgroup, so none is put above anything that must not give way.
fn may_be_held_back(id: Id, protected: &BTreeSet<Id>, inventory: &Inventory) -> bool {
    inventory.cgroups().get(id).is_some_and(|cgroup| {
        let holds_protected = protected.iter().any(|it| cgroup.path.holds(&inventory.cgroups()[*it].path));
        cgroup.rule.is_some()
            && inventory.yields_to_protected(cgroup)
            && !holds_protected
            && !layout::contains_pods_or_containers(&cgroup.path)
            && inventory.overrides().of(&cgroup.path) != Some(Kind::Pause)
    })
}

fn changed(before: &Settings, after: &Settings) -> Vec<Id> {
    let amount = |settings: &Settings, key| settings.get(key).map(|(amount, _)| *amount);
    let keys = before.keys().chain(after.keys()).filter(|key| amount(before, key) != amount(after, key));
    BTreeSet::from_iter(keys.map(|(id, _)| *id)).into_iter().collect()
}
