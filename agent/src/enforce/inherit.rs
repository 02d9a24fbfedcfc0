//! Tells the quota that a cgroup's owner set from one that cgflex raised.
//!
//! A raised quota is written one microsecond short. Owners write round numbers, so one who sets
//! exactly what the loan stood at is still noticed, even while the agent is down.

use super::Keeper;
use crate::{
    journal::Journal,
    knob::{Bandwidth, Knob, LEAST_QUOTA_MICROS, Value, Values},
    units::Bound,
};

/// Holds the owner's `cpu.max` and the highest that cgflex may write, in case the journal is lost.
const NOTE: &str = "user.cgflex.inherited";
const UNLIMITED: Bandwidth = Bandwidth { quota: Bound::Max, period: 100_000 };

impl Keeper {
    /// To be asked before [`Self::take_drift`].
    pub fn owners_quota(&mut self, found: &Values, journal: &Journal) -> Bandwidth {
        let Some(current) = found.get(&Knob::CpuMax).copied() else { return UNLIMITED };
        if self.held(Knob::CpuMax).is_none_or(|held| held == current) {
            if !self.entry.knobs.contains_key(&Knob::CpuMax)
                && let Some(owner) = self.cgroup.note(NOTE).and_then(|note| owner_in_note(&note, current))
            {
                self.entry.expect(Knob::CpuMax, owner, &[current]);
                // The note stays, and is read again if this fails.
                let _ = journal.save(&self.entry);
            }
            if let Some(original) = self.entry.original_behind(Knob::CpuMax, current) {
                return original.bandwidth().unwrap_or(UNLIMITED);
            }
        }
        if self.entry.knobs.remove(&Knob::CpuMax).is_some() {
            // If this fails, the stale record names values that are no longer there, and is ignored.
            let _ = journal.save(&self.entry);
        }
        current.bandwidth().unwrap_or(UNLIMITED)
    }

    /// `None` when nothing is raised any longer.
    pub fn note_inheritance(&self, owner_and_highest: Option<(Bandwidth, u64)>) {
        if self.pretended.is_none() {
            let note = owner_and_highest.map(|(owner, highest)| format!("{},{highest}", Value::Bandwidth(owner)));
            self.cgroup.set_note(NOTE, note.as_deref());
        }
    }

    /// What to write for a quota of `value` in a cgroup that `owner` limits.
    pub fn marked(value: Value, owner: Bandwidth) -> Value {
        match value.bandwidth() {
            Some(Bandwidth { quota: Bound::At(quota), period })
                if Bound::At(quota) > owner.quota && quota > LEAST_QUOTA_MICROS =>
            {
                Value::quota(quota - 1, period)
            }
            _ => value,
        }
    }
}

/// The cgroup's tenant may be able to write the note, so it can only ever lower the request.
fn owner_in_note(note: &str, current: Value) -> Option<Value> {
    let (owner, highest) = note.split_once(',')?;
    let (owner, highest): (Value, u64) = (owner.parse().ok()?, highest.parse().ok()?);
    let (noted, found) = (owner.bandwidth()?, current.bandwidth()?);
    let quota = found.quota.amount()?;
    let is_marked = quota + 1 == highest || (quota < highest && (quota + 1) % (found.period / 100).max(1) == 0);
    (is_marked && noted.period == found.period && (Bound::At(LEAST_QUOTA_MICROS)..found.quota).contains(&noted.quota))
        .then_some(owner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_vouches_only_for_a_quota_that_cgflex_could_have_written() {
        let owner = |quota| owner_in_note("30000 100000,90000", Value::quota(quota, 100_000));
        for ours in [89_999, 49_999] {
            assert_eq!(owner(ours), Some(Value::quota(30_000, 100_000)));
        }
        for foreign in [90_000, 50_000, 19_999, 99_999] {
            assert_eq!(owner(foreign), None);
        }
    }
}
