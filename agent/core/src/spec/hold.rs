//! What an operator's hold makes of a spec.

use super::Spec;
use crate::model::{
    Bandwidth, Bound, DEFAULT_PERIOD_MICROS, Disks, IoLimit, Knob, LEAST_QUOTA_MICROS, Milli, Value, show_rate,
};

impl Spec {
    /// Both byte limits on every disk, wherever the rule's are not lower.
    pub fn with_io_held_at(&self, bytes_per_second: u64, disks: &Disks) -> Self {
        let (mut held, rate) = (self.clone(), Value::number(bytes_per_second));
        for knob in disks.real().flat_map(|disk| IoLimit::BYTES.map(|limit| Knob::IoMax(disk, limit))) {
            let ruled = self.ceiling(knob);
            if ruled.is_none_or(|ruled| rate.is_below(ruled)) {
                held.set(knob, rate, format!("an operator holds it at {}", show_rate(bytes_per_second)));
            }
            held.capped_by_owner.extend(ruled.is_none().then_some(knob));
        }
        held
    }
    /// A fixed quota in place of the rule's. Where the rule sets none, the owner's is the hard limit.
    pub fn held_at(&self, cores: Milli, owners_quota: Option<Bandwidth>) -> Self {
        let ruled = self.settings.get(&Knob::CpuMax).and_then(|setting| setting.value.bandwidth());
        let period = ruled.or(owners_quota).map_or(DEFAULT_PERIOD_MICROS, |bandwidth| bandwidth.period);
        let hard = if ruled.is_some() { self.highest_quota() } else { owners_quota.and_then(|it| it.quota.amount()) };
        let quota = cores.of(period).max(LEAST_QUOTA_MICROS).min(hard.unwrap_or(u64::MAX));
        let mut held = Self {
            terms: None,
            inherits: self.inherits || ruled.is_none(),
            // Nobody is to be recalled for what the hold withholds.
            request: self.request.map(|request| request.min(quota as f64 / period as f64)),
            limit: if ruled.is_some() { self.limit } else { owners_quota.and_then(Bandwidth::cores) },
            // A hold outlasts the agent.
            resting: None,
            ..self.clone()
        };
        held.set(Knob::CpuMax, Value::quota(quota, period), format!("an operator holds it at {cores} cores"));
        if self.settings.get(&Knob::CpuBurst).is_some_and(|burst| burst.value.bound() > Bound::At(quota)) {
            held.set(Knob::CpuBurst, Value::number(quota), "cpu.burst, held to the quota");
        }
        held
    }
}
