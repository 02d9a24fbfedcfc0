//! The second half of a pass: the journal first, then the writes, and then what is still amiss.

use super::{Pass, Reconciler, conflict, ledger::NextEntry, plan};
use crate::{
    inventory::Cgroup,
    model::{CgroupError, CgroupResult, Change, Controller, Knob, Problem, Share, Value, Values},
    port::{Action, Condition, Context, Write, Written},
    spec::shares::Found,
};

/// Clearing `cpu.idle` resets the weight, and some kernels spoil the burst at each new quota.
const SPOILING: [Knob; 2] = [Knob::CpuIdle, Knob::CpuMax];
const SPOILABLE: [Knob; 2] = [Knob::CpuWeight, Knob::CpuBurst];

impl Reconciler {
    /// It fails only if the cgroup is gone. Any other failure is among the pass's problems.
    pub fn write(&mut self, pass: &mut Pass, cgroup: &Cgroup, cx: &mut Context) -> CgroupResult<()> {
        let needed = pass.wanted.values.keys().chain(cgroup.spec.is_protected.then_some(&Knob::CpuWeight));
        let missing = needed.filter(|knob| !pass.found.contains_key(knob));
        pass.problems = missing.map(|knob| explain_missing(*knob, &pass.controllers_off)).collect();
        pass.problems.dedup();
        (pass.target, pass.after) = (self.knobs[pass.id].ledger.target(&pass.wanted, &pass.found), pass.found.clone());
        let mut changes = plan::changes(&pass.target, &pass.found);
        let ledger = &mut self.knobs[pass.id].ledger;
        if let Some(NextEntry { entry, is_required }) = ledger.next_entry(&changes, &pass.wanted, &pass.found) {
            match ledger.save(entry, cx) {
                Err(problem) if is_required => {
                    pass.problems.push(problem);
                    changes.clear();
                }
                Err(_) => self.schedule.retry_later(pass.id, cx.now()),
                Ok(()) => {}
            }
        }
        while !changes.is_empty() {
            let reread = self.make(changes, pass, cgroup, cx)?;
            changes = pass.spoiled(&reread);
        }
        self.take_stock(pass, cgroup, cx);
        Ok(())
    }

    /// Gives what is now in the knobs that these writes may have spoiled.
    fn make(
        &mut self,
        changes: Vec<Change>,
        pass: &mut Pass,
        cgroup: &Cgroup,
        cx: &mut Context,
    ) -> CgroupResult<Values> {
        let spoils = changes.iter().any(|change| SPOILING.contains(&change.knob));
        let spoilable: Vec<_> = SPOILABLE.into_iter().filter(|knob| spoils && pass.target.contains_key(knob)).collect();
        let writes: Vec<_> = changes.into_iter().map(plan::write).collect();
        let Written { results, reread } = cx.write(pass.id, &writes, &spoilable);
        for (Write { change, condition }, result) in writes.into_iter().zip(results) {
            match (result, condition) {
                (Ok(true), _) => {
                    pass.after.insert(change.knob, change.to);
                    pass.changes.push(change);
                }
                (Ok(false), Condition::MemoryAtMost(_)) => {
                    // The guard's is a `memory.high`, which never kills and is meant to slow the cgroup.
                    let is_forced = cgroup.spec.kill_to_fit || pass.guarded_for(change.knob, change.to).is_some();
                    self.knobs[pass.id].start_shrink(cgroup, change, is_forced, cx)
                }
                // The notice of the other write brings on another pass.
                (Ok(false), _) => {}
                (Err(CgroupError::Failed(problem)), _) => pass.problems.push(problem),
                (Err(gone), _) => return Err(gone),
            }
        }
        Ok(reread)
    }

    fn take_stock(&mut self, pass: &mut Pass, cgroup: &Cgroup, cx: &mut Context) {
        let (knobs, now) = (&mut self.knobs[pass.id], cx.now());
        knobs.ledger.amend(cx, |ledger| ledger.settle(&pass.wanted, &pass.target, &pass.after));
        knobs.in_force = Found::among(&pass.after);
        // An idle cgroup shows a weight that nobody wrote.
        if pass.share.and(pass.share_in_force()) == Some(Share::Idle) {
            knobs.in_force.weight = Some(0);
        }
        // What was written for an inherited quota is a microsecond short of what is lent.
        if let Some((terms, quota)) = cgroup.spec.terms.zip(pass.lent()) {
            knobs.in_force.quota = Some(terms.cores(quota));
        }
        if let Some(obstacle) = pass.obstacle.take() {
            pass.problems = vec![obstacle];
        }
        if pass.purpose.is_stopping() && cgroup.spec.inherits && pass.problems.is_empty() {
            cx.act(Action::Note(pass.id, None));
        }
        conflict::warn_of_raises(pass, cgroup, cx);
        let is_stopgap = |(knob, value): (&Knob, &Value)| {
            cgroup.spec.is_stopgap(*knob, *value) && pass.guarded_for(*knob, *value).is_none()
        };
        let is_deferred = !knobs.shrinks.under_way.is_empty() || pass.wanted.values.iter().any(is_stopgap);
        if !is_deferred {
            (knobs.shrinks.deferral, knobs.shrinks.last_stopgap) = (None, None);
        }
        pass.problems.extend(knobs.shrinks.deferral.clone());
        pass.problems.extend(knobs.truces(now).filter(|knob| !knobs.yielded.contains_key(knob)).map(explain_truce));
        pass.problems.extend(pass.postponement.take());
        knobs.contested_until(now).into_iter().for_each(|end| self.schedule.add(pass.id, end));
    }

    /// Tells whether everything is in force. If not, the cgroup is tried again.
    pub fn conclude(&mut self, cgroup: &Cgroup, problems: Vec<Problem>, cx: &mut Context) -> bool {
        let is_in_force = problems.is_empty();
        self.knobs[cgroup.id].set_problems(cgroup, problems, cx);
        if !is_in_force {
            self.schedule.retry_later(cgroup.id, cx.now());
        }
        is_in_force
    }
}

impl Pass {
    /// The writes that undo the side effects of those just made.
    fn spoiled(&mut self, reread: &Values) -> Vec<Change> {
        let spoils = SPOILING.into_iter().any(|knob| self.wrote(knob));
        let mut repairs = plan::changes(&self.target, reread);
        repairs.retain(|repair| spoils && self.after.get(&repair.knob) == Some(&repair.to));
        self.after.extend(repairs.iter().map(|repair| (repair.knob, repair.from)));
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
