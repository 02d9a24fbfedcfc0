//! Typed views of kernel structures.
//!
//! Rust has no CO-RE, so the agent supplies each field's offset as a read-only global. The
//! verifier treats those as constants, checks every read against the kernel's BTF, and drops the
//! branches for fields that are absent.

use aya_ebpf::{
    Global,
    helpers::{bpf_get_current_task, bpf_get_smp_processor_id, bpf_probe_read_kernel},
};
use cgflex_ebpf::{ABSENT, Offsets};

#[unsafe(no_mangle)]
// SAFETY: `Offsets` holds only integers.
static OFFSETS: Global<Offsets> = Global::new(unsafe { core::mem::zeroed() });

/// As the agent itself sees it.
#[unsafe(no_mangle)]
static AGENT_PID: Global<u32> = Global::new(0);

/// The inode of its PID namespace, or zero if the kernel has only one.
#[unsafe(no_mangle)]
static AGENT_NAMESPACE: Global<u32> = Global::new(0);

const TASK_RUNNING: u32 = 0;
const TASK_UNINTERRUPTIBLE: u32 = 2;
const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;
const SERVING_SOFTIRQ: u32 = 0x100;
const SCHED_IDLE: u32 = 5;
/// How far up the scheduler's tree an idle group is looked for.
const IDLE_SEARCH_DEPTH: usize = 6;

type Address = *const u8;

macro_rules! offset {
    ($field:ident) => {{
        let offsets = (&raw const OFFSETS).cast::<Offsets>();
        // SAFETY: `Global` is transparent. Reading one field spares a copy of the whole.
        unsafe { (&raw const (*offsets).$field).read_volatile() }
    }};
}

/// How far a clock has moved on. Clocks of different CPUs can disagree by a little, which gives zero.
/// It takes half the instructions of `saturating_sub`.
#[inline(always)]
pub fn elapsed(since: u64, now: u64) -> u64 {
    (now.wrapping_sub(since) as i64).max(0) as u64
}

/// Reads through a pointer whose type the verifier knows.
#[inline(always)]
fn read<T>(base: Address, offset: u64) -> T {
    // SAFETY: the verifier checks the access, and the kernel turns a fault into a zero.
    unsafe { base.wrapping_add(offset as usize).cast::<T>().read_volatile() }
}

/// Reads through a pointer that was kept as a number, and may be stale.
#[inline(always)]
fn read_stale<T: Default>(base: Address, offset: u64) -> T {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset as usize).cast::<T>()) }.unwrap_or_default()
}

#[derive(Clone, Copy)]
pub struct Task(Address);

impl Task {
    #[inline(always)]
    pub fn new(address: Address) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        read(self.0, offset!(task_pid))
    }

    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        read::<u32>(self.0, offset!(task_state)) == TASK_RUNNING
    }

    #[inline(always)]
    pub fn is_blocked(self) -> bool {
        read::<u32>(self.0, offset!(task_state)) & TASK_UNINTERRUPTIBLE != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        read::<u32>(self.0, offset!(task_flags)) & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        read::<u32>(self.0, offset!(task_flags)) & PF_KTHREAD != 0
    }

    /// Its CPU time, which is exact while it is off the CPU or leaving it.
    #[inline(always)]
    pub fn run_ns(self) -> u64 {
        read(self.0, offset!(task_run_ns))
    }

    /// Affinity, cpusets and `isolcpus` all come down to this mask.
    #[inline(always)]
    pub fn may_run_on(self, cpu: u64) -> bool {
        read_stale::<u64>(self.0, offset!(task_cpu_mask).wrapping_add(cpu / 64 * 8)) >> (cpu % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn queue(self) -> Queue {
        let cfs_rq = read(self.0, offset!(task_cfs_rq));
        let rq = read(cfs_rq, offset!(cfs_rq_rq));
        Queue { cfs_rq, rq, cpu: read(self.0, offset!(task_cpu)), clock: read(rq, offset!(rq_clock)) }
    }

    /// [`Task::queue`] for a task that is known to be on the same CPU as `other`.
    #[inline(always)]
    pub fn queue_beside(self, other: Queue) -> Queue {
        Queue { cfs_rq: read(self.0, offset!(task_cfs_rq)), ..other }
    }

    #[inline(always)]
    pub fn cgroup(self) -> Cgroup {
        Cgroup(read(read(self.0, offset!(task_cgroups)), offset!(css_set_cgroup)))
    }

    #[inline(always)]
    fn is_agents(self) -> bool {
        let ids: Address = read(read(self.0, offset!(task_leader)), offset!(task_ids));
        let level = u64::from(read::<u32>(ids, offset!(ids_level)));
        // The verifier of Linux 5.10 knows no bounds for a product.
        let innermost = offset!(ids_numbers).wrapping_add(level.wrapping_mul(offset!(number_bytes)) & 0xffff);
        if read_stale::<u32>(ids, innermost.wrapping_add(offset!(number_value))) != AGENT_PID.load() {
            return false;
        }
        let namespace: u64 = read_stale(ids, innermost.wrapping_add(offset!(number_namespace)));
        let wanted = AGENT_NAMESPACE.load();
        wanted == 0 || wanted == read_stale::<u32>(namespace as Address, offset!(namespace_inode))
    }

    /// Idle-class work has asked to run last, and the agent must not recall loans for itself or the kernel.
    #[inline(always)]
    pub fn waives_protection(self) -> bool {
        if self.is_kernel_thread() || read::<u32>(self.0, offset!(task_policy)) == SCHED_IDLE || self.is_agents() {
            return true;
        }
        if offset!(cfs_rq_idle) == ABSENT {
            return false;
        }
        let mut entity: Address = read(self.0, offset!(task_parent_entity));
        for _ in 0..IDLE_SEARCH_DEPTH {
            if entity.is_null() {
                break;
            }
            if read::<i32>(read(entity, offset!(entity_own_queue)), offset!(cfs_rq_idle)) > 0 {
                return true;
            }
            entity = read(entity, offset!(entity_parent));
        }
        false
    }
}

#[derive(Clone, Copy)]
pub struct Cgroup(Address);

impl Cgroup {
    /// The one whose dirty pages a `bdi_writeback` holds.
    #[inline(always)]
    pub fn of_writeback(writeback: Address) -> Self {
        Self(read(read(writeback, offset!(writeback_memory_css)), offset!(css_cgroup)))
    }
    /// Like the id it is never used again, and it takes one read less.
    #[inline(always)]
    pub fn serial(self) -> u64 {
        read(self.0, offset!(cgroup_serial))
    }

    /// Equal to the inode of the cgroup's directory.
    #[inline(always)]
    pub fn id(self) -> u64 {
        read(read(self.0, offset!(cgroup_node)), offset!(node_id))
    }

    /// The root is at level zero, and `level` must not be past this cgroup's own.
    /// The verifier allows no direct read at a computed offset.
    #[inline(always)]
    pub fn id_of_ancestor(self, level: u64) -> u64 {
        if offset!(cgroup_ancestors) == ABSENT {
            return read_stale(self.0, offset!(cgroup_ancestor_ids).wrapping_add(8 * level));
        }
        let ancestor: u64 = read_stale(self.0, offset!(cgroup_ancestors).wrapping_add(8 * level));
        let node: u64 = read_stale(ancestor as Address, offset!(cgroup_node));
        read_stale(node as Address, offset!(node_id))
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let css: Address = read(self.0, offset!(cgroup_parent_css));
        if css.is_null() { None } else { Some(Self(read(css, offset!(css_cgroup)))) }
    }
}

/// One request to a block device.
#[derive(Clone, Copy)]
pub struct Bio(Address);

impl Bio {
    #[inline(always)]
    pub fn new(address: Address) -> Self {
        Self(address)
    }

    /// `None` if it is no read either, as a discard is not. A flush counts as a write of nothing.
    #[inline(always)]
    pub fn is_write(self) -> Option<bool> {
        let operation = read::<u32>(self.0, offset!(bio_flags)) & 0xff;
        (operation <= 1).then_some(operation == 1)
    }

    #[inline(always)]
    pub fn bytes(self) -> u32 {
        read(self.0, offset!(bio_bytes))
    }

    /// The major and minor number of the whole device.
    #[inline(always)]
    pub fn disk(self) -> (u32, u32) {
        let device = if offset!(bio_device) == ABSENT { self.0 } else { read(self.0, offset!(bio_device)) };
        let disk: Address = read(device, offset!(disk_pointer));
        (read(disk, offset!(disk_major)), read(disk, offset!(disk_minor)))
    }

    /// The one that the io controller charges.
    #[inline(always)]
    pub fn cgroup(self) -> Option<Cgroup> {
        if offset!(bio_group) == ABSENT {
            return None;
        }
        let controller = read(read(self.0, offset!(bio_group)), offset!(group_controller));
        Some(Cgroup(read(controller, offset!(controller_cgroup))))
    }
}

/// A group's queue on one CPU.
#[derive(Clone, Copy)]
pub struct Queue {
    cfs_rq: Address,
    rq: Address,
    /// These two are read once, since the kernel guards each read with several instructions.
    pub cpu: u32,
    pub clock: u64,
}

/// The time for which a queue has been throttled, by its own quota or an ancestor's, with the
/// interval that is still open.
macro_rules! throttled_total {
    ($read:ident, $cfs_rq:expr, $rq:expr) => {
        if offset!(cfs_rq_throttle_count) == ABSENT {
            0
        } else {
            let mut total: u64 = $read($cfs_rq, offset!(cfs_rq_throttled_total));
            if $read::<u32>($cfs_rq, offset!(cfs_rq_throttle_count)) != 0 {
                let since: u64 = $read($cfs_rq, offset!(cfs_rq_throttled_since));
                let mut clock: u64 = $read($rq, offset!(rq_throttle_clock));
                if offset!(rq_throttle_clock_lag) != ABSENT {
                    clock = clock.wrapping_sub($read($rq, offset!(rq_throttle_clock_lag)));
                }
                // The kernel starts the interval only once a task is held back.
                if since != 0 {
                    total = total.wrapping_add(clock.saturating_sub(since));
                }
            }
            total
        }
    };
}

impl Queue {
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.cfs_rq as u64
    }

    #[inline(always)]
    pub fn runqueue_address(self) -> u64 {
        self.rq as u64
    }

    #[inline(always)]
    pub fn task_clock(self) -> u64 {
        read(self.rq, offset!(rq_clock_task))
    }

    #[inline(always)]
    pub fn throttled_total(self) -> u64 {
        throttled_total!(read, self.cfs_rq, self.rq)
    }
}

/// [`Queue::throttled_total`] for a queue known only by [`Queue::address`].
#[inline(always)]
pub fn throttled_total_at(address: u64) -> u64 {
    let cfs_rq = address as Address;
    throttled_total!(read_stale, cfs_rq, read_stale::<u64>(cfs_rq, offset!(cfs_rq_rq)) as Address)
}

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper takes no arguments and is allowed in every tracing program.
    unsafe { bpf_get_smp_processor_id() }
}

/// On whose behalf a CPU runs.
pub enum Context {
    Task,
    Softirq,
    Hardirq,
}

/// The CPU on which the probe runs, and the task that has it. Each question calls a helper.
#[derive(Clone, Copy)]
pub struct Here {
    runqueue: Address,
}

impl Here {
    /// Whether this kernel tells the [`Context`].
    #[inline(always)]
    pub fn is_known() -> bool {
        offset!(task_preempt_count) != ABSENT || offset!(cpu_preempt_count) != ABSENT
    }

    #[inline(always)]
    pub fn new(runqueue: u64) -> Self {
        Self { runqueue: runqueue as Address }
    }

    #[inline(always)]
    fn of_task(self, offset: u64) -> u32 {
        // SAFETY: the helper takes no arguments and is allowed in every tracing program.
        read_stale(unsafe { bpf_get_current_task() } as Address, offset)
    }

    #[inline(always)]
    fn of_cpu<T: Default>(self, distance: u64) -> Option<T> {
        (distance != ABSENT).then(|| read_stale(self.runqueue, distance))
    }

    #[inline(always)]
    pub fn context(self) -> Context {
        let count: u32 =
            self.of_cpu(offset!(cpu_preempt_count)).unwrap_or_else(|| self.of_task(offset!(task_preempt_count)));
        if u64::from(count) & offset!(hardirq_mask) != 0 {
            Context::Hardirq
        } else if count & SERVING_SOFTIRQ != 0 {
            Context::Softirq
        } else {
            Context::Task
        }
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.of_task(offset!(task_pid))
    }

    #[inline(always)]
    pub fn runs_kernel_thread(self) -> bool {
        self.of_task(offset!(task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn pending_softirqs(self) -> Option<u16> {
        self.of_cpu(offset!(cpu_pending_softirqs))
    }

    /// A count that wraps.
    #[inline(always)]
    pub fn device_interrupts(self) -> Option<u32> {
        self.of_cpu(offset!(cpu_device_interrupts))
    }
}
