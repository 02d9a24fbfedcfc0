//! One group's knobs as the agent finds them.

use std::time::{Duration, Instant};

use log::warn;

use super::{group::Group, reconcile::RETRY};
use crate::{
    cgroup,
    knob::{Knob, Values},
    limits::shares::Found,
    systemd::Unit,
};

/// Whoever makes a cgroup sets its knobs just afterwards. Those values are the originals.
const SETUP_TIME: Duration = Duration::from_secs(3);
const SYSTEMD_SETUP_TIME: Duration = Duration::from_millis(200);

impl Group {
    /// Once systemd has our properties, it would never show what the unit's own were.
    pub(super) fn left_to_systemd_until(&self) -> Option<Instant> {
        let until = self.born? + SYSTEMD_SETUP_TIME;
        (Instant::now() < until && Unit::of(self.path()).is_some()).then_some(until)
    }

    /// The quota and the weight are shown even where they are not set.
    pub(super) fn read_knobs(&self) -> cgroup::Result<Values> {
        self.keeper.read(
            self.limits.settings.keys().chain(self.derived.keys()).copied().chain([Knob::CpuMax, Knob::CpuWeight]),
        )
    }

    pub(super) fn fixed_values(&self) -> Values {
        self.derived.clone().into_iter().chain(self.limits.values()).collect()
    }

    /// Whether a quota in force bears the mark of an inherited one that cgflex raised.
    pub(super) fn is_raised(&self, quota: u64) -> bool {
        self.owner.and_then(|owner| owner.quota.amount()).is_some_and(|owners| quota > owners)
    }

    pub(super) fn note_drift(&mut self, found: &Values, owner_changed: bool, now: Instant) -> Vec<Knob> {
        let mut drifted = self.keeper.take_drift(found);
        let wanted = self.fixed_values();
        drifted.retain(|knob| wanted.contains_key(knob) && !(owner_changed && *knob == Knob::CpuMax));
        // What systemd writes from our own properties is expected.
        let told = |knob: &Knob| self.keeper.entry.unit_values.get(knob);
        drifted.retain(|knob| told(knob).is_none() || told(knob) != found.get(knob));
        self.unit.in_step &= drifted.iter().all(|knob| told(knob).is_none());
        for knob in &drifted {
            if self.born.is_some_and(|born| now < born + SETUP_TIME) && found.contains_key(knob) {
                self.keeper.entry.knobs.remove(knob);
            }
            *self.status_mut().drift.entry(*knob).or_default() += 1;
            let fight = self.fights.entry(*knob).or_default();
            fight.note_drift(now);
            if !found.contains_key(knob) {
                self.enable_after = Some(fight.truce_until(now).unwrap_or(now + RETRY));
                warn!("{}: {knob} is gone, because someone turned its controller off", self.path());
            }
        }
        drifted
    }

    /// Tells whether they have changed. `resting` stands for what the tuner has moved.
    pub(super) fn note_unruled(&mut self, values: &Values, resting: &Values) -> bool {
        let mut unruled: Values = values.iter().chain(resting).map(|(knob, value)| (*knob, *value)).collect();
        unruled.retain(|knob, _| !self.limits.settings.contains_key(knob) && !self.derived.contains_key(knob));
        let before = std::mem::replace(&mut self.unruled, Found::among(&unruled));
        before != self.unruled
    }

    /// `lent` is the tuner's quota, if that is what is in force.
    pub(super) fn show_values(&mut self, values: &Values, lent: Option<u64>) {
        let Found { weight, quota: in_force } = Found::among(values);
        let quota = self.limits.terms.zip(lent).map(|(terms, quota)| terms.cores(quota)).or(in_force);
        if (quota, weight) != (self.status.cpu.quota_cores, self.status.cpu.weight) {
            let cpu = &mut self.status_mut().cpu;
            (cpu.quota_cores, cpu.weight) = (quota, weight);
        }
    }
}
