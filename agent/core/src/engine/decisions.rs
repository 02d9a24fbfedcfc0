//! Gives every write its reason: in the log, as a metric label, and for `explain`.

use super::{
    Engine,
    cgroup::Cgroup,
    history::Step,
    order::Purpose,
    protocol::{Decision, Effect},
};
use crate::{
    model::{
        Id,
        knob::{Change, Knob},
    },
    tuner::{Adjustment, Proposal, Reason},
};

impl Engine {
    pub(super) fn decide(&mut self, id: Id, change: Change, purpose: Purpose, drifted: bool) {
        let Some(cgroup) = self.cgroups.get(id) else { return };
        let (reason, evidence) = self.reason_for(cgroup, change, purpose, drifted);
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        let at = self.now;
        match change.knob {
            Knob::CpuMax => {
                *self.host.quota_changes.entry(reason).or_default() += 1;
                cgroup.meter.note_restraint(self.tuner.restraint(id).map(Reason::label));
                let (from, to) = (change.from.bandwidth().and_then(|from| from.cores()), cgroup.in_force.quota);
                cgroup.history.quota.add(Step { at, from, to, reason, evidence: evidence.as_str().into() });
            }
            Knob::CpuWeight => {
                let [from, to] = [change.from, change.to].map(|weight| weight.bound().amount());
                cgroup.history.weight.add(Step { at, from, to, reason, evidence: evidence.as_str().into() });
            }
            _ => {}
        }
        let (cgroup, is_pretended, reason) = (cgroup.path.clone(), self.setup.dry_run, reason.to_owned());
        self.out.push(Effect::Decided(Decision { cgroup, change, is_pretended, reason, evidence }));
    }

    fn reason_for(
        &self,
        cgroup: &Cgroup,
        Change { knob, to, .. }: Change,
        purpose: Purpose,
        drifted: bool,
    ) -> (&'static str, String) {
        let by_tuner = |reason: Reason| (reason.label(), reason.evidence(|id| self.name_of(id)));
        let demotion = self.tuner.demotion(cgroup.id).filter(|_| knob == Knob::CpuWeight);
        match (purpose, knob, cgroup.spec.settings.get(&knob)) {
            (Purpose::Tuning(Proposal { adjustment: Adjustment::Quota(_), reason, .. }), Knob::CpuMax, _)
            | (Purpose::Tuning(Proposal { adjustment: Adjustment::Weight(_), reason, .. }), Knob::CpuWeight, _) => {
                by_tuner(reason)
            }
            _ if drifted => ("drift", "someone else had changed it".to_owned()),
            (Purpose::Stopping, ..) => ("stop", "the agent is stopping".to_owned()),
            (_, Knob::CpuMax, _) if cgroup.follows => {
                ("follow", "it binds a container whose quota has changed".to_owned())
            }
            (_, Knob::CpuMax, Some(setting)) if self.overrides.of(&cgroup.path).is_some() => {
                ("hold", setting.reason.clone())
            }
            _ if cgroup.is_pending => ("config", "its container is not known yet, so it rests".to_owned()),
            _ if let Some((_, cause)) = demotion => {
                (cause.label(), "it was set anew, and its recall still stands".to_owned())
            }
            (.., Some(setting)) if cgroup.spec.is_stopgap(knob, to) => {
                ("config", format!("a quarter above its use, while {} is deferred", setting.reason))
            }
            (.., Some(setting)) => ("config", setting.reason.clone()),
            (_, Knob::CpuWeight, _) if cgroup.derived.contains_key(&knob) => {
                ("config", "the requests of the groups below, x 100".to_owned())
            }
            _ if cgroup.derived.contains_key(&knob) => ("config", "the groups below need this protection".to_owned()),
            _ => ("config", "no key sets it, so it is put back as far as the rest allows".to_owned()),
        }
    }

    fn name_of(&self, id: Id) -> String {
        let path = self.cgroups.get(id).map(|cgroup| &cgroup.path).filter(|path| !path.is_root());
        path.map_or("tasks that no rule matches".to_owned(), |path| path.to_string())
    }
}
