//! The ways to limit a group that are compared, and putting one in force.

use serde::{Deserialize, Serialize};

use super::{LIMIT, REQUEST, peers::Peer};
use crate::{Agent, Cgroup, rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Policy {
    Unlimited,
    Strict,
    KernelBurst,
    LongPeriod,
    Relaxed,
    /// Hogs fixed at their requests and the rest at their limits, by someone who knew which is which.
    Hindsight,
    Koordinator,
    Autothrottle,
    Elastic,
}

impl Policy {
    pub const ALL: [Self; 9] = [
        Self::Unlimited,
        Self::Strict,
        Self::KernelBurst,
        Self::LongPeriod,
        Self::Relaxed,
        Self::Hindsight,
        Self::Koordinator,
        Self::Autothrottle,
        Self::Elastic,
    ];

    /// As typed on a command line.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn label(self) -> &'static str {
        self.names().1
    }

    pub fn is_tuned(self) -> bool {
        matches!(self, Self::Koordinator | Self::Autothrottle | Self::Elastic)
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Unlimited => ("unlimited", "no limit"),
            Self::Strict => ("strict", "strict"),
            Self::KernelBurst => ("kernel-burst", "strict, kernel burst"),
            Self::LongPeriod => ("long-period", "strict, 1 s period"),
            Self::Relaxed => ("relaxed", "relaxed"),
            Self::Hindsight => ("hindsight", "hindsight"),
            Self::Koordinator => ("koordinator", "Koordinator (reimplemented)"),
            Self::Autothrottle => ("autothrottle", "Autothrottle (reimplemented)"),
            Self::Elastic => ("elastic", "elastic"),
        }
    }

    pub(super) fn takes_agent(self, by_agent: bool) -> bool {
        self == Self::Elastic || (by_agent && matches!(self, Self::Strict | Self::Relaxed))
    }

    /// Returns the agent, if the policy takes one; `other_rules` go into its config. A peer's
    /// quota is only started here, and then tuned by a monitor that is given [`Policy::peer`].
    pub(super) fn enforce(self, subjects: &[Subject], other_rules: &str, by_agent: bool) -> Option<Agent> {
        if self.takes_agent(by_agent) {
            let rules: String = subjects.iter().map(|subject| subject.rule(self)).collect();
            return Some(Agent::start(&(rules + other_rules)));
        }
        for Subject { group, terms, is_hog } in subjects {
            group.write("cpu.weight", terms.weight);
            match self {
                Self::Unlimited => {}
                Self::Relaxed => group.set_quota(terms.limit),
                Self::Hindsight if !is_hog => group.set_quota(terms.limit),
                Self::LongPeriod => group.write("cpu.max", format!("{:.0} 1000000", terms.request * 1e6)),
                _ => group.set_quota(terms.request),
            }
            if self == Self::KernelBurst {
                group.write("cpu.max.burst", format!("{:.0}", terms.request * 1e5));
            }
        }
        None
    }

    pub(super) fn peer(self, terms: Terms) -> Option<Peer> {
        match self {
            Self::Koordinator => Some(Peer::koordinator(terms.request, terms.limit)),
            Self::Autothrottle => Some(Peer::autothrottle(terms.request, terms.limit)),
            _ => None,
        }
    }
}

/// What the agent's config says of a group.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Management {
    /// A request, a limit and a weight.
    Weighted,
    /// The same with `cpu.demote = false`, so that a recall goes straight to the quota.
    QuotaOnly,
    /// A request and a limit, from which the agent derives the weight.
    Derived,
    /// The same, and the agent creates the cgroup and its parents.
    Created,
    /// Created likewise, but in shared mode, which has no limit.
    CreatedShared,
}

impl Management {
    pub(super) fn creates(self) -> bool {
        matches!(self, Self::Created | Self::CreatedShared)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub request: f64,
    pub limit: f64,
    pub weight: u64,
    /// In seconds. Only the elastic policy has such a thing.
    pub credit: Option<f64>,
    pub management: Management,
}

impl Terms {
    pub const USUAL: Self =
        Self { request: REQUEST, limit: LIMIT, weight: 100, credit: None, management: Management::Weighted };

    /// Other policies get the weight that the agent would derive.
    pub fn derived(request: f64, limit: f64) -> Self {
        Self { request, limit, weight: (100.0 * request).round() as u64, credit: None, management: Management::Derived }
    }
}

/// A group that a policy is tried on.
pub struct Subject {
    pub group: Cgroup,
    pub terms: Terms,
    /// Only hindsight is told.
    pub is_hog: bool,
}

impl Subject {
    pub fn service(path: &str, terms: Terms) -> Self {
        Self { group: Cgroup::create(path), terms, is_hog: false }
    }

    pub fn hog(path: &str, terms: Terms) -> Self {
        Self { is_hog: true, ..Self::service(path, terms) }
    }

    fn rule(&self, policy: Policy) -> String {
        let Terms { request, limit, weight, credit, management } = self.terms;
        let mode = if management == Management::CreatedShared { "shared" } else { policy.name() };
        let mut keys = format!("cpu.mode = '{mode}'; cpu.request = {request}");
        if !matches!(mode, "strict" | "shared") {
            keys += &format!("; cpu.limit = {limit}");
        }
        if matches!(management, Management::Weighted | Management::QuotaOnly) {
            keys += &format!("; cpu.weight = {weight}");
        }
        if management == Management::QuotaOnly && policy == Policy::Elastic {
            keys += "; cpu.demote = false";
        }
        if management.creates() {
            keys += "; create = true";
        }
        if let Some(credit) = credit.filter(|_| policy == Policy::Elastic) {
            keys += &format!("; cpu.credit = '{credit}s'");
        }
        rule(self.group.path(), &keys)
    }
}
