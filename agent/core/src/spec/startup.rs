//! What the start-up loan makes of a spec.

use std::sync::Arc;

use super::{
    Findings, Owner, Spec,
    config::{Config, Cpu, Mode, Startup},
};
use crate::model::{Bound, Knob, Terms, Value};

impl Spec {
    /// Elastic, from the lowest quota that it would otherwise have. `None` if that raises nothing.
    pub(super) fn while_starting(self: &Arc<Self>, owner: Owner, cpus: u64) -> Option<Self> {
        let startup = self.startup?;
        let ruled = self.settings.get(&Knob::CpuMax).and_then(|setting| setting.value.bandwidth());
        let lowest = ruled.or(owner.quota.filter(|_| self.inherits))?;
        let (request, period) = (lowest.quota.amount()?, lowest.period);
        let annotated = owner.relax.zip(owner.quota).and_then(|(factor, own)| Some(factor.of(own.quota.amount()?)));
        let asked = startup.limit.amount().map_or(cpus * period, |cores| cores.of(period));
        let terms = Terms { request, limit: annotated.map_or(asked, |most| asked.min(most)), period, credit: None };
        let mut starting = Self {
            mode: Some(Mode::Elastic),
            terms: Some(terms),
            request: self.request.or(Some(terms.cores(request))),
            limit: Some(terms.cores(terms.limit)),
            is_inherited: self.is_inherited || self.request.is_none(),
            after_startup: Some(self.clone()),
            ..Self::clone(self)
        };
        let reason = format!("it has just started, and cpu.startup_limit = {}", startup.limit);
        starting.set(Knob::CpuMax, Value::quota(request, period), reason);
        (terms.limit > self.highest_quota().unwrap_or(request)).then_some(starting)
    }
}

/// `spec` is the rule's own.
pub(super) fn review(cpu: &Cpu, config: &Config, spec: &Spec, findings: &mut Findings) {
    let Some(Startup { limit, .. }) = cpu.startup else { return };
    let key = "cpu.startup_limit";
    if let Some(cores) = limit.amount().filter(|cores| *cores > config.host.cpu) {
        let cause = format!("{cores} cores is more than the host's {}", config.host.cpu);
        findings.warn(key, cause, "lower it, unless the file is meant for a larger host");
    }
    if spec.inherits {
        return;
    }
    match (spec.limit, limit) {
        (None, _) => {
            findings.warn(key, "has no effect, since the rule sets no hard limit", "remove it, or add cpu.limit");
        }
        (Some(hard), Bound::At(cores)) if cores.as_f64() <= hard => {
            findings.refuse(key, format!("{cores} is not above the hard limit of {hard}"), "raise it, or remove it");
        }
        _ => {}
    }
}
