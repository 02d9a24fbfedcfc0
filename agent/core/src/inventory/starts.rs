//! Tells which cgroups are starting, among those whose rule lends for that.
//!
//! A start is when a cgroup gets its first task, so a restart counts whether or not the cgroup is made anew.

use std::time::Duration;

use super::{Change, Inventory};
use crate::{
    model::{Id, Time},
    port::{Action, Context, Mission, Occupancy},
};

/// Times are since the boot.
#[derive(Clone, Copy, Default)]
pub struct Start {
    /// When the cgroup was seen to be made, or to fill.
    arrived: Option<Duration>,
    /// `None` until it matters, and whenever it may have changed.
    occupancy: Option<Occupancy>,
    was_empty: bool,
    /// When the last start began that has ended.
    ended: Option<Duration>,
}

impl Start {
    pub(super) fn born(cx: &Context) -> Self {
        Self { arrived: Some(cx.setup.started + cx.now()), ..Self::default() }
    }
}

/// A start that is not over.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Running {
    began: Duration,
    until: Time,
}

impl Inventory {
    /// To be called before a cgroup gets its spec under a rule.
    pub(super) fn review_start(&mut self, id: Id, cx: &mut Context) {
        let (running, now) = (self.running_start(id, cx), cx.now());
        let Some(cgroup) = self.cgroups.get_mut(id).filter(|_| running.as_ref() != self.starts.get(&id)) else {
            return;
        };
        match running {
            Some(running) => {
                self.starts.insert(id, running);
                cx.act(Action::AwaitReadiness(id, cgroup.path.clone(), running.until.saturating_sub(now)));
            }
            None => cgroup.start.ended = self.starts.remove(&id).map(|it| it.began),
        }
    }

    fn running_start(&mut self, id: Id, cx: &mut Context) -> Option<Running> {
        let rule = self.cgroups.get(id)?.rule.filter(|_| cx.setup.mission == Mission::Enforce)?;
        let longest = self.policy.config.rules[rule].cpu.startup?.longest;
        let (cgroup, now) = (self.cgroups.get_mut(id)?, cx.setup.started + cx.now());
        let start = &mut cgroup.start;
        // Where notices were lost, a rescan must still find that it has filled.
        let known = start.occupancy.filter(|known| *known != Occupancy::Empty);
        let occupancy = *start.occupancy.insert(known.unwrap_or_else(|| cx.read_occupancy(id)));
        if std::mem::replace(&mut start.was_empty, occupancy == Occupancy::Empty) {
            start.arrived = Some(now);
        }
        let Occupancy::Since(oldest) = occupancy else { return None };
        let container = cgroup.identity.container();
        // An agent in a pod sees no process of another, and Kubernetes counts whole seconds.
        let by_api = container.and_then(|it| it.started_seconds).map(Duration::from_secs);
        let began = start.arrived.max(oldest).or(by_api)?;
        let is_over = start.ended.is_some_and(|ended| began <= ended + Duration::from_secs(by_api.is_some().into()))
            || container.is_some_and(|it| it.is_ready)
            || began + longest <= now;
        (!is_over).then(|| Running { began, until: began + longest - cx.setup.started })
    }

    /// To be called when a cgroup may have got its first task, or lost its last.
    pub(super) fn note_occupancy(&mut self, id: Id, cx: &mut Context) {
        let Some(cgroup) = self.cgroups.get(id).filter(|it| it.start.occupancy.is_some()) else { return };
        let start = Start { occupancy: None, ..cgroup.start };
        self.cgroups.get_mut(id).into_iter().for_each(|cgroup| cgroup.start = start);
        self.review_start(id, cx);
        self.follow_start(id, cx);
    }

    pub(super) fn starts_due(&self) -> Option<Time> {
        self.starts.values().map(|it| it.until).min()
    }

    pub fn expire_starts(&mut self, cx: &mut Context) {
        let expired = self.starts.iter().filter(|(_, it)| it.until <= cx.now());
        Vec::from_iter(expired.map(|(id, _)| *id)).into_iter().for_each(|id| self.end_start(id, cx));
    }

    pub fn end_start(&mut self, id: Id, cx: &mut Context) {
        let Some((running, cgroup)) = self.starts.remove(&id).zip(self.cgroups.get_mut(id)) else { return };
        cgroup.start.ended = Some(running.began);
        self.follow_start(id, cx);
    }

    fn follow_start(&mut self, id: Id, cx: &Context) {
        self.assign_spec(id, cx);
        self.changes.push_back(Change::Due(id, cx.now()));
    }
}
