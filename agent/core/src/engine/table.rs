//! The cgroups that the engine holds, by inode and by path.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{cgroup::Cgroup, meter::Meter};
use crate::model::{Id, path::CgroupPath};

#[derive(Default)]
pub struct Cgroups {
    by_id: FxHashMap<Id, Box<Cgroup>>,
    by_path: BTreeMap<CgroupPath, Id>,
    revision: u64,
}

impl Cgroups {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Grows whenever a cgroup comes, goes or may have changed.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn insert(&mut self, cgroup: Cgroup) {
        self.revision += 1;
        self.by_path.insert(cgroup.path.clone(), cgroup.id);
        self.by_id.insert(cgroup.id, Box::new(cgroup));
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Cgroup> {
        let cgroup = self.by_id.remove(&id)?;
        self.revision += 1;
        self.by_path.remove(&cgroup.path);
        Some(*cgroup)
    }

    pub fn get(&self, id: Id) -> Option<&Cgroup> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut Cgroup> {
        let cgroup = self.by_id.get_mut(&id)?;
        self.revision += 1;
        cgroup.revision = self.revision;
        Some(cgroup)
    }

    /// What a sample adds to a meter is no news until the next tick, so the revision stays.
    pub(super) fn meter(&mut self, id: Id) -> Option<&mut Meter> {
        self.by_id.get_mut(&id).map(|cgroup| &mut cgroup.meter)
    }

    pub fn at(&self, path: &CgroupPath) -> Option<&Cgroup> {
        self.get(*self.by_path.get(path)?)
    }

    /// Parents before their children.
    pub fn iter(&self) -> impl Iterator<Item = &Cgroup> {
        self.by_path.values().filter_map(|id| self.get(*id))
    }

    pub(super) fn unordered(&self) -> impl Iterator<Item = &Cgroup> {
        self.by_id.values().map(Box::as_ref)
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.by_path.values().copied().collect()
    }

    /// Parents before their children.
    pub(super) fn below<'a>(&'a self, path: &'a CgroupPath) -> impl Iterator<Item = (&'a CgroupPath, Id)> {
        let prefix = path.prefix();
        let after = self
            .by_path
            .range(path.clone()..)
            .take_while(move |(below, _)| below.as_str() < prefix.as_str() || below.as_str().starts_with(&prefix));
        after.filter(|(below, _)| below.is_below(path)).map(|(below, id)| (below, *id))
    }

    pub(super) fn children_of<'a>(&'a self, path: &'a CgroupPath) -> impl Iterator<Item = Id> + 'a {
        let length = path.prefix().len();
        self.below(path).filter(move |(below, _)| !below.as_str()[length..].contains('/')).map(|(_, id)| id)
    }

    /// A cgroup, and then each one above it that has a rule.
    pub(super) fn lineage(&self, id: Id) -> Vec<Id> {
        std::iter::successors(self.get(id), |cgroup| self.get(cgroup.parent?)).map(|cgroup| cgroup.id).collect()
    }
}
