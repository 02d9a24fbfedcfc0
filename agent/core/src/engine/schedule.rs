//! When each cgroup's knobs are next to be looked at.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Time;
use crate::model::Id;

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

    pub fn remove(&mut self, id: Id) {
        if let Some(at) = self.by_id.remove(&id) {
            self.by_time.remove(&(at, id));
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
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
