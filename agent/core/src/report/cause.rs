//! What holds a cgroup back now.

use super::{
    hunger::is_mostly_hungry,
    status::{CgroupStatus, Status},
};
use crate::{model::CgroupPath, tuner::Reason};

/// Waiting counts once it passes this many seconds a second, and this share of the CPU used.
const LEAST_WAIT: f64 = 0.02;
const LEAST_SHARE: f64 = 0.1;

pub(super) fn matters(wait: f64, cgroup: &CgroupStatus) -> bool {
    wait > LEAST_WAIT.max(LEAST_SHARE * cgroup.recent.cpu_cores)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause<'a> {
    Nothing,
    OwnLimit,
    /// An operator's.
    Hold,
    ParentLimit(&'a CgroupPath),
    /// The quota of a cgroup below it.
    ChildLimit,
    SpentCredit,
    /// Its loan was recalled because it made others wait.
    Recalled,
    /// Without the probe, only plainly spare CPU is lent.
    BusyHost,
    Neighbour(&'a CgroupPath),
    /// It is hungry, and waits behind others or is recalled, as it is meant to.
    GivesWay,
    OwnThreads,
    Memory,
}

impl<'a> Cause<'a> {
    pub fn of(status: &Status, cgroup: &'a CgroupStatus) -> Self {
        Self::of_longest_wait(cgroup).given_hunger(status, cgroup)
    }

    pub(super) fn given_hunger(self, status: &Status, cgroup: &CgroupStatus) -> Self {
        match self {
            Self::Neighbour(_) | Self::Recalled if is_mostly_hungry(status, cgroup) => Self::GivesWay,
            cause => cause,
        }
    }

    fn of_longest_wait(cgroup: &'a CgroupStatus) -> Self {
        let recent = &cgroup.recent;
        let neighbour = recent.delayed_by.first().map_or(Self::Nothing, |worst| Self::Neighbour(&worst.cgroup));
        let outside = [
            (recent.throttled_wait, Self::of_throttling(cgroup)),
            (recent.neighbour_wait, neighbour),
            (recent.memory_stall, Self::Memory),
        ];
        let outside = outside.into_iter().filter(|(wait, _)| matters(*wait, cgroup));
        // Threads always queue behind each other once something else has held them up.
        match outside.max_by(|(first, _), (second, _)| first.total_cmp(second)) {
            Some((_, cause)) => cause,
            None if matters(recent.contention_wait - recent.neighbour_wait, cgroup) => Self::OwnThreads,
            None => Self::Nothing,
        }
    }

    pub(super) fn of_throttling(cgroup: &'a CgroupStatus) -> Self {
        match (&cgroup.recent.throttled_by_ancestor, cgroup.recent.throttled_for.as_deref()) {
            (Some(ancestor), _) => Self::ParentLimit(ancestor),
            _ if !cgroup.recent.throttled_by_own_quota => Self::ChildLimit,
            _ if cgroup.cpu.held => Self::Hold,
            (_, Some(label)) if label == Reason::CREDIT_SPENT => Self::SpentCredit,
            (_, Some(label)) if label == Reason::HOST_BUSY => Self::BusyHost,
            (_, Some(_)) => Self::Recalled,
            (_, None) => Self::OwnLimit,
        }
    }

    /// A word or two, for a table.
    pub fn brief(self) -> &'static str {
        match self {
            Self::Nothing => "-",
            Self::OwnLimit => "own limit",
            Self::Hold => "hold",
            Self::ParentLimit(_) => "parent limit",
            Self::ChildLimit => "child limit",
            Self::SpentCredit => "spent credit",
            Self::Recalled => "recall",
            Self::BusyHost => "busy host",
            Self::Neighbour(_) => "neighbour",
            Self::GivesWay => "gives way",
            Self::OwnThreads => "own threads",
            Self::Memory => "memory",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::status::{Culprit, Recent};

    #[test]
    fn the_largest_outside_wait_wins_if_it_matters() {
        let brief = |throttled_wait, neighbour_wait, contention_wait| {
            let delayed_by = vec![Culprit { cgroup: CgroupPath::new("hog"), wait: neighbour_wait }];
            let recent = Recent {
                cpu_cores: 1.0,
                throttled_wait,
                neighbour_wait,
                contention_wait,
                delayed_by,
                throttled_by_own_quota: true,
                ..Recent::default()
            };
            Cause::of(&Status::default(), &CgroupStatus { recent, ..CgroupStatus::default() }).brief()
        };
        assert_eq!(brief(0.05, 0.05, 0.1), "-");
        assert_eq!(brief(0.5, 0.2, 3.0), "own limit");
        assert_eq!(brief(0.2, 0.5, 3.0), "neighbour");
        assert_eq!(brief(0.0, 0.05, 3.0), "own threads");
    }
}
