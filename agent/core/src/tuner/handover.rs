//! Hands what the tuner has learnt to the next agent, and takes it up there.

use super::{Id, Lever, Reason, Tuner, demotion::Demotion, member::Member, weights::Setting};
use crate::model::{HandedCause, HandedHabit, HandedShare, Handover};

impl Reason {
    pub(super) fn handed(self) -> Option<HandedCause> {
        Some(match self {
            Self::Hungry { cores } => HandedCause::Hungry { cores },
            Self::Protected => HandedCause::Protected,
            Self::Harm { victim, waiting, threshold } => HandedCause::Harm { victim, waiting, threshold },
            Self::Request { victim, got, request } => HandedCause::Request { victim, got, request },
            _ => return None,
        })
    }
}

impl From<HandedCause> for Reason {
    fn from(cause: HandedCause) -> Self {
        match cause {
            HandedCause::Hungry { cores } => Self::Hungry { cores },
            HandedCause::Protected => Self::Protected,
            HandedCause::Harm { victim, waiting, threshold } => Self::Harm { victim, waiting, threshold },
            HandedCause::Request { victim, got, request } => Self::Request { victim, got, request },
        }
    }
}

impl Tuner {
    pub fn succeeding(handover: Handover) -> Self {
        Self { handed: handover, ..Self::default() }
    }

    /// Without the containers.
    pub fn hand_over(&self) -> Handover {
        let habit = |(id, member): (&Id, &Member)| {
            let demotion = member.demotion.as_ref().and_then(|it| Some((it.cause.handed()?, it.kept)));
            let (standing_seconds, was_serving) = (member.habit.standing, self.services.contains_key(id));
            (standing_seconds != 0.0 || demotion.is_some())
                .then_some((*id, HandedHabit { standing_seconds, was_serving, demotion }))
        };
        let share = |(id, it): (&Id, &Setting)| {
            Some((*id, HandedShare { share: it.share, cause: it.cause.handed()?, subject: it.subject }))
        };
        Handover {
            habits: self.members.iter().filter_map(habit).collect(),
            loans: self.members.iter().filter_map(|(id, it)| Some((*id, it.loan.as_ref()?.hand_over()?))).collect(),
            shares: self.settings.iter().filter_map(share).collect(),
            ..Handover::default()
        }
    }

    /// To be called before a cgroup's knobs are first written. What it takes up stands until the next sample.
    pub(super) fn take_up_handed(&mut self, id: Id, lever: Option<Lever>) {
        if let Some(member) = self.members.get_mut(&id)
            && let Some(HandedHabit { standing_seconds, was_serving, demotion }) = self.handed.habits.remove(&id)
        {
            (member.habit.standing, member.active_at) = (standing_seconds, self.now);
            let in_force = |(cause, kept): (HandedCause, f64)| Demotion {
                is_in_force: true,
                ..Demotion::new(cause.into(), kept, self.now)
            };
            member.demotion = demotion.map(in_force);
            self.services.extend(was_serving.then_some((id, self.now)));
            self.watched.insert(id);
        }
        if let Some(HandedShare { share, cause, subject }) = lever.and_then(|_| self.handed.shares.remove(&id)) {
            self.settings.insert(id, Setting { share, cause: cause.into(), news: cause.into(), subject });
        }
    }
}
