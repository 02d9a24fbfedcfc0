//! Gives every write its reason: in the log, as a metric label, and for `explain`.

use super::{GuardDecision, Pass, Purpose, QuotaDecision, Reconciler, WeightDecision};
use crate::{
    inventory::{Cgroup, Inventory},
    model::{Change, GuardReason, Kind, Knob, Value, Values},
    port::{Action, Context, Decision},
    tuner::{Adjustment, Proposal, Reason, Tuner},
};

impl Reconciler {
    pub fn explain_writes(&mut self, pass: &Pass, inventory: &Inventory, tuner: &Tuner, cx: &mut Context) {
        let (cgroup, knobs) = (&inventory.cgroups()[pass.id], &mut self.knobs[pass.id]);
        for &change in &pass.changes {
            let (label, evidence) = reason_for(change, pass, cgroup, inventory, tuner);
            let evidence = cx.pod_names.put_into(evidence);
            let (at_uptime_seconds, reason) = (cx.now().as_secs_f64(), label.into());
            if change.knob == Knob::CpuMax {
                *self.quota_changes.entry(label).or_default() += 1;
                let (from_cores, to_cores) = (change.from.bandwidth().and_then(|it| it.cores()), knobs.in_force.quota);
                let evidence = evidence.as_str().into();
                knobs.log.quota.add(label, QuotaDecision { at_uptime_seconds, from_cores, to_cores, reason, evidence });
            } else if let Some([from_weight, to_weight]) = step_of_weight(change, pass) {
                let evidence = evidence.as_str().into();
                let step = WeightDecision { at_uptime_seconds, from_weight, to_weight, reason, evidence };
                knobs.log.weight.add(label, step);
            } else if guards_reason(change, pass).is_some() {
                let ([from, to], knob) = ([change.from, change.to].map(|it| it.bound().amount()), change.knob);
                let steps = if knob.is_limit() { &mut knobs.log.recalls } else { &mut knobs.log.protection };
                steps.add(
                    label,
                    GuardDecision { at_uptime_seconds, knob, from, to, reason, evidence: evidence.as_str().into() },
                );
            }
            let (pod_name, cgroup, reason) =
                (cx.pod_names.name_of(&cgroup.path), cgroup.path.clone(), label.to_owned());
            cx.act(Action::Decided(Decision { cgroup, pod_name, change, is_pretended: false, reason, evidence }));
        }
    }
}

/// The idle class counts as a weight of zero. Leaving it is one step, though it takes two writes.
fn step_of_weight(Change { knob, from, to }: Change, pass: &Pass) -> Option<[Option<u64>; 2]> {
    let weight = |values: &Values| values.get(&Knob::CpuWeight).and_then(|weight| weight.bound().amount());
    match (knob, to.bound().amount()) {
        (Knob::CpuIdle, Some(0)) => Some([Some(0), weight(&pass.after)]),
        (Knob::CpuIdle, _) => Some([weight(&pass.found), Some(0)]),
        (Knob::CpuWeight, to) if !pass.wrote(Knob::CpuIdle) => Some([from.bound().amount(), to]),
        _ => None,
    }
}

fn guards_reason(Change { knob, to, .. }: Change, pass: &Pass) -> Option<GuardReason> {
    pass.guarded_for(knob, to).or(pass.unguarded.get(&knob).copied())
}

fn reason_for(
    change: Change,
    pass: &Pass,
    cgroup: &Cgroup,
    inventory: &Inventory,
    tuner: &Tuner,
) -> (&'static str, String) {
    let Change { knob, to, .. } = change;
    let name_of = |id| {
        let path = inventory.cgroups().get(id).map(|cgroup| &cgroup.path).filter(|path| !path.is_root());
        path.map_or("tasks that no rule matches".to_owned(), |path| path.to_string())
    };
    let is_share = matches!(knob, Knob::CpuWeight | Knob::CpuIdle);
    let tuned = tuner.share(cgroup.id).filter(|_| is_share);
    match (pass.purpose, knob, cgroup.spec.settings.get(&knob)) {
        (Purpose::Tuning(Proposal { reason: Reason::Room, .. }) | Purpose::Routine, Knob::CpuMax, Some(setting))
            if cgroup.spec.is_starting() && !pass.drifted.contains(&knob) =>
        {
            (Reason::Starting.label(), setting.reason.clone())
        }
        (Purpose::Tuning(Proposal { adjustment, reason, subject, .. }), ..)
            if if let Adjustment::Quota(_) = adjustment { knob == Knob::CpuMax } else { is_share } =>
        {
            let below = if subject == cgroup.id { String::new() } else { format!("for {}: ", name_of(subject)) };
            (reason.label(), below + &reason.evidence(name_of))
        }
        _ if let Some(reason) = guards_reason(change, pass) => (reason.label(), reason.evidence(name_of)),
        _ if pass.drifted.contains(&knob) => ("drift", "someone else had changed it".to_owned()),
        (Purpose::Stopping, ..) => ("stop", "the agent is stopping".to_owned()),
        _ if pass.only_ends_a_hold => ("hold", "its hold is over, and only the pause goes on".to_owned()),
        (_, Knob::CpuMax, _) if cgroup.follows => ("follow", "it binds a container whose quota has changed".to_owned()),
        (_, Knob::IoMax(..), Some(setting))
            if inventory.overrides().io_hold_of(&cgroup.path).map(Value::number) == Some(to) =>
        {
            ("hold", setting.reason.clone())
        }
        (_, Knob::CpuMax, Some(setting)) if inventory.overrides().of(&cgroup.path).and_then(Kind::cores).is_some() => {
            ("hold", setting.reason.clone())
        }
        _ if is_share && inventory.overrides().of(&cgroup.path) == Some(Kind::Pause) => {
            ("hold", "it is paused, and no weight could be set by hand in the idle class".to_owned())
        }
        _ if cgroup.is_pending => ("config", "its container is not known yet, so it rests".to_owned()),
        _ if let Some((_, cause)) = tuned => {
            (cause.label(), "it was set anew, and the reason for tuning it still stands".to_owned())
        }
        _ if cgroup.spec.is_stopgap(knob, to) && pass.wanted.values.contains_key(&knob) => {
            ("config", "a quarter above its use, to slow it while a lower limit is deferred".to_owned())
        }
        (.., Some(setting)) => ("config", setting.reason.clone()),
        (_, Knob::CpuWeight, _) if cgroup.derived.contains_key(&knob) => {
            ("config", "the requests of the groups below, x 100".to_owned())
        }
        _ if cgroup.derived.contains_key(&knob) => ("config", "the groups below need this protection".to_owned()),
        _ => ("config", "no key sets it, so it is put back as far as the rest allows".to_owned()),
    }
}
