//! Lowering a memory limit towards what is in use can block for as long as the kernel reclaims, so it is a job.

use super::{Knobs, Pass, Purpose, Reconciler, schedule::RETRY};
use crate::{
    guard::Guard,
    inventory::{Cgroup, Inventory},
    model::{Change, Knob, Problem, Time, Value, Values, show_bytes},
    port::{Action, Context, Job, Outcome, Work},
    tuner::Tuner,
};

const MOST_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub struct Shrinks {
    /// The knobs that a job is lowering, and why the last such job failed.
    pub under_way: Vec<Knob>,
    pub deferral: Option<Problem>,
    /// The `memory.high` that the next pass is to write, while a limit is deferred.
    pub next_stopgap: Option<Value>,
    /// The lowest so far, so that it never rises with a leak.
    pub last_stopgap: Option<Value>,
    /// Reclaiming in vain costs the workload its cache, so each try waits twice as long as the last.
    vain_reclaims: u32,
    reclaim_after: Time,
}

impl Shrinks {
    pub fn start_afresh(&mut self) {
        *self = Self { under_way: std::mem::take(&mut self.under_way), ..Self::default() };
    }
}

impl Knobs {
    /// The `memory.high` that keeps a leak from growing while a limit must wait. Unlike `memory.max`, it never kills.
    pub(super) fn stopgap(&self, cgroup: &Cgroup, found: &Values) -> Option<Value> {
        let (spec, in_force) = (&cgroup.spec, *found.get(&Knob::MemoryHigh)?);
        let waits =
            |knob| spec.ceiling(knob).zip(found.get(&knob)).is_some_and(|(limit, found)| limit.is_below(*found));
        let is_useful = |high: &Value| match spec.ceiling(Knob::MemoryHigh) {
            Some(ruled) if !high.is_below(ruled) => waits(Knob::MemoryHigh) && ruled.is_below(*high),
            _ => waits(Knob::MemoryMax) && spec.is_stopgap(Knob::MemoryHigh, *high),
        };
        let lower = self.shrinks.next_stopgap.filter(|next| is_worth_lowering(in_force, *next));
        let standing = Some(in_force).filter(|_| self.ledger.is_ours(Knob::MemoryHigh, found));
        // A `memory.high` of the rule's own is tried at every pass, and no other knob could stand in for it meanwhile.
        lower.or(standing.filter(|_| !waits(Knob::MemoryHigh))).filter(is_useful)
    }

    /// The change is journalled already.
    pub(super) fn start_shrink(&mut self, cgroup: &Cgroup, change: Change, may_kill: bool, cx: &mut Context) {
        self.shrinks.under_way.push(change.knob);
        let may_reclaim = cx.now() >= self.shrinks.reclaim_after;
        let work = Work::Shrink { change, may_kill, may_reclaim };
        cx.act(Action::Start(Job { id: cgroup.id, generation: self.generation, work }));
    }
}

impl Reconciler {
    pub fn finish_shrink(
        &mut self,
        job: &Job,
        outcome: Outcome,
        inventory: &Inventory,
        (tuner, guard): (&Tuner, &Guard),
        cx: &mut Context,
    ) {
        let (&Job { id, generation, .. }, now) = (job, cx.now());
        let (Work::Shrink { change, .. }, Some(cgroup)) = (&job.work, inventory.cgroups().get(id)) else { return };
        let knobs = &mut self.knobs[id];
        knobs.shrinks.under_way.retain(|knob| *knob != change.knob);
        let problem = match outcome {
            Outcome::Done => {
                self.schedule.add(id, now);
                let mut pass = Pass {
                    changes: vec![*change],
                    guarded: guard.settings_of(id).collect(),
                    ..Pass::new(id, Purpose::Routine)
                };
                pass.wanted.resting.clone_from(&knobs.ledger.entry.resting);
                return self.explain_writes(&pass, inventory, tuner, cx);
            }
            Outcome::Dropped => return self.schedule.add(id, now),
            _ if generation != knobs.generation => return self.schedule.add(id, now),
            Outcome::WouldKill { bytes_in_use, has_reclaimed } => {
                if has_reclaimed {
                    knobs.shrinks.reclaim_after = now + RETRY * (1 << knobs.shrinks.vain_reclaims.min(MOST_DOUBLINGS));
                    knobs.shrinks.vain_reclaims += 1;
                }
                let limit = cgroup.spec.ceiling(change.knob);
                let page_size = inventory.policy().config.machine.page_size;
                let step = Value::bytes((bytes_in_use + bytes_in_use / 4).next_multiple_of(page_size));
                // The cgroup may have outgrown the last stopgap before that was in force.
                let is_news = |last| change.to == last || is_worth_lowering(last, step);
                if limit.or(knobs.shrinks.last_stopgap).is_some() && knobs.shrinks.last_stopgap.is_none_or(is_news) {
                    knobs.shrinks.last_stopgap = Some(step);
                    self.schedule.add(id, now);
                }
                knobs.shrinks.next_stopgap = knobs.shrinks.last_stopgap;
                deferral(Change { to: limit.unwrap_or(change.to), ..*change }, cgroup.rule.is_some())
            }
            Outcome::Failed(problem) => problem,
        };
        if knobs.shrinks.deferral.is_none() {
            let problems = knobs.problems().iter().cloned().chain([problem.clone()]).collect();
            knobs.set_problems(cgroup, problems, cx);
            knobs.shrinks.deferral = Some(problem);
        }
        self.schedule.retry_later(id, now);
    }
}

/// A step that gains under a twentieth is not.
fn is_worth_lowering(in_force: Value, step: Value) -> bool {
    Value::Plain(step.bound().map(|bytes| bytes + bytes / 20)).is_below(in_force)
}

fn deferral(Change { knob, to, .. }: Change, has_rule: bool) -> Problem {
    let limit = show_bytes(to.bound().amount().unwrap_or(u64::MAX));
    Problem::new(
        format!("lowering {knob} to {limit} is deferred, because more than that is in use and cannot be reclaimed"),
        match has_rule {
            true => {
                "it takes effect once memory is freed, and memory.high slows the cgroup if it grows by a quarter \
                 meanwhile; raise the limit, or set memory.kill_to_fit = true to apply it at any cost"
            }
            false => "free some memory there",
        },
    )
}
