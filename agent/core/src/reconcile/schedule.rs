//! When each cgroup's knobs are next to be looked at.

use std::{collections::BTreeSet, time::Duration};

use rustc_hash::FxHashMap;

use crate::model::{Id, Time};

pub const RETRY: Duration = Duration::from_secs(1);
/// What a retry is put off by for each cgroup that waits, so that a fault which they all share does not take a CPU.
const RETRY_SPACING: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Schedule {
    by_time: BTreeSet<(Time, Id)>,
    by_id: FxHashMap<Id, Time>,
}

impl Schedule {
    /// An earlier appointment stands.
    pub fn add(&mut self, id: Id, at: Time) {
        if self.by_id.get(&id).is_none_or(|earlier| at < *earlier) {
            self.remove(id);
            self.by_id.insert(id, at);
            self.by_time.insert((at, id));
        }
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(at) = self.by_id.remove(&id) {
            self.by_time.remove(&(at, id));
        }
    }

    pub(super) fn retry_later(&mut self, id: Id, now: Time) {
        self.add(id, now + RETRY.max(RETRY_SPACING * self.by_id.len() as u32));
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Id> {
        let (_, id) = *self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.remove(id);
        Some(id)
    }
}
