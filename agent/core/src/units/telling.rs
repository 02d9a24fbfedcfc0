//! Tells systemd the limits of a running unit, in a job, since systemd can be slow to answer.

use std::time::Duration;

use super::{Units, plan};
use crate::{
    inventory::Cgroup,
    model::{Entry, Id, Knob, Time, Values},
    port::{Action, Context, Generation, Job, Mission, Outcome, UnitChange, Work},
    reconcile::{self, Knobs},
    tuner::Grant,
};

const RETRY: Duration = Duration::from_secs(15);

pub enum Telling {
    Nothing,
    NotBefore(Time),
    /// `entry` must be journalled first. Whichever property it is told, systemd writes all of the unit's knobs again,
    /// and `grant` is what that hands out.
    Due {
        entry: Box<Entry>,
        change: Option<UnitChange>,
        grant: Option<Grant>,
    },
}

impl Units {
    /// `in_force` is what a pass has just left.
    pub fn what_to_tell(&self, cgroup: &Cgroup, knobs: &Knobs, in_force: &Values, cx: &Context) -> Telling {
        let may_tell = cx.setup.mission == Mission::Enforce && !cx.setup.dry_run && !cgroup.is_pending;
        let Some(unit) = self.running.get(cgroup.id).filter(|unit| may_tell && !unit.is_busy) else {
            return Telling::Nothing;
        };
        if let Some(retry) = unit.failed.as_ref().map(|(at, _)| *at + RETRY).filter(|retry| cx.now() < *retry) {
            return Telling::NotBefore(retry);
        }
        let mut fixed = reconcile::adapt(&cgroup.fixed_values(), in_force);
        if cgroup.spec.inherits {
            // That property is the owner's.
            fixed.remove(&Knob::CpuMax);
        } else {
            fixed.extend(plan::hard_limit(&cgroup.spec));
        }
        fixed.retain(|knob, _| !knobs.yielded.contains_key(knob) && !cgroup.spec.is_in_pod);
        let has_limits = !fixed.is_empty() || !knobs.ledger.entry.unit_values.is_empty();
        let Some(files) = unit.files.known.as_ref().filter(|_| has_limits) else { return Telling::Nothing };
        // systemd hears of no limit that is still deferred.
        let was_told = knobs.ledger.entry.unit_values.contains_key(&Knob::MemoryMax);
        let has_our_limit = fixed
            .get(&Knob::MemoryMax)
            .is_some_and(|it| was_told || knobs.ledger.confirmed(Knob::MemoryMax) == Some(*it));
        fixed.retain(|knob, _| !files.must_withhold(*knob, has_our_limit));
        let (entry, change) = plan::change(&knobs.ledger, (unit.unit.clone(), files), &fixed, in_force, &unit.in_step);
        let refills = fixed.contains_key(&Knob::CpuMax) || cgroup.spec.inherits;
        Telling::Due {
            entry: entry.into(),
            change,
            grant: reconcile::grant(cgroup, &fixed, in_force).filter(|_| refills),
        }
    }

    /// Whether systemd has confirmed all that the journal says of a cgroup's unit, if it is one.
    pub fn is_up_to_date(&self, id: Id, knobs: &Knobs) -> bool {
        let told = &knobs.ledger.entry.unit_values;
        self.running.get(id).is_none_or(|unit| {
            let has_quota = !told.contains_key(&Knob::CpuMax) || unit.in_step.contains(&Knob::CpuMax);
            !unit.is_busy && unit.failed.is_none() && has_quota
        })
    }

    /// The journal names values that systemd has yet to hear.
    pub fn postpone(&mut self, id: Id, change: &UnitChange) {
        self.running[id].in_step.retain(|knob| !change.values.contains_key(knob) && !change.released.contains(knob));
    }

    pub fn start_telling(&mut self, id: Id, generation: Generation, change: UnitChange, cx: &mut Context) {
        let unit = &mut self.running[id];
        (unit.is_busy, unit.is_new) = (true, false);
        unit.in_step.extend(change.values.keys());
        cx.act(Action::Start(Job { id, generation, work: Work::TellUnit(change) }));
    }

    /// Brings what `entry` says of the unit up to date.
    pub fn finish_telling(&mut self, change: &UnitChange, outcome: Outcome, entry: &mut Entry, now: Time) {
        let unit = &mut self.running[entry.inode];
        unit.is_busy = false;
        unit.files.doubt_runtime_properties();
        unit.in_step.retain(|_| outcome == Outcome::Done);
        if outcome == Outcome::Done {
            entry.unit_values.retain(|knob, _| !change.released.contains(knob));
            entry.unit_presets.retain(|knob| !change.released.contains(knob));
            entry.unit_lines.retain(|knob| !change.released.contains(knob));
            let is_settled = |knob| change.released.contains(&knob) || change.values.contains_key(&knob);
            entry.unit_leftovers.retain(|(knob, _)| !is_settled(*knob));
        }
        unit.failed = if let Outcome::Failed(problem) = outcome { Some((now, problem)) } else { None };
    }
}
