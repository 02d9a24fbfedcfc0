//! Tells the weight that a cgroup's owner set from one that a recall lowered.

use super::Keeper;
use crate::{
    journal::Journal,
    knob::{Knob, Values},
};

impl Keeper {
    /// For a cgroup whose rule sets no weight.
    pub fn owners_weight(&mut self, found: &Values, journal: &Journal) -> Option<u64> {
        let current = *found.get(&Knob::CpuWeight)?;
        let original = self.entry.original_behind(Knob::CpuWeight, current);
        if original.is_none() && self.entry.knobs.remove(&Knob::CpuWeight).is_some() {
            // If this fails, the stale record names values that are no longer there, and is ignored.
            let _ = journal.save(&self.entry);
        }
        original.unwrap_or(current).bound().amount()
    }
}
