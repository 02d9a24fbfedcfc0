//! Lowering a memory limit towards what is in use can block for as long as the kernel reclaims, so it is a job.

use super::{
    Engine, RETRY, Time,
    cgroup::Cgroup,
    order::Purpose,
    protocol::{Effect, Generation, Job, Outcome, Work},
};
use crate::model::{Id, knob::Change, problem::Problem, quantity::show_bytes, value::Value};

const MOST_DOUBLINGS: u32 = 8;

impl Engine {
    /// The change is journalled already.
    pub(super) fn start_shrink(&mut self, id: Id, change: Change) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.holdups.shrinking.push(change.knob);
        let work = Work::Shrink {
            change,
            may_kill: cgroup.spec.kill_to_fit,
            may_reclaim: self.now >= cgroup.holdups.reclaim_after,
        };
        self.out.push(Effect::Start(Job { id, generation: cgroup.generation, work }));
    }

    pub(super) fn finish_shrink(&mut self, id: Id, generation: Generation, change: Change, outcome: Outcome) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.holdups.shrinking.retain(|knob| *knob != change.knob);
        let problem = match outcome {
            Outcome::Done => {
                self.schedule.add(id, self.now);
                return self.decide(id, change, Purpose::Routine, false);
            }
            Outcome::Dropped => return self.schedule.add(id, self.now),
            _ if generation != cgroup.generation => return self.schedule.add(id, self.now),
            Outcome::WouldKill { bytes_in_use, has_reclaimed } => {
                if has_reclaimed {
                    cgroup.note_vain_reclaim(self.now);
                }
                let limit = cgroup.spec.ceiling(change.knob);
                let step = stopgap(change.from, bytes_in_use, self.policy.config.machine.page_size);
                if let Some(step) = step.filter(|step| limit.is_some_and(|limit| limit.is_below(*step))) {
                    cgroup.holdups.stopgaps.insert(change.knob, step);
                    self.schedule.add(id, self.now);
                }
                deferral(Change { to: limit.unwrap_or(change.to), ..change }, cgroup.rule.is_some())
            }
            Outcome::Failed(problem) => problem,
        };
        if cgroup.holdups.deferral.is_none() {
            let problems = cgroup.problems().iter().cloned().chain([problem.clone()]).collect();
            cgroup.set_problems(problems, &mut self.out);
            cgroup.holdups.deferral = Some(problem);
        }
        self.retry_later(id);
    }
}

impl Cgroup {
    fn note_vain_reclaim(&mut self, now: Time) {
        self.holdups.reclaim_after = now + RETRY * (1 << self.holdups.vain_reclaims.min(MOST_DOUBLINGS));
        self.holdups.vain_reclaims += 1;
    }
}

/// Keeps a leak from growing while the limit that it should have must wait. `None` if it gains under a twentieth.
fn stopgap(in_force: Value, bytes_in_use: u64, page_size: u64) -> Option<Value> {
    let step = (bytes_in_use + bytes_in_use / 4).next_multiple_of(page_size);
    Value::bytes(step + step / 20).is_below(in_force).then_some(Value::bytes(step))
}

fn deferral(Change { knob, to, .. }: Change, has_rule: bool) -> Problem {
    let limit = show_bytes(to.bound().amount().unwrap_or(u64::MAX));
    Problem::new(
        format!("lowering {knob} to {limit} is deferred, because more than that is in use and cannot be reclaimed"),
        match has_rule {
            true => "it takes effect once memory is freed; memory.kill_to_fit = true applies it at any cost",
            false => "free some memory there",
        },
    )
}
