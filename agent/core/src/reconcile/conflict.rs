//! Limits that someone else has lowered, as an operator does to a runaway.

use super::{Knobs, Pass};
use crate::{
    inventory::Cgroup,
    model::{Change, Knob, Record, UnitFiles, Value},
    port::{Action, Context, Mission},
    spec::config::OnConflict,
};

impl Knobs {
    /// Finds the limits that someone else has set below the rule's, and yields to them if the rule says so. What a
    /// cgroup had before cgflex came to it is no conflict.
    pub fn review_conflicts(&mut self, pass: &mut Pass, cgroup: &Cgroup, files: Option<&UnitFiles>, cx: &mut Context) {
        if cx.setup.mission == Mission::CloseLoans || cgroup.is_pending {
            return;
        }
        let changed = if self.is_being_set_up(cx.now()) { &[][..] } else { &pass.drifted };
        let mut lowered = pass.found.clone();
        lowered.retain(|knob, value| {
            cgroup.spec.ceiling(*knob).is_some_and(|ceiling| value.is_below(ceiling))
                && !(files.is_some() && self.is_the_units_own(*knob, *value, cgroup))
                && (changed.contains(knob) || self.is_known_as_foreign(*knob, *value, files))
        });
        pass.lowered = lowered.keys().copied().collect();
        lowered.retain(|_, _| cgroup.spec.on_conflict == OnConflict::Lower);
        if lowered == self.yielded {
            return;
        }
        let (before, path) = (std::mem::replace(&mut self.yielded, lowered), &cgroup.path);
        for (knob, value) in pass.found.iter().filter(|(knob, _)| before.get(knob) != self.yielded.get(knob)) {
            // Whatever they last set is what `restore` must leave.
            self.ledger.entry.knobs.insert(*knob, Record { original: *value, ours: Vec::new() });
            cx.info(match self.yielded.contains_key(knob) {
                true => format!("{path}: someone else lowered {knob} to {value}, which stands until they lift it"),
                false => format!("{path}: {knob} is the rule's to set again"),
            });
        }
        cx.act(Action::Save(self.ledger.entry.clone()));
        self.end_generation(cx);
    }

    /// Whether it is the limit that the unit had before the rule. systemd writes that again until it has been told ours, and
    /// a runtime sets a scope's as an operator would.
    fn is_the_units_own(&self, knob: Knob, value: Value, cgroup: &Cgroup) -> bool {
        let entry = &self.ledger.entry;
        match entry.knobs.get(&knob) {
            _ if entry.unit_values.contains_key(&knob) => false,
            Some(record) => record.original == value && !record.ours.is_empty(),
            None => cgroup.path.name().ends_with(".scope"),
        }
    }

    /// From the journal or the unit's files, so that it lasts across a restart of the agent or of the unit.
    fn is_known_as_foreign(&self, knob: Knob, value: Value, files: Option<&UnitFiles>) -> bool {
        let entry = &self.ledger.entry;
        let by_journal = entry.knobs.get(&knob).is_some_and(|record| {
            record.ours.is_empty() || (record.original != value && entry.original_behind(knob, value).is_none())
        });
        let by_files = files.is_some_and(|files| {
            (files.overriding.contains_key(&knob) && files.own.get(&knob) == Some(&value))
                || (files.runtime.get(&knob) == Some(&value) && !entry.was_told(knob, value))
        });
        by_journal || by_files
    }
}

pub fn warn_of_raises(pass: &Pass, cgroup: &Cgroup, cx: &mut Context) {
    for Change { knob, from, .. } in
        pass.changes.iter().filter(|it| pass.lowered.contains(&it.knob) && it.from.is_below(it.to))
    {
        cx.warn_once(format!(
            "{}: someone else had set {knob} to {from}, and cgflex raised it again; to let a lower limit stand, \
             remove on_conflict = \"enforce\" from its rule",
            cgroup.path
        ));
    }
}
