//! The cgroups of the inventory, by inode and by path.

use std::collections::BTreeMap;

use super::Cgroup;
use crate::model::{CgroupPath, Id, Table, UNTRACKED};

#[derive(Default, derive_more::Deref)]
pub struct Cgroups {
    #[deref]
    by_id: Table<Cgroup>,
    by_path: BTreeMap<CgroupPath, Id>,
}

impl Cgroups {
    pub fn count(&self) -> usize {
        self.by_path.len()
    }

    pub(super) fn insert(&mut self, cgroup: Cgroup) {
        self.by_path.insert(cgroup.path.clone(), cgroup.id);
        self.by_id.insert(cgroup.id, cgroup);
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Cgroup> {
        self.by_id.remove(id).inspect(|cgroup| _ = self.by_path.remove(&cgroup.path))
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut Cgroup> {
        self.by_id.get_mut(id)
    }

    pub fn id_at(&self, path: &CgroupPath) -> Option<Id> {
        self.by_path.get(path).copied()
    }

    pub fn at(&self, path: &CgroupPath) -> Option<&Cgroup> {
        self.get(self.id_at(path)?)
    }

    /// The root stands for the tasks that no rule matches.
    pub fn path_of_culprit(&self, id: Id) -> Option<CgroupPath> {
        if id == UNTRACKED { Some(CgroupPath::root()) } else { self.get(id).map(|it| it.path.clone()) }
    }

    /// Parents before their children.
    pub fn iter(&self) -> impl Iterator<Item = &Cgroup> {
        self.by_path.values().filter_map(|id| self.get(*id))
    }

    pub fn with_rules(&self) -> impl Iterator<Item = &Cgroup> {
        self.iter().filter(|cgroup| cgroup.rule.is_some())
    }

    pub fn ids(&self) -> Vec<Id> {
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
    pub fn lineage(&self, id: Id) -> impl Iterator<Item = Id> + Clone {
        std::iter::successors(self.get(id), |cgroup| self.get(cgroup.parent?)).map(|cgroup| cgroup.id)
    }
}
