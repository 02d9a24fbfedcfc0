//! The cgroups and systemd's units. They outlive any agent, and remember what others wrote to them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Bound, CgroupError, CgroupPath, CgroupResult, Id, Knob, Problem, Unit, Value, Values},
    port::{Notice, UnitChange},
};

pub struct Node {
    pub id: Id,
    pub values: Values,
    /// Every value that was not cgflex's doing.
    pub foreign: Vec<(Knob, Value)>,
    pub note: Option<String>,
    /// Bytes that cannot be reclaimed.
    pub memory: u64,
    pub is_busy: bool,
}

#[derive(Default)]
pub struct Kernel {
    pub nodes: BTreeMap<CgroupPath, Node>,
    /// Runtime properties.
    pub units: BTreeMap<Unit, Values>,
    /// Every property that was not cgflex's doing.
    pub foreign_properties: Vec<(Knob, Value)>,
    pub watched: BTreeSet<Id>,
    pub notices: Vec<Notice>,
    pub oom_kills: Vec<CgroupPath>,
    last_id: Id,
}

impl Kernel {
    pub fn id_at(&self, path: &CgroupPath) -> CgroupResult<Id> {
        self.nodes.get(path).map(|node| node.id).ok_or(CgroupError::Gone)
    }

    pub fn path_of(&self, id: Id) -> CgroupResult<CgroupPath> {
        self.nodes.iter().find(|(_, node)| node.id == id).map(|(path, _)| path.clone()).ok_or(CgroupError::Gone)
    }

    pub fn children(&self, parent: &CgroupPath) -> Vec<(CgroupPath, Id)> {
        let children = self.nodes.iter().filter(|(path, _)| path.parent().as_ref() == Some(parent));
        children.map(|(path, node)| (path.clone(), node.id)).collect()
    }

    fn notify(&mut self, directory: Option<CgroupPath>, notice: Notice) {
        if directory.and_then(|path| self.id_at(&path).ok()).is_some_and(|id| self.watched.contains(&id)) {
            self.notices.push(notice);
        }
    }

    /// Makes what is missing of a cgroup and its parents.
    pub fn make(&mut self, path: &CgroupPath) -> Vec<(CgroupPath, Id)> {
        let missing: Vec<_> = path.lineage().into_iter().filter(|path| !self.nodes.contains_key(path)).collect();
        missing.into_iter().map(|path| (path.clone(), self.make_one(path))).collect()
    }

    pub fn make_one(&mut self, path: CgroupPath) -> Id {
        self.last_id += 1;
        let mut foreign: Vec<_> = Knob::plain().map(|knob| (knob, knob.unset())).collect();
        let properties = Unit::of(&path).and_then(|unit| self.units.get(&unit).cloned()).unwrap_or_default();
        let values = foreign.iter().copied().chain(properties).collect();
        foreign.extend(self.foreign_properties.iter().filter(|_| Unit::of(&path).is_some()));
        self.notify(path.parent(), Notice::Created(path.clone()));
        self.nodes.insert(path, Node { id: self.last_id, values, foreign, note: None, memory: 0, is_busy: false });
        self.last_id
    }

    pub fn remove(&mut self, top: &CgroupPath) {
        let doomed: Vec<_> =
            self.nodes.keys().rev().filter(|path| *path == top || path.is_below(top)).cloned().collect();
        for path in doomed {
            self.nodes.remove(&path);
            self.notify(path.parent(), Notice::Removed(path));
        }
    }

    pub fn write(&mut self, path: &CgroupPath, knob: Knob, value: Value) -> CgroupResult<()> {
        let node = self.nodes.get_mut(path).ok_or(CgroupError::Gone)?;
        let mut after = node.values.clone();
        after.insert(knob, value);
        if after[&Knob::CpuBurst].bound() > after[&Knob::CpuMax].bound() {
            return Err(CgroupError::Failed(Problem::new("the burst is above the quota", "lower it first")));
        }
        node.values = after;
        if knob == Knob::MemoryMax && Bound::At(node.memory) > value.bound() {
            node.memory = 0;
            self.oom_kills.push(path.clone());
        }
        self.notify(Some(path.clone()), Notice::KnobWritten(path.clone()));
        Ok(())
    }

    /// A unit's knobs are written by way of systemd.
    pub fn write_as_other(&mut self, path: &CgroupPath, knob: Knob, value: Value) {
        if self.write(path, knob, value).is_ok() {
            self.nodes.get_mut(path).unwrap().foreign.push((knob, value));
            if let Some(unit) = Unit::of(path) {
                self.units.entry(unit).or_default().insert(knob, value);
                self.foreign_properties.push((knob, value));
            }
        }
    }

    /// systemd writes what it is told at once.
    pub fn tell(&mut self, change: &UnitChange) {
        let properties = self.units.entry(change.unit.clone()).or_default();
        properties.extend(&change.values);
        properties.retain(|knob, _| !change.erased.contains(knob));
        if let Some(path) = self.nodes.keys().find(|path| Unit::of(path).as_ref() == Some(&change.unit)).cloned() {
            change.values.iter().for_each(|(knob, value)| _ = self.write(&path, *knob, *value));
        }
    }

    pub fn reload_systemd(&mut self) {
        for (unit, values) in self.units.clone() {
            self.tell(&UnitChange { values, ..UnitChange::of(unit) });
        }
    }
}
