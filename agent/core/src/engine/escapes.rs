//! Tasks that the CPU knobs do not bind, although they hold the right values.

use super::{Engine, cgroup::Cgroup, protocol::Question};
use crate::model::{
    Id,
    knob::{Controller, Knob},
    problem::Problem,
};

/// Past the limit by this factor, and by this many seconds, use is no mere rounding of periods.
const OVERRUN_FACTOR: f64 = 1.25;
const OVERRUN_SECONDS: f64 = 0.02;

impl Engine {
    /// Looks for the cause if a cgroup has used more than its hard limit allows.
    pub(super) fn check_overrun(&mut self, id: Id, used: f64, elapsed: f64) {
        let Some(cgroup) = self.cgroups.get_mut(id).filter(|_| !self.setup.dry_run) else { return };
        if cgroup.spec.limit.is_none_or(|limit| used <= OVERRUN_FACTOR * limit * elapsed + OVERRUN_SECONDS) {
            cgroup.realtime_task = None;
        } else if cgroup.realtime_task.is_none() {
            let question = Question::FindRealtimeTask(cgroup.path.clone());
            self.ask(question, move |engine, task: Option<String>| {
                let Some(cgroup) = engine.cgroups.get_mut(id) else { return };
                cgroup.realtime_task = task;
                if let Some(problem) = cgroup.escape(None) {
                    engine.out.warn_once(format!("{}: not enforced: {problem}", cgroup.path));
                }
            });
        }
    }

    pub(super) fn note_scheduler(&mut self, name: Option<String>) {
        if std::mem::replace(&mut self.host.other_scheduler, name) != self.host.other_scheduler {
            self.host.other_scheduler.iter().for_each(|name| self.out.warn(under_other_scheduler(name).to_string()));
            // Their statuses change.
            self.cgroups.ids().into_iter().for_each(|id| _ = self.cgroups.get_mut(id));
        }
    }
}

impl Cgroup {
    /// No write would mend it, so it is not among the problems that a pass retries.
    pub fn escape(&self, other_scheduler: Option<&str>) -> Option<Problem> {
        let sets_cpu = self.spec.settings.keys().any(|knob: &Knob| knob.controller() == Controller::Cpu);
        let realtime = |task| {
            let cause =
                format!("it passes its hard limit, because {task} has a realtime policy, which quotas do not bind");
            Problem::new(cause, "give it the normal policy (chrt -o -p 0 PID), or set RestrictRealtime=yes in its unit")
        };
        self.realtime_task.as_ref().map(realtime).or(other_scheduler.filter(|_| sets_cpu).map(under_other_scheduler))
    }
}

fn under_other_scheduler(name: &str) -> Problem {
    let cause = format!("the sched_ext scheduler {name:?} runs this host, and may ignore CPU quotas and weights");
    Problem::new(cause, "stop it to return to the kernel's own scheduler")
}
