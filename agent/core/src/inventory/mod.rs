//! Which cgroups exist, what they are called, and which rule and spec each has.
//!
//! The later parts read it, and follow the [`Change`]s that it lists.

mod assigning;
mod cgroup;
mod cgroups;
mod creating;
mod discovery;
mod followers;
mod journalled;
mod naming;
mod newcomers;
mod overrides;
mod parents;
mod starts;
mod tenants;
mod totals;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub use cgroup::{Cgroup, Tracking};
pub use cgroups::Cgroups;
use creating::Creations;
use discovery::{Arrival, Discovery};
use newcomers::Newcomers;
use totals::Totals;

use crate::{
    model::{CgroupPath, Entry, Id, Identity, Overrides, Problem, Source, Time},
    port::{Context, Mission, Setup},
    spec::Policy,
};

pub enum Change {
    /// Another config is in force.
    Reloaded,
    /// A cgroup was taken up at this time, with what the journal knew of it.
    Added(Box<Entry>, Time),
    /// Someone else has just made it.
    Born(Id, Time),
    /// The journal knows more of a cgroup that was taken up already.
    Journalled(Box<Entry>),
    /// The journal has an entry for a cgroup that is gone.
    Orphaned(Box<Entry>),
    /// Its rule was chosen anew at this time.
    Assigned(Id, Time),
    /// What it is owed may have changed.
    Entitled(Id),
    NewSpec(Id),
    /// The cgroups below it need another weight or memory protection of it.
    NewNeeds(Id),
    /// A hold or a pause of it has begun or ended.
    Overridden(Id),
    /// Its knobs are to be looked at by this time.
    Due(Id, Time),
    /// Someone has written one of its knobs.
    Touched(Id),
    /// It met a memory limit, or lost a process to the OOM killer.
    MemoryEvent(CgroupPath),
    /// It met a limit on tasks.
    ForkRefused(Id),
    /// It no longer matters.
    Released(Id, CgroupPath),
    /// It no longer exists.
    Gone(Box<Cgroup>),
    /// One that a rule matches has gone before it was taken up.
    GoneUnseen(CgroupPath),
    /// The whole tree was looked at.
    Rescanned,
    /// All that depends on the cgroups together was worked out anew.
    Summed,
}

pub struct Inventory {
    policy: Arc<Policy>,
    overrides: Overrides,
    cgroups: Cgroups,
    discovery: Discovery,
    creations: Creations,
    /// Those that are taken up so that their weights can be set; see [`parents`].
    parents: BTreeSet<CgroupPath>,
    starts: BTreeMap<Id, starts::Running>,
    pub newcomers: Newcomers,
    pub totals: Totals,
    /// The sources of names that fail, and why.
    outages: BTreeMap<Source, Problem>,
    /// Whether the Kubernetes API has ever told of this node's pods.
    knows_pods: bool,
    /// When the containers will have had time to be named under the config in force.
    names_due: Option<Time>,
    /// Until then, the containers that were let go because no rule chooses them.
    unchosen: Vec<Identity>,
    /// Why some of the journal could not be read, and when that is tried again.
    unread_journal: Option<(Problem, Time)>,
    changes: VecDeque<Change>,
}

impl Inventory {
    /// It is empty until [`Self::survey`].
    pub fn new(setup: &Setup, policy: Arc<Policy>) -> Self {
        Self {
            policy,
            overrides: setup.overrides.clone().unexpired(setup.started),
            cgroups: Cgroups::default(),
            discovery: Discovery::default(),
            creations: Creations::default(),
            parents: BTreeSet::new(),
            starts: BTreeMap::new(),
            newcomers: Newcomers::default(),
            totals: Totals::default(),
            outages: BTreeMap::new(),
            knows_pods: false,
            names_due: None,
            unchosen: Vec::new(),
            unread_journal: None,
            changes: VecDeque::new(),
        }
    }

    pub fn next_change(&mut self) -> Option<Change> {
        let change = self.changes.pop_front();
        if change.is_none() {
            // A scan of a large host lists thousands.
            self.changes.shrink_to(64);
        }
        change
    }

    pub fn set_policy(&mut self, policy: Arc<Policy>, cx: &mut Context) {
        self.policy = policy;
        self.parents.clear();
        self.changes.push_back(Change::Reloaded);
        cx.forget_warnings();
        self.consult_sources(cx);
        self.assign_all(cx);
    }

    /// Takes up every cgroup that the mission is about.
    pub fn survey(&mut self, cx: &mut Context) {
        match &cx.setup.mission {
            Mission::Enforce => {
                self.read_journal(cx);
                self.rescan(cx);
            }
            Mission::CloseLoans => {
                self.read_journal(cx);
                self.finish_rescan(cx);
            }
            Mission::Launch { path, create, .. } => {
                if *create {
                    self.create(path.clone(), cx);
                }
                path.lineage().into_iter().for_each(|path| self.adopt(path, Arrival::Found, cx));
            }
        }
        self.totals.are_stale = true;
        self.add_up(cx);
    }

    /// When it next has work that no tick brings on.
    pub fn next_due(&self, setup: &Setup) -> Option<Time> {
        [self.notices_due(), self.newcomers.due(), self.expiry_due(setup), self.starts_due()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    /// By its own rule, or by that of a cgroup above it.
    pub fn is_protected(&self, id: Id) -> bool {
        self.policy.protects() && self.cgroups.lineage(id).any(|id| self.cgroups[id].spec.is_protected)
    }

    /// Whether it must make way for protected work. The host's own daemons never do.
    pub fn yields_to_protected(&self, cgroup: &Cgroup) -> bool {
        self.policy.protects() && !cgroup.is_daemon() && !self.is_protected(cgroup.id)
    }

    pub fn outages(&self) -> &BTreeMap<Source, Problem> {
        &self.outages
    }

    pub fn unread_journal(&self) -> Option<&Problem> {
        self.unread_journal.as_ref().map(|(problem, _)| problem)
    }

    /// The cgroups that could not be made, and why.
    pub fn uncreated(&self) -> &BTreeMap<CgroupPath, Problem> {
        &self.creations.failed
    }

    /// The cgroups that could not be taken up, as for lack of file descriptors.
    pub fn missed(&self) -> &BTreeMap<CgroupPath, Problem> {
        &self.discovery.missed
    }
}
