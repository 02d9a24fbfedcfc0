//! The one place where knobs are written: for enforcing, tuning, repairing and giving back alike.

mod create;
mod inherit;
mod shrink;
mod unit;
mod weight;

use std::{collections::BTreeMap, sync::Arc};

pub use create::create;
pub use shrink::Shrink;
pub use unit::{UnitChange, outlives_its_cgroup, release_stopped_unit};

use crate::{
    cgroup::{self, Cgroup, Error, Tree},
    journal::{Entry, Journal},
    knob::{Knob, Value, Values},
    plan,
    problem::Problem,
};

/// What clearing `cpu.idle` leaves in `cpu.weight`.
const WEIGHT_AFTER_IDLE: Value = Value::number(100);

/// What one pass should bring about.
#[derive(Default)]
pub struct Order {
    /// Any other knob that cgflex changed is given back.
    pub wanted: Values,
    /// An elastic group's `cpu.max` at its request, and its full weight. They are journalled ahead,
    /// so that going back to them never depends on the disk, or on the agent being alive.
    pub resting: Values,
    /// Knobs to leave alone this time.
    pub spared: Vec<Knob>,
    pub kill_to_fit: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub knob: Knob,
    pub from: Value,
    pub to: Value,
}

#[derive(Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// Journalled, but left to the caller because they can block.
    pub shrinks: Vec<Shrink>,
    pub problems: Vec<Problem>,
}

/// Keeps the knobs of one cgroup.
pub struct Keeper {
    pub cgroup: Arc<Cgroup>,
    pub entry: Entry,
    /// Values that were seen in force as wanted. Any other found there later is drift.
    held: Values,
    /// In a dry run: for each knob, what is really there and what would be.
    pretended: Option<BTreeMap<Knob, (Value, Value)>>,
}

impl Keeper {
    pub fn new(cgroup: Cgroup, entry: Option<Entry>, dry_run: bool) -> Self {
        let entry = entry.unwrap_or_else(|| Entry::new(cgroup.id, cgroup.path.clone()));
        Self { cgroup: Arc::new(cgroup), entry, held: Values::new(), pretended: dry_run.then(BTreeMap::new) }
    }

    /// Reads `knobs`, those tied to them, and those that cgflex has changed.
    pub fn read(&self, knobs: impl IntoIterator<Item = Knob>) -> cgroup::Result<Values> {
        let mut knobs: Vec<_> =
            knobs.into_iter().chain(self.entry.knobs.keys().copied()).flat_map(plan::tied_to).collect();
        knobs.sort();
        knobs.dedup();
        let mut found = Values::new();
        for knob in knobs {
            let Some(real) = self.cgroup.knob(knob)? else { continue };
            let pretended = self.pretended.as_ref().and_then(|pretended| pretended.get(&knob));
            found.insert(knob, pretended.filter(|(behind, _)| *behind == real).map_or(real, |(_, shown)| *shown));
        }
        Ok(found)
    }

    /// The knobs that someone else changed or removed. Each change is told once.
    pub fn take_drift(&mut self, found: &Values) -> Vec<Knob> {
        self.held.extract_if(.., |knob, value| found.get(knob) != Some(value)).map(|(knob, _)| knob).collect()
    }

    pub fn held(&self, knob: Knob) -> Option<Value> {
        self.held.get(&knob).copied()
    }

    /// Enables the controllers that `wanted` needs and `found` shows to be off. Tells whether it did.
    pub fn enable_controllers(&self, tree: &Tree, wanted: &Values, found: &Values) -> cgroup::Result<bool> {
        let mut enabled = false;
        for controller in cgroup::CONTROLLERS {
            let lacks_knob = wanted.keys().any(|knob| knob.controller() == controller && !found.contains_key(knob));
            if lacks_knob && self.pretended.is_none() && !self.cgroup.has_controller(controller)? {
                tree.enable(&self.cgroup.path, controller)?;
                enabled = true;
            }
        }
        Ok(enabled)
    }

    /// `found` is what [`Self::read`] just gave for the wanted knobs. Fails only if the cgroup is gone.
    pub fn apply(&mut self, order: &Order, found: &Values, journal: &Journal) -> cgroup::Result<Outcome> {
        let wanted = plan::adapt(&order.wanted, found);
        let mut target = plan::target(&wanted, &self.originals(found), found);
        target.retain(|knob, _| !order.spared.contains(knob));
        let mut outcome = Outcome::default();
        for knob in wanted.keys().filter(|knob| !found.contains_key(knob)) {
            let problem = self.explain_missing(*knob)?;
            if !outcome.problems.contains(&problem) {
                outcome.problems.push(problem);
            }
        }

        let writes = plan::writes(&target, found);
        let mut now = found.clone();
        match self.announce(&writes, order, found, journal) {
            Ok(()) => self.write_all(&writes, order, &mut now, &mut outcome)?,
            Err(problem) => outcome.problems.push(problem),
        }
        // Clearing `cpu.idle` resets the weight, and some kernels spoil the burst at each new quota.
        if outcome.changes.iter().any(|change| matches!(change.knob, Knob::CpuIdle | Knob::CpuMax)) {
            let side_effects = [Knob::CpuWeight, Knob::CpuBurst]
                .into_iter()
                .filter(|knob| target.get(knob).is_some_and(|value| now.get(knob) == Some(value)));
            for knob in side_effects.collect::<Vec<_>>() {
                if let Some(value) =
                    self.cgroup.knob(knob)?.filter(|value| *value != target[&knob] && self.pretended.is_none())
                {
                    now.insert(knob, value);
                    self.write_all(&[(knob, target[&knob])], order, &mut now, &mut outcome)?;
                }
            }
        }
        self.held = wanted
            .keys()
            .filter_map(|knob| Some((*knob, *now.get(knob).filter(|value| target.get(knob) == Some(value))?)))
            .collect();
        self.close_records(&wanted, &order.spared, &now, journal);
        Ok(outcome)
    }

    /// For each knob that still holds cgflex's value, what it held before.
    pub fn originals(&self, found: &Values) -> Values {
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

    fn announce(
        &mut self,
        writes: &[(Knob, Value)],
        order: &Order,
        found: &Values,
        journal: &Journal,
    ) -> Result<(), Problem> {
        let mut resting = order.resting.clone();
        resting.retain(|knob, _| !order.spared.contains(knob));
        resting.extend(self.entry.resting.iter().filter(|(knob, _)| order.spared.contains(knob)));
        if writes.is_empty() && resting == self.entry.resting {
            return Ok(());
        }
        let mut entry = Entry { resting, ..self.entry.clone() };
        let mut news = false;
        // A loan that was found open is ours to close, though nothing is written now.
        let adopted = order.wanted.get_key_value(&Knob::CpuMax).filter(|(knob, value)| {
            found.get(knob) == Some(value) && order.resting.get(knob).is_some_and(|resting| resting != *value)
        });
        for (knob, value) in writes.iter().map(|(knob, value)| (knob, value)).chain(adopted) {
            let is_going_back =
                entry.original_behind(*knob, found[knob]) == Some(*value) && !order.wanted.contains_key(knob);
            if !is_going_back {
                let resting = order.resting.get(knob).copied();
                news |= entry.expect(*knob, found[knob], &[*value, resting.unwrap_or(*value)]);
            }
            if let (Knob::CpuIdle, Some(weight)) = (knob, found.get(&Knob::CpuWeight)) {
                let next = writes
                    .iter()
                    .find(|(knob, _)| *knob == Knob::CpuWeight)
                    .map_or(WEIGHT_AFTER_IDLE, |(_, value)| *value);
                news |= entry.expect(Knob::CpuWeight, *weight, &[next, WEIGHT_AFTER_IDLE]);
            }
        }
        if news || entry.resting != self.entry.resting {
            match journal.save(&entry) {
                Ok(()) => self.entry = entry,
                Err(problem) if news => return Err(problem),
                // Closing a loan must not wait for the disk.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn write_all(
        &mut self,
        writes: &[(Knob, Value)],
        order: &Order,
        now: &mut Values,
        outcome: &mut Outcome,
    ) -> cgroup::Result<()> {
        for &(knob, to) in writes {
            let from = now[&knob];
            let usage = || self.cgroup.memory_usage().ok().flatten().unwrap_or(0);
            if self.pretended.is_none() && plan::squeezes(knob, to, from, usage) {
                outcome.shrinks.push(Shrink {
                    cgroup: self.cgroup.clone(),
                    knob,
                    from,
                    to,
                    may_kill: order.kill_to_fit,
                });
                continue;
            }
            match self.write(knob, from, to) {
                Ok(true) => {
                    now.insert(knob, to);
                    outcome.changes.push(Change { knob, from, to });
                }
                Ok(false) => {}
                Err(Error::Gone) => return Err(Error::Gone),
                Err(error) => outcome.problems.push(error.into()),
            }
        }
        Ok(())
    }

    /// Declines if someone has just written a quota, which may be an owner's that must be seen first.
    fn write(&mut self, knob: Knob, from: Value, to: Value) -> cgroup::Result<bool> {
        if let Some(pretended) = &mut self.pretended {
            pretended.extend(self.cgroup.knob(knob)?.map(|real| (knob, (real, to))));
        } else if knob == Knob::CpuMax && self.cgroup.knob(knob)? != Some(from) {
            return Ok(false);
        } else {
            self.cgroup.write(knob.file(), &to.to_string())?;
        }
        Ok(true)
    }

    /// Forgets the knobs that are no longer wanted, once they are given back or taken over. A spared
    /// one may have a write of ours still on its way.
    pub fn close_records(&mut self, wanted: &Values, spared: &[Knob], now: &Values, journal: &Journal) {
        let originals = self.originals(now);
        let is_open = |knob: &Knob| {
            plan::tied_to(*knob).iter().any(|tied| wanted.contains_key(tied))
                || spared.contains(knob)
                || self.entry.unit_values.contains_key(knob)
                || originals.get(knob).is_some_and(|original| now.get(knob) != Some(original))
        };
        let closed: Vec<_> = self.entry.knobs.keys().copied().filter(|knob| !is_open(knob)).collect();
        if !closed.is_empty() {
            self.entry.knobs.retain(|knob, _| !closed.contains(knob));
            // If this fails, the stale record names values that are no longer there, and is ignored.
            let _ = journal.save(&self.entry);
        }
    }

    fn explain_missing(&self, knob: Knob) -> cgroup::Result<Problem> {
        let controller = knob.controller();
        if !self.cgroup.has_controller(controller)? {
            let cause = format!("the {controller} controller is off in its parent's cgroup.subtree_control");
            return Ok(Problem::new(cause, "cgflex turns it on unless this is a dry run; find what turns it off"));
        }
        let remedy = match knob {
            Knob::CpuBurst => "use Linux 5.14 or later, or remove cpu.burst",
            Knob::MemorySwapMax => "boot with swapaccount=1, or remove memory.swap",
            Knob::CpuMax => "use a kernel built with CONFIG_CFS_BANDWIDTH",
            _ => "use a kernel that has it, or remove the key",
        };
        Ok(Problem::new(format!("this kernel has no {knob}"), remedy))
    }
}
