//! What one pass over one cgroup is for, and what it has learnt and done so far.

use std::collections::BTreeMap;

use super::ledger::Wanted;
use crate::{
    inventory::Cgroup,
    model::{Change, Controller, GuardReason, Guarded, Id, Knob, Lever, Problem, Share, Terms, Values},
    spec::shares::Found,
    tuner::{Adjustment, Proposal},
};

#[derive(Clone, Copy, Default)]
pub enum Purpose {
    #[default]
    Routine,
    Tuning(Proposal),
    /// The guard wants other values.
    Guarding,
    Stopping,
}

impl Purpose {
    pub fn proposed_quota(self) -> Option<u64> {
        match self {
            Self::Tuning(Proposal { adjustment: Adjustment::Quota(quota), .. }) => Some(quota),
            _ => None,
        }
    }

    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Stopping)
    }
}

/// What the tuner has chosen for a cgroup that borrows.
#[derive(Clone, Copy)]
pub struct Loan {
    pub terms: Terms,
    pub quota: u64,
}

#[derive(Default)]
pub struct Pass {
    pub id: Id,
    pub purpose: Purpose,
    /// Before the writes, and after those made so far.
    pub found: Values,
    pub after: Values,
    /// The wanted knobs that someone else has changed since the last pass.
    pub drifted: Vec<Knob>,
    pub loan: Option<Loan>,
    /// How far the tuner may move its weight, and where it has moved it.
    pub lever: Option<Lever>,
    pub share: Option<Share>,
    /// What the guard wants, and why it has just let go of other knobs.
    pub guarded: Vec<Guarded>,
    pub unguarded: BTreeMap<Knob, GuardReason>,
    pub problems: Vec<Problem>,
    /// Whether every cgroup is paused, so that nothing is done but taking its last hold off.
    pub(super) only_ends_a_hold: bool,
    pub(super) controllers_off: Vec<Controller>,
    pub(super) has_tried_enabling: bool,
    /// Limits that someone else has set below the rule's.
    pub(super) lowered: Vec<Knob>,
    pub(super) wanted: Wanted,
    pub(super) target: Values,
    pub(super) changes: Vec<Change>,
    /// Why a controller cannot be had. It says more than any failure that follows from it.
    pub(super) obstacle: Option<Problem>,
    pub(super) postponement: Option<Problem>,
}

impl Pass {
    pub fn new(id: Id, purpose: Purpose) -> Self {
        Self { id, purpose, ..Self::default() }
    }

    pub fn wrote(&self, knob: Knob) -> bool {
        self.changes.iter().any(|change| change.knob == knob)
    }

    /// The tuner's quota, if that is in force now.
    pub fn lent(&self) -> Option<u64> {
        let is_in_force = self.after.get(&Knob::CpuMax) == self.wanted.values.get(&Knob::CpuMax);
        self.loan.filter(|_| is_in_force).map(|loan| loan.quota)
    }

    /// Whether the unit's files may show a limit that someone else has lowered. An operator may set just the quota that a
    /// recall has left, which is then no drift.
    pub fn may_have_met_a_conflict(&self, cgroup: &Cgroup) -> bool {
        let quota = self.found.get(&Knob::CpuMax).zip(cgroup.spec.ceiling(Knob::CpuMax));
        !self.drifted.is_empty() || quota.is_some_and(|(found, limit)| found.is_below(limit))
    }

    /// What could not be journalled goes to the request or to the full weight, which always are.
    pub fn fallback(&self, cgroup: &Cgroup, in_force: Found) -> Option<Proposal> {
        let Purpose::Tuning(proposal) = self.purpose else { return None };
        match (proposal.adjustment, cgroup.spec.terms) {
            (Adjustment::Quota(wanted), Some(terms))
                if wanted > terms.request && in_force.quota > Some(terms.cores(wanted)) =>
            {
                Some(Proposal { adjustment: Adjustment::Quota(terms.request), ..proposal })
            }
            (Adjustment::Share(_), _) if self.share.is_some() && self.share_in_force() != self.share => Some(proposal),
            _ => None,
        }
    }

    /// What the knobs have while the tuner moves none.
    pub fn values_at_rest(&self) -> Values {
        self.after.iter().chain(&self.wanted.resting).map(|(knob, value)| (*knob, *value)).collect()
    }
}
