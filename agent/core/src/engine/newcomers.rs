//! New cgroups wait in line, so that a storm of them cannot take a CPU. Most of a storm is gone before its turn.

use std::{collections::VecDeque, time::Duration};

use rustc_hash::FxHashSet;

use super::{Arrival, Engine, SLICE, Task, Time, budget::Chore};
use crate::model::path::CgroupPath;

/// A cgroup that lives this long gets its limits, whatever that costs.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Newcomers {
    line: VecDeque<(CgroupPath, Time)>,
    /// Those in the line that have not been removed.
    living: FxHashSet<CgroupPath>,
}

impl Newcomers {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn remove(&mut self, path: &CgroupPath) {
        self.living.remove(path);
        self.drop_the_dead();
    }

    fn pop(&mut self) -> Option<CgroupPath> {
        let (path, _) = self.line.pop_front()?;
        self.remove(&path);
        Some(path)
    }

    fn drop_the_dead(&mut self) {
        while self.line.pop_front_if(|(path, _)| !self.living.contains(path)).is_some() {}
    }
}

impl Engine {
    pub(super) fn add_newcomer(&mut self, path: CgroupPath) {
        let matters = self.policy.may_match(&path) || self.has_leaders(&path) || self.policy.may_match_below(&path);
        if matters && self.newcomers.living.insert(path.clone()) {
            self.newcomers.line.push_back((path, self.now));
            self.budget.note_shed(Chore::Newcomers, usize::from(self.budget.free_at(Chore::Newcomers) > self.now));
        }
    }

    pub(super) fn newcomers_due(&self) -> Option<Time> {
        self.newcomers.line.front().map(|(_, since)| self.budget.free_at(Chore::Newcomers).min(*since + LONGEST_WAIT))
    }

    pub(super) fn welcome_some(&mut self) {
        if self.newcomers_due().is_some_and(|due| due <= self.now) {
            self.do_as(Chore::Newcomers, Task::Welcome(self.now + SLICE));
        }
    }

    pub(super) fn welcome(&mut self, until: Time) {
        if let Some(path) = (self.now <= until).then(|| self.newcomers.pop()).flatten() {
            self.do_next([Task::Scan(path, Arrival::Born), Task::PassDue(Some(until)), Task::Welcome(until)]);
        }
    }
}
