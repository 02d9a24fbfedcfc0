//! The series under `agent.metrics = "lean"`: those that the alerts, the fleet dashboard and `cgflex report` need.

use std::collections::BTreeSet;

use super::{
    family::{Family, Labelled, by, families},
    series::OF_CGROUP,
};
use crate::report::status::{CgroupStatus, Status};

/// The dashboard shows no more than these.
const NEAREST_TO_A_MEMORY_LIMIT: usize = 10;
const WORST_PAIRS: usize = 24;

type Labels<'a, const N: usize> = [(&'a str, &'a str); N];
pub type Filter = fn(&CgroupStatus) -> bool;

/// Families of the full set, and for which cgroups each is kept.
const KEPT: [(&str, Filter); 18] = [
    ("cgroup_info", |_| true),
    ("cpu_usage_seconds_total", |_| true),
    ("cpu_request_cores", |_| true),
    ("cpu_gained_seconds_total", |_| true),
    ("runqueue_delay_suffered_seconds_total", |_| true),
    ("memory_working_set_bytes", |_| true),
    ("memory_left_seconds", |_| true),
    ("cpu_borrowed_seconds_total", |it| it.mode.is_some() && it.cpu.gained_seconds.is_none()),
    ("cpu_credit_seconds", |it| it.cpu.credit_seconds.is_some_and(|seconds| seconds < 1.0)),
    ("memory_stall_seconds_total", |it| it.memory.as_ref().is_some_and(|memory| memory.high_bytes.is_some())),
    ("cpu_throttled_seconds_total", |it| it.runqueue_wait.is_none()),
    // These two tell the alerts that it is not throttled by a quota below it. A pod's container never is.
    ("cpu_quota_cores", |it| it.pod.is_none()),
    ("cpu_throttled_by_ancestor", |it| {
        it.pod.is_none() && it.cpu.quota_cores.is_none() && it.recent.throttled_by_ancestor.is_some()
    }),
    ("contested", |it| it.contested),
    ("enforced", |it| it.enforced == Some(false) && !it.contested),
    ("cpu_revocable", |it| it.cpu.revocable),
    ("cpu_hungry", CgroupStatus::is_hungry),
    // It tells a hog that may borrow from one at a fixed limit.
    ("cpu_limit_cores", CgroupStatus::is_hungry),
];

/// Single series out of larger families.
static PARTS: &[Family<CgroupStatus>] = families! { |cgroup|
    COUNTER runqueue_wait_seconds_sum "Time spent waiting under a quota." => by("cause", throttled(cgroup));
    COUNTER memory_events_total "The count of high in memory.events."
        => by("event", cgroup.memory.as_ref().and_then(|it| it.high_bytes.and(it.events.get_key_value("high"))));
};

/// Those that only the worst few cgroups of a host have, however many it runs.
pub static OF_THE_WORST: &[Family<Status>] = families! { |status|
    GAUGE memory_usage_bytes "Memory in use, page cache included."
        => Labelled(fullest(status).into_iter().map(|(labels, usage, _)| (labels, usage)));
    GAUGE memory_limit_bytes "The memory.max in force."
        => Labelled(fullest(status).into_iter().map(|(labels, _, limit)| (labels, limit)));
    COUNTER runqueue_delay_by_culprit_seconds_total "Time that its tasks waited behind a culprit."
        => Labelled(worst_pairs(status));
};

pub fn families() -> Vec<(&'static Family<CgroupStatus>, Filter)> {
    let filter_of = |name| KEPT.iter().find(|(kept, _)| *kept == name).map(|(_, filter)| *filter);
    let kept = OF_CGROUP.iter().filter_map(|family| Some((family, filter_of(family.name)?)));
    kept.chain(PARTS.iter().map(|family| (family, (|_| true) as Filter))).collect()
}

fn throttled(cgroup: &CgroupStatus) -> Option<(&'static str, f64)> {
    let seconds = cgroup.runqueue_wait?.throttled.seconds();
    (seconds > 0.0 || cgroup.cpu.quota_cores.is_some()).then_some(("throttled", seconds))
}

/// With the bytes in use, and the limit.
fn fullest(status: &Status) -> Vec<(Labels<'_, 2>, u64, u64)> {
    let mut limited = Vec::from_iter(status.cgroups.iter().filter_map(|it| {
        let memory = it.memory.as_ref()?;
        Some(([("cgroup", it.cgroup.as_str()), ("group", &it.group)], memory.usage_bytes, memory.limit_bytes?))
    }));
    let share = |(_, usage, limit): &(_, u64, u64)| *usage as f64 / (*limit).max(1) as f64;
    limited.sort_by(|first, second| share(second).total_cmp(&share(first)));
    limited.truncate(NEAREST_TO_A_MEMORY_LIMIT);
    limited
}

/// The victims and culprits with most waiting just now. The hungry and the revocable are meant to wait.
fn worst_pairs(status: &Status) -> Vec<(Labels<'_, 3>, f64)> {
    let victims = status.cgroups.iter().filter(|it| !it.cpu.revocable && !it.is_hungry());
    // A parent's waiting includes that of the cgroups below it, and would crowd them out.
    let parents = BTreeSet::from_iter(status.cgroups.iter().flat_map(|it| it.cgroup.ancestors()));
    let mut pairs = Vec::from_iter(victims.flat_map(|victim| {
        let is_innermost = !parents.contains(&victim.cgroup);
        victim.recent.delayed_by.iter().filter_map(move |culprit| {
            let seconds = victim.cpu.delay_by_culprit_seconds.get(culprit.cgroup.as_str())?;
            let labels =
                [("cgroup", victim.cgroup.as_str()), ("group", &victim.group), ("culprit", culprit.cgroup.as_str())];
            Some((is_innermost, culprit.wait, (labels, *seconds)))
        })
    }));
    pairs.sort_by(|first, second| second.0.cmp(&first.0).then(second.1.total_cmp(&first.1)));
    pairs.into_iter().take(WORST_PAIRS).map(|(.., series)| series).collect()
}
