//! Which of one cgroup's values are cgflex's doing, what was there before, and what the journal must know before
//! the next write.

use super::plan;
use crate::{
    model::{Change, Entry, Knob, Problem, Value, Values},
    port::{Action, Context},
};

/// What clearing `cpu.idle` leaves in `cpu.weight`.
const WEIGHT_AFTER_IDLE: Value = Value::number(100);

/// What one pass should bring about.
#[derive(Default)]
pub struct Wanted {
    /// Any other knob that cgflex changed is given back.
    pub values: Values,
    /// What a tuned cgroup's quota and weight are while nothing tunes them. They are journalled ahead,
    /// so that going back to them never depends on the disk, or on the agent being alive.
    pub resting: Values,
    /// A borrower's quota at its request. It is journalled ahead too, so that a recall never depends on the disk.
    pub recalled: Option<Value>,
    /// Knobs to leave alone this time.
    pub spared: Vec<Knob>,
}

/// A new journal entry, to be saved before some writes.
pub struct NextEntry {
    pub entry: Entry,
    /// If not, the writes go ahead even if it cannot be saved: closing a loan must not wait for the disk.
    pub is_required: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub entry: Entry,
    /// Values that were seen in force as wanted. Any other found there later is drift.
    confirmed: Values,
    /// Whether the journal may not know that cgflex made the cgroup.
    is_unsaved: bool,
}

impl Ledger {
    pub fn new(entry: Entry) -> Self {
        Self { entry, ..Self::default() }
    }

    /// For a change that opens or closes records, and that no write depends on. If saving it fails, the entry on
    /// disk names values that are no longer there, and is ignored.
    pub fn amend<T>(&mut self, cx: &mut Context, change: impl FnOnce(&mut Self) -> T) -> T {
        let records = |ledger: &Self| {
            let Entry { knobs, unit_values, unit_leftovers, held, .. } = &ledger.entry;
            [knobs.len(), unit_values.len(), unit_leftovers.len(), usize::from(*held)]
        };
        let before = records(self);
        let result = change(self);
        if records(self) != before {
            cx.act(Action::Save(self.entry.clone()));
        }
        result
    }

    /// The entry becomes the ledger's only if it could be saved.
    pub fn save(&mut self, entry: Entry, cx: &mut Context) -> Result<(), Problem> {
        cx.save(&entry).map(|()| (self.entry, self.is_unsaved) = (entry, false))
    }

    /// Takes in what `exec` has journalled for the same cgroup meanwhile, or that cgflex has just made it.
    pub(super) fn learn_from(&mut self, other: &Entry) {
        self.is_unsaved |= other.created && !std::mem::replace(&mut self.entry.created, true);
        other.knobs.iter().for_each(|(knob, record)| _ = self.entry.knobs.entry(*knob).or_insert(record.clone()));
    }

    /// The knobs that someone else changed or removed. Each change is told once.
    pub fn take_drift(&mut self, found: &Values) -> Vec<Knob> {
        self.confirmed.extract_if(.., |knob, value| found.get(knob) != Some(value)).map(|(knob, _)| knob).collect()
    }

    pub fn confirmed(&self, knob: Knob) -> Option<Value> {
        self.confirmed.get(&knob).copied()
    }

    pub fn is_ours(&self, knob: Knob, found: &Values) -> bool {
        self.originals(found).contains_key(&knob)
    }

    /// For each knob that still has cgflex's value, what it had before.
    fn originals(&self, found: &Values) -> Values {
        let mut originals: Values = found
            .iter()
            .filter_map(|(knob, value)| Some((*knob, self.entry.original_behind(*knob, *value)?)))
            .collect();
        // An idle cgroup shows a weight that nobody wrote.
        if let (true, Some(weight)) = (originals.contains_key(&Knob::CpuIdle), self.entry.knobs.get(&Knob::CpuWeight))
            && found.get(&Knob::CpuIdle) == Some(&Value::number(1))
        {
            originals.insert(Knob::CpuWeight, weight.original);
        }
        originals
    }

    /// The values that the knobs are to have after the pass.
    pub fn target(&self, wanted: &Wanted, found: &Values) -> Values {
        let mut target = plan::target(&wanted.values, &self.originals(found), found);
        target.retain(|knob, _| !wanted.spared.contains(knob));
        target
    }

    /// `None` if the journal knows enough already.
    pub fn next_entry(&self, changes: &[Change], wanted: &Wanted, found: &Values) -> Option<NextEntry> {
        let mut resting = wanted.resting.clone();
        resting.retain(|knob, _| !wanted.spared.contains(knob));
        resting.extend(self.entry.resting.iter().filter(|(knob, _)| wanted.spared.contains(knob)));
        if changes.is_empty() && resting == self.entry.resting && !self.is_unsaved {
            return None;
        }
        let mut entry = Entry { resting, ..self.entry.clone() };
        let mut is_required = false;
        // A loan that was found open is ours to close, though nothing is written now.
        let adopted = wanted.values.get(&Knob::CpuMax).filter(|quota| {
            found.get(&Knob::CpuMax) == Some(quota) && wanted.resting.get(&Knob::CpuMax).is_some_and(|at| at != *quota)
        });
        let adopted = adopted.map(|quota| Change { knob: Knob::CpuMax, from: *quota, to: *quota });
        for Change { knob, from, to } in changes.iter().copied().chain(adopted) {
            let is_going_back = entry.original_behind(knob, from) == Some(to) && !wanted.values.contains_key(&knob);
            if !is_going_back {
                let ahead = [wanted.resting.get(&knob).copied(), wanted.recalled.filter(|_| knob == Knob::CpuMax)];
                is_required |=
                    entry.expect(knob, from, &Vec::from_iter([to].into_iter().chain(ahead.into_iter().flatten())));
            }
            // No loan opens before the journal knows how to close it.
            is_required |=
                entry.resting.get(&knob).is_some_and(|at| *at != to && !self.entry.resting.contains_key(&knob));
            if let (Knob::CpuIdle, Some(weight)) = (knob, found.get(&Knob::CpuWeight)) {
                let next = changes.iter().find(|change| change.knob == Knob::CpuWeight).map(|change| change.to);
                let next = next.or(wanted.values.get(&Knob::CpuWeight).copied());
                let next = [next.unwrap_or(WEIGHT_AFTER_IDLE), WEIGHT_AFTER_IDLE];
                is_required |= entry.expect(Knob::CpuWeight, *weight, &next);
            }
        }
        (is_required || self.is_unsaved || entry.resting != self.entry.resting)
            .then_some(NextEntry { entry, is_required })
    }

    /// To be called after the writes, with the values that are in force `now`.
    pub fn settle(&mut self, wanted: &Wanted, target: &Values, now: &Values) {
        let is_as_wanted = |knob: &Knob| Some((*knob, *now.get(knob).filter(|value| target.get(knob) == Some(value))?));
        self.confirmed = wanted.values.keys().filter_map(is_as_wanted).collect();
        // A record is closed once its knob is given back or taken over. A spared knob may have a write on its way.
        let originals = self.originals(now);
        let Entry { knobs, unit_values, .. } = &mut self.entry;

        knobs.retain(|knob, _| {
            // An owner may make a cgroup idle under our weight, and that must not pass for our doing.
            knob.with_partner()
                .any(|tied| wanted.values.contains_key(&tied) && (*knob != Knob::CpuIdle || tied == *knob))
                || wanted.spared.contains(knob)
                || unit_values.contains_key(knob)
                || originals.get(knob).is_some_and(|original| now.get(knob) != Some(original))
        });
    }

    /// For a knob that no rule sets: tells the value that its owner set from one that cgflex chose.
    pub fn owners_value(&mut self, knob: Knob, found: &Values) -> Option<Value> {
        let current = *found.get(&knob)?;
        let original = self.originals(found).remove(&knob);
        let Entry { knobs, unit_values, unit_leftovers, .. } = &mut self.entry;
        // Until systemd has forgotten our value, a reload of its own can bring that back.
        let may_return = unit_values.keys().chain(unit_leftovers.iter().map(|(knob, _)| knob)).any(|it| *it == knob);
        match knobs.get_mut(&knob).filter(|_| original.is_none()) {
            Some(record) if may_return => record.original = current,
            Some(_) => _ = knobs.remove(&knob),
            None => {}
        }
        Some(original.unwrap_or(current))
    }
}
