//! Tells the quota that a cgroup's owner set from one that cgflex raised.
//!
//! A raised quota is written one microsecond short. Owners write round numbers, so one who sets
//! exactly what the loan stood at is still noticed, even while the agent is down.

use super::ledger::Ledger;
use crate::model::{Bandwidth, Bound, Entry, Knob, LEAST_QUOTA_MICROS, Value, Values};

const UNLIMITED: Bandwidth = Bandwidth { quota: Bound::Max, period: 100_000 };

/// To be asked before [`Ledger::take_drift`]. It brings the ledger's record of the quota up to date.
pub fn owners_quota(ledger: &mut Ledger, found: &Values, note: Option<&str>) -> Bandwidth {
    let Some(current) = found.get(&Knob::CpuMax).copied() else { return UNLIMITED };
    // Until systemd has given our property up, it may write that again.
    if ledger.confirmed(Knob::CpuMax).is_none_or(|known| known == current)
        || ledger.entry.was_told(Knob::CpuMax, current)
    {
        if !ledger.entry.knobs.contains_key(&Knob::CpuMax)
            && let Some(owner) = note.and_then(|note| owner_in_note(note, current))
        {
            ledger.entry.expect(Knob::CpuMax, owner, &[current]);
        }
        if let Some(original) = ledger.entry.original_behind(Knob::CpuMax, current) {
            return original.bandwidth().unwrap_or(UNLIMITED);
        }
    }
    // Until systemd has been given the original too, the record is needed for that.
    let Entry { knobs, unit_values, .. } = &mut ledger.entry;
    knobs
        .retain(|knob, record| *knob != Knob::CpuMax || (record.original == current && unit_values.contains_key(knob)));
    current.bandwidth().unwrap_or(UNLIMITED)
}

/// Names the owner's `cpu.max` and the highest quota that cgflex may write, in case the journal is lost.
pub fn note(owner: Bandwidth, highest: u64) -> String {
    format!("{},{highest}", Value::Bandwidth(owner))
}

/// Which quotas of one cgroup are written short.
#[derive(Clone, Copy)]
pub struct Mark {
    pub owner: Bandwidth,
    /// Whether cgflex also goes under the owner's quota.
    pub goes_lower: bool,
}

impl Mark {
    fn applies_to(self, quota: u64) -> bool {
        Bound::At(quota) > self.owner.quota || (self.goes_lower && Bound::At(quota) < self.owner.quota)
    }

    /// What to write for a quota of `value`.
    pub fn put_on(self, value: Value) -> Value {
        match value.bandwidth() {
            Some(Bandwidth { quota: Bound::At(quota), period })
                if self.applies_to(quota) && quota > LEAST_QUOTA_MICROS =>
            {
                Value::quota(quota - 1, period)
            }
            _ => value,
        }
    }

    /// The quota that a marked one stands for.
    pub fn take_off(self, quota: u64) -> u64 {
        quota + u64::from(self.applies_to(quota) && quota > LEAST_QUOTA_MICROS)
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
