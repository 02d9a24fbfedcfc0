//! Tasks that the CPU knobs do not bind, although the knobs have the right values.

use super::{Figures, Meter};
use crate::{
    inventory::{Cgroup, Cgroups},
    model::{Controller, Problem},
    port::Context,
};

/// Past the limit by this factor, and by this many seconds, use is no mere rounding of periods.
const OVERRUN_FACTOR: f64 = 1.25;
const OVERRUN_SECONDS: f64 = 0.02;

impl Figures {
    /// Looks for the cause if a cgroup has used more than its hard limit allows.
    pub(super) fn check_overrun(&mut self, cgroup: &Cgroup, used: f64, elapsed: f64, cx: &mut Context) {
        if cgroup.spec.limit.is_none_or(|limit| used <= OVERRUN_FACTOR * limit * elapsed + OVERRUN_SECONDS) {
            self.realtime_task = None;
        } else if self.realtime_task.is_none() {
            self.realtime_task = cx.find_realtime_task(&cgroup.path);
            if let Some(task) = &self.realtime_task {
                cx.warn_once(format!("{}: not enforced: {}", cgroup.path, past_the_limit(task)));
            }
        }
    }
}

impl Meter {
    pub(super) fn note_scheduler(&mut self, name: Option<String>, cgroups: &Cgroups, cx: &mut Context) {
        if std::mem::replace(&mut self.host.other_scheduler, name) != self.host.other_scheduler {
            self.host.other_scheduler.iter().for_each(|name| cx.warn(under_other_scheduler(name).to_string()));
            // Their statuses change.
            cgroups.rows().for_each(|cgroup| _ = self.figures.get_mut(cgroup.id));
        }
    }

    /// No write would mend it, so it is not among the problems that a pass retries.
    pub fn escape(&self, cgroup: &Cgroup) -> Option<Problem> {
        let sets_cpu = cgroup.spec.settings.keys().any(|knob| knob.controller() == Controller::Cpu);
        let other_scheduler = self.host.other_scheduler.as_deref().filter(|_| sets_cpu);
        let realtime_task = self.figures[cgroup.id].realtime_task.as_deref();
        realtime_task.map(past_the_limit).or(other_scheduler.map(under_other_scheduler))
    }
}

fn past_the_limit(task: &str) -> Problem {
    let cause = format!("it passes its hard limit, because {task} has a realtime policy, which quotas do not bind");
    Problem::new(cause, "give it the normal policy (chrt -o -p 0 PID), or set RestrictRealtime=yes in its unit")
}

fn under_other_scheduler(name: &str) -> Problem {
    let cause = format!("the sched_ext scheduler {name:?} runs this host, and may ignore CPU quotas and weights");
    Problem::new(cause, "stop it to return to the kernel's own scheduler")
}
