//! What one cgroup is, and what is wanted of it.

use std::sync::Arc;

use cgflex_ebpf::DEEPEST_LEVEL;

use super::starts::Start;
use crate::{
    model::{Bandwidth, CgroupPath, Container, Id, Identity, Values, layout},
    spec::{
        Spec,
        shares::{Found, Outlook},
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tracking {
    /// It has no rule, or the probe is down.
    #[default]
    No,
    Yes,
    /// The probe works, but has no room for it.
    Refused,
}

#[derive(Default)]
pub struct Cgroup {
    pub id: Id,
    pub path: CgroupPath,
    /// The name of its container or unit.
    pub title: Option<String>,
    pub identity: Identity,
    /// Whether it is named like a container that no runtime of the host's would have put there.
    pub is_impostor: bool,
    /// Whether the journal says that its source once named it.
    pub was_named: bool,
    /// Whether its rule depends on an identity that has yet to come. Its loan is closed meanwhile, and no more is done.
    pub is_pending: bool,
    /// Whether its quota follows that of a container; see [`super::followers`].
    pub follows: bool,
    /// Whether cgflex made it.
    pub is_created: bool,
    /// Whether it is taken up for the sake of a cgroup below it; see [`super::parents`].
    pub is_parent: bool,
    /// Whether the agent runs in it, below it, or in its pod.
    pub holds_the_agent: bool,
    pub(super) start: Start,
    pub is_watched: bool,
    pub tracking: Tracking,
    /// The nearest cgroup above that has a rule.
    pub parent: Option<Id>,

    /// How many CPUs its cpuset leaves it. It is known only where that matters.
    pub cpus: Option<u64>,
    /// Known only if it inherits.
    pub owners_quota: Option<Bandwidth>,
    /// The weight and quota that someone else gave it, where no rule sets them.
    pub(super) unruled: Found,

    /// `None` for a parent that cgflex made, and for a cgroup whose values are being given back.
    pub rule: Option<usize>,
    pub spec: Arc<Spec>,
    /// The weight and memory protection that its descendants need of it.
    pub derived: Values,
    pub outlook: Outlook,
    pub warnings: Vec<String>,
}

impl Cgroup {
    /// Whether it goes by its path only because its runtime has not named it so far.
    pub fn may_yet_be_named(&self) -> bool {
        self.identity == Identity::Foreign && !self.is_impostor
    }

    /// Whether the host or the cluster depends on it.
    pub fn is_daemon(&self) -> bool {
        self.holds_the_agent
            || layout::is_host_daemon(&self.path)
            || self.identity.container().and_then(Container::system_pod).is_some()
    }

    pub fn is_sandbox(&self) -> bool {
        self.identity.container().is_some_and(|container| container.is_sandbox)
    }

    pub fn may_have_exclusive_cpus(&self) -> bool {
        self.identity.container().and_then(Container::exclusive_cpus).is_some()
    }

    /// What is wanted of it, before the tuner has its say.
    pub fn fixed_values(&self) -> Values {
        self.derived.clone().into_iter().chain(self.spec.values()).collect()
    }

    /// Its tasks could hide from the probe in cgroups nested below it.
    pub fn is_too_deep(&self) -> bool {
        self.spec.terms.is_some() && self.path.depth() > DEEPEST_LEVEL
    }
}
