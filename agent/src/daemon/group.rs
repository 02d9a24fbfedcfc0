//! What the agent keeps for each cgroup.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{fight::Fight, meter::Meter, units::UnitState};
use crate::{
    advice::Profile,
    control::{Controller, Id, Reason, Standing},
    enforce::Keeper,
    knob::{Bandwidth, Knob, Values},
    limits::{
        Limits,
        shares::{Found, Outlook},
    },
    path::CgroupPath,
    problem::Problem,
    status::CgroupStatus,
    title,
};

pub struct Group {
    pub keeper: Keeper,
    /// `None` for a parent that cgflex made, and for a cgroup whose values are being given back.
    pub rule: Option<usize>,
    pub inherits: bool,
    pub limits: Arc<Limits>,
    /// The nearest cgroup above that has a rule.
    pub parent: Option<Id>,
    /// When it appeared, if the agent saw that happen.
    pub born: Option<Instant>,
    pub owner: Option<Bandwidth>,
    /// The weight and memory protection that its descendants need of it.
    pub derived: Values,
    /// The weight and quota that someone else gave it, where no rule sets them.
    pub unruled: Found,
    pub outlook: Outlook,
    /// Whether a working probe cannot follow it.
    pub unseen: bool,
    /// Since when a new quota has waited for its turn.
    pub postponed_since: Option<Instant>,
    pub fights: BTreeMap<Knob, Fight>,
    /// A controller that someone turned off stays off until then.
    pub enable_after: Option<Instant>,
    pub shrinking: Vec<Knob>,
    pub deferral: Option<Problem>,
    pub unit: UnitState,
    pub meter: Meter,
    /// Shared with the last snapshot, and copied only when it changes.
    pub status: Arc<CgroupStatus>,
}

impl Group {
    pub fn new(keeper: Keeper, uptime: f64) -> Self {
        let path = &keeper.cgroup.path;
        let status =
            CgroupStatus { title: title::of(path), profile: Profile::new(uptime), ..CgroupStatus::new(path.clone()) };
        Self {
            keeper,
            rule: None,
            inherits: false,
            limits: Arc::default(),
            parent: None,
            born: None,
            owner: None,
            derived: Values::new(),
            unruled: Found::default(),
            outlook: Outlook::default(),
            unseen: false,
            postponed_since: None,
            fights: BTreeMap::new(),
            enable_after: None,
            shrinking: Vec::new(),
            deferral: None,
            unit: UnitState::default(),
            meter: Meter::default(),
            status: Arc::new(status),
        }
    }

    pub fn id(&self) -> Id {
        self.keeper.cgroup.id
    }

    pub fn path(&self) -> &CgroupPath {
        &self.keeper.cgroup.path
    }

    pub fn status_mut(&mut self) -> &mut CgroupStatus {
        Arc::make_mut(&mut self.status)
    }

    pub fn standing(&self) -> Standing {
        Standing {
            path: self.path().clone(),
            parent: self.parent,
            request: self.limits.request,
            priority: self.limits.priority,
            revocable: self.limits.claim.revocable,
            assured: self.outlook.assured,
            shares_quota: !self.outlook.shared_quotas.is_empty(),
            unseen: self.unseen,
        }
    }

    /// Copies what the tuner knows of it into its status.
    pub fn show_loan(&mut self, controller: &Controller) {
        let (id, cpu) = (self.id(), &self.status.cpu);
        let figures = (controller.credit(id), controller.debt(id));
        let reasons = [controller.restraint(id), controller.demotion(id).map(|(_, cause)| cause)];
        let labels = reasons.map(|reason| reason.map(Reason::label));
        if figures != (cpu.credit_seconds, cpu.debt_seconds)
            || labels != [cpu.held_back_by.as_deref(), cpu.demoted_for.as_deref()]
        {
            let cpu = &mut self.status_mut().cpu;
            (cpu.credit_seconds, cpu.debt_seconds) = figures;
            [cpu.held_back_by, cpu.demoted_for] = labels.map(|label| label.map(str::to_owned));
        }
    }

    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        if Arc::ptr_eq(&limits, &self.limits) {
            return;
        }
        let status = self.status_mut();
        status.mode = limits.mode;
        status.settings = limits.settings.clone();
        status.cpu.request_cores = limits.request;
        status.cpu.limit_cores = limits.limit;
        status.cpu.priority = limits.priority;
        status.cpu.revocable = limits.claim.revocable;
        status.cpu.borrowed_seconds = limits.request.map(|_| status.cpu.borrowed_seconds.unwrap_or(0.0));
        // A counter that starts at zero lets a query see its first step.
        limits.settings.keys().for_each(|knob| _ = status.drift.entry(*knob).or_default());
        for label in limits.terms.iter().flat_map(|_| Reason::QUOTA_LABELS) {
            status.cpu.quota_changes.entry(label.to_owned()).or_default();
        }
        for label in limits.terms.and_then(|terms| terms.least_weight).iter().flat_map(|_| Reason::WEIGHT_LABELS) {
            status.cpu.weight_changes.entry(label.to_owned()).or_default();
        }
        self.limits = limits;
    }

    /// Logs only what is new.
    pub fn set_problems(&mut self, problems: &[Problem]) {
        let problems: Vec<_> = problems.iter().map(Problem::to_string).collect();
        let is_limited = !self.limits.settings.is_empty() || !problems.is_empty();
        let enforced = is_limited.then_some(problems.is_empty());
        if (&problems, enforced) == (&self.status.problems, self.status.enforced) {
            return;
        }
        for problem in problems.iter().filter(|problem| !self.status.problems.contains(problem)) {
            log::warn!("{}: not enforced: {problem}", self.path());
        }
        if (self.status.enforced, enforced) == (Some(false), Some(true)) {
            log::info!("{}: enforced now", self.path());
        }
        let status = self.status_mut();
        (status.problems, status.enforced) = (problems, enforced);
    }
}

#[derive(Default)]
pub struct Groups {
    by_id: HashMap<Id, Box<Group>>,
    by_path: BTreeMap<CgroupPath, Id>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn insert(&mut self, group: Group) {
        self.by_path.insert(group.path().clone(), group.id());
        self.by_id.insert(group.id(), Box::new(group));
    }

    pub fn remove(&mut self, id: Id) -> Option<Group> {
        let group = self.by_id.remove(&id)?;
        self.by_path.remove(group.path());
        Some(*group)
    }

    pub fn get(&self, id: Id) -> Option<&Group> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Group> {
        self.by_id.get_mut(&id).map(Box::as_mut)
    }

    pub fn at(&self, path: &CgroupPath) -> Option<&Group> {
        self.get(*self.by_path.get(path)?)
    }

    /// Parents before their children.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_path.values().filter_map(|id| self.get(*id))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.by_id.values_mut().map(Box::as_mut)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.by_path.values().copied().collect()
    }

    pub fn children_of(&self, path: &CgroupPath) -> impl Iterator<Item = Id> {
        let prefix = path.prefix();
        let length = prefix.len();
        let after = self
            .by_path
            .range(path.clone()..)
            .take_while(move |(below, _)| below.as_str() < prefix.as_str() || below.as_str().starts_with(&prefix));
        after
            .filter(move |(below, _)| below.is_below(path) && !below.as_str()[length..].contains('/'))
            .map(|(_, id)| *id)
    }

    /// A cgroup, and then each one above it that has a rule.
    pub fn lineage(&self, id: Id) -> Vec<Id> {
        std::iter::successors(self.get(id), |group| self.get(group.parent?)).map(Group::id).collect()
    }
}
