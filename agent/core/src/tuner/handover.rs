//! Hands what the tuner has learnt to the next agent, and takes it up there.

use super::{Average, Id, Lever, P, Reason, Tuner, demotion::Demotion, habit::Habit, member::Member, weights::Setting};
use crate::model::{HandedCause, HandedDemotion, HandedHabit, HandedShare, Handover};

impl Reason {
    pub(super) fn handed(self) -> Option<HandedCause> {
        Some(match self {
            Self::Hungry { cores } => HandedCause::Hungry { cores },
            Self::Protected => HandedCause::Protected,
            Self::Starting => HandedCause::Starting,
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
            HandedCause::Starting => Self::Starting,
            HandedCause::Protected => Self::Protected,
            HandedCause::Harm { victim, waiting, threshold } => Self::Harm { victim, waiting, threshold },
            HandedCause::Request { victim, got, request } => Self::Request { victim, got, request },
        }
    }
}

impl Demotion {
    fn handed(&self) -> Option<HandedDemotion> {
        let Self { kept, is_in_force, full_pace, full_share, .. } = *self;
        Some(HandedDemotion { cause: self.cause.handed()?, kept, is_in_force, full_pace, full_share })
    }

    fn resumed(HandedDemotion { cause, kept, is_in_force, full_pace, full_share }: HandedDemotion, now: f64) -> Self {
        Self { is_in_force, full_pace, full_share, ..Self::new(cause.into(), kept, now) }
    }
}

impl Tuner {
    pub fn succeeding(handover: Handover) -> Self {
        Self { handed: handover, ..Self::default() }
    }

    /// Without the containers.
    pub fn hand_over(&self) -> Handover {
        let habit = |(id, member): (&Id, &Member)| {
            let habit = HandedHabit {
                standing_seconds: member.habit.standing,
                used_cores: member.used.at(self.now),
                rested_cores: member.habit.rested(self.now),
                was_serving: self.services.contains_key(id),
                is_backend: member.called_until.is_some(),
                demotion: member.demotion.as_ref().and_then(Demotion::handed),
            };
            (habit.standing_seconds != 0.0 || self.watched.contains(id)).then_some((*id, habit))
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
            && let Some(it) = self.handed.habits.remove(&id)
        {
            member.habit = Habit::resumed(it.standing_seconds, it.rested_cores, it.used_cores, self.now);
            (member.used, member.active_at) = (Average::new(it.used_cores, self.now), self.now);
            member.called_until = it.is_backend.then_some(self.now + P.rest_seconds);
            member.demotion = it.demotion.map(|demotion| Demotion::resumed(demotion, self.now));
            self.services.extend(it.was_serving.then_some((id, self.now)));
            self.watched.insert(id);
        }
        if let Some(HandedShare { share, cause, subject }) = lever.and_then(|_| self.handed.shares.remove(&id)) {
            self.settings.insert(id, Setting { share, cause: cause.into(), news: cause.into(), subject });
        }
    }
}
