//! What one cgroup's knobs should hold: its spec's values, with the tuner's quota and weight on top.

use std::time::Duration;

use super::{
    Engine,
    cgroup::{Cgroup, Tracking},
    inherit::{self, Mark},
    ledger::Order,
    plan,
    protocol::{Effect, Mission},
};
use crate::{
    model::{
        Id,
        knob::{Knob, Values},
        overrides::Kind,
        problem::Problem,
        terms::Terms,
        value::Value,
    },
    tuner::{Adjustment, Grant, LEAST_INTERVAL, Proposal},
};

/// The knobs that refill a cgroup's pool when they are written.
pub const GRANTING: [Knob; 2] = [Knob::CpuMax, Knob::CpuBurst];
pub const POSTPONEMENT: Duration = Duration::from_millis(100);
/// A quota that waits for less is not worth an alert.
const UNREMARKED: Duration = Duration::from_secs(2);

/// What a pass over a cgroup is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Routine,
    Tuning(Proposal),
    Stopping,
}

impl Purpose {
    pub fn proposed_quota(self) -> Option<u64> {
        match self {
            Self::Tuning(Proposal { adjustment: Adjustment::Quota(quota), .. }) => Some(quota),
            _ => None,
        }
    }

    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Stopping)
    }
}

impl Engine {
    /// Also gives the quota that an elastic cgroup is to have.
    pub(super) fn order(&mut self, id: Id, found: &Values, purpose: Purpose) -> Option<(Order, Option<u64>)> {
        let lends = self.setup.mission == Mission::Enforce && !purpose.is_stopping();
        let terms = if lends { self.terms(id, found) } else { None };
        let stopgaps = std::mem::take(&mut self.cgroups.get_mut(id)?.holdups.stopgaps);
        let cgroup = self.cgroups.get(id)?;
        let mut order = Order { wanted: cgroup.fixed_values(), ..Order::default() };
        order.spared.extend(cgroup.truces(self.now).filter(|_| !purpose.is_stopping()));
        order.spared.extend(&cgroup.holdups.shrinking);
        order
            .wanted
            .extend(stopgaps.into_iter().filter(|(knob, step)| found.get(knob).is_some_and(|it| step.is_below(*it))));
        for knob in cgroup.yielded.keys().flat_map(|knob| knob.with_partner()) {
            order.wanted.remove(&knob);
            order.spared.push(knob);
        }
        let mark = cgroup.owners_quota.map(|owner| Mark { owner, goes_lower: cgroup.spec.resting.is_some() });
        let mut quota = None;
        match terms {
            Some(terms) => {
                let in_force = found.get(&Knob::CpuMax).and_then(|value| value.bandwidth());
                let in_force = in_force.filter(|found| found.period == terms.period).and_then(|it| it.quota.amount());
                let in_force = in_force.map(|quota| mark.map_or(quota, |mark| mark.take_off(quota)));
                let in_force = in_force.filter(|_| !self.setup.is_preview);
                let standing = self.tuner.lend(id, terms, in_force, self.setup.has_probe);
                let chosen = purpose.proposed_quota().unwrap_or(standing);
                order.resting.insert(Knob::CpuMax, Value::quota(terms.request, terms.period));
                order.wanted.insert(Knob::CpuMax, Value::quota(chosen, terms.period));
                order.resting.extend(terms.least_weight.map(|_| (Knob::CpuWeight, Value::number(terms.weight))));
                let lowered = self.tuner.demotion(id);
                order.wanted.extend(lowered.map(|(weight, _)| (Knob::CpuWeight, Value::number(weight))));
                quota = Some(chosen);
            }
            None => self.tuner.end_loan(id),
        }
        if cgroup.follows
            && lends
            && let Some((wanted, owner)) = self.followers_quota(cgroup).zip(cgroup.owners_quota)
        {
            order.wanted.insert(Knob::CpuMax, wanted);
            order.resting.insert(Knob::CpuMax, Value::Bandwidth(owner));
            let raised = wanted.bound().amount().filter(|_| wanted.bound() > owner.quota);
            self.out.push(Effect::Note(id, raised.map(|quota| inherit::note(owner, quota))));
        }
        if let Some(resting) = cgroup.spec.resting {
            order.resting.insert(Knob::CpuMax, Value::Bandwidth(resting));
            order.wanted.retain(|knob, _| lends || *knob != Knob::CpuMax);
        }
        if let Some(mark) = mark {
            for values in [&mut order.wanted, &mut order.resting] {
                values.entry(Knob::CpuMax).and_modify(|value| *value = mark.put_on(*value));
            }
        }
        if matches!(purpose, Purpose::Routine) && quota.is_some() && quota != cgroup.spec.highest_quota() {
            self.sampling.sample_within(self.since_sample() + LEAST_INTERVAL);
        }
        order.wanted = plan::adapt(&order.wanted, found);
        match self.setup.mission {
            Mission::Enforce if purpose.is_stopping() && cgroup.goes_back_at_stop() => order = Order::default(),
            Mission::Enforce if cgroup.is_pending => order = at_rest(cgroup, found),
            Mission::Enforce => {}
            Mission::Launch { agent_runs, .. } => order = for_launch(order.wanted, cgroup, found, agent_runs),
            Mission::CloseLoans => order = at_rest(cgroup, found),
        }
        Some((order, quota))
    }

    /// `None` unless the cgroup is to borrow.
    fn terms(&mut self, id: Id, found: &Values) -> Option<Terms> {
        let cgroup = self.cgroups.get_mut(id)?;
        // A cgroup that a working probe cannot follow could do harm unseen.
        let may_borrow = !self.setup.has_probe || !(cgroup.tracking == Tracking::Refused || cgroup.is_too_deep());
        let mut terms = cgroup.spec.terms.filter(|_| may_borrow && !cgroup.yielded.contains_key(&Knob::CpuMax))?;
        // The kernel refuses a weight while `cpu.idle` is set.
        if found.get(&Knob::CpuIdle) == Some(&Value::number(1)) || !found.contains_key(&Knob::CpuWeight) {
            terms.least_weight = None;
        }
        if terms.least_weight.is_some() && !cgroup.spec.settings.contains_key(&Knob::CpuWeight) {
            terms.weight = cgroup.ledger.amend(&mut self.out, |ledger| ledger.owners_weight(found))?;
        }
        Some(terms)
    }

    /// Takes the quota and the burst out of an order if writing them now could pass the hard limit.
    /// The tuner has made sure of its own proposals already, and a follower hands out nothing past its leaders' quotas.
    pub(super) fn ration(&mut self, id: Id, order: &mut Order, found: &Values, purpose: Purpose) -> Option<Problem> {
        let since_sample = self.since_sample();
        let cgroup = self.cgroups.get_mut(id)?;
        let is_vetted = purpose.is_stopping()
            || purpose.proposed_quota().is_some()
            || cgroup.follows
            || self.setup.is_preview
            || self.setup.mission != Mission::Enforce;
        let differs = |knob: &Knob| {
            order.wanted.get(knob).is_some_and(|wanted| found.get(knob).is_some_and(|found| found != wanted))
        };
        let grant = cgroup.grant(&order.wanted, found).filter(|_| !is_vetted && GRANTING.iter().any(differs));
        // An operator's cut cannot wait. Cuts cannot come without end either, since each raise between them does wait.
        let is_held = matches!(self.overrides.of(&cgroup.path), Some(Kind::Hold(_)));
        let is_cut = |grant: &Grant| is_held && grant.before.is_none_or(|before| grant.quota < before);
        if grant.is_none_or(|grant| is_cut(&grant) || self.tuner.may_write(id, &grant, since_sample)) {
            cgroup.holdups.postponed_since = None;
            return None;
        }
        let waited = self.now - *cgroup.holdups.postponed_since.get_or_insert(self.now);
        order.spared.extend(GRANTING);
        self.schedule.add(id, self.now + POSTPONEMENT);
        if waited < POSTPONEMENT {
            // A sample may show that the earlier grants went unused.
            self.sampling.sample_within(Duration::ZERO);
        }
        (waited > UNREMARKED).then(|| {
            Problem::new(
                "its new quota waits, because each write hands out CPU time and another would pass the hard limit",
                "it takes effect within 100 periods; change the limit less often",
            )
        })
    }
}

/// Giving values back is for the agent, and so is whatever a running one has tuned.
fn for_launch(mut wanted: Values, cgroup: &Cgroup, found: &Values, agent_runs: bool) -> Order {
    let cores = found.get(&Knob::CpuMax).and_then(|value| value.bandwidth()?.cores());
    let is_within_terms =
        |(cores, terms): (f64, Terms)| (terms.cores(terms.request)..=terms.cores(terms.limit)).contains(&cores);
    let may_be_lent = cores.zip(cgroup.spec.terms).is_some_and(is_within_terms)
        || (cores.is_some() && cgroup.ledger.is_ours(Knob::CpuMax, found));
    let may_be_lowered =
        cgroup.ledger.entry.resting.contains_key(&Knob::CpuWeight) && cgroup.ledger.is_ours(Knob::CpuWeight, found);
    for (knob, is_tuned) in [(Knob::CpuMax, may_be_lent), (Knob::CpuWeight, may_be_lowered)] {
        if agent_runs && is_tuned {
            wanted.remove(&knob);
        }
    }
    // A burst may have to make way for a quota, and a weight for `cpu.idle`.
    let is_needed = |knob: &Knob| knob.with_partner().any(|tied| tied <= *knob && wanted.contains_key(&tied));
    Order { spared: Knob::all().filter(|knob| !is_needed(knob)).collect(), wanted, resting: Values::new() }
}

fn at_rest(cgroup: &Cgroup, found: &Values) -> Order {
    let mut wanted = cgroup.ledger.entry.resting.clone();
    wanted.retain(|knob, _| cgroup.ledger.is_ours(*knob, found));
    Order { spared: Knob::all().filter(|knob| !wanted.contains_key(knob)).collect(), resting: wanted.clone(), wanted }
}
