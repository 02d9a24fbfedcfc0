//! The keys for each workload, such that all the requests fit the host.

use super::{habit::Kind, subjects::Subject};
use crate::{
    model::MIB,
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
const RUNAWAY_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Advice {
    pub reasons: Vec<String>,
    /// Lines of TOML.
    pub keys: Vec<String>,
    pub memory_request: u64,
}

pub fn advise(subjects: &[&Subject], host: &Allocation) -> Vec<Advice> {
    let mut advice: Vec<_> = subjects.iter().map(|_| Advice::default()).collect();
    let capacity = host.cpu_capacity_cores;
    let (mut room, mut unlimited) = (MOST_CPU_ALLOCATED * capacity - host.cpu_allocated_cores, Vec::new());
    for (subject, advice) in subjects.iter().zip(&mut advice) {
        match subject.placement.quota_cores {
            Some(quota) => above_its_owners_quota(subject, quota, capacity, &mut room, advice),
            None => unlimited.push((*subject, advice)),
        }
    }
    let ranges = unlimited.iter().map(|(subject, _)| {
        let (least, most) = subject.habit.request(capacity);
        (least, round_up(most), subject.copies as f64)
    });
    let requests = fit(&ranges.collect::<Vec<_>>(), room);
    unlimited.into_iter().zip(requests).for_each(|((subject, advice), it)| with_request(subject, it, capacity, advice));
    protect_memory(subjects, host, &mut advice);
    advice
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

fn with_request(subject: &Subject, request: f64, capacity: f64, advice: &mut Advice) {
    let (least, most) = subject.habit.request(capacity);
    let (is_hungry, is_short) = (subject.habit.kind == Kind::Hungry, request < least - LEAST_REQUEST);
    // With no agent running, a borrower stands at its request. So a service becomes one only if it has run away, and
    // can live at its request.
    let is_elastic = is_hungry || (subject.habit.total.flat_out >= RUNAWAY_SECONDS && request > 0.0 && !is_short);
    let reason = match subject.habit.kind {
        Kind::Hungry => {
            "So it gets a small request and weight, and may borrow all that others can spare. If it is a service at full \
             stretch, raise both."
        }
        _ if is_elastic => "So it may borrow above its request, and gives way when it runs flat out again.",
        _ if is_short => "The host has no room for all that it needs, so it gets what there is and no quota.",
        _ if request < most => "The host has room to guarantee its usual load and part of its peaks. It gets no quota.",
        _ => {
            "The request covers its peaks, and it gets no quota. To rein it in if it runs away, add cpu.limit = \"max\"."
        }
    };
    advice.reasons.push(reason.to_owned());
    // A hog's request takes room, but only such as it was taking anyway.
    let request = if is_hungry { request.max(LEAST_REQUEST) } else { request };
    let weight = subject.placement.weight.filter(|weight| *weight > 0).unwrap_or(100);
    let weight = if is_hungry { weight.min((100.0 * request).round() as u64) } else { weight };
    advice.keys.extend((request > 0.0).then(|| format!("cpu.request = {}", cores(request))));
    advice.keys.extend(is_elastic.then(|| "cpu.limit = \"max\"".to_owned()));
    advice.keys.push(format!("cpu.weight = {weight}"));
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

fn protect_memory(subjects: &[&Subject], host: &Allocation, advice: &mut [Advice]) {
    let wanted = |subject: &Subject| {
        let bytes = subject.habit.memory_request().filter(|_| subject.placement.memory_request_bytes == Some(0));
        bytes.unwrap_or(0).min(subject.placement.memory_limit_bytes.unwrap_or(u64::MAX)) as f64
    };
    let room = MOST_MEMORY_ALLOCATED * host.memory_capacity_bytes as f64 - host.memory_allocated_bytes as f64;
    let share = (room / subjects.iter().map(|it| wanted(it) * it.copies as f64).sum::<f64>()).clamp(0.0, 1.0);
    for (subject, advice) in subjects.iter().zip(advice) {
        // Only what rounding left over is there in a later run, and that must not make a new key.
        let bytes = Some((wanted(subject) * share) as u64 / MIB * MIB).filter(|_| share >= 0.1).unwrap_or(0);
        if bytes > 0 {
            advice.keys.push(format!("memory.request = \"{}\"", mebibytes(bytes)));
            advice.memory_request = bytes * subject.copies as u64;
        }
    }
}
