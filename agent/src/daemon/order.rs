//! What one cgroup's knobs should hold: the config's values, with the tuner's quota and weight on top.

use std::time::{Duration, Instant};

use cgflex_ebpf::DEEPEST_LEVEL;

use super::{Agent, group::Group, reconcile::Occasion};
use crate::{
    control::{Adjustment, Grant, Id, LEAST_INTERVAL, Proposal, Terms},
    enforce::{Keeper, Order},
    knob::{Knob, Value, Values},
    problem::Problem,
};

/// The knobs that refill a group's pool when they are written.
pub(super) const GRANTING: [Knob; 2] = [Knob::CpuMax, Knob::CpuBurst];
pub(super) const POSTPONEMENT: Duration = Duration::from_millis(100);
/// A quota that waits for less is not worth an alert.
const UNREMARKED: Duration = Duration::from_secs(2);

impl Agent {
    /// Also gives the quota that an elastic group is to have.
    pub(super) fn order(
        &mut self,
        id: Id,
        found: &Values,
        occasion: Occasion,
        now: Instant,
    ) -> Option<(Order, Option<u64>)> {
        let is_stopping = matches!(occasion, Occasion::Stopping);
        let terms = self.terms(id, found).filter(|_| !is_stopping);
        let group = self.groups.get(id)?;
        let mut order =
            Order { wanted: group.fixed_values(), kill_to_fit: group.limits.kill_to_fit, ..Order::default() };
        if !is_stopping {
            order.spared.extend(
                group.fights.iter().filter(|(_, fight)| fight.truce_until(now).is_some()).map(|(knob, _)| *knob),
            );
        }
        order.spared.extend(&group.shrinking);
        let mut quota = None;
        match terms {
            Some(terms) => {
                let in_force = found
                    .get(&Knob::CpuMax)
                    .and_then(|value| value.bandwidth())
                    .filter(|found| found.period == terms.period);
                let in_force = in_force
                    .and_then(|found| found.quota.amount())
                    .map(|quota| quota + u64::from(group.is_raised(quota)));
                let standing = self.controller.lend(id, terms, in_force, self.probe.is_ok());
                let chosen = match occasion {
                    Occasion::Tuning(Proposal { adjustment: Adjustment::Quota(quota), .. }) => quota,
                    _ => standing,
                };
                order.resting.insert(Knob::CpuMax, Value::quota(terms.request, terms.period));
                order.wanted.insert(Knob::CpuMax, Value::quota(chosen, terms.period));
                order.resting.extend(terms.least_weight.map(|_| (Knob::CpuWeight, Value::number(terms.weight))));
                let lowered = self.controller.demotion(id);
                order.wanted.extend(lowered.map(|(weight, _)| (Knob::CpuWeight, Value::number(weight))));
                quota = Some(chosen);
            }
            None => self.controller.end_loan(id),
        }
        if let Some(owner) = group.owner {
            for values in [&mut order.wanted, &mut order.resting] {
                values.entry(Knob::CpuMax).and_modify(|value| *value = Keeper::marked(*value, owner));
            }
        }
        if matches!(occasion, Occasion::Routine) && quota.is_some() && quota != group.limits.highest_quota() {
            self.sample_within(self.last.sample.elapsed() + LEAST_INTERVAL);
        }
        Some((order, quota))
    }

    /// `None` unless the group is to borrow.
    fn terms(&mut self, id: Id, found: &Values) -> Option<Terms> {
        let group = self.groups.get_mut(id)?;
        // A cgroup that a working probe cannot follow could do harm unseen.
        let may_borrow = self.probe.is_err() || !(group.unseen || group.is_too_deep());
        let mut terms = group.limits.terms.filter(|_| may_borrow)?;
        // The kernel refuses a weight while `cpu.idle` is set.
        if found.get(&Knob::CpuIdle) == Some(&Value::number(1)) || !found.contains_key(&Knob::CpuWeight) {
            terms.least_weight = None;
        }
        if terms.least_weight.is_some() && !group.limits.settings.contains_key(&Knob::CpuWeight) {
            terms.weight = group.keeper.owners_weight(found, &self.journal)?;
        }
        Some(terms)
    }

    /// Takes the quota and the burst out of an order if writing them now could pass the hard limit.
    /// The tuner has made sure of its own proposals already.
    pub(super) fn ration(&mut self, id: Id, order: &mut Order, found: &Values, occasion: Occasion) -> Option<Problem> {
        let group = self.groups.get_mut(id)?;
        let is_vetted = matches!(
            occasion,
            Occasion::Stopping | Occasion::Tuning(Proposal { adjustment: Adjustment::Quota(_), .. })
        );
        let differs = |knob: &Knob| {
            order.wanted.get(knob).is_some_and(|wanted| found.get(knob).is_some_and(|found| found != wanted))
        };
        let grant = group.grant(&order.wanted, found).filter(|_| !is_vetted && GRANTING.iter().any(differs));
        if grant.is_none_or(|grant| self.controller.may_write(id, &grant, self.last.sample.elapsed())) {
            group.postponed_since = None;
            return None;
        }
        let waited = group.postponed_since.get_or_insert_with(Instant::now).elapsed();
        order.spared.extend(GRANTING);
        self.schedule.add(id, Instant::now() + POSTPONEMENT);
        if waited < POSTPONEMENT {
            // A sample may show that the earlier grants went unused.
            self.sample_within(Duration::ZERO);
        }
        (waited > UNREMARKED).then(|| {
            Problem::new(
                "its new quota waits, because each write hands out CPU time and another would pass the hard limit",
                "it takes effect within 100 periods; change the limit less often",
            )
        })
    }
}

impl Group {
    /// Its tasks could hide from the probe in cgroups nested below it.
    pub(super) fn is_too_deep(&self) -> bool {
        self.limits.terms.is_some() && self.path().depth() > DEEPEST_LEVEL
    }

    /// What a write would hand out that leaves `after` in force. `None` if that has no quota.
    pub(super) fn grant(&self, after: &Values, before: &Values) -> Option<Grant> {
        let bandwidth = after.get(&Knob::CpuMax).or(before.get(&Knob::CpuMax))?.bandwidth()?;
        let quota = bandwidth.quota.amount()?;
        Some(Grant {
            before: before.get(&Knob::CpuMax).and_then(|value| value.bound().amount()),
            quota,
            limit: self.limits.highest_quota().unwrap_or(quota),
            period: bandwidth.period,
        })
    }
}
