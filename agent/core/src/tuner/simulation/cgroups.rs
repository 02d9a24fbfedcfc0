//! What the inventory and the reconciler would tell the tuner about a scene's cgroups.

use std::collections::BTreeMap;

use super::Scene;
use crate::{
    model::{CgroupPath, ENOUGH, Id, Lever, MOST_WEIGHT},
    spec::{
        Spec,
        shares::{self, Found, Outlook},
    },
    tuner::Entitlement,
};

pub struct Cgroup {
    /// Its index plus 1, which is its slot in the model's probe too.
    pub id: Id,
    pub path: CgroupPath,
    pub parent: Option<usize>,
    pub weight: u64,
    /// What it has with no agent, in cores.
    pub hard_limit: Option<f64>,
    pub spec: Spec,
    pub outlook: Outlook,
    pub is_tracked: bool,
}

/// The parents, and then the workloads.
pub struct Cgroups {
    pub all: Vec<Cgroup>,
    protects: bool,
    manage_parents: bool,
}

impl Cgroups {
    pub fn of(scene: &Scene) -> Self {
        let parents = scene.parents.iter().map(|it| (it.parent, it.weight, it.quota, Spec::default(), false));
        let workloads = scene.workloads.iter().map(|it| (it.parent, it.weight, it.limit, it.spec(1.0), it.has_rule));
        let mut all = Vec::<Cgroup>::new();
        for (parent, weight, hard_limit, spec, is_tracked) in parents.chain(workloads) {
            assert!(is_tracked || (spec.request.or(spec.limit).is_none() && !spec.is_protected), "keys need a rule");
            let (id, above) = (all.len() as Id + 1, parent.map_or(CgroupPath::root(), |it| all[it].path.clone()));
            let (path, outlook) = (above.child(id.to_string().as_ref()), Outlook::default());
            all.push(Cgroup { id, path, parent, weight, hard_limit, spec, outlook, is_tracked });
        }
        let protects = scene.workloads.iter().any(|workload| workload.protect);
        let mut cgroups = Self { all, protects, manage_parents: scene.manage_parents };
        cgroups.track_parents_and_neighbours();
        cgroups.work_out_outlooks(scene.cpus);
        cgroups
    }

    /// A parent at the top stands for a slice, whose children are neighbours too.
    fn track_parents_and_neighbours(&mut self) {
        let above = |needs_parents: &dyn Fn(&Spec) -> bool| -> Vec<usize> {
            let needy = (0..self.all.len()).filter(|index| needs_parents(&self.all[*index].spec));
            needy.flat_map(|index| self.lineage(index).skip(1)).collect()
        };
        let (protecting, managed) =
            (above(&|it| it.is_protected), above(&|it| self.manage_parents && it.terms.is_some()));
        for index in 0..self.all.len() {
            let is_near =
                self.all[index].parent.is_none_or(|it| self.all[it].parent.is_none() || protecting.contains(&it));
            self.all[index].is_tracked |= (self.protects && is_near) || managed.contains(&index);
        }
    }

    fn work_out_outlooks(&mut self, cpus: f64) {
        let found = |it: &Cgroup| (it.path.clone(), Found { weight: Some(it.weight), quota: it.hard_limit });
        let found: BTreeMap<_, _> = self.all.iter().map(found).collect();
        let specs = self.all.iter().filter(|it| it.is_tracked).map(|it| (&it.path, &it.spec)).collect();
        let mut outlooks = shares::outlooks(cpus, &specs, |path| found.get(path).copied().unwrap_or_default());
        self.all.iter_mut().for_each(|cgroup| cgroup.outlook = outlooks.remove(&cgroup.path).unwrap_or_default());
    }

    fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.all[*index].parent)
    }

    /// The tracked cgroups at and above one, from the nearest. Its tasks count for the first.
    pub fn tracked_from(&self, index: usize) -> impl Iterator<Item = &Cgroup> {
        self.lineage(index).map(|index| &self.all[index]).filter(|cgroup| cgroup.is_tracked)
    }

    /// As in `tuner::entitlement`.
    pub fn entitlement(&self, index: usize) -> Entitlement {
        let Cgroup { path, spec, outlook, .. } = &self.all[index];
        let yields_to_protected = self.protects && !spec.is_protected;
        Entitlement {
            path: path.clone(),
            parent: self.tracked_from(index).nth(1).map(|parent| parent.id),
            request: spec.request,
            claims_request: spec.request.is_some(),
            limit: spec.limit,
            priority: if spec.request.is_some() { spec.priority } else { 0 },
            protected: spec.is_protected,
            may_be_demoted: !spec.keeps_weight && (spec.terms.is_some() || yields_to_protected),
            yields_to_protected,
            is_outweighed: outlook.assured.zip(spec.request).is_some_and(|(sure, owed)| sure < ENOUGH * owed),
            shares_quota: !outlook.shared_quotas.is_empty(),
            ..Entitlement::default()
        }
    }

    /// As in `reconcile::lever`.
    pub fn lever(&self, index: usize) -> Lever {
        let Cgroup { weight, ref spec, .. } = self.all[index];
        let is_only_for_protection = !(spec.terms.is_some() || self.manage_parents);
        if is_only_for_protection && !self.protects {
            return Lever::fixed(weight);
        }
        let least = if spec.keeps_weight { weight } else { 1 };
        Lever { weight, least, most: MOST_WEIGHT, may_idle: least == 1, is_only_for_protection }
    }
}
