//! The series of a cgroup under `agent.metrics = "lean"`: those that the alerts and the fleet dashboard need. They
//! come to 17 at most with its verdict, because of some pairs only one is needed at a time.

use super::{
    family::{Family, by, families},
    series::OF_CGROUP,
};
use crate::report::status::CgroupStatus;

pub type Filter = fn(&CgroupStatus) -> bool;

/// Families of the full set, and for which cgroups each is kept.
const KEPT: [(&str, Filter); 18] = [
    ("memory_left_seconds", |_| true),
    ("cgroup_info", |_| true),
    ("cpu_usage_seconds_total", |_| true),
    ("cpu_request_cores", |_| true),
    ("cpu_borrowed_seconds_total", |_| true),
    // Under an override there is no credit, and that has a series.
    ("cpu_credit_seconds", |_| true),
    ("memory_usage_bytes", |_| true),
    ("memory_limit_bytes", |_| true),
    ("memory_stall_seconds_total", |_| true),
    ("cpu_throttled_seconds_total", |it| it.runqueue_wait.is_none()),
    ("cpu_quota_cores", |_| true),
    ("cpu_throttled_by_ancestor", |it| it.cpu.quota_cores.is_none() && it.recent.throttled_by_ancestor.is_some()),
    ("contested", |it| it.contested),
    ("enforced", |it| it.enforced == Some(false) && !it.contested),
    ("cpu_revocable", |it| it.cpu.revocable),
    ("cpu_hungry", CgroupStatus::is_hungry),
    // It tells a hog that may borrow from one at a fixed limit.
    ("cpu_limit_cores", CgroupStatus::is_hungry),
    ("runqueue_delay_by_culprit_seconds_total", |it| !it.cpu.revocable && !it.is_hungry()),
];

/// Single series out of larger families.
static PARTS: &[Family<CgroupStatus>] = families! { |cgroup|
    COUNTER runqueue_wait_seconds_sum "Time spent waiting under a quota."
        => by("cause", cgroup.runqueue_wait.map(|waits| ("throttled", waits.throttled.seconds())));
    COUNTER memory_events_total "The count of high in memory.events."
        => by("event", cgroup.memory.as_ref().and_then(|it| it.high_bytes.and(it.events.get_key_value("high"))));
};

pub fn families() -> Vec<(&'static Family<CgroupStatus>, Filter)> {
    let filter_of = |name| KEPT.iter().find(|(kept, _)| *kept == name).map(|(_, filter)| *filter);
    let kept = OF_CGROUP.iter().filter_map(|family| Some((family, filter_of(family.name)?)));
    kept.chain(PARTS.iter().map(|family| (family, (|_| true) as Filter))).collect()
}
