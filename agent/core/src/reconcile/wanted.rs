//! What one cgroup's knobs should have: its spec's values, with the tuner's quota and weight on top.

use super::{
    Knobs, Loan, Pass, Reconciler,
    inherit::{self, Mark},
    ledger::Wanted,
    plan,
};
use crate::{
    inventory::{Cgroup, Cgroups, Tracking},
    model::{Knob, Terms, Time, Value, Values},
    port::{Action, Context, Mission, Setup},
};

impl Pass {
    pub(super) fn may_lend(&self, setup: &Setup) -> bool {
        setup.mission == Mission::Enforce && !self.purpose.is_stopping() && !self.only_ends_a_hold
    }

    /// The quota that was found, as the tuner would have asked for it.
    pub fn found_quota(&self, cgroup: &Cgroup, terms: Terms) -> Option<u64> {
        let found = self.found.get(&Knob::CpuMax)?.bandwidth().filter(|found| found.period == terms.period)?;
        found.quota.amount().map(|quota| mark_of(cgroup).map_or(quota, |mark| mark.take_off(quota)))
    }
}

fn mark_of(cgroup: &Cgroup) -> Option<Mark> {
    cgroup.owners_quota.map(|owner| Mark { owner, goes_lower: cgroup.spec.resting.is_some() })
}

impl Reconciler {
    pub fn settle_on_values(&mut self, pass: &mut Pass, cgroups: &Cgroups, cx: &mut Context) {
        let cgroup = &cgroups[pass.id];
        let follows = cgroup.follows && pass.may_lend(cx.setup);
        let followed = follows.then(|| self.followers_quota(cgroup, cgroups, &pass.found)).flatten();
        if let Some((quota, owner)) = followed.zip(cgroup.owners_quota) {
            let raised = quota.bound().amount().filter(|_| quota.bound() > owner.quota);
            cx.act(Action::Note(pass.id, raised.map(|quota| inherit::note(owner, quota))));
        }
        let knobs = &mut self.knobs[pass.id];
        let mut wanted = knobs.under_config(pass, cgroup, followed, cx.setup, cx.now());
        knobs.cap_by_owner(pass, cgroup, &mut wanted, cx);
        if pass.may_lend(cx.setup) && !cgroup.is_pending {
            knobs.add_guarded(pass, &mut wanted, cx);
        }
        knobs.shrinks.next_stopgap = None;
        pass.wanted = match cx.setup.mission {
            Mission::Enforce if pass.purpose.is_stopping() && knobs.goes_back_at_stop(cgroup) => Wanted::default(),
            Mission::Enforce if !cgroup.is_pending => wanted,
            Mission::Enforce | Mission::CloseLoans => knobs.at_rest(&pass.found),
            Mission::Launch { agent_runs, .. } => knobs.for_launch(wanted.values, cgroup, &pass.found, agent_runs),
        };
    }
}

impl Knobs {
    /// `None` unless the cgroup is to borrow.
    pub fn terms(&self, pass: &Pass, cgroup: &Cgroup, cx: &Context) -> Option<Terms> {
        // A cgroup that a working probe cannot follow could do harm unseen.
        let is_unseen = cx.setup.has_probe && (cgroup.tracking == Tracking::Refused || cgroup.is_too_deep());
        let may_borrow = pass.may_lend(cx.setup) && !is_unseen && !self.yielded.contains_key(&Knob::CpuMax);
        cgroup.spec.terms.filter(|_| may_borrow)
    }

    /// `followed` is the quota that a follower's leaders need of it.
    fn under_config(&self, pass: &Pass, cgroup: &Cgroup, followed: Option<Value>, setup: &Setup, now: Time) -> Wanted {
        let (mut values, mut resting) = (cgroup.fixed_values(), Values::new());
        let truces = self.truces(now).filter(|_| !pass.purpose.is_stopping());
        let mut spared: Vec<_> = truces.chain(self.shrinks.under_way.iter().copied()).collect();
        values.extend(cgroup.spec.untuned_quota().map(|quota| (Knob::CpuMax, quota)));
        values.extend(self.stopgap(cgroup, &pass.found).map(|high| (Knob::MemoryHigh, high)));
        if pass.only_ends_a_hold {
            spared.extend(self.every_knob(&pass.found).filter(|knob| !knob.can_be_held()));
        }
        for knob in self.yielded.keys().flat_map(|knob| knob.with_partner()) {
            values.remove(&knob);
            spared.push(knob);
        }
        if let Some(Loan { terms, quota }) = pass.loan {
            resting.extend(cgroup.spec.untuned_quota().map(|quota| (Knob::CpuMax, quota)));
            values.insert(Knob::CpuMax, Value::quota(quota, terms.period));
        }
        if let Some((quota, owner)) = followed.zip(cgroup.owners_quota) {
            values.insert(Knob::CpuMax, quota);
            resting.insert(Knob::CpuMax, Value::Bandwidth(owner));
        }
        if let Some(quota) = cgroup.spec.resting {
            resting.insert(Knob::CpuMax, Value::Bandwidth(quota));
            values.retain(|knob, _| pass.may_lend(setup) || *knob != Knob::CpuMax);
        }
        let mut recalled = pass.loan.map(|Loan { terms, .. }| Value::quota(terms.request, terms.period));
        if let Some(mark) = mark_of(cgroup) {
            recalled = recalled.map(|quota| mark.put_on(quota));
            for values in [&mut values, &mut resting] {
                values.entry(Knob::CpuMax).and_modify(|value| *value = mark.put_on(*value));
            }
        }
        let mut wanted = Wanted { values: plan::adapt(&values, &pass.found), resting, recalled, spared };
        pass.add_share(&mut wanted);
        wanted
    }

    /// Giving values back is for the agent, and so is whatever a running one has tuned.
    fn for_launch(&self, mut values: Values, cgroup: &Cgroup, found: &Values, agent_runs: bool) -> Wanted {
        let cores = found.get(&Knob::CpuMax).and_then(|value| value.bandwidth()?.cores());
        let is_within_terms =
            |(cores, terms): (f64, Terms)| (terms.cores(terms.request)..=terms.cores(terms.limit)).contains(&cores);
        let may_be_lent = cores.zip(cgroup.spec.terms).is_some_and(is_within_terms)
            || (cores.is_some() && self.ledger.is_ours(Knob::CpuMax, found));
        let may_be_lowered =
            self.ledger.entry.resting.contains_key(&Knob::CpuWeight) && self.ledger.is_ours(Knob::CpuWeight, found);
        for (knob, is_tuned) in [(Knob::CpuMax, may_be_lent), (Knob::CpuWeight, may_be_lowered)] {
            if agent_runs && is_tuned {
                values.remove(&knob);
            }
        }
        // A burst may have to make way for a quota, and a weight for `cpu.idle`.
        let is_needed = |knob: &Knob| knob.with_partner().any(|tied| tied <= *knob && values.contains_key(&tied));
        Wanted { spared: self.every_knob(found).filter(|knob| !is_needed(knob)).collect(), values, ..Wanted::default() }
    }

    pub(super) fn at_rest(&self, found: &Values) -> Wanted {
        let mut values = self.ledger.entry.resting.clone();
        values.retain(|knob, _| self.ledger.is_ours(*knob, found));
        let spared = self.every_knob(found).filter(|it| !values.contains_key(it)).collect();
        Wanted { spared, resting: values.clone(), recalled: None, values }
    }
}
