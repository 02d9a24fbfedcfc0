//! New cgroups wait in line, so that a storm of them cannot take a CPU. Most of a storm is gone before its turn.

use std::{collections::VecDeque, time::Duration};

use rustc_hash::FxHashSet;

use crate::{
    model::{CgroupPath, Time},
    port::Chore,
};

/// A cgroup that lives this long gets its limits, whatever that costs.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(smart_default::SmartDefault)]
pub struct Newcomers {
    line: VecDeque<(CgroupPath, Time)>,
    /// Those in the line that have not been removed.
    living: FxHashSet<CgroupPath>,
    #[default(Chore::NEWCOMERS)]
    pub chore: Chore,
}

impl Newcomers {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn due(&self) -> Option<Time> {
        self.line.front().map(|(_, since)| self.chore.free_at().min(*since + LONGEST_WAIT))
    }

    pub(super) fn add(&mut self, path: CgroupPath, now: Time) {
        if self.living.insert(path.clone()) {
            self.line.push_back((path, now));
            self.chore.shed += u64::from(self.chore.free_at() > now);
        }
    }

    pub(super) fn remove(&mut self, path: &CgroupPath) {
        self.living.remove(path);
        while self.line.pop_front_if(|(path, _)| !self.living.contains(path)).is_some() {}
    }

    pub(super) fn pop(&mut self) -> Option<CgroupPath> {
        let (path, _) = self.line.pop_front()?;
        self.remove(&path);
        Some(path)
    }
}
