//! Keeps the agent's own CPU use in bounds. Work that can wait has a share of a CPU, and is put off past that.
//! Recalls and repairs have no share, since they never wait.

use std::time::Duration;

use super::{Engine, Task, Time, protocol::Question};
use crate::model::allowance::Allowance;

#[derive(Clone, Copy)]
pub enum Chore {
    /// Of the kernel's counters.
    Readings,
    Totals,
    /// Taking up cgroups that have just been made.
    Newcomers,
}

pub struct Budget {
    /// In the order of [`Chore`].
    allowances: [Allowance; 3],
    shed: [u64; 3],
    /// The thread's CPU time when it was last read.
    used: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        let allowances = [(0.03, 200), (0.02, 500), (0.04, 1000)]
            .map(|(cores, burst_millis)| Allowance::new(cores, Duration::from_millis(burst_millis)));
        Self { allowances, shed: [0; 3], used: Duration::ZERO }
    }
}

impl Budget {
    pub(super) fn free_at(&self, chore: Chore) -> Time {
        self.allowances[chore as usize].free_at()
    }

    pub(super) fn note_shed(&mut self, chore: Chore, count: usize) {
        self.shed[chore as usize] += count as u64;
    }

    /// How often each kind of work was put off, by its label.
    pub fn shed(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["readings", "totals", "new_cgroups"].into_iter().zip(self.shed)
    }
}

impl Engine {
    /// Charges a chore with `task`, and with all that this puts ahead on the agenda.
    pub(super) fn do_as(&mut self, chore: Chore, task: Task) {
        self.do_next([Task::Charge(None), task, Task::Charge(Some(chore))]);
    }

    pub(super) fn charge(&mut self, chore: Option<Chore>) {
        self.ask(Question::ReadCpuTime, move |engine, used: Duration| {
            let before = std::mem::replace(&mut engine.budget.used, used);
            if let Some(chore) = chore {
                engine.budget.allowances[chore as usize].charge(engine.now, used.saturating_sub(before));
            }
        });
    }
}
