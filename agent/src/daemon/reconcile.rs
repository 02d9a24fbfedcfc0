//! Brings one cgroup's knobs to what the config and the tuner want.

use std::time::{Duration, Instant};

use log::info;

use super::{Agent, order::GRANTING};
use crate::{
    cgroup::{self, Error},
    control::{Adjustment, Id, Proposal},
    enforce::{Change, Outcome, Shrink},
    knob::{Knob, Value, Values},
    problem::Problem,
};

pub(super) const RETRY: Duration = Duration::from_secs(1);

/// What a pass over a cgroup is for.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    Routine,
    Tuning(Proposal),
    Stopping,
}

impl Agent {
    pub(super) fn reconcile(&mut self, id: Id, proposal: Option<Proposal>) {
        if let Some(at) = self.groups.get(id).and_then(|group| group.left_to_systemd_until()) {
            return self.schedule.add(id, at);
        }
        self.pass(id, proposal.map_or(Occasion::Routine, Occasion::Tuning));
        let (Some(proposal), Some(group)) = (proposal, self.groups.get(id)) else { return };
        let Some(terms) = group.limits.terms.filter(|_| !group.status.problems.is_empty()) else { return };
        // What could not be journalled goes to the request or to the full weight, which always are.
        let (quota, weight) = (group.status.cpu.quota_cores, group.status.cpu.weight);
        match proposal.adjustment {
            Adjustment::Quota(wanted) if quota.is_some_and(|cores| cores > terms.cores(wanted)) => {
                self.pass(id, Occasion::Tuning(Proposal { adjustment: Adjustment::Quota(terms.request), ..proposal }));
            }
            Adjustment::Weight(wanted) if weight != Some(wanted) => {
                self.controller.keep_full_weight(id);
                self.pass(id, Occasion::Tuning(proposal));
            }
            _ => {}
        }
    }

    pub(super) fn close_loan(&mut self, id: Id) {
        self.pass(id, Occasion::Stopping);
    }

    fn pass(&mut self, id: Id, occasion: Occasion) {
        let problems =
            match self.try_pass(id, occasion).and_then(|problems| self.measure_newcomer(id).map(|()| problems)) {
                Ok(problems) => problems,
                Err(Error::Gone) => return self.drop_group(id),
                Err(error) => vec![error.into()],
            };
        let Some(group) = self.groups.get_mut(id) else { return };
        group.set_problems(&problems);
        self.pending.publish = true;
        if !problems.is_empty() {
            self.schedule.add(id, Instant::now() + RETRY);
        } else if group.rule.is_none() && group.keeper.entry.is_empty() {
            self.drop_group(id);
        }
    }

    fn try_pass(&mut self, id: Id, occasion: Occasion) -> cgroup::Result<Vec<Problem>> {
        let Some(group) = self.groups.get(id) else { return Ok(Vec::new()) };
        let mut found = group.read_knobs()?;
        let owner_changed = self.follow_owner(id, &found);
        let group = self.groups.get_mut(id).ok_or(Error::Gone)?;
        let now = Instant::now();
        let drifted = group.note_drift(&found, owner_changed, now);

        let mut problems = Vec::new();
        if group.enable_after.is_none_or(|after| now >= after) {
            match group.keeper.enable_controllers(&self.tree, &group.fixed_values(), &found) {
                Ok(true) => found = group.read_knobs()?,
                Ok(false) => {}
                Err(Error::Gone) => return Err(Error::Gone),
                Err(obstacle) => problems.push(obstacle.into()),
            }
        }
        // A proposal was made for the terms that held before.
        let occasion =
            if owner_changed && matches!(occasion, Occasion::Tuning(_)) { Occasion::Routine } else { occasion };
        let (mut order, quota) = self.order(id, &found, occasion, now).ok_or(Error::Gone)?;
        let postponement = self.ration(id, &mut order, &found, occasion);
        let group = self.groups.get_mut(id).ok_or(Error::Gone)?;
        let outcome = group.keeper.apply(&order, &found, &self.journal)?;
        let refilled = outcome.changes.iter().any(|change| GRANTING.contains(&change.knob));
        let written: Values = outcome.changes.iter().map(|change| (change.knob, change.to)).collect();
        if let Some(grant) = group.grant(&written, &found).filter(|_| refilled) {
            self.controller.granted(id, grant, self.last.sample.elapsed());
        }
        found.extend(&written);
        let quota = quota.filter(|_| found.get(&Knob::CpuMax) == order.wanted.get(&Knob::CpuMax));
        group.show_values(&found, quota);
        self.pending.totals |= group.note_unruled(&found, &order.resting);
        if matches!(occasion, Occasion::Stopping) && group.inherits && outcome.problems.is_empty() {
            group.keeper.note_inheritance(None);
        }

        for change in &outcome.changes {
            self.record(id, *change, occasion, drifted.contains(&change.knob));
        }
        // A proposal is also met if someone else has just written that very quota.
        let is_proposed = matches!(occasion, Occasion::Tuning(Proposal { adjustment: Adjustment::Quota(_), .. }));
        if let Some(quota) = quota.filter(|_| is_proposed || written.contains_key(&Knob::CpuMax)) {
            self.controller.note_quota(id, quota, self.last.sample.elapsed());
        }
        self.follow_up(id, outcome, &mut problems, now);
        problems.extend(postponement);
        if !matches!(occasion, Occasion::Stopping) {
            problems.extend(self.tell_systemd(id, &found).err().filter(|problem| !problems.contains(problem)));
        }
        Ok(problems)
    }

    /// Tells whether an inheriting group's owner has set a new quota.
    fn follow_owner(&mut self, id: Id, found: &Values) -> bool {
        let Some(group) = self.groups.get_mut(id) else { return false };
        let Some(rule) = group.rule.filter(|_| group.inherits) else {
            if group.owner.take().is_some() {
                group.keeper.note_inheritance(None);
            }
            return false;
        };
        let owner = group.keeper.owners_quota(found, &self.journal);
        let before = group.owner.replace(owner);
        let changed = before != Some(owner);
        if changed {
            if before.is_some() {
                info!("{}: its owner set cpu.max to {}", group.path(), Value::Bandwidth(owner));
            }
            group.set_limits(self.loaded.policy.limits(rule, Some(owner)));
            self.controller.set_standing(id, group.standing());
            self.pending.totals = true;
        }
        group.keeper.note_inheritance(group.limits.highest_quota().map(|highest| (owner, highest)));
        changed
    }

    /// Hands off the writes that can block, and gathers what still stands in the way.
    fn follow_up(&mut self, id: Id, outcome: Outcome, problems: &mut Vec<Problem>, now: Instant) {
        let Some(group) = self.groups.get_mut(id) else { return };
        // An obstacle to a controller says more than the knobs that are missing for it.
        if problems.is_empty() {
            problems.extend(outcome.problems);
        }
        for shrink in outcome.shrinks {
            group.shrinking.push(shrink.knob);
            self.workers.shrink(self.tree.clone(), shrink);
        }
        group.deferral.take_if(|_| group.shrinking.is_empty());
        problems.extend(group.deferral.clone());

        for (knob, _) in group.fights.iter().filter(|(_, fight)| fight.truce_until(now).is_some()) {
            let remedy = "cgflex now repairs it only now and then; stop that writer, or leave the knob to it";
            problems.push(Problem::new(format!("another writer keeps changing {knob}"), remedy));
        }
        let fight_ends = group.fights.values().filter_map(|fight| fight.ends()).filter(|end| *end > now).max();
        if group.status.contested != fight_ends.is_some() {
            group.status_mut().contested = fight_ends.is_some();
        }
        fight_ends.into_iter().for_each(|end| self.schedule.add(id, end));
    }

    pub(super) fn shrunk(&mut self, shrink: &Shrink, result: Result<(), Problem>) {
        let id = shrink.cgroup.id;
        let Some(group) = self.groups.get_mut(id).filter(|_| shrink.cgroup.exists()) else { return };
        group.shrinking.retain(|knob| *knob != shrink.knob);
        match result {
            Ok(()) => {
                self.record(
                    id,
                    Change { knob: shrink.knob, from: shrink.from, to: shrink.to },
                    Occasion::Routine,
                    false,
                );
                self.schedule.add(id, Instant::now());
            }
            Err(problem) => {
                if group.deferral.is_none() {
                    group.set_problems(std::slice::from_ref(&problem));
                    group.deferral = Some(problem);
                    self.pending.publish = true;
                }
                self.schedule.add(id, Instant::now() + RETRY);
            }
        }
    }
}
