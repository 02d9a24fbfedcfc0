//! Every metric. The names and labels are public: add to them, but never rename or remove one.

use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};

use super::family::{Family, Samples};
use crate::{
    model::Unit,
    report::status::{CgroupStatus, Status},
};

pub const fn family<T>(
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    fill: fn(&T, &mut Samples),
) -> Family<T> {
    Family { kind, name, help, fill }
}

pub static OF_AGENT: &[Family<Status>] = &[
    family(GAUGE, "build_info", "Always 1, with the agent's version.", |status, out| {
        out.put_labelled(&[("version", &status.version)], 1.0)
    }),
    family(GAUGE, "dry_run", "Whether quotas are only what the agent would write.", |status, out| {
        out.put_flag(status.dry_run)
    }),
    family(
        GAUGE,
        "config_last_reload_successful",
        "Whether the config file was accepted when last read.",
        |status, out| out.put_flag(status.config.reload_error.is_none()),
    ),
    family(GAUGE, "group_matches", "Cgroups that a rule applies to.", |status, out| {
        status.rules.iter().for_each(|rule| out.put_labelled(&[("group", &rule.name)], rule.matches as f64))
    }),
    family(COUNTER, "group_oom_kills_total", "OOM kills in a rule's cgroups, living or gone.", |status, out| {
        status.rules.iter().for_each(|rule| out.put_labelled(&[("group", &rule.name)], rule.oom_kills as f64))
    }),
    family(COUNTER, "host_oom_kills_total", "OOM kills on the whole host.", |status, out| {
        out.put_count(status.host.oom_kills)
    }),
    family(COUNTER, "agent_cpu_seconds_total", "CPU time used by the agent.", |status, out| {
        out.put(status.agent.cpu_seconds)
    }),
    family(COUNTER, "agent_shed_total", "Work that the agent put off or dropped to bound its cost.", |status, out| {
        status.agent.shed.iter().for_each(|(work, count)| out.put_labelled(&[("work", work)], *count as f64))
    }),
    family(GAUGE, "skipped_cgroups", "Cgroups left alone for lack of file descriptors.", |status, out| {
        out.put(status.skipped_cgroups as f64)
    }),
    family(COUNTER, "journal_damaged_files_total", "Journal files that were set aside.", |status, out| {
        out.put_count(status.journal_damaged_files)
    }),
    family(GAUGE, "source_up", "Whether a container runtime or the Kubernetes API answers.", |status, out| {
        status.sources.iter().for_each(|it| out.put_labelled(&[("source", it.name.name())], it.error.is_none().into()))
    }),
    family(GAUGE, "override", "Always 1, for a hold or a pause. A pause of / is of every cgroup.", |status, out| {
        for it in &status.overrides {
            out.put_labelled(&[("cgroup", it.cgroup.as_str()), ("group", &it.group), ("kind", &it.kind)], 1.0);
        }
    }),
    family(GAUGE, "probe_up", "Whether the eBPF probe is loaded.", |status, out| out.put_flag(status.probe.up)),
    family(COUNTER, "probe_lost_samples_total", "Samples dropped because a table was full.", |status, out| {
        for (kind, count) in [("wait", status.probe.lost_waits), ("delay", status.probe.lost_delays)] {
            out.put_labelled(&[("kind", kind)], count as f64);
        }
    }),
    family(GAUGE, "probe_tracked_cgroups", "Cgroups in the probe's map.", |status, out| {
        out.put(status.probe.tracked_cgroups as f64)
    }),
    family(GAUGE, "probe_untracked_cgroups", "Cgroups that found the probe's map full.", |status, out| {
        out.put(status.probe.untracked_cgroups as f64)
    }),
    family(GAUGE, "probe_map_bytes", "Kernel memory in the probe's maps.", |status, out| {
        out.put_count(status.probe.map_bytes)
    }),
    family(GAUGE, "host_cpu_capacity_cores", "CPU on offer to groups.", |status, out| {
        out.put(status.host.allocation.cpu_capacity_cores)
    }),
    family(GAUGE, "host_cpu_allocated_cores", "CPU requests counted against the host.", |status, out| {
        out.put(status.host.allocation.cpu_allocated_cores)
    }),
    family(GAUGE, "host_cpu_free_cores", "Capacity less requests; negative when overcommitted.", |status, out| {
        out.put(status.host.allocation.cpu_free_cores)
    }),
    family(GAUGE, "host_memory_capacity_bytes", "Memory on offer to groups.", |status, out| {
        out.put_count(status.host.allocation.memory_capacity_bytes)
    }),
    family(GAUGE, "host_memory_allocated_bytes", "Memory requests counted against the host.", |status, out| {
        out.put_count(status.host.allocation.memory_allocated_bytes)
    }),
    family(GAUGE, "host_memory_free_bytes", "Capacity less requests; negative when overcommitted.", |status, out| {
        out.put(status.host.allocation.memory_free_bytes as f64)
    }),
    family(COUNTER, "host_cpu_usage_seconds_total", "CPU time used on the whole host.", |status, out| {
        out.put(status.host.cpu_usage_seconds)
    }),
    family(COUNTER, "host_cpu_quota_changes_total", "Writes to cpu.max in all cgroups, by reason.", |status, out| {
        let changes = status.host.quota_changes.iter();
        changes.for_each(|(reason, count)| out.put_labelled(&[("reason", reason)], *count as f64))
    }),
    family(HISTOGRAM, "host_runqueue_wait_seconds", "Waits for a CPU on the whole host, by cause.", |status, out| {
        out.put_waits(&status.host.runqueue_wait)
    }),
];

pub static OF_CGROUP: &[Family<CgroupStatus>] = &[
    family(GAUGE, "cgroup_info", "Always 1, with the names that a cgroup is known by.", |cgroup, out| {
        let unit = Unit::of(&cgroup.cgroup);
        let names = [
            ("name", Some(cgroup.shown_name())),
            ("unit", unit.as_ref().map(Unit::name)),
            ("container", cgroup.container.as_deref()),
            ("pod", cgroup.pod.as_deref()),
            ("namespace", cgroup.namespace.as_deref()),
        ];
        out.put_labelled(&names.map(|(label, name)| (label, name.unwrap_or_default())), 1.0)
    }),
    family(GAUGE, "enforced", "Whether all of a cgroup's limits are in force.", |cgroup, out| {
        out.put_flag(cgroup.enforced)
    }),
    family(GAUGE, "contested", "Whether another writer keeps changing its knobs.", |cgroup, out| {
        out.put_flag(cgroup.enforced.map(|_| cgroup.contested))
    }),
    family(GAUGE, "lowered_by_others", "Always 1, for a limit of someone else's that stands.", |cgroup, out| {
        cgroup.lowered_by_others.keys().for_each(|knob| out.put_labelled(&[("knob", knob.file())], 1.0))
    }),
    family(COUNTER, "drift_total", "Values found changed by someone else.", |cgroup, out| {
        cgroup.drift.iter().for_each(|(knob, count)| out.put_labelled(&[("knob", knob.file())], *count as f64))
    }),
    family(COUNTER, "cpu_usage_seconds_total", "CPU time used.", |cgroup, out| {
        out.put(cgroup.cpu.counters.usage_seconds)
    }),
    family(COUNTER, "cpu_periods_total", "Quota periods in which it ran.", |cgroup, out| {
        out.put_count(cgroup.cpu.counters.periods)
    }),
    family(COUNTER, "cpu_throttled_periods_total", "Periods that ended with it throttled.", |cgroup, out| {
        out.put_count(cgroup.cpu.counters.throttled_periods)
    }),
    family(
        COUNTER,
        "cpu_throttled_seconds_total",
        "Time throttled by its own quota, summed over CPUs.",
        |cgroup, out| out.put(cgroup.cpu.counters.throttled_seconds),
    ),
    family(
        GAUGE,
        "cpu_throttled_by_ancestor",
        "Whether an ancestor's quota is what throttles it now.",
        |cgroup, out| out.put_flag(cgroup.recent.throttled_by_ancestor.is_some()),
    ),
    family(COUNTER, "cpu_bursts_total", "Periods in which it drew on cpu.max.burst.", |cgroup, out| {
        out.put_count(cgroup.cpu.counters.bursts)
    }),
    family(COUNTER, "cpu_burst_seconds_total", "CPU time drawn from cpu.max.burst.", |cgroup, out| {
        out.put(cgroup.cpu.counters.burst_seconds)
    }),
    family(GAUGE, "cpu_request_cores", "The soft CPU limit.", |cgroup, out| out.put(cgroup.cpu.request_cores)),
    family(GAUGE, "cpu_limit_cores", "The hard CPU limit.", |cgroup, out| out.put(cgroup.cpu.limit_cores)),
    family(GAUGE, "cpu_quota_cores", "The quota in force now.", |cgroup, out| out.put(cgroup.cpu.quota_cores)),
    family(GAUGE, "cpu_weight", "The cpu.weight in force now.", |cgroup, out| out.put_count(cgroup.cpu.weight)),
    family(GAUGE, "cpu_revocable", "Whether it runs only on leftovers.", |cgroup, out| {
        out.put_flag(cgroup.cpu.revocable)
    }),
    family(COUNTER, "cpu_borrowed_seconds_total", "CPU time used above the request.", |cgroup, out| {
        out.put(cgroup.cpu.borrowed_seconds)
    }),
    family(GAUGE, "cpu_credit_seconds", "CPU time that it may still borrow.", |cgroup, out| {
        out.put(cgroup.cpu.credit_seconds)
    }),
    family(COUNTER, "cpu_quota_changes_total", "Writes to cpu.max, by reason.", |cgroup, out| {
        cgroup
            .cpu
            .quota_changes
            .iter()
            .for_each(|(reason, count)| out.put_labelled(&[("reason", reason)], *count as f64))
    }),
    family(GAUGE, "cpu_debt_seconds", "Recent CPU time above the request, fading with time.", |cgroup, out| {
        out.put(cgroup.cpu.debt_seconds)
    }),
    family(COUNTER, "cpu_weight_changes_total", "Writes to cpu.weight, by reason.", |cgroup, out| {
        let changes = cgroup.cpu.weight_changes.iter();
        changes.for_each(|(reason, count)| out.put_labelled(&[("reason", reason)], *count as f64))
    }),
    family(HISTOGRAM, "runqueue_wait_seconds", "Waits for a CPU, by cause.", |cgroup, out| {
        out.put_waits(&cgroup.runqueue_wait)
    }),
    family(
        COUNTER,
        "runqueue_delay_inflicted_seconds_total",
        "Time that tasks outside it waited behind its tasks.",
        |cgroup, out| out.put(cgroup.cpu.delay_inflicted_seconds),
    ),
    family(
        COUNTER,
        "runqueue_delay_suffered_seconds_total",
        "Time that its tasks waited behind tasks outside it.",
        |cgroup, out| out.put(cgroup.cpu.delay_suffered_seconds),
    ),
    family(
        COUNTER,
        "runqueue_delay_by_culprit_seconds_total",
        "Time that its tasks waited behind each of a few culprits, and behind all others.",
        |cgroup, out| {
            let delays = cgroup.cpu.delay_by_culprit_seconds.iter();
            delays.for_each(|(culprit, seconds)| out.put_labelled(&[("culprit", culprit)], *seconds))
        },
    ),
    family(GAUGE, "memory_usage_bytes", "Memory in use, page cache included.", |cgroup, out| {
        out.put_count(cgroup.memory.as_ref().map(|memory| memory.usage_bytes))
    }),
    family(GAUGE, "memory_request_bytes", "The memory.low in force.", |cgroup, out| {
        out.put_count(cgroup.memory.as_ref().and_then(|memory| memory.request_bytes))
    }),
    family(GAUGE, "memory_high_bytes", "The memory.high in force.", |cgroup, out| {
        out.put_count(cgroup.memory.as_ref().and_then(|memory| memory.high_bytes))
    }),
    family(GAUGE, "memory_limit_bytes", "The memory.max in force.", |cgroup, out| {
        out.put_count(cgroup.memory.as_ref().and_then(|memory| memory.limit_bytes))
    }),
    family(COUNTER, "memory_stall_seconds_total", "Time in which some task waited for memory.", |cgroup, out| {
        out.put(cgroup.memory.as_ref().and_then(|memory| memory.stall_seconds))
    }),
    family(COUNTER, "memory_events_total", "The counts in memory.events.", |cgroup, out| {
        let events = cgroup.memory.iter().flat_map(|memory| &memory.events);
        events.for_each(|(event, count)| out.put_labelled(&[("event", event)], *count as f64))
    }),
];
