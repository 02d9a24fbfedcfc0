//! The `cpu` keys of a rule.

use std::time::Duration;

use super::{Findings, Owner, Spec, floored};
use crate::{
    model::{
        Bandwidth, Bound, DEFAULT_PERIOD_MICROS, Knob, LEAST_QUOTA_MICROS, MOST_WEIGHT, Milli, Terms, Value,
        show_micros,
    },
    spec::config::{Ceiling, Config, Cpu, Mode, Request, Share},
};

/// Half of what the kernel takes, so that a burst fits on top.
const MOST_QUOTA_MICROS: u64 = (1 << 43) - 1;

/// A quota in microseconds, and where it came from.
struct Quota {
    micros: Bound<u64>,
    key: &'static str,
    origin: String,
}

impl Quota {
    fn at_most(self, most: Option<Bound<u64>>, why: &str) -> Self {
        match most {
            Some(micros) if micros < self.micros => {
                Self { micros, origin: format!("{}, held to {why}", self.origin), ..self }
            }
            _ => self,
        }
    }
}

pub(super) fn resolve(cpu: &Cpu, config: &Config, owner: Owner, spec: &mut Spec, findings: &mut Findings) {
    let mode = choose_mode(cpu, findings);
    let owner = Owner { quota: owner.quota.filter(|_| spec.inherits), ..owner };
    spec.claim.revocable = cpu.revocable == Some(true);
    spec.priority = cpu.priority.unwrap_or(0);
    spec.keeps_weight = cpu.demote == Some(false) || spec.claim.revocable;
    if spec.is_protected && spec.claim.revocable {
        findings.refuse("protect", "puts the workload first, and cpu.revocable puts it last", "keep one of the two");
    }
    if cpu.request == Some(Request::Inherit) && owner.quota.is_some_and(|owner| owner.quota == Bound::Max) {
        return;
    }
    spec.mode = mode;
    set_share(cpu, config, spec, findings);
    warn_of_whole_cores(cpu, config, findings);
    warn_of_dockers_values(cpu, config, findings);

    let period = owner.quota.map(|owner| owner.period).or(cpu.period.map(micros)).unwrap_or(DEFAULT_PERIOD_MICROS);
    let (soft, hard) = quotas(cpu, owner, period, findings);
    spec.claim.cpu = match cpu.request {
        Some(Request::Cores(cores)) => Some(cores),
        _ => soft.as_ref().and_then(|soft| soft.micros.amount()).map(|quota| Milli(quota * 1000 / period)),
    };
    let [soft, hard] = [soft, hard].map(|quota| {
        let quota = quota?;
        let (micros, note) =
            floored(quota.micros, config.floor.cpu.map(|cores| Bound::At(cores.of(period))), "floor.cpu");
        Some(Quota { micros, origin: quota.origin + &note, ..quota })
    });
    // Not even a floor lifts a container above its Kubernetes limit.
    let most = owner.quota.filter(|_| cpu.request == Some(Request::Pod)).map(|owner| owner.quota);
    let [soft, hard] = [soft, hard].map(|quota| quota.map(|quota| quota.at_most(most, "its Kubernetes limit")));
    let cores = |quota: &Quota| Bandwidth { quota: quota.micros, period }.cores();
    spec.request = soft.as_ref().and_then(cores);

    let unlimited = Quota { micros: Bound::Max, key: "cpu.mode", origin: "no quota".to_owned() };
    let (resting, highest) = match mode {
        None => (None, None),
        Some(Mode::Shared) => (Some(&unlimited), None),
        Some(Mode::Strict) if cpu.request.is_some() => (soft.as_ref(), soft.as_ref()),
        Some(Mode::Strict | Mode::Relaxed) => (hard.as_ref(), hard.as_ref()),
        Some(Mode::Elastic) => (soft.as_ref(), hard.as_ref()),
    };
    spec.limit = highest.and_then(cores);
    if let (Some(mode), Some(resting)) = (mode, resting) {
        refuse_if_too_small(resting, period, findings);
        let mut reason = format!("{mode}: {}", resting.origin);
        if let (Mode::Elastic, Bound::At(request), Some(highest)) = (mode, resting.micros, highest) {
            // A quota of every CPU is as good as none, and spares the kernel patching its own
            // text each time the last quota on the host comes and goes.
            let limit = highest.micros.amount().unwrap_or(config.machine.cpus * period).max(request);
            spec.terms = Some(Terms { request, limit, period, credit: cpu.credit });
            warn_of_small_credit(request, cpu, spec, findings);
            reason = format!("{reason}; tuned up to {limit} {period} by {}", highest.origin);
        }
        spec.set(Knob::CpuMax, Value::Bandwidth(Bandwidth { quota: resting.micros, period }), reason);
    }
    set_burst(cpu, resting.map(|quota| quota.micros), spec, findings);
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

fn choose_mode(cpu: &Cpu, findings: &mut Findings) -> Option<Mode> {
    let unreadable = |keys: &[&str]| keys.iter().any(|key| findings.lines.is_unreadable(key));
    let has_request = cpu.request.is_some() || unreadable(&["cpu.request"]);
    let has_ceiling = cpu.ceiling.is_some() || unreadable(&["cpu.limit", "cpu.relax", "cpu.quota"]);
    let owners_word = match cpu.request {
        Some(Request::Inherit) => Some("inherit"),
        Some(Request::Pod) => Some("pod"),
        _ => None,
    };
    let mode = cpu.mode.or(match (has_request, has_ceiling) {
        (true, true) => Some(Mode::Elastic),
        (false, true) => Some(Mode::Strict),
        (_, false) => None,
    });
    let lacking = match mode {
        Some(Mode::Strict) if !has_request && !has_ceiling => Some("cpu.request or cpu.limit"),
        Some(Mode::Elastic) if !has_request => Some("cpu.request"),
        Some(Mode::Elastic | Mode::Relaxed) if !has_ceiling => Some("cpu.limit or cpu.relax"),
        _ => None,
    };
    if let (Some(mode), Some(lacking)) = (mode, lacking) {
        let remedy = format!("add {lacking}, or choose another mode");
        findings.refuse("cpu.mode", format!("{mode} needs {lacking}"), remedy);
    }
    if matches!(cpu.ceiling, Some(Ceiling::Relax(_))) && !has_request {
        let remedy = "add cpu.request, or give cpu.limit instead";
        findings.refuse("cpu.relax", "multiplies cpu.request, which is not set", remedy);
    }
    if owners_word.is_some() && mode == Some(Mode::Shared) {
        let remedy = "remove one of the two keys";
        findings.refuse("cpu.mode", "shared would lift the quota that cpu.request inherits", remedy);
    }
    if let (Some(word), Some(_)) = (owners_word, cpu.period) {
        let remedy = "remove cpu.period";
        findings.refuse("cpu.period", format!("cpu.request = {word:?} takes the owner's period too"), remedy);
    }
    warn_of_idle_keys(cpu, mode, findings);
    mode
}

fn warn_of_idle_keys(cpu: &Cpu, mode: Option<Mode>, findings: &mut Findings) {
    let ignores_ceiling = mode == Some(Mode::Shared) || (mode == Some(Mode::Strict) && cpu.request.is_some());
    if let (Some(mode), Some(ceiling), true) = (mode, cpu.ceiling, ignores_ceiling) {
        let remedy = "remove it, or use the relaxed or elastic mode";
        findings.warn(ceiling.key(), format!("has no effect when cpu.mode is {mode}"), remedy);
    }
    for (key, is_set) in [("cpu.credit", cpu.credit.is_some()), ("cpu.demote", cpu.demote == Some(true))] {
        if is_set && mode != Some(Mode::Elastic) {
            let remedy = "remove it, or give cpu.request and cpu.limit with no mode";
            findings.warn(key, "has no effect outside the elastic mode", remedy);
        }
    }
    if cpu.demote == Some(true) && cpu.revocable == Some(true) {
        findings.warn("cpu.demote", "has no effect on revocable work, which runs last already", "remove it");
    }
    if cpu.priority.is_some() && cpu.request.is_none() && !findings.lines.is_unreadable("cpu.request") {
        let remedy = "remove it, or add cpu.request";
        findings.warn("cpu.priority", "ranks those who use more than their request, and there is none", remedy);
    }
    match (mode, cpu.period) {
        (None, Some(_)) => findings.warn("cpu.period", "has no effect without a quota", "remove it, or add cpu.limit"),
        (Some(Mode::Elastic), Some(period)) if micros(period) > DEFAULT_PERIOD_MICROS => findings.warn(
            "cpu.period",
            "the hard limit holds over spans of 10 periods, and recalls can take as long",
            "use 100ms or less for an elastic group",
        ),
        _ => {}
    }
}

/// The write that closes a loan hands out a period's request, so that much of the credit is never lent.
fn warn_of_small_credit(request_micros: u64, cpu: &Cpu, spec: &mut Spec, findings: &mut Findings) {
    let least = 2 * request_micros;
    if let Some(credit) = cpu.credit.map(micros).filter(|credit| (1..least).contains(credit)) {
        let cause = format!("{} is too little to borrow from at this request", show_micros(credit));
        let remedy = format!("give at least {}, which is the request of two periods", show_micros(least));
        spec.warning = Some(format!("cpu.credit: {cause}; {remedy}")).filter(|_| spec.inherits);
        findings.warn("cpu.credit", cause, remedy);
    }
}

/// Whether the rule lends by a multiple of the soft limit, or beyond the limit that the pod's author set.
fn heeds_annotation(cpu: &Cpu) -> bool {
    matches!(cpu.ceiling, Some(Ceiling::Relax(_))) || cpu.request == Some(Request::Inherit)
}

/// The soft and hard limits before floors.
fn quotas(cpu: &Cpu, owner: Owner, period: u64, findings: &mut Findings) -> (Option<Quota>, Option<Quota>) {
    let mut soft = match cpu.request {
        Some(Request::Cores(cores)) => Some(Quota {
            micros: Bound::At(cores.of(period)),
            key: "cpu.request",
            origin: format!("cpu.request = {cores}"),
        }),
        Some(Request::Pod) => owner.quota.map(|_| Quota {
            micros: Bound::At(owner.request.unwrap_or_default().of(period).max(LEAST_QUOTA_MICROS)),
            key: "cpu.request",
            origin: "its Kubernetes request".to_owned(),
        }),
        _ => owner.quota.map(|owner| Quota {
            micros: owner.quota,
            key: "cpu.request",
            origin: "the quota that its owner set".to_owned(),
        }),
    };
    let hard = cpu.ceiling.and_then(|ceiling| {
        let (micros, shown) = match ceiling {
            Ceiling::Limit(limit) => (limit.map(|cores| cores.of(period)), limit.to_string()),
            Ceiling::Quota(quota) => (Bound::At(micros(quota)), show_micros(micros(quota))),
            Ceiling::Relax(factor) => {
                (soft.as_ref()?.micros.map(|quota| factor.of(quota).min(MOST_QUOTA_MICROS)), factor.to_string())
            }
        };
        // An owner's period can be too short for the limit, and no config error can foresee that.
        let micros = if owner.quota.is_some() { micros.max(Bound::At(LEAST_QUOTA_MICROS)) } else { micros };
        let relax = owner.relax.filter(|_| heeds_annotation(cpu));
        let annotated = relax.zip(soft.as_ref()).map(|(factor, soft)| soft.micros.map(|quota| factor.of(quota)));
        let quota = Quota { micros, key: ceiling.key(), origin: format!("{} = {shown}", ceiling.key()) };
        Some(quota.at_most(annotated, "the pod's annotation"))
    });
    if let (Some(soft), Some(hard)) = (&mut soft, &hard)
        && soft.micros > hard.micros
    {
        if owner.quota.is_none() {
            let remedy = format!("lower cpu.request or raise {}", hard.key);
            findings.refuse("cpu.request", format!("{} is above {}", soft.origin, hard.origin), remedy);
        }
        soft.micros = hard.micros;
        soft.origin += &format!(", held to {}", hard.key);
    }
    (soft, hard)
}

fn refuse_if_too_small(quota: &Quota, period: u64, findings: &mut Findings) {
    let Some(micros) = quota.micros.amount().filter(|micros| *micros < LEAST_QUOTA_MICROS) else { return };
    let least = Milli((LEAST_QUOTA_MICROS * 1000).div_ceil(period));
    let remedy = format!(
        "the least at a period of {} is {least} (\"{}m\"); raise it, or set cpu under [floor]",
        show_micros(period),
        least.0
    );
    let cause = match micros {
        0 => format!("{} is a zero quota, which would freeze the workload", quota.origin),
        _ => format!("{} is a quota of {}, under the kernel's least of 1ms", quota.origin, show_micros(micros)),
    };
    findings.refuse(quota.key, cause, remedy);
}

/// Catches thousandths or percent that were typed without their unit.
fn warn_of_whole_cores(cpu: &Cpu, config: &Config, findings: &mut Findings) {
    let mut check = |key, cores: Milli| {
        if cores > config.host.cpu {
            let remedy = match cores.0 {
                millis @ 10_000.. if millis % 1000 == 0 => format!("did you mean \"{cores}m\" or \"{cores}%\"?"),
                _ => "lower it, unless the file is meant for a larger host".to_owned(),
            };
            findings.warn(key, format!("{cores} cores is more than the host's {}", config.host.cpu), remedy);
        }
    };
    if let Some(Request::Cores(cores)) = cpu.request {
        check("cpu.request", cores);
    }
    if let Some(Ceiling::Limit(Bound::At(cores))) = cpu.ceiling {
        check("cpu.limit", cores);
    }
    let period = cpu.period.map_or(DEFAULT_PERIOD_MICROS, micros);
    if let Some(Ceiling::Quota(quota)) = cpu.ceiling
        && micros(quota) > config.host.cpu.of(period)
    {
        let cause = format!("{} in each period is more than the host has", show_micros(micros(quota)));
        findings.warn("cpu.quota", cause, "it is a time, in which \"m\" means minutes; for cores, use cpu.limit");
    }
}

/// Docker takes zero for "not set", and its shares are ten times a weight.
fn warn_of_dockers_values(cpu: &Cpu, config: &Config, findings: &mut Findings) {
    match cpu.share {
        Some(Share::Shares(0)) if config.floor.share.is_none() => {
            findings.warn(
                "cpu.shares",
                "0 is the least weight here, and the default in Docker",
                "write 1024, or remove it",
            );
        }
        Some(Share::Weight(weight @ (512 | 1024 | 2048 | 4096 | 8192))) => {
            let cause = format!("{weight} looks like Docker's shares, whose default is 1024, while a weight's is 100");
            findings.warn(
                "cpu.weight",
                cause,
                format!("if so, write cpu.shares = {weight}; if not, use a round figure"),
            );
        }
        _ => {}
    }
    let is_zero = |it: &Ceiling| [Ceiling::Limit(Bound::At(Milli(0))), Ceiling::Quota(Duration::ZERO)].contains(it);
    if let Some(ceiling) = cpu.ceiling.filter(|it| is_zero(it) && config.floor.cpu.is_some()) {
        findings.warn(ceiling.key(), "0 means floor.cpu here, and no limit in Docker", "write \"max\" for no limit");
    }
}

/// Proportional, so that ratios between cgroups survive the conversion.
pub(super) fn weight_of(share: Share) -> u64 {
    match share {
        Share::Weight(weight) => weight,
        Share::Shares(shares) => ((shares * 100 + 512) / 1024).clamp(1, MOST_WEIGHT),
    }
}

/// A core counts for as much as a cgroup that nobody configured.
pub(super) fn weight_for(request: Milli) -> u64 {
    (request.0.saturating_add(5) / 10).clamp(1, MOST_WEIGHT)
}

fn set_share(cpu: &Cpu, config: &Config, spec: &mut Spec, findings: &mut Findings) {
    if let Some(revocable) = cpu.revocable {
        spec.set(Knob::CpuIdle, Value::number(revocable.into()), format!("cpu.revocable = {revocable}"));
    }
    let key = |share| if matches!(share, Share::Weight(_)) { "cpu.weight" } else { "cpu.shares" };
    let (weight, origin) = match (cpu.share, cpu.request) {
        (Some(share), _) if spec.claim.revocable => {
            let remedy = "keep one of the two";
            return findings.refuse(key(share), format!("cpu.revocable and {} both set the share", key(share)), remedy);
        }
        _ if spec.claim.revocable => return,
        (Some(Share::Weight(weight)), _) => (weight, format!("cpu.weight = {weight}")),
        (Some(share @ Share::Shares(shares)), _) => (weight_of(share), format!("cpu.shares = {shares}, x 100 / 1024")),
        (None, Some(Request::Cores(cores))) => (weight_for(cores), format!("cpu.request = {cores}, x 100")),
        (None, _) => return,
    };
    let (weight, note) = floored(weight, config.floor.share.map(weight_of), "the floor");
    if weight == 0 {
        let remedy = "write a whole number from 1 to 10000, or set cpu_weight under [floor]";
        findings.refuse("cpu.weight", "0 is not a weight", remedy);
    }
    spec.set(Knob::CpuWeight, Value::number(weight), origin + &note);
}

/// Held under the lowest quota that the cgroup can have, so that tuning never has to rewrite it.
fn set_burst(cpu: &Cpu, lowest_quota: Option<Bound<u64>>, spec: &mut Spec, findings: &mut Findings) {
    let Some(asked) = cpu.burst.map(micros) else { return };
    let burst = lowest_quota.and_then(Bound::amount).map_or(asked, |quota| asked.min(quota));
    let mut reason = format!("cpu.burst = {}", show_micros(asked));
    if burst < asked {
        reason += ", held to the quota";
        let remedy = "lower it, or raise the quota";
        findings.warn("cpu.burst", format!("is held to the quota of {}", show_micros(burst)), remedy);
    }
    if asked > 0 && spec.inherits {
        let remedy = "remove it if the owner lowers quotas";
        findings.warn("cpu.burst", "the kernel will refuse the owner any quota under this burst", remedy);
    }
    spec.set(Knob::CpuBurst, Value::number(burst), reason);
}
