//! When the tuner needs its next sample, and whose waiting the probe is to call about.

use std::time::Duration;

use super::{Id, P, Role, Sample, Tuner, habit::Kind, loan::Loan, member::Member};
use crate::model::{ENOUGH, LEAST_INTERVAL};

/// On a full host the probe can call without end about waiting that no recall would ease, and the agent's
/// own CPU time then adds to it. So each call in a row that changes nothing is answered later, up to this.
const LONGEST_ALARM_GAP: Duration = Duration::from_millis(120);

impl Tuner {
    pub(super) fn pace_alarms(&mut self, sample: &Sample, had_nothing_to_do: bool) {
        self.has_just_acted = !had_nothing_to_do;
        let was_in_vain = had_nothing_to_do && sample.elapsed < self.alarm_gap() + LEAST_INTERVAL / 2;
        self.alarm_gap = if was_in_vain { self.alarm_gap().mul_f64(P.plainly) } else { LEAST_INTERVAL };
    }

    /// How long after the last sample a call from the probe is to be answered.
    pub fn alarm_gap(&self) -> Duration {
        self.alarm_gap.clamp(LEAST_INTERVAL, LONGEST_ALARM_GAP)
    }

    /// How soon after the last sample the next is needed, even if the probe stays silent.
    pub fn next_sample_within(&self) -> Option<Duration> {
        let borrows = |member: &Member| member.loan.as_ref().is_some_and(Loan::is_open) && member.presses(self.now);
        let has_borrower = self.watched().any(|(_, member)| borrows(member));
        let needs = |(_, member): (Id, &Member)| {
            let is_recalled = member.loan.as_ref().is_some_and(Loan::is_held)
                || member.demotion.as_ref().is_some_and(|demotion| demotion.cause.victim().is_some());
            let is_in_doubt = member.habit.kind() == Kind::Doubtful && member.habit.is_flat_out;
            let window = &member.window;
            let is_at_risk = has_borrower
                && !member.is_demoted()
                && !window.is_empty()
                && (window.is_new() || window.pace(0.0) < ENOUGH);
            let soonest = [
                member.loan.as_ref().and_then(Loan::attention_within),
                member.demotion_is_due_within(),
                is_recalled.then_some(self.tuning.return_after.as_secs_f64()),
                is_in_doubt.then_some(P.doubt_seconds / 2.0),
                is_at_risk.then_some(P.step_seconds / 2.0),
            ];
            soonest.into_iter().flatten().reduce(f64::min)
        };
        // The probe does not call about waiting that is tolerable, which can still cost such a cgroup its request.
        let watch = (has_borrower && !self.outweighed.is_empty()).then_some(P.last_shortfall);
        // One that a new weight starves rings no alarm until its wait has ended.
        let check = self.has_just_acted.then_some(P.step_seconds / 2.0);
        let soonest = self.watched().filter_map(needs).chain(watch).chain(check).reduce(f64::min)?;
        Some(Duration::from_secs_f64(soonest.clamp(0.0, 3600.0)).max(LEAST_INTERVAL))
    }

    /// Those that have changed since they were last taken.
    pub fn take_roles(&mut self) -> Vec<(Id, Role)> {
        let mut changed = Vec::new();
        for id in std::mem::take(&mut self.unannounced) {
            let Some(role) = self.members.get(&id).map(|member| self.role(id, member)) else { continue };
            self.members.entry(id).and_modify(|member| {
                changed.extend((member.announced_role.replace(role) != Some(role)).then_some((id, role)));
            });
        }
        changed
    }

    fn role(&self, id: Id, member: &Member) -> Role {
        let own = &member.entitlement;
        let can_complain = member.kind() != Kind::Hungry || own.claims_request || own.priority > 0;
        let protected = can_complain && !own.revocable;
        let can_give = |it: &Member| match &it.loan {
            Some(loan) => loan.is_open(),
            None => it.entitlement.yields_to_protected && !it.is_demoted(),
        };
        Role {
            protected,
            on_loan: self.members.wholes(id).any(|(_, member)| can_give(member)),
            shares_quota: protected && own.shares_quota,
            hungry: self.members.wholes(id).any(|(_, member)| member.habit.kind() != Kind::Service),
        }
    }
}
