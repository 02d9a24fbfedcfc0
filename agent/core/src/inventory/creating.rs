//! Makes the cgroups whose rules ask for it.

use std::{collections::BTreeMap, sync::Arc};

use super::{Change, Inventory};
use crate::{
    model::{CgroupPath, Entry, Kind, Problem},
    port::{Action, Context, Created},
    spec::Spec,
};

#[derive(Default)]
pub struct Creations {
    pub is_due: bool,
    pub failed: BTreeMap<CgroupPath, Problem>,
    /// In a preview, those that would be created, their parents among them.
    pub planned: BTreeMap<CgroupPath, Arc<Spec>>,
}

impl Inventory {
    pub(super) fn create_all(&mut self, cx: &mut Context) {
        self.creations.is_due = false;
        self.creations.planned.clear();
        if !self.overrides.pauses_everything() {
            let paths: Vec<_> = self.policy.paths_to_create().cloned().collect();
            self.creations.failed.retain(|path, _| paths.contains(path));
            paths.iter().for_each(|path| self.create(path.clone(), cx));
            // One that goes before it is taken up leaves no other trace.
            self.creations.is_due |= paths.iter().any(|path| self.cgroups.at(path).is_none());
        }
    }

    /// The journal remembers what cgflex made, since it sets the weight and memory protection of no other parents.
    pub(super) fn create(&mut self, path: CgroupPath, cx: &mut Context) {
        let Created { made, failure } = match cx.identify(&path) {
            Ok(_) => Created::default(),
            Err(_) if cx.setup.is_preview => return self.plan_creation(path, cx),
            Err(_) => cx.create(&path),
        };
        let made = Vec::from_iter(made.into_iter().map(|(path, id)| Entry { created: true, ..Entry::new(id, path) }));
        for entry in &made {
            cx.act(Action::Save(entry.clone()));
            cx.info(format!("{}: created", entry.cgroup));
        }
        let known = self.creations.failed.remove(&path);
        if let Some(problem) = failure {
            if known.as_ref() != Some(&problem) {
                cx.warn(format!("{path}: {problem}"));
            }
            self.creations.failed.insert(path, problem);
            self.creations.is_due = true;
        }
        for entry in made {
            self.take_up(entry.cgroup.clone(), cx);
            if let Some(cgroup) = self.cgroups.get_mut(entry.inode) {
                cgroup.is_created = true;
                self.changes.push_back(Change::Journalled(entry.into()));
            } else if !self.missed().contains_key(&entry.cgroup) {
                cx.act(Action::Forget(entry.inode));
            }
        }
    }

    fn plan_creation(&mut self, path: CgroupPath, cx: &mut Context) {
        let spec = self.policy.rule_for(&path).map(|rule| self.policy.spec(rule, &path, Default::default()));
        let mut spec = spec.unwrap_or_default();
        if let Some(cores) = self.overrides.of(&path).and_then(Kind::cores) {
            spec = Arc::new(spec.held_at(cores, None));
        }
        path.parent().into_iter().for_each(|parent| self.create(parent, cx));
        self.creations.planned.insert(path, spec);
        self.totals.are_stale = true;
    }
}
