//! One pass over one cgroup. It is the only way in which knobs are written: for enforcing, tuning, repairing and
//! giving back alike.
//!
//! The steps are the functions below, in order: inspect the knobs, enable any controller that is off, read the unit's files, plan,
//! announce the writes in the journal, write, take stock, tell systemd, and conclude.

use super::{
    Engine, Task, inherit,
    ledger::{Announcement, Order},
    order::{GRANTING, Purpose},
    plan,
    protocol::{Condition, Effect, Inspection, Mission, Question, Write, Written},
};
use crate::{
    model::{
        Id,
        entry::Entry,
        knob::{Change, Controller, Knob, Values},
        problem::{CgroupError, CgroupResult, Problem},
        value::Value,
    },
    spec::shares::Found,
    tuner::{Adjustment, Proposal},
};

/// Clearing `cpu.idle` resets the weight, and some kernels spoil the burst at each new quota.
const SPOILING: [Knob; 2] = [Knob::CpuIdle, Knob::CpuMax];
const SPOILABLE: [Knob; 2] = [Knob::CpuWeight, Knob::CpuBurst];

/// What one pass has learnt and done so far.
struct Pass {
    id: Id,
    purpose: Purpose,
    has_tried_enabling: bool,
    drifted: Vec<Knob>,
    /// Limits that someone else has set below the rule's.
    lowered: Vec<Knob>,
    /// Before the writes, and after those made so far.
    found: Values,
    now: Values,
    order: Order,
    /// The tuner's quota, if the cgroup borrows.
    lent: Option<u64>,
    target: Values,
    changes: Vec<Change>,
    /// Why a controller cannot be had. It says more than any failure that follows from it.
    obstacle: Option<Problem>,
    failures: Vec<Problem>,
    postponement: Option<Problem>,
}

impl Engine {
    pub(super) fn pass(&mut self, id: Id, purpose: Purpose) {
        if let Some(until) = self.left_to_systemd_until(id).filter(|_| !purpose.is_stopping()) {
            return self.schedule.add(id, until);
        }
        self.inspect(Box::new(Pass {
            id,
            purpose,
            has_tried_enabling: false,
            drifted: Vec::new(),
            lowered: Vec::new(),
            found: Values::new(),
            now: Values::new(),
            order: Order::default(),
            lent: None,
            target: Values::new(),
            changes: Vec::new(),
            obstacle: None,
            failures: Vec::new(),
            postponement: None,
        }));
    }

    fn inspect(&mut self, pass: Box<Pass>) {
        let Some(cgroup) = self.cgroups.get(pass.id) else { return };
        let with_note = cgroup.spec.inherits && !cgroup.ledger.entry.knobs.contains_key(&Knob::CpuMax);
        let with_cpus = cgroup.spec.request > Some(1.0) || cgroup.may_have_exclusive_cpus();
        let question = Question::Inspect { id: pass.id, knobs: cgroup.knobs_to_read(), with_note, with_cpus };
        self.ask(question, |engine, inspection: CgroupResult<Inspection>| match inspection {
            Ok(inspection) => engine.review(pass, inspection),
            Err(CgroupError::Gone) => engine.bury(pass.id),
            Err(CgroupError::Failed(problem)) => engine.conclude(pass.id, pass.purpose, vec![problem]),
        });
    }

    fn review(&mut self, mut pass: Box<Pass>, Inspection { values, controllers_off, note, cpus }: Inspection) {
        let Some(cgroup) = self.cgroups.get_mut(pass.id) else { return };
        if std::mem::replace(&mut cgroup.cpus, cpus) != cpus && cgroup.rule.is_some() {
            self.assign_spec(pass.id);
        }
        let Some(cgroup) = self.cgroups.get_mut(pass.id) else { return };
        pass.found = cgroup.ledger.as_pretended(values);
        if self.keeps_hands_off(pass.id, &pass.found, pass.purpose) {
            return;
        }
        let owner_changed = self.follow_owner(pass.id, &pass.found, note.as_deref());
        let Some(cgroup) = self.cgroups.get_mut(pass.id) else { return };
        // The tuner hears of new terms only in a pass, so its proposal may pass a limit that has just been lowered.
        if std::mem::take(&mut cgroup.has_new_spec) && matches!(pass.purpose, Purpose::Tuning(_)) {
            pass.purpose = Purpose::Routine;
        }
        pass.drifted.extend(cgroup.note_drift(&pass.found, owner_changed, self.now, &mut self.out));

        let is_needed =
            |controller: &Controller| cgroup.fixed_values().keys().any(|knob| knob.controller() == *controller);
        let needed: Vec<_> = controllers_off.iter().copied().filter(is_needed).collect();
        let may_enable = !self.setup.dry_run && cgroup.holdups.enable_after.is_none_or(|after| self.now >= after);
        if needed.is_empty() || !may_enable || std::mem::replace(&mut pass.has_tried_enabling, true) {
            let (id, has_drifted) = (pass.id, !pass.drifted.is_empty());
            return self.read_unit_files(id, has_drifted, move |engine| engine.plan(pass, &controllers_off));
        }
        self.ask(Question::Enable(pass.id, needed), |engine, enabled: CgroupResult<()>| {
            pass.obstacle = enabled.err().map(Problem::from);
            engine.inspect(pass);
        });
    }

    /// Tells whether the owner of an inheriting cgroup has set a new quota.
    fn follow_owner(&mut self, id: Id, found: &Values, note: Option<&str>) -> bool {
        let keeps_notes = self.setup.mission == Mission::Enforce;
        let Some(cgroup) = self.cgroups.get_mut(id) else { return false };
        if !cgroup.spec.inherits {
            // An earlier agent may have left a note on a cgroup whose quota is now going back.
            let is_going_back = cgroup.spec.mode.is_none() && cgroup.ledger.entry.knobs.contains_key(&Knob::CpuMax);
            if (cgroup.owners_quota.take().is_some() || is_going_back) && keeps_notes {
                self.out.push(Effect::Note(id, None));
            }
            return false;
        }
        let owner = cgroup.ledger.amend(&mut self.out, |ledger| inherit::owners_quota(ledger, found, note));
        let before = cgroup.owners_quota.replace(owner);
        let changed = before != Some(owner);
        if changed {
            if before.is_some() {
                self.out.info(format!("{}: its owner set cpu.max to {}", cgroup.path, Value::Bandwidth(owner)));
            }
            self.assign_spec(id);
            self.tell_leader(id);
        }
        if let Some(cgroup) = self.cgroups.get(id).filter(|cgroup| keeps_notes && !cgroup.follows) {
            self.out.push(Effect::Note(id, cgroup.spec.highest_quota().map(|highest| inherit::note(owner, highest))));
        }
        changed
    }

    fn plan(&mut self, mut pass: Box<Pass>, controllers_off: &[Controller]) {
        let Some(cgroup) = self.cgroups.get_mut(pass.id) else { return };
        if self.setup.mission != Mission::CloseLoans && !cgroup.is_pending {
            let changed = if cgroup.is_being_set_up(self.now) { &[][..] } else { &pass.drifted };
            pass.lowered = cgroup.review_conflicts(&pass.found, changed, &mut self.out);
        }
        let Some((order, lent)) = self.order(pass.id, &pass.found, pass.purpose) else { return };
        (pass.order, pass.lent, pass.now) = (order, lent, pass.found.clone());
        pass.postponement = self.ration(pass.id, &mut pass.order, &pass.found, pass.purpose);
        let missing = pass.order.wanted.keys().filter(|knob| !pass.found.contains_key(knob));
        pass.failures = missing.map(|knob| explain_missing(*knob, controllers_off)).collect();
        pass.failures.dedup();

        let Some(cgroup) = self.cgroups.get(pass.id) else { return };
        pass.target = cgroup.ledger.target(&pass.order, &pass.found);
        let changes = plan::changes(&pass.target, &pass.found);
        let Some(Announcement { entry, is_required }) = cgroup.ledger.announcement(&changes, &pass.order, &pass.found)
        else {
            return self.write(pass, changes);
        };
        self.announce(entry, move |engine, saved| match saved {
            Err(problem) if is_required => {
                pass.failures.push(problem);
                engine.take_stock(*pass);
            }
            Err(_) => {
                engine.retry_later(pass.id);
                engine.write(pass, changes);
            }
            Ok(()) => engine.write(pass, changes),
        });
    }

    /// Saves a cgroup's new entry, which becomes the one in its ledger only if that succeeds.
    pub(super) fn announce(&mut self, entry: Entry, then: impl FnOnce(&mut Self, Result<(), Problem>) + 'static) {
        let question = Question::Announce(entry.clone());
        let note_saved = move |engine: &mut Self, saved: Result<(), Problem>| {
            if let (Ok(()), Some(cgroup)) = (&saved, engine.cgroups.get_mut(entry.inode)) {
                cgroup.ledger.entry = entry;
            }
            then(engine, saved);
        };
        if self.setup.dry_run { note_saved(self, Ok(())) } else { self.ask(question, note_saved) }
    }

    fn write(&mut self, mut pass: Box<Pass>, changes: Vec<Change>) {
        if changes.is_empty() || self.setup.dry_run {
            for change in changes {
                self.cgroups.get_mut(pass.id).into_iter().for_each(|cgroup| cgroup.ledger.pretend(change));
                pass.note_written(change);
            }
            return self.take_stock(*pass);
        }
        let spoils = changes.iter().any(|change| SPOILING.contains(&change.knob));
        let reread = SPOILABLE.into_iter().filter(|knob| spoils && pass.target.contains_key(knob)).collect();
        let writes: Vec<_> = changes.into_iter().map(plan::write).collect();
        self.ask(Question::Write { id: pass.id, writes: writes.clone(), reread }, |engine, written: Written| {
            for (Write { change, condition }, result) in writes.into_iter().zip(written.results) {
                match (result, condition) {
                    (Ok(true), _) => pass.note_written(change),
                    (Ok(false), Condition::MemoryAtMost(_)) => engine.start_shrink(pass.id, change),
                    // The notice of the other write brings on another pass.
                    (Ok(false), _) => {}
                    (Err(CgroupError::Gone), _) => return engine.bury(pass.id),
                    (Err(CgroupError::Failed(problem)), _) => pass.failures.push(problem),
                }
            }
            let repairs = pass.spoiled(&written.reread);
            engine.write(pass, repairs);
        });
    }

    fn take_stock(&mut self, pass: Pass) {
        let Pass { id, purpose, order, found, now, changes, .. } = pass;
        let since_sample = self.since_sample();
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.ledger.amend(&mut self.out, |ledger| ledger.settle(&order, &pass.target, &now));
        let wrote = |knob: Knob| changes.iter().any(|change| change.knob == knob);
        if let Some(grant) = cgroup.grant(&now, &found).filter(|_| GRANTING.into_iter().any(wrote)) {
            self.tuner.granted(id, grant, since_sample);
        }
        let lent = pass.lent.filter(|_| now.get(&Knob::CpuMax) == order.wanted.get(&Knob::CpuMax));
        cgroup.in_force = Found::among(&now);
        // What was written for an inherited quota is a microsecond short of what is lent.
        cgroup.in_force.quota =
            cgroup.spec.terms.zip(lent).map(|(terms, quota)| terms.cores(quota)).or(cgroup.in_force.quota);
        self.host.are_totals_stale |= cgroup.note_unruled(&now, &order.resting);

        let mut problems = pass.obstacle.map_or(pass.failures, |obstacle| vec![obstacle]);
        if purpose.is_stopping() && cgroup.spec.inherits && problems.is_empty() {
            self.out.push(Effect::Note(id, None));
        }
        let is_stopgap = |(knob, value): (&Knob, &Value)| cgroup.spec.is_stopgap(*knob, *value);
        let is_deferred = !cgroup.holdups.shrinking.is_empty() || order.wanted.iter().any(is_stopgap);
        cgroup.holdups.deferral.take_if(|_| !is_deferred);
        changes
            .iter()
            .filter(|it| pass.lowered.contains(&it.knob))
            .for_each(|it| cgroup.warn_of_raise(*it, &mut self.out));
        problems.extend(cgroup.holdups.deferral.clone());
        problems.extend(cgroup.truces(self.now).filter(|knob| !cgroup.yielded.contains_key(knob)).map(explain_truce));
        problems.extend(pass.postponement);
        cgroup.contested_until(self.now).into_iter().for_each(|end| self.schedule.add(id, end));

        // A proposal is also met if someone else has just written that very quota.
        if let Some(quota) = lent.filter(|_| purpose.proposed_quota().is_some() || wrote(Knob::CpuMax)) {
            self.tuner.note_quota(id, quota, since_sample);
        }

        let path = self.cgroups.get(id).map(|cgroup| cgroup.path.clone()).filter(|_| !purpose.is_stopping());
        path.iter().for_each(|path| self.stir_followers(path));
        changes.iter().for_each(|change| self.decide(id, *change, purpose, pass.drifted.contains(&change.knob)));
        if purpose.is_stopping() {
            return self.conclude(id, purpose, problems);
        }
        self.tell_unit(id, now, move |engine, failure| {
            problems.extend(failure.filter(|problem| !problems.contains(problem)));
            engine.conclude(id, purpose, problems);
        });
    }

    fn conclude(&mut self, id: Id, purpose: Purpose, problems: Vec<Problem>) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.set_problems(problems, &mut self.out);
        if !cgroup.problems().is_empty() {
            self.retry_later(id);
            self.fall_back(id, purpose);
        } else if cgroup.rule.is_none() && cgroup.ledger.entry.is_empty() && !cgroup.follows && !cgroup.is_pending {
            self.release(id);
        }
        self.measure_newcomer(id);
    }

    /// What could not be journalled goes to the request or to the full weight, which always are.
    fn fall_back(&mut self, id: Id, purpose: Purpose) {
        let (Purpose::Tuning(proposal), Some(cgroup)) = (purpose, self.cgroups.get(id)) else { return };
        let Some(terms) = cgroup.spec.terms else { return };
        let adjustment = match proposal.adjustment {
            Adjustment::Quota(wanted)
                if wanted > terms.request && cgroup.in_force.quota.is_some_and(|cores| cores > terms.cores(wanted)) =>
            {
                Adjustment::Quota(terms.request)
            }
            Adjustment::Weight(wanted)
                if cgroup.in_force.weight != Some(wanted) && self.tuner.demotion(id).is_some() =>
            {
                self.tuner.keep_full_weight(id);
                proposal.adjustment
            }
            _ => return,
        };
        self.do_next([Task::Pass(id, Purpose::Tuning(Proposal { adjustment, ..proposal }))]);
    }
}

impl Pass {
    fn note_written(&mut self, change: Change) {
        self.now.insert(change.knob, change.to);
        self.changes.push(change);
    }

    /// The writes that undo the side effects of those just made.
    fn spoiled(&mut self, reread: &Values) -> Vec<Change> {
        let spoils = self.changes.iter().any(|change| SPOILING.contains(&change.knob));
        let mut repairs = plan::changes(&self.target, reread);
        repairs.retain(|repair| spoils && self.now.get(&repair.knob) == Some(&repair.to));
        self.now.extend(repairs.iter().map(|repair| (repair.knob, repair.from)));
        repairs
    }
}

fn explain_missing(knob: Knob, controllers_off: &[Controller]) -> Problem {
    let controller = knob.controller();
    if !controllers_off.contains(&controller) {
        return Problem::new(format!("this kernel has no {knob}"), knob.remedy_if_missing());
    }
    let cause = format!("the {controller} controller is off in its parent's cgroup.subtree_control");
    Problem::new(cause, "cgflex turns it on unless this is a dry run; find what turns it off")
}

fn explain_truce(knob: Knob) -> Problem {
    let remedy = "cgflex now repairs it only now and then; stop that writer, or leave the knob to it";
    Problem::new(format!("another writer keeps changing {knob}"), remedy)
}
