//! The keys for each workload, such that all the requests fit the host.

use super::{Form, habit::Kind, subjects::Subject};
use crate::{
    model::{DEFAULT_WEIGHT, MIB},
    report::{
        cores,
        words::{mebibytes, round_up},
    },
    spec::allocation::Allocation,
};

/// The rest is left to the kernel, the system's daemons and the page cache.
const MOST_CPU_ALLOCATED: f64 = 0.9;
const MOST_MEMORY_ALLOCATED: f64 = 0.5;
const LEAST_REQUEST: f64 = 0.01;

#[derive(Default)]
pub struct Advice {
    pub reasons: Vec<String>,
    /// Lines of TOML.
    pub keys: Vec<String>,
    pub memory_request: u64,
}

/// How amounts are written. A fragment is for hosts of any size, so it gives shares.
#[derive(Clone, Copy)]
pub struct Scale<'a> {
    pub form: Form,
    pub host: &'a Allocation,
}

impl Scale<'_> {
    /// A quota must come to 1 ms even on a host of one CPU.
    fn cpu(self, request: f64, is_a_quota: bool) -> String {
        let percent = (1000.0 * request / self.host.cpu_capacity_cores - 1e-6).ceil() / 10.0;
        match self.form {
            Form::Whole => cores(request),
            Form::Fragment => format!("\"{}% of host\"", if is_a_quota { percent.max(1.0) } else { percent }),
        }
    }

    pub fn memory(self, bytes: u64) -> String {
        match self.form {
            Form::Whole => format!("\"{}\"", mebibytes(bytes)),
            Form::Fragment => format!("\"{:.2}%\"", 100.0 * bytes as f64 / self.host.memory_capacity_bytes as f64),
        }
    }
}

/// `has_hog` tells whether anything hungry has run on the host, whatever its rule.
pub fn advise(subjects: &[&Subject], scale: Scale, has_hog: bool) -> Vec<Advice> {
    let mut advice: Vec<_> = subjects.iter().map(|_| Advice::default()).collect();
    let capacity = scale.host.cpu_capacity_cores;
    let mut room = MOST_CPU_ALLOCATED * capacity - scale.host.cpu_allocated_cores;
    // The services that run now take what they need before hogs and stopped workloads get any.
    for is_first in [true, false] {
        let mut unlimited = Vec::new();
        let has_turn = |(it, _): &(&&Subject, _)| (it.is_running && it.habit.kind != Kind::Hungry) == is_first;
        for (subject, advice) in subjects.iter().zip(&mut advice).filter(has_turn) {
            let habit = &subject.habit;
            match subject.placement.quota_cores {
                Some(quota) => above_its_owners_quota(subject, quota, capacity, &mut room, advice),
                None if has_hog && is_first && habit.has_suffered() && !habit.has_run_away() => protect(advice),
                None => unlimited.push((*subject, advice)),
            }
        }
        let range = |(subject, _): &(&Subject, _)| {
            let (least, most) = subject.habit.request(capacity);
            (least, round_up(most), subject.copies as f64)
        };
        let requests = fit(&Vec::from_iter(unlimited.iter().map(range)), room);
        for ((subject, advice), request) in unlimited.into_iter().zip(requests) {
            room -= with_request(subject, request, scale, advice) * subject.copies as f64;
        }
    }
    protect_memory(subjects, scale, &mut advice);
    advice
}

fn protect(advice: &mut Advice) {
    let reason = "It waits, and the host has hungry work. So it comes first, which needs no figure.";
    advice.reasons.push(reason.to_owned());
    advice.keys.push("protect = true".to_owned());
}

/// Each range is the least and the most for a workload, and its copies. All get their least before any gets more.
fn fit(ranges: &[(f64, f64, f64)], room: f64) -> Vec<f64> {
    let (needed, wanted) = ranges.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0 * it.2, sum.1 + it.1 * it.2));
    let share = |&(least, most, _): &(f64, f64, f64)| match room {
        _ if wanted <= room => most,
        _ if needed < room => least + (most - least) * (room - needed) / (wanted - needed),
        _ => least * room.max(0.0) / needed,
    };
    ranges.iter().map(|range| (share(range) / LEAST_REQUEST + 1e-6).floor() * LEAST_REQUEST).collect()
}

/// Gives the request that it wrote.
fn with_request(subject: &Subject, share: f64, scale: Scale, advice: &mut Advice) -> f64 {
    let habit = &subject.habit;
    let (least, most) = habit.request(scale.host.cpu_capacity_cores);
    let (is_hungry, is_short) = (habit.kind == Kind::Hungry, share < least - LEAST_REQUEST);
    // A hog's request takes room, but only such as it was taking anyway.
    let request = if is_hungry { share.max(LEAST_REQUEST) } else { share };
    if !is_hungry && request < habit.mean.max(LEAST_REQUEST) {
        let reason = if is_short { "The host has no room for what it uses" } else { "It needs next to nothing" };
        advice.reasons.push(format!("{reason}, so it gets no request."));
        return 0.0;
    }
    let is_elastic = is_hungry || (habit.has_run_away() && !is_short);
    let reason = match habit.kind {
        Kind::Hungry => "So it gets a small request and may borrow the rest. It gives way for as long as it is hungry.",
        _ if is_elastic => "So it may borrow above its request, and gives way when it runs flat out again.",
        _ if request < most => {
            "The host has room to guarantee its usual load, but not all of its peaks. It gets no quota."
        }
        _ => {
            "The request covers its peaks, and it gets no quota. To rein it in if it runs away, add cpu.limit = \"max\"."
        }
    };
    advice.reasons.push(reason.to_owned());
    advice.keys.push(format!("cpu.request = {}", scale.cpu(request, is_elastic)));
    advice.keys.extend(is_elastic.then(|| "cpu.limit = \"max\"".to_owned()));
    // The weight that it has is kept, so that a wrong verdict costs nothing, and nor does an agent that is down.
    let weight = subject.placement.weight.filter(|weight| *weight > 0).unwrap_or(DEFAULT_WEIGHT);
    advice.keys.push(format!("cpu.weight = {weight}"));
    request
}

fn above_its_owners_quota(subject: &Subject, quota: f64, capacity: f64, room: &mut f64, advice: &mut Advice) {
    let (habit, claim) = (&subject.habit, quota * subject.copies as f64);
    // Under a tight quota, a service's backlog can pass for hunger for a while.
    let is_insatiable = habit.total.flat_out >= 9.0 * habit.total.ordinary();
    let verdict = match () {
        () if is_insatiable => "is all that keeps it in check, and stays",
        () if habit.throttled_share() < 0.01 || quota >= capacity => "does not hold it back, and stays",
        () if claim > *room => "stays, since the host has no room to guarantee that much",
        () => {
            *room -= claim;
            let relax = ((2.0 * habit.peak).max(3.0 * quota).max(1.0).min(capacity) / quota).ceil();
            advice.keys = ["cpu.request = \"inherit\"".into(), format!("cpu.relax = {relax}")].into();
            "becomes its request, and it may borrow above that"
        }
    };
    advice.reasons.push(format!("The quota of {} cores that its owner set {verdict}.", cores(quota)));
}

fn protect_memory(subjects: &[&Subject], scale: Scale, advice: &mut [Advice]) {
    let host = scale.host;
    let wanted = |subject: &Subject| {
        let bytes = subject
            .habit
            .memory_request()
            .filter(|_| subject.placement.memory_request_bytes.is_none() && subject.is_running);
        bytes.unwrap_or(0).min(subject.placement.memory_limit_bytes.unwrap_or(u64::MAX)) as f64
    };
    let room = MOST_MEMORY_ALLOCATED * host.memory_capacity_bytes as f64 - host.memory_allocated_bytes as f64;
    let share = (room / subjects.iter().map(|it| wanted(it) * it.copies as f64).sum::<f64>()).clamp(0.0, 1.0);
    for (subject, advice) in subjects.iter().zip(advice) {
        // Only what rounding left over is there in a later run, and that must not make a new key.
        let bytes = Some((wanted(subject) * share) as u64 / MIB * MIB).filter(|_| share >= 0.1).unwrap_or(0);
        if bytes > 0 {
            advice.keys.push(format!("memory.request = {}", scale.memory(bytes)));
            advice.memory_request = bytes * subject.copies as u64;
        }
    }
}
