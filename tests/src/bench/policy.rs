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
    Koordinator,
    Autothrottle,
    Elastic,
}

impl Policy {
    pub const ALL: [Self; 8] = [
        Self::Unlimited,
        Self::Strict,
        Self::KernelBurst,
        Self::LongPeriod,
        Self::Relaxed,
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
            Self::Koordinator => ("koordinator", "Koordinator (reimplemented)"),
            Self::Autothrottle => ("autothrottle", "Autothrottle (reimplemented)"),
            Self::Elastic => ("elastic", "elastic"),
        }
    }

    /// Returns the agent, if the policy takes one; `other_rules` go into its config. A peer's
    /// quota is only started here, and then tuned by a monitor that is given [`Policy::peer`].
    pub(super) fn enforce(self, subjects: &[Subject], other_rules: &str, by_agent: bool) -> Option<Agent> {
        if self == Self::Elastic || (by_agent && matches!(self, Self::Strict | Self::Relaxed)) {
            let rules: String = subjects.iter().map(|subject| subject.rule(self)).collect();
            return Some(Agent::start(&(rules + other_rules)));
        }
        for Subject { group, terms } in subjects {
            group.write("cpu.weight", terms.weight);
            match self {
                Self::Unlimited => {}
                Self::Relaxed => group.set_quota(terms.limit),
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

#[derive(Clone, Copy)]
pub struct Terms {
    pub request: f64,
    pub limit: f64,
    pub weight: u64,
    /// In seconds. Only the elastic policy has such a thing.
    pub credit: Option<f64>,
}

impl Terms {
    pub const USUAL: Self = Self { request: REQUEST, limit: LIMIT, weight: 100, credit: None };
}

/// A group that a policy is tried on.
pub struct Subject {
    pub group: Cgroup,
    pub terms: Terms,
}

impl Subject {
    pub fn create(path: &str, terms: Terms) -> Self {
        Self { group: Cgroup::create(path), terms }
    }

    fn rule(&self, policy: Policy) -> String {
        let Terms { request, limit, weight, credit } = self.terms;
        let mut keys = format!("cpu.mode = '{}'; cpu.request = {request}; cpu.weight = {weight}", policy.name());
        if policy != Policy::Strict {
            keys += &format!("; cpu.limit = {limit}");
        }
        if let Some(credit) = credit.filter(|_| policy == Policy::Elastic) {
            keys += &format!("; cpu.credit = '{credit}s'");
        }
        rule(self.group.path(), &keys)
    }
}
