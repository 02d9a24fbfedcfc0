//! New cgroups wait in line, so that a storm of them cannot take a CPU. Most of a storm is gone before its turn.
//!
//! The branches of the tree take turns at every level, so a storm delays only the cgroups beside it.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use rustc_hash::FxHashMap;

use crate::{
    model::{CgroupPath, Time},
    port::Chore,
};

/// A cgroup that lives this long gets its limits, whatever that costs.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// However much a storm has cost, the line moves on this often.
const LONGEST_HALT: Duration = Duration::from_millis(250);

#[derive(smart_default::SmartDefault)]
pub struct Newcomers {
    /// In the order of their coming, with some that have left the line.
    by_age: VecDeque<(CgroupPath, Time)>,
    waiting: FxHashMap<CgroupPath, Time>,
    tree: Branch,
    last_turn: Time,
    #[default(Chore::NEWCOMERS)]
    pub chore: Chore,
}

/// The waiting cgroups at and below one path.
#[derive(Default)]
struct Branch {
    own: Option<CgroupPath>,
    children: BTreeMap<Box<str>, Branch>,
    /// The child that had the last turn.
    served: Box<str>,
}

fn names(path: &CgroupPath) -> impl Iterator<Item = &str> {
    path.as_str().split('/').filter(|name| !name.is_empty())
}

impl Branch {
    fn remove<'a>(&mut self, mut names: impl Iterator<Item = &'a str>) {
        let Some(name) = names.next() else { return self.own = None };
        let Some(child) = self.children.get_mut(name) else { return };
        child.remove(names);
        if child.own.is_none() && child.children.is_empty() {
            self.children.remove(name);
        }
    }

    /// Parents come before their children.
    fn take_turn(&mut self) -> Option<CgroupPath> {
        if self.own.is_some() {
            return self.own.clone();
        }
        let later = self.children.range::<str, _>((Excluded(&*self.served), Unbounded)).next();
        self.served = later.or(self.children.first_key_value())?.0.clone();
        self.children.get_mut(&self.served)?.take_turn()
    }
}

impl Newcomers {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn due(&self) -> Option<Time> {
        let turn = self.chore.free_at().min(self.last_turn + LONGEST_HALT);
        self.by_age.front().map(|(_, since)| turn.min(*since + LONGEST_WAIT))
    }

    pub(super) fn has(&self, path: &CgroupPath) -> bool {
        self.waiting.contains_key(path)
    }

    pub(super) fn add(&mut self, path: CgroupPath, now: Time) {
        if !self.has(&path) {
            let branch =
                names(&path).fold(&mut self.tree, |branch, name| branch.children.entry(name.into()).or_default());
            branch.own = Some(path.clone());
            self.waiting.insert(path.clone(), now);
            self.by_age.push_back((path, now));
            self.chore.shed += u64::from(self.chore.free_at() > now);
        }
    }

    /// Tells whether it was waiting.
    pub(super) fn remove(&mut self, path: &CgroupPath) -> bool {
        if self.waiting.remove(path).is_none() {
            return false;
        }
        self.tree.remove(names(path));
        let has_left = |(path, since): &mut (CgroupPath, Time)| self.waiting.get(path) != Some(since);
        while self.by_age.pop_front_if(has_left).is_some() {}
        true
    }

    pub(super) fn pop(&mut self, now: Time) -> Option<CgroupPath> {
        let path = self.tree.take_turn()?;
        self.last_turn = now;
        self.remove(&path).then_some(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_in_another_branch_goes_ahead_of_a_storm_at_any_level() {
        let mut line = Newcomers::default();
        let storm = (0..100).map(|index| format!("users/a/{index}"));
        for path in storm.chain(["users/b/job".into(), "work/job".into()]) {
            line.add(CgroupPath::new(&path), Time::ZERO);
        }
        line.remove(&CgroupPath::new("users/a/0"));
        let order = Vec::from_iter(std::iter::from_fn(|| line.pop(Time::ZERO)).map(|path| path.to_string()));
        assert_eq!(order[..3], ["/users/a/1", "/work/job", "/users/b/job"]);
        assert!(order.len() == 101 && line.due().is_none() && line.tree.children.is_empty());
    }
}
