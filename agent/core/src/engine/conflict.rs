//! Limits that someone else has lowered, as an operator does to a runaway.

use super::{cgroup::Cgroup, outbox::Outbox, protocol::Effect};
use crate::{
    model::{
        entry::Record,
        knob::{Change, Knob, Values},
        value::Value,
    },
    spec::config::OnConflict,
};

impl Cgroup {
    /// Gives the limits that someone else has set below the rule's, and yields to them if the rule says so. What a
    /// cgroup had before cgflex came to it is no conflict. `changed` are the knobs that were just seen to change.
    pub(super) fn review_conflicts(&mut self, found: &Values, changed: &[Knob], out: &mut Outbox) -> Vec<Knob> {
        let is_lowered = |knob: &Knob, value: &mut Value| {
            self.spec.ceiling(*knob).is_some_and(|ceiling| value.is_below(ceiling))
                && (changed.contains(knob) || self.is_known_as_foreign(*knob, *value))
        };
        let mut lowered = found.clone();
        lowered.retain(is_lowered);
        let knobs = lowered.keys().copied().collect();
        lowered.retain(|_, _| self.spec.on_conflict == OnConflict::Lower);
        if lowered == self.yielded {
            return knobs;
        }
        let before = std::mem::replace(&mut self.yielded, lowered);
        for (knob, value) in found.iter().filter(|(knob, _)| before.get(knob) != self.yielded.get(knob)) {
            // Whatever they last set is what `restore` must leave.
            self.ledger.entry.knobs.insert(*knob, Record { original: *value, ours: Vec::new() });
            out.info(match self.yielded.contains_key(knob) {
                true => {
                    format!("{}: someone else lowered {knob} to {value}, which stands until they lift it", self.path)
                }
                false => format!("{}: {knob} is the rule's to set again", self.path),
            });
        }
        out.push(Effect::Save(self.ledger.entry.clone()));
        self.end_generation(out);
        knobs
    }

    /// From the journal or the unit's files, so that it holds across a restart of the agent or of the unit.
    fn is_known_as_foreign(&self, knob: Knob, value: Value) -> bool {
        let entry = &self.ledger.entry;
        let by_journal = entry.knobs.get(&knob).is_some_and(|record| {
            record.ours.is_empty() || (record.original != value && entry.original_behind(knob, value).is_none())
        });
        let by_files = self.unit.files.as_ref().is_some_and(|files| {
            (files.overriding.contains_key(&knob) && files.own.get(&knob) == Some(&value))
                || (files.runtime.get(&knob) == Some(&value) && !entry.was_told(knob, value))
        });
        by_journal || by_files
    }

    pub(super) fn warn_of_raise(&self, Change { knob, from, to }: Change, out: &mut Outbox) {
        if from.is_below(to) {
            out.warn_once(format!(
                "{}: someone else had set {knob} to {from}, and cgflex raised it again; to let a lower limit stand, \
                 set on_conflict = \"lower\" in its rule",
                self.path
            ));
        }
    }

    /// For the status: limits that are someone else's, and unit files that will undo cgflex's.
    pub(super) fn conflict_warnings(&self) -> impl Iterator<Item = String> {
        let overriding = self.unit.files.iter().flat_map(|files| {
            let with_value = |(knob, file)| Some((knob, file, *files.own.get(knob)?));
            files.overriding.iter().filter_map(with_value)
        });
        overriding.filter(|(knob, ..)| !self.yielded.contains_key(knob)).filter_map(|(knob, file, value)| {
            let ours = self.spec.ceiling(*knob).or(self.spec.values().get(knob).copied().filter(|_| !knob.is_limit()))?;
            let is_lower = knob.is_limit() && value.is_below(ours);
            let harm = if is_lower && *knob == Knob::MemoryMax { ", and can kill then" } else { "" };
            let or_yield = if is_lower { ", or set on_conflict = \"lower\"" } else { "" };
            (value != ours).then(|| {
                format!(
                    "{file} sets {knob} to {value}, which replaces the rule's for a moment at each daemon-reload{harm}; \
                     remove that line{or_yield}"
                )
            })
        })
    }
}
