//! From the values that are wanted and those that their owners set, to the journal and then to the kernel.
//!
//! Knobs are written only in a [`Pass`] over one cgroup: for enforcing, tuning, repairing and giving back alike.

mod conflict;
mod fight;
mod followers;
mod guarding;
mod inherit;
mod knobs;
mod ledger;
mod lever;
mod look;
mod pass;
mod plan;
mod rationing;
mod reasons;
mod schedule;
mod shrinking;
mod steps;
mod wanted;
mod write;

use std::collections::BTreeMap;

pub use knobs::Knobs;
pub use ledger::Ledger;
pub use pass::{Loan, Pass, Purpose};
pub use plan::adapt;
pub use rationing::{POSTPONEMENT, grant};
use schedule::Schedule;
pub use steps::{GuardDecision, QuotaDecision, WeightDecision};

use crate::{
    inventory::Change,
    model::{Entry, Id, Table, Time},
    port::{Action, Context},
};

#[derive(Default)]
pub struct Reconciler {
    pub knobs: Table<Knobs>,
    pub schedule: Schedule,
    /// Of all cgroups, by reason.
    pub quota_changes: BTreeMap<&'static str, u64>,
}

impl Reconciler {
    /// Gives the journal entry of a cgroup that is gone.
    pub fn follow(&mut self, change: &Change, cx: &mut Context) -> Option<Entry> {
        match *change {
            Change::Added(ref entry, _) => self.knobs.insert(entry.inode, Knobs::new(*entry.clone(), cx)),
            Change::Born(id, at) => self.knobs[id].born = Some(at),
            Change::Journalled(ref entry) => self.knobs[entry.inode].ledger.learn_from(entry),
            Change::Orphaned(ref entry) => return Some(*entry.clone()),
            Change::Assigned(id, at) | Change::Due(id, at) => self.schedule.add(id, at),
            Change::NewSpec(id) => {
                self.knobs[id].has_new_spec = true;
                self.knobs[id].end_generation(cx);
            }
            Change::NewNeeds(id) => self.knobs[id].end_generation(cx),
            Change::Overridden(id) => {
                self.knobs[id].end_generation(cx);
                // An order does not wait for a truce with another writer to end.
                self.knobs[id].fights.clear();
                self.schedule.add(id, Time::ZERO);
            }
            // A repair goes ahead of a reload's backlog.
            Change::Touched(id) => self.schedule.add(id, Time::ZERO),
            Change::Released(id, _) => _ = self.remove(id, cx),
            Change::Gone(ref cgroup) => return self.remove(cgroup.id, cx),
            _ => {}
        }
        None
    }

    fn remove(&mut self, id: Id, cx: &mut Context) -> Option<Entry> {
        self.schedule.remove(id);
        let knobs = self.knobs.remove(id)?;
        cx.act(Action::EndGeneration(knobs.generation));
        Some(knobs.ledger.entry)
    }

    /// Gives a unit's new cgroup the entry of its last.
    pub fn take_over(&mut self, id: Id, earlier: Entry, cx: &mut Context) {
        let (ledger, earlier_inode) = (&mut self.knobs[id].ledger, earlier.inode);
        if ledger.entry.unit_values.is_empty() && ledger.entry.knobs.is_empty() {
            ledger.entry = Entry { inode: id, created: ledger.entry.created, ..earlier };
        }
        supersede(earlier_inode, &ledger.entry, cx);
    }
}

/// The earlier entry stays in the journal until the later one is there.
pub fn supersede(earlier: Id, later: &Entry, cx: &mut Context) {
    if cx.save(later).is_ok() {
        cx.act(Action::Forget(earlier));
    }
}
