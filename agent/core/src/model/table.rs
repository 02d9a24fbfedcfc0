//! What one part of the engine keeps for each cgroup.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::Id;

/// It counts changes, so that a report can pass over what has not changed.
#[derive(smart_default::SmartDefault)]
pub struct Table<T> {
    /// Each with the table's revision when it may last have changed.
    rows: FxHashMap<Id, Box<(u64, T)>>,
    revision: u64,
}

impl<T> Table<T> {
    /// Grows whenever a row comes, goes or may have changed.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn revision_of(&self, id: Id) -> u64 {
        self.rows.get(&id).map_or(0, |row| row.0)
    }

    pub fn insert(&mut self, id: Id, row: T) {
        self.revision += 1;
        self.rows.insert(id, Box::new((self.revision, row)));
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.revision += 1;
        self.rows.remove(&id).map(|row| row.1)
    }

    pub fn get(&self, id: Id) -> Option<&T> {
        self.rows.get(&id).map(|row| &row.1)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let row = self.rows.get_mut(&id)?;
        self.revision += 1;
        row.0 = self.revision;
        Some(&mut row.1)
    }

    /// For a change that no report shows yet.
    pub fn get_mut_unrevised(&mut self, id: Id) -> Option<&mut T> {
        self.rows.get_mut(&id).map(|row| &mut row.1)
    }

    /// In no particular order.
    pub fn rows(&self) -> impl Iterator<Item = &T> {
        self.rows.values().map(|row| &row.1)
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        self.get(id).expect("every part has a row for each cgroup of the inventory")
    }
}

impl<T> IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.get_mut(id).expect("every part has a row for each cgroup of the inventory")
    }
}
