//! Gives every write its reason: in the log, as a metric label, and for `explain`.

use log::info;

use super::{Agent, group::Group, reconcile::Occasion};
use crate::{
    control::{Adjustment, Id, Proposal, Reason},
    enforce::Change,
    knob::Knob,
    status::{Decision, WeightDecision},
};

const KEPT_DECISIONS: usize = 8;

fn keep<T>(decisions: &mut Vec<T>, decision: T) {
    if decisions.len() == KEPT_DECISIONS {
        decisions.remove(0);
    }
    decisions.push(decision);
}

impl Agent {
    pub(super) fn record(&mut self, id: Id, change: Change, occasion: Occasion, drifted: bool) {
        let Some(group) = self.groups.get(id) else { return };
        let (reason, evidence) = self.reason_for(group, change.knob, occasion, drifted);
        let would = if self.dry_run { "would set " } else { "" };
        info!("{}: {would}{} {} -> {} ({reason}: {evidence})", group.path(), change.knob, change.from, change.to);
        let (at_uptime_seconds, reason) = (self.uptime(), reason.to_owned());
        let Some(group) = self.groups.get_mut(id) else { return };
        match change.knob {
            Knob::CpuMax => {
                group.meter.note_restraint(group.status.cpu.held_back_by.clone());
                let status = group.status_mut();
                *status.cpu.quota_changes.entry(reason.clone()).or_default() += 1;
                let (from_cores, to_cores) =
                    (change.from.bandwidth().and_then(|from| from.cores()), status.cpu.quota_cores);
                keep(&mut status.decisions, Decision { at_uptime_seconds, from_cores, to_cores, reason, evidence });
            }
            Knob::CpuWeight => {
                let status = group.status_mut();
                *status.cpu.weight_changes.entry(reason.clone()).or_default() += 1;
                let [from_weight, to_weight] = [change.from, change.to].map(|weight| weight.bound().amount());
                keep(
                    &mut status.weight_decisions,
                    WeightDecision { at_uptime_seconds, from_weight, to_weight, reason, evidence },
                );
            }
            _ => return,
        }
        group.show_loan(&self.controller);
    }

    fn reason_for(&self, group: &Group, knob: Knob, occasion: Occasion, drifted: bool) -> (&'static str, String) {
        let by_tuner = |reason: Reason| (reason.label(), reason.evidence(|id| self.name_of(id)));
        let demotion = self.controller.demotion(group.id()).filter(|_| knob == Knob::CpuWeight);
        match (occasion, knob, group.limits.settings.get(&knob)) {
            (Occasion::Tuning(Proposal { adjustment: Adjustment::Quota(_), reason, .. }), Knob::CpuMax, _)
            | (Occasion::Tuning(Proposal { adjustment: Adjustment::Weight(_), reason, .. }), Knob::CpuWeight, _) => {
                by_tuner(reason)
            }
            _ if drifted => ("drift", "someone else had changed it".to_owned()),
            (Occasion::Stopping, ..) => ("stop", "the agent is stopping".to_owned()),
            _ if let Some((_, cause)) = demotion => {
                (cause.label(), "it was set anew, and its recall still stands".to_owned())
            }
            (.., Some(setting)) => ("config", setting.reason.clone()),
            (_, Knob::CpuWeight, _) if group.derived.contains_key(&knob) => {
                ("config", "the requests of the groups below, x 100".to_owned())
            }
            _ if group.derived.contains_key(&knob) => ("config", "the groups below need this protection".to_owned()),
            _ => ("config", "no key sets it, so it is put back as far as the rest allows".to_owned()),
        }
    }

    fn name_of(&self, id: Id) -> String {
        let path = self.groups.get(id).map(Group::path).filter(|path| !path.is_root());
        path.map_or("tasks that no rule matches".to_owned(), |path| path.to_string())
    }
}
