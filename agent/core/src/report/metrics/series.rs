//! Every metric. The names and labels are public: add to them, but never rename or remove one.

use std::collections::BTreeMap;

use super::family::{Family, Labelled, by, families};
use crate::{
    model::{Unit, layout},
    report::status::{CgroupStatus, OverrideStatus, Shortage, Status, Verdict},
};

pub static OF_AGENT: &[Family<Status>] = families! { |status|
    GAUGE build_info "Always 1, with the agent's version." => by("version", [(status.version.as_str(), 1.0)]);
    GAUGE dry_run "Whether quotas are only what the agent would write." => status.dry_run;
    GAUGE config_last_reload_successful "Whether the config file was accepted when last read."
        => status.config.reload_error.is_none();
    GAUGE group_matches "Cgroups that a rule applies to."
        => by("group", status.rules.iter().map(|rule| (&rule.name, rule.matches)));
    COUNTER group_oom_kills_total "OOM kills in a rule's cgroups, living or gone."
        => by("group", status.rules.iter().map(|rule| (&rule.name, rule.oom_kills)));
    COUNTER group_pod_oom_kills_total "Those of a rule's OOM kills that were in pods."
        => by("group", status.rules.iter().map(|rule| (&rule.name, rule.pod_oom_kills)));
    GAUGE oom_killed "Always 1, for five minutes after an OOM kill in a cgroup, even if that has gone."
        => Labelled(kills(status).into_values().map(|labels| (labels, 1.0)));
    COUNTER host_oom_kills_total "OOM kills on the whole host." => status.host.oom_kills;
    COUNTER agent_cpu_seconds_total "CPU time used by the agent." => status.agent.cpu_seconds;
    COUNTER agent_shed_total "Work that the agent put off or dropped to bound its cost."
        => by("work", &status.agent.shed);
    GAUGE skipped_cgroups "Cgroups left alone for lack of file descriptors." => status.skipped_cgroups;
    COUNTER journal_damaged_files_total "Journal files that were set aside." => status.journal_damaged_files;
    GAUGE source_up "Whether a container runtime or the Kubernetes API answers."
        => by("source", status.sources.iter().map(|it| (<&str>::from(it.name), it.error.is_none())));
    GAUGE override "Always 1, for a hold or a pause. A pause of / is of every cgroup."
        => Labelled(status.overrides.iter().map(|it| (labels_of_override(it), 1.0)));
    GAUGE held_back "Seconds that a cgroup loses in each second to what holds it back most."
        => Labelled(status.held_back.iter().map(|it| (labels_of_verdict(it), it.wait)));
    GAUGE probe_up "Whether the eBPF probe is loaded." => status.probe.up;
    COUNTER probe_lost_samples_total "Samples dropped because a table was full."
        => by("kind", [("wait", status.probe.lost_waits), ("delay", status.probe.lost_delays)]);
    GAUGE probe_tracked_cgroups "Cgroups in the probe's map." => status.probe.tracked_cgroups;
    GAUGE probe_untracked_cgroups "Cgroups that found the probe's map full." => status.probe.untracked_cgroups;
    GAUGE probe_map_bytes "Kernel memory in the probe's maps." => status.probe.map_bytes;
    GAUGE host_cpu_capacity_cores "CPU on offer to groups." => status.host.allocation.cpu_capacity_cores;
    GAUGE host_cpu_allocated_cores "CPU requests counted against the host."
        => status.host.allocation.cpu_allocated_cores;
    GAUGE host_cpu_free_cores "Capacity less requests; negative when overcommitted."
        => status.host.allocation.cpu_free_cores;
    GAUGE host_memory_capacity_bytes "Memory on offer to groups." => status.host.allocation.memory_capacity_bytes;
    GAUGE host_memory_allocated_bytes "Memory requests counted against the host."
        => status.host.allocation.memory_allocated_bytes;
    GAUGE host_memory_free_bytes "Capacity less requests; negative when overcommitted."
        => status.host.allocation.memory_free_bytes;
    COUNTER host_cpu_usage_seconds_total "CPU time used on the whole host." => status.host.cpu_usage_seconds;
    COUNTER host_cpu_quota_changes_total "Writes to cpu.max in all cgroups, by reason."
        => by("reason", &status.host.quota_changes);
    HISTOGRAM host_runqueue_wait_seconds "Waits for a CPU on the whole host, by cause." => status.host.runqueue_wait;
};

pub static OF_CGROUP: &[Family<CgroupStatus>] = families! { |cgroup|
    GAUGE cgroup_info "Always 1, with the names that a cgroup is known by, and its declared resources."
        => Labelled([(info(cgroup), 1.0)]);
    GAUGE enforced "Whether all of a cgroup's limits are in force." => cgroup.enforced;
    GAUGE contested "Whether another writer keeps changing its knobs." => cgroup.enforced.map(|_| cgroup.contested);
    GAUGE lowered_by_others "Always 1, for a limit of someone else's that stands."
        => by("knob", cgroup.lowered_by_others.keys().map(|knob| (knob.to_string(), 1.0)));
    COUNTER drift_total "Values found changed by someone else."
        => by("knob", cgroup.drift.iter().map(|(knob, count)| (knob.to_string(), count)));
    COUNTER cpu_usage_seconds_total "CPU time used." => cgroup.cpu.counters.usage_seconds;
    COUNTER cpu_periods_total "Quota periods in which it ran." => cgroup.cpu.counters.periods;
    COUNTER cpu_throttled_periods_total "Periods that ended with it throttled."
        => cgroup.cpu.counters.throttled_periods;
    COUNTER cpu_throttled_seconds_total "Time throttled by its own quota, summed over CPUs."
        => cgroup.cpu.counters.throttled_seconds;
    GAUGE cpu_throttled_by_ancestor "Whether an ancestor's quota is what throttles it now."
        => cgroup.recent.throttled_by_ancestor.is_some();
    COUNTER cpu_bursts_total "Periods in which it drew on cpu.max.burst." => cgroup.cpu.counters.bursts;
    COUNTER cpu_burst_seconds_total "CPU time drawn from cpu.max.burst." => cgroup.cpu.counters.burst_seconds;
    GAUGE cpu_request_cores "The soft CPU limit." => cgroup.cpu.request_cores;
    GAUGE cpu_limit_cores "The hard CPU limit." => cgroup.cpu.limit_cores;
    GAUGE cpu_quota_cores "The quota in force now." => cgroup.cpu.quota_cores;
    GAUGE cpu_weight "The cpu.weight in force now, or 0 in the idle class." => cgroup.cpu.weight;
    GAUGE cpu_revocable "Whether it runs only on leftovers." => cgroup.cpu.revocable;
    GAUGE cpu_hungry "Whether it is judged hungry: its work never runs out." => cgroup.cpu.hungry;
    COUNTER cpu_borrowed_seconds_total "CPU time used above the request." => cgroup.cpu.borrowed_seconds;
    COUNTER cpu_gained_seconds_total "CPU time used above the limit that its owner set." => cgroup.cpu.gained_seconds;
    GAUGE cpu_credit_seconds "CPU time that it may still borrow." => cgroup.cpu.credit_seconds;
    COUNTER cpu_quota_changes_total "Writes to cpu.max, by reason." => by("reason", &cgroup.cpu.quota_changes);
    GAUGE cpu_debt_seconds "Recent CPU time above the request, fading with time." => cgroup.cpu.debt_seconds;
    COUNTER cpu_weight_changes_total "Writes to cpu.weight, by reason." => by("reason", &cgroup.cpu.weight_changes);
    HISTOGRAM runqueue_wait_seconds "Waits for a CPU, by cause." => cgroup.runqueue_wait;
    COUNTER runqueue_delay_inflicted_seconds_total "Time that tasks outside it waited behind its tasks."
        => cgroup.cpu.delay_inflicted_seconds;
    COUNTER runqueue_delay_suffered_seconds_total "Time that its tasks waited behind tasks outside it."
        => cgroup.cpu.delay_suffered_seconds;
    COUNTER runqueue_delay_by_culprit_seconds_total
        "Time that its tasks waited behind each of a few culprits, and behind all others."
        => by("culprit", &cgroup.cpu.delay_by_culprit_seconds);
    GAUGE memory_usage_bytes "Memory in use, page cache included."
        => cgroup.memory.as_ref().map(|memory| memory.usage_bytes);
    GAUGE memory_working_set_bytes "Memory in use, less the page cache that has not been used lately."
        => cgroup.working_set_bytes;
    GAUGE memory_request_bytes "The memory.low in force."
        => cgroup.memory.as_ref().and_then(|memory| memory.request_bytes);
    GAUGE memory_high_bytes "The memory.high in force." => cgroup.memory.as_ref().and_then(|memory| memory.high_bytes);
    GAUGE memory_limit_bytes "The memory.max in force." => cgroup.memory.as_ref().and_then(|memory| memory.limit_bytes);
    COUNTER memory_stall_seconds_total "Time in which some task waited for memory."
        => cgroup.memory.as_ref().and_then(|memory| memory.stall_seconds);
    COUNTER memory_events_total "The counts in memory.events."
        => by("event", cgroup.memory.iter().flat_map(|memory| &memory.events));
    COUNTER memory_refaults_total "Pages read again after the kernel took them away."
        => cgroup.details.as_ref().and_then(|it| it.refaults);
    GAUGE memory_left_seconds "While it leaks, the time until it reaches a limit or the host runs out."
        => cgroup.leak.map(|leak| leak.seconds_left);
    COUNTER io_bytes_total "Bytes sent to disks." => by("op", WAYS.into_iter().zip(cgroup.io_bytes.into_iter().flatten()));
    COUNTER io_stall_seconds_total "Time in which some task waited for a disk."
        => cgroup.details.as_ref().and_then(|it| it.io_stall_seconds);
    GAUGE io_limit_bytes_per_second "The lowest io.max in force on any disk."
        => by("op", WAYS.into_iter().zip(cgroup.details.iter().flat_map(|it| it.io_limits_bytes_per_second)));
    GAUGE tasks "Its threads and processes." => cgroup.details.as_ref().and_then(|it| it.tasks);
    GAUGE tasks_limit "The pids.max in force." => cgroup.details.as_ref().and_then(|it| it.tasks_limit);
    COUNTER harm_seconds_total "Time lost to each of a few culprits that should have given way, and to all others."
        => Labelled(harms(cgroup));
};

const WAYS: [&str; 2] = ["read", "write"];

fn labels_of_verdict(it: &Verdict) -> [(&str, &str); 5] {
    let (cgroup, culprit) = (it.cgroup.as_str(), it.culprit.as_ref().map_or("", |path| path.as_str()));
    [
        ("cgroup", cgroup),
        ("group", &it.group),
        ("cause", &it.cause),
        ("culprit", culprit),
        ("resource", it.resource.into()),
    ]
}

fn harms(cgroup: &CgroupStatus) -> impl Iterator<Item = ([(&str, &str); 2], f64)> {
    cgroup.harm_seconds.iter().flat_map(|(resource, culprits)| {
        culprits
            .iter()
            .map(move |(culprit, seconds)| ([("culprit", &**culprit), ("resource", resource.into())], *seconds))
    })
}

fn labels_of_override(it: &OverrideStatus) -> [(&str, &str); 3] {
    [("cgroup", it.cgroup.as_str()), ("group", &it.group), ("kind", &it.kind)]
}

type Label = (&'static str, String);

fn label(name: &'static str, value: Option<impl ToString>) -> Label {
    (name, value.map(|value| value.to_string()).unwrap_or_default())
}

fn names(cgroup: &CgroupStatus) -> Vec<Label> {
    vec![
        label("name", Some(cgroup.shown_name())),
        label("container", cgroup.container.as_ref()),
        label("pod", cgroup.pod.as_ref()),
        label("namespace", cgroup.namespace.as_ref()),
        label("workload", cgroup.owner.as_ref().map(|owner| &owner.name)),
        label("workload_kind", cgroup.owner.as_ref().map(|owner| &owner.kind)),
    ]
}

/// What is declared seldom changes, and as labels it costs no series.
fn info(cgroup: &CgroupStatus) -> Vec<Label> {
    let declared = cgroup.declared;
    let others = [
        label("unit", Unit::of(&cgroup.cgroup).as_ref().map(Unit::name)),
        label("cpu_request", declared.cpu_request_cores),
        label("cpu_limit", declared.cpu_limit_cores),
        label("memory_request", declared.memory_request_bytes),
        label("memory_limit", declared.memory_limit_bytes),
    ];
    names(cgroup).into_iter().chain(others).collect()
}

/// They carry their own names, since a cgroup can die before it is ever scraped. A path's latest kill counts.
fn kills(status: &Status) -> BTreeMap<&str, Vec<Label>> {
    let killed = status.ended.iter().chain(&status.cgroups).filter_map(|it| {
        let (cause, culprit) = match &it.kill.as_ref()?.shortage {
            Shortage::OwnLimit => ("own", None),
            // A pod's limit is the sum of its containers'.
            Shortage::ParentLimit(above) if layout::is_pod(above) => ("own", None),
            Shortage::ParentLimit(_) => ("parent", None),
            Shortage::Neighbour(culprit) => ("neighbour", Some(culprit.as_str())),
            Shortage::OwnSize | Shortage::Host => ("host", None),
        };
        let path = it.cgroup.as_str();
        let own = [("cgroup", Some(path)), ("group", Some(&it.group)), ("cause", Some(cause)), ("culprit", culprit)];
        Some((path, own.into_iter().map(|(name, value)| label(name, value)).chain(names(it)).collect()))
    });
    killed.collect()
}
