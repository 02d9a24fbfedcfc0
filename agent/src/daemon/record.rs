//! Gives every write its reason: in the log, as a metric label, and for `explain`.

use log::info;

use super::{Agent, group::Group, reconcile::Occasion};
use crate::{
    control::{Id, Reason},
    enforce::Change,
    knob::Knob,
    status::Decision,
};

const KEPT_DECISIONS: usize = 8;

impl Agent {
    pub(super) fn record(&mut self, id: Id, change: Change, occasion: Occasion, drifted: bool) {
        let Some(group) = self.groups.get(id) else { return };
        let (reason, evidence) = match (occasion, group.limits.settings.get(&change.knob)) {
            (Occasion::Tuning(proposal), _) if change.knob == Knob::CpuMax => {
                (proposal.reason.label(), self.evidence(proposal.reason))
            }
            _ if drifted => ("drift", "someone else had changed it".to_owned()),
            (Occasion::Stopping, _) => ("stop", "the agent is stopping".to_owned()),
            (_, Some(setting)) => ("config", setting.reason.clone()),
            _ if group.protection.contains_key(&change.knob) => {
                ("config", "the groups below need this protection".to_owned())
            }
            _ => ("config", "no key sets it, so it is put back as far as the rest allows".to_owned()),
        };
        let would = if self.dry_run { "would set " } else { "" };
        info!("{}: {would}{} {} -> {} ({reason}: {evidence})", group.path(), change.knob, change.from, change.to);
        let Some(group) = self.groups.get_mut(id).filter(|_| change.knob == Knob::CpuMax) else { return };
        group.meter.note_restraint(group.status.cpu.held_back_by.clone());
        let status = group.status_mut();
        *status.cpu.quota_changes.entry(reason.to_owned()).or_default() += 1;
        if status.decisions.len() == KEPT_DECISIONS {
            status.decisions.remove(0);
        }
        status.decisions.push(Decision {
            at_uptime_seconds: self.last.start.elapsed().as_secs_f64(),
            from_cores: change.from.bandwidth().and_then(|from| from.cores()),
            to_cores: status.cpu.quota_cores,
            reason: reason.to_owned(),
            evidence,
        });
        status.cpu.held_back_by = self.controller.restraint(id).map(|reason| reason.label().to_owned());
    }

    fn evidence(&self, reason: Reason) -> String {
        match reason {
            Reason::Room => "nobody is waiting for it".to_owned(),
            Reason::Harm { victim, waiting, tolerated } => {
                let victim = self.groups.get(victim).map(Group::path).filter(|path| !path.is_root());
                let victim = victim.map_or("tasks that no rule matches".to_owned(), |path| path.to_string());
                format!(
                    "{victim} waited {:.0}ms a second behind borrowers, and {:.0}ms is tolerated",
                    waiting * 1e3,
                    tolerated * 1e3
                )
            }
            Reason::HarmEased => "those that it delayed can bear more now".to_owned(),
            Reason::HarmEnded => "nobody waits behind it any longer".to_owned(),
            Reason::CreditSpent => "it has used all of cpu.credit".to_owned(),
            Reason::CreditRefilled => "use under the request has refilled its credit".to_owned(),
            Reason::HostBusy => "the probe is down, and little CPU is plainly spare".to_owned(),
        }
    }
}
