//! What the journal holds for one cgroup.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{CgroupPath, Id, Knob, Value, Values};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// What the knob held before cgflex first changed it.
    pub original: Value,
    /// If the knob holds none of these, someone else has written it since. It is empty while cgflex yields to them.
    pub ours: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
pub struct Entry {
    pub inode: Id,
    pub cgroup: CgroupPath,
    /// Whether cgflex made the cgroup.
    pub created: bool,
    pub knobs: BTreeMap<Knob, Record>,
    /// What systemd was told to keep in force for the cgroup's unit.
    pub unit_values: Values,
    /// Those of them for which the unit had a runtime setting already.
    pub unit_presets: BTreeSet<Knob>,
    /// What it had or was told earlier, and may still hold because it has not confirmed the later values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unit_leftovers: Vec<(Knob, Value)>,
    /// Those of them whose originals come from a line in the unit's files.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unit_lines: BTreeSet<Knob>,
    /// Whether its container's source has named it, so that a silent one must not get its limits lifted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub named: bool,
    /// Whether its quota is that of a hold, which must be taken off even under a pause of every cgroup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// What an elastic cgroup's quota and weight are to be while no agent tunes them.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub resting: Values,
}

impl Entry {
    pub fn new(inode: Id, cgroup: CgroupPath) -> Self {
        Self { inode, cgroup, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.created && self.knobs.is_empty() && self.unit_values.is_empty()
    }

    /// The value to give back, if `found` is cgflex's own doing.
    pub fn original_behind(&self, knob: Knob, found: Value) -> Option<Value> {
        let record = self.knobs.get(&knob)?;
        (record.ours.contains(&found) || self.was_told(knob, found)).then_some(record.original)
    }

    /// Whether systemd may have this value from cgflex, or has yet to hear what replaces it.
    pub fn was_told(&self, knob: Knob, value: Value) -> bool {
        self.unit_values.get(&knob) == Some(&value) || self.unit_leftovers.contains(&(knob, value))
    }

    /// Notes that a knob, now at `found`, may hold any of `next` from here on. Tells whether
    /// that is news to the journal.
    pub fn expect(&mut self, knob: Knob, found: Value, next: &[Value]) -> bool {
        let still_ours = self.original_behind(knob, found).map(|_| found);
        let record = self.knobs.entry(knob).or_insert(Record { original: found, ours: Vec::new() });
        if next.iter().all(|value| record.ours.contains(value)) {
            return false;
        }
        record.ours.clear();
        for value in next.iter().copied().chain(still_ours) {
            record.ours.extend((!record.ours.contains(&value)).then_some(value));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_on_either_side_of_a_write_leaves_a_value_that_is_ours() {
        let [original, first, second, foreign] = [100, 200, 300, 400].map(Value::number);
        let mut entry = Entry::new(7, CgroupPath::new("a"));
        assert!(entry.expect(Knob::CpuWeight, original, &[first]));
        assert!(entry.expect(Knob::CpuWeight, first, &[second]));
        for found in [first, second] {
            assert_eq!(entry.original_behind(Knob::CpuWeight, found), Some(original));
        }
        assert_eq!(entry.original_behind(Knob::CpuWeight, foreign), None);
        assert!(!entry.expect(Knob::CpuWeight, second, &[first]), "going back needs no new entry");
    }
}
