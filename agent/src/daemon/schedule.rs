//! When each cgroup's knobs are next to be looked at.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use crate::control::Id;

#[derive(Default)]
pub struct Schedule {
    by_time: BTreeSet<(Instant, Id)>,
    by_id: HashMap<Id, Instant>,
}

impl Schedule {
    /// An earlier appointment stands.
    pub fn add(&mut self, id: Id, at: Instant) {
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

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Id> {
        let (_, id) = *self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.remove(id);
        Some(id)
    }
}
