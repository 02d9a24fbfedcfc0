//! Lowering a memory limit towards what is in use can block for as long as the kernel reclaims, so it is a job.

use super::{
    Engine, RETRY,
    order::Purpose,
    protocol::{Effect, Generation, Job, Outcome, Work},
};
use crate::model::{Id, knob::Change, problem::Problem, quantity::show_bytes};

impl Engine {
    /// The change is journalled already.
    pub(super) fn start_shrink(&mut self, id: Id, change: Change) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.holdups.shrinking.push(change.knob);
        let work = Work::Shrink { change, may_kill: cgroup.spec.kill_to_fit };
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
            Outcome::WouldKill => deferral(change, cgroup.rule.is_some()),
            Outcome::Failed(problem) => problem,
        };
        if cgroup.holdups.deferral.is_none() {
            let problems = cgroup.problems().iter().cloned().chain([problem.clone()]).collect();
            cgroup.set_problems(problems, &mut self.out);
            cgroup.holdups.deferral = Some(problem);
        }
        self.schedule.add(id, self.now + RETRY);
    }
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
