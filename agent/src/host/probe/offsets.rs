//! Where the running kernel keeps what the probe reads. Chosen by which fields exist, never by version.

use anyhow::{Context, Result, anyhow, ensure};
use cgflex_ebpf::{ABSENT, Offsets};

use super::btf::Btf;

/// Cumulative throttle clocks, best first: the open interval's start, the total, the runqueue
/// clock that they are kept on, and what the kernel subtracts from that clock.
const THROTTLE_CLOCKS: [(&str, &str, &str, Option<&str>); 3] = [
    ("cfs_rq.throttled_clock_self", "cfs_rq.throttled_clock_self_time", "rq.clock", None),
    ("cfs_rq.throttled_clock_pelt", "cfs_rq.throttled_clock_pelt_time", "rq.clock_pelt", Some("rq.lost_idle_time")),
    ("cfs_rq.throttled_clock_task", "cfs_rq.throttled_clock_task_time", "rq.clock_task", None),
];

pub fn read(vmlinux: &[u8]) -> Result<Offsets> {
    let btf = Btf::parse(vmlinux).context("the kernel's BTF is in an unknown format")?;
    let find = |path: &str, size: u64| btf.field(path).filter(|field| field.size == size).map(|field| field.offset);
    let need =
        |path: &str, size: u64| find(path, size).ok_or_else(|| anyhow!("this kernel has no {path} of {size} bytes"));
    let runqueue = btf.per_cpu("runqueues");
    let beside_runqueue = |paths: &[&str]| {
        let variable = paths.iter().find_map(|path| btf.per_cpu(path));
        variable.zip(runqueue).map_or(ABSENT, |(variable, runqueue)| variable.wrapping_sub(runqueue))
    };
    let mut offsets = Offsets {
        task_pid: need("task_struct.pid", 4)?,
        task_leader: need("task_struct.group_leader", 8)?,
        task_ids: need("task_struct.thread_pid", 8)?,
        ids_level: need("pid.level", 4)?,
        ids_numbers: btf.field("pid.numbers").context("this kernel has no pid.numbers")?.offset,
        number_bytes: btf.field("upid").context("this kernel has no upid")?.size,
        number_value: need("upid.nr", 4)?,
        number_namespace: need("upid.ns", 8)?,
        namespace_inode: need("pid_namespace.ns.inum", 4)?,
        // Before 5.14 it is a long, of which the probe reads the low half.
        task_state: need("task_struct.__state", 4).or_else(|_| need("task_struct.state", 8))?,
        task_cpu: need("task_struct.thread_info.cpu", 4).or_else(|_| need("task_struct.cpu", 4))?,
        task_flags: need("task_struct.flags", 4)?,
        task_run_ns: need("task_struct.se.sum_exec_runtime", 8)?,
        task_policy: need("task_struct.policy", 4)?,
        task_cpu_mask: btf.field("task_struct.cpus_mask").context("this kernel has no task_struct.cpus_mask")?.offset,
        task_cgroups: need("task_struct.cgroups", 8)?,
        task_cfs_rq: need("task_struct.se.cfs_rq", 8)?,
        task_parent_entity: need("task_struct.se.parent", 8)?,
        entity_parent: need("sched_entity.parent", 8)?,
        entity_own_queue: need("sched_entity.my_q", 8)?,
        css_set_cgroup: need("css_set.dfl_cgrp", 8)?,
        css_cgroup: need("cgroup_subsys_state.cgroup", 8)?,
        cgroup_parent_css: need("cgroup.self.parent", 8)?,
        cgroup_ancestors: btf.field("cgroup.ancestors").map_or(ABSENT, |field| field.offset),
        cgroup_ancestor_ids: btf.field("cgroup.ancestor_ids").map_or(ABSENT, |field| field.offset),
        cgroup_serial: need("cgroup.self.serial_nr", 8)?,
        cgroup_node: need("cgroup.kn", 8)?,
        node_id: need("kernfs_node.id", 8)?,
        cfs_rq_rq: need("cfs_rq.rq", 8)?,
        cfs_rq_idle: find("cfs_rq.idle", 4).unwrap_or(ABSENT),
        cfs_rq_throttle_count: find("cfs_rq.throttle_count", 4).unwrap_or(ABSENT),
        rq_clock: need("rq.clock", 8)?,
        rq_clock_task: need("rq.clock_task", 8)?,
        task_preempt_count: btf.field("task_struct.thread_info.preempt_count").map_or(ABSENT, |field| field.offset),
        cpu_preempt_count: beside_runqueue(&["__preempt_count", "pcpu_hot.preempt_count"]),
        cpu_pending_softirqs: beside_runqueue(&[
            "__softirq_pending",
            "pcpu_hot.softirq_pending",
            "irq_stat.__softirq_pending",
        ]),
        cpu_device_interrupts: beside_runqueue(&["kstat.irqs_sum"]),
        // A kernel that has this variable counts in bits 16 to 23 how often a task has turned interrupts off.
        hardirq_mask: if btf.per_cpu("local_interrupt_disable_state").is_some() { 0x7f00_0000 } else { 0x7fff_0000 },
        ..of_disks(&btf).unwrap_or(Offsets { bio_flags: ABSENT, ..Offsets::default() })
    };
    ensure!(
        offsets.cgroup_ancestors != ABSENT || offsets.cgroup_ancestor_ids != ABSENT,
        "this kernel has no list of a cgroup's ancestors that cgflex knows"
    );
    if offsets.cfs_rq_throttle_count != ABSENT {
        let usable = THROTTLE_CLOCKS.iter().find(|(since, total, ..)| find(since, 8).and(find(total, 8)).is_some());
        let (since, total, clock, lag) = usable.context("this kernel has no throttle clock that cgflex knows")?;
        offsets.cfs_rq_throttled_since = need(since, 8)?;
        offsets.cfs_rq_throttled_total = need(total, 8)?;
        offsets.rq_throttle_clock = need(clock, 8)?;
        offsets.rq_throttle_clock_lag = lag.map_or(Ok(ABSENT), |lag| need(lag, 8))?;
    }
    Ok(offsets)
}

fn of_disks(btf: &Btf) -> Option<Offsets> {
    let find = |path: &str, size: u64| btf.field(path).filter(|field| field.size == size).map(|field| field.offset);
    let (bio_device, group_controller) = (find("bio.bi_bdev", 8), find("blkcg_gq.blkcg", 8));
    Some(Offsets {
        bio_flags: find("bio.bi_opf", 4)?,
        bio_bytes: find("bio.bi_iter.bi_size", 4)?,
        bio_device: bio_device.unwrap_or(ABSENT),
        disk_pointer: find(if bio_device.is_some() { "block_device.bd_disk" } else { "bio.bi_disk" }, 8)?,
        disk_major: find("gendisk.major", 4)?,
        disk_minor: find("gendisk.first_minor", 4)?,
        bio_group: group_controller.and(find("bio.bi_blkg", 8)).unwrap_or(ABSENT),
        group_controller: group_controller.unwrap_or(ABSENT),
        controller_cgroup: find("blkcg.css.cgroup", 8)?,
        writeback_memory_css: find("bdi_writeback.memcg_css", 8)?,
        // It had a record of its own until it lost that argument.
        bio_argument: btf.field("trace_event_raw_block_bio_queue").is_some().into(),
        ..Offsets::default()
    })
}
