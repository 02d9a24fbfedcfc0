//! The memory layout that the probe and the agent share.
//!
//! The agent maps these structures into its own memory, so a sample costs no system call. Every
//! field that it uses is a `u64`, so each can be read whole while the other side writes it.

#![no_std]

/// How many cgroups the probe tells apart, [`UNTRACKED`] included.
pub const SLOTS: u32 = 1 << SLOT_BITS;
const SLOT_BITS: u32 = 14;
/// The slot of every task that is not in or below a tracked cgroup.
pub const UNTRACKED: u64 = 0;
/// Stands for the slot of a CPU that runs nothing.
pub const IDLE: u64 = u64::MAX;

/// Upper bounds of the wait histogram. One more bucket holds what is longer.
pub const BUCKET_BOUNDS_NS: [u64; 11] = [
    50_000,
    250_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    25_000_000,
    50_000_000,
    100_000_000,
    250_000_000,
    1_000_000_000,
];
pub const BUCKETS: usize = BUCKET_BOUNDS_NS.len() + 1;

/// A role: waiting by these tasks can be harm.
pub const PROTECTED: u64 = 1;
/// A role: these tasks run on a loan that can be recalled.
pub const ON_LOAN: u64 = 2;
/// A role: a borrower can use up a quota above these tasks, so being throttled can be harm too.
pub const SHARES_QUOTA: u64 = 4;
/// A role: these tasks may have to give way, so it matters whom they wake and who wakes them.
pub const HUNGRY: u64 = 8;

/// A thread that sleeps earns so many times as much CPU time.
pub const RUN_PER_SLEEP: u64 = 4;
/// The most CPU time that a thread can have earned and not used.
pub const MOST_REST_NS: u64 = 250_000_000;

/// The probe finds every task of a tracked cgroup that is at most this many levels below the root.
pub const DEEPEST_LEVEL: usize = 32;

#[repr(C)]
pub struct Histogram {
    pub sum_ns: u64,
    pub counts: [u64; BUCKETS],
}

/// What the tasks whose nearest tracked cgroup is one slot's have done.
#[repr(C)]
pub struct Counts {
    /// Grows when a CPU turns to another slot. [`Cpu`] holds the stretch that is still open.
    pub run_ns: u64,
    /// The running that threads had earned by sleeping. It grows when they next sleep.
    pub rested_ns: u64,
    /// Exits count too, so that a cgroup whose tasks are gone does not pass for a starved one.
    pub sleeps: u64,
    pub contention: Histogram,
    pub throttled: Histogram,
    /// Uninterruptible sleep, as for a disk or a filesystem's journal. It grows when the thread next sleeps.
    pub blocked_ns: u64,
}

/// How many slots each CPU counts for by itself.
pub const TALLIES: u32 = 256;

/// One CPU's counts for one slot, which no other CPU writes. Slots that differ by a multiple of [`TALLIES`] take
/// turns in it, and the one that leaves has its counts added to its [`Slot`].
#[repr(C, align(64))]
pub struct Tally {
    pub slot: u64,
    /// Running, and waiting behind loans, that the slot's alarm has yet to hear of.
    pub unweighed_run_ns: u64,
    pub unweighed_wait_ns: u32,
    /// Short waits that nobody has been blamed for yet.
    pub unblamed_ns: u32,
    pub counts: Counts,
}

// The usual switch touches only the first cache line.
const _: () = assert!(core::mem::offset_of!(Tally, counts.contention.counts) < 64);

/// What all CPUs share for one slot. The usual switch does not touch it.
#[repr(C, align(64))]
pub struct Slot {
    pub counts: Counts,
    /// Waiting behind loans, less what was tolerable. It raises the alarm.
    pub excess_ns: u64,
    pub excess_at: u64,
    /// Running since then, which makes more waiting tolerable.
    pub run_ns_since: u64,
}

/// How many turns back a CPU remembers who ran.
pub const TURNS: usize = 8;

/// A stretch of time in which one slot had a CPU.
#[repr(C)]
pub struct Turn {
    pub slot: u64,
    pub start: u64,
}

/// Stands for the row of a CPU that has none, and is not followed.
pub const NO_ROW: u64 = u64::MAX;

#[repr(C, align(64))]
pub struct Cpu {
    /// Which part of the tallies and of the table of pairs is its own. The agent sets it.
    pub row: u64,
    pub running: u64,
    /// The slot that it is turning to, during a switch.
    pub arriving: u64,
    /// The agent changes it whenever the set of tracked cgroups changes, which voids the lookups that were cached.
    pub generation: u64,
    /// When `clock_offset` was taken; zero until this CPU's first switch.
    pub synced_at: u64,
    pub newest_turn: u64,
    /// The cgroup that it last looked up, and the answer.
    pub last_lookup: u64,
    pub last_slot: u64,
    /// The start of the open turn, on the runqueue's clock.
    pub since: u64,
    /// The same moment on the task clock, which leaves out interrupts and stolen time.
    pub since_task: u64,
    pub turns: [Turn; TURNS],
    /// `CLOCK_MONOTONIC` minus the runqueue's clock, wrapping.
    pub clock_offset: u64,
    /// The address of its runqueue, from which its other variables are found.
    pub runqueue: u64,
    /// Marks the task that raised the softirqs which are pending or running. Zero if an interrupt had a part in them.
    pub softirqs_owner: u64,
    /// Where in the list of online CPUs its last search for an idle one ended.
    pub idle_search_at: u64,
}

/// Settings from the agent, and the probe's account of its own health.
#[repr(C)]
pub struct Control {
    /// Tolerable waiting in 1024ths of the victim's CPU time.
    pub tolerated_per_run: u64,
    /// Tolerable waiting in 1024ths of wall time.
    pub tolerated_per_wall: u64,
    /// The length of the list of online CPUs.
    pub online_cpus: u64,
    /// How many cells each CPU has in the table of pairs.
    pub pair_stride: u64,
    /// One less than the number of them in use, which is a power of two. The agent reads
    /// them all at each sample, so few cgroups get few.
    pub pair_mask: u64,
    /// How many slots have the role [`HUNGRY`].
    pub hungry_slots: u64,
    /// One less than the number of cells that each CPU uses in the table of traffic, which is a power of two.
    pub traffic_mask: u64,
    /// Keeps the fields below off the cache line that every wake-up reads.
    pub padding: u64,
    /// Cleared by the probe when it wakes the agent, and set again by the agent.
    pub armed: u64,
    pub lost_waits: u64,
    pub lost_delays: u64,
}

/// What one slot did to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Deed {
    /// In microseconds.
    Delayed,
    /// The same, to a victim that asked to run last, a kernel thread, or the agent itself.
    DelayedWaived,
    /// A count.
    Woke,
}

/// One cell of the table of who delayed or woke whom, which the agent empties at each sample. It has a key in the
/// high half, and an amount in the low half.
///
/// It is a single word because Linux 5.10 has atomic addition but no compare-and-swap for BPF.
#[derive(Clone, Copy)]
pub struct PairCell(pub u64);

impl PairCell {
    pub const fn key_of(doer: u64, deed: Deed, target: u64) -> u64 {
        ((deed as u64) << (2 * SLOT_BITS)) | (target << SLOT_BITS) | doer
    }

    pub const fn new(key: u64, amount: u32) -> Self {
        Self((key << 32) | amount as u64)
    }

    /// Zero in a free cell, since no slot delays itself.
    pub const fn key(self) -> u64 {
        self.0 >> 32
    }

    pub const fn doer(self) -> u32 {
        self.key() as u32 % SLOTS
    }

    pub const fn deed(self) -> Deed {
        match self.key() >> (2 * SLOT_BITS) {
            0 => Deed::Delayed,
            1 => Deed::DelayedWaived,
            _ => Deed::Woke,
        }
    }

    pub const fn target(self) -> u32 {
        (self.key() >> SLOT_BITS) as u32 % SLOTS
    }

    pub const fn amount(self) -> u32 {
        self.0 as u32
    }
}

/// How many cells each CPU has in the table of traffic.
pub const TRAFFIC_CELLS: u32 = 2048;

/// What one slot has read from one block device, or written to it, since the agent last emptied the cell.
#[repr(C)]
pub struct TrafficCell {
    /// A [`TrafficKey`], or zero in a free cell.
    pub key: u64,
    pub bytes: u64,
    pub operations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrafficKey(pub u64);

impl TrafficKey {
    pub const fn new(slot: u64, major: u32, minor: u32, is_write: bool) -> Self {
        Self(((major as u64) << 48) | ((minor as u64) << 16) | ((is_write as u64) << SLOT_BITS) | slot)
    }

    pub const fn slot(self) -> u32 {
        self.0 as u32 % SLOTS
    }

    pub const fn is_write(self) -> bool {
        (self.0 >> SLOT_BITS) & 1 == 1
    }

    /// The device's major and minor number.
    pub const fn device(self) -> (u32, u32) {
        ((self.0 >> 48) as u32, (self.0 >> 16) as u32)
    }
}

/// The offset of a field that the running kernel lacks.
pub const ABSENT: u64 = u64::MAX;

/// Byte offsets into the running kernel's structures, taken from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub task_pid: u64,
    pub task_leader: u64,
    pub task_ids: u64,
    pub ids_level: u64,
    /// An array with a task's number in each PID namespace, from the host's down to its own.
    pub ids_numbers: u64,
    /// Not an offset: the size of one entry in that array.
    pub number_bytes: u64,
    pub number_value: u64,
    pub number_namespace: u64,
    pub namespace_inode: u64,
    pub task_state: u64,
    pub task_cpu: u64,
    pub task_flags: u64,
    pub task_run_ns: u64,
    pub task_policy: u64,
    pub task_cpu_mask: u64,
    pub task_cgroups: u64,
    pub task_cfs_rq: u64,
    pub task_parent_entity: u64,
    pub entity_parent: u64,
    pub entity_own_queue: u64,
    pub css_set_cgroup: u64,
    pub css_cgroup: u64,
    pub cgroup_parent_css: u64,
    /// An array of every ancestor, by level. Of these two, the kernel has one and the other is [`ABSENT`].
    pub cgroup_ancestors: u64,
    pub cgroup_ancestor_ids: u64,
    pub cgroup_serial: u64,
    pub cgroup_node: u64,
    pub node_id: u64,
    pub cfs_rq_rq: u64,
    /// May be [`ABSENT`].
    pub cfs_rq_idle: u64,
    /// [`ABSENT`] without CFS bandwidth control, and then the four below are not used.
    pub cfs_rq_throttle_count: u64,
    pub cfs_rq_throttled_since: u64,
    pub cfs_rq_throttled_total: u64,
    /// The runqueue clock that the two fields above are kept on.
    pub rq_throttle_clock: u64,
    /// What the kernel subtracts from that clock. May be [`ABSENT`].
    pub rq_throttle_clock_lag: u64,
    pub rq_clock: u64,
    pub rq_clock_task: u64,
    /// The count that tells a task from an interrupt is in the task or with the CPU. Without either, no wake-up is
    /// recorded.
    pub task_preempt_count: u64,
    /// This and the next two are a CPU's variables, by their distance from its runqueue. Each may be [`ABSENT`].
    pub cpu_preempt_count: u64,
    pub cpu_pending_softirqs: u64,
    pub cpu_device_interrupts: u64,
    /// Not an offset: the bits of the preempt count that are set only in a hardware interrupt.
    pub hardirq_mask: u64,
    /// [`ABSENT`] if the kernel lacks any of the fields below that have no such note. No traffic is counted then.
    pub bio_flags: u64,
    pub bio_bytes: u64,
    /// [`ABSENT`] before Linux 5.12, where a bio points straight at its disk.
    pub bio_device: u64,
    /// In that device, or else in the bio.
    pub disk_pointer: u64,
    pub disk_major: u64,
    pub disk_minor: u64,
    /// The way from a bio to the cgroup that the io controller charges. The first may be [`ABSENT`].
    pub bio_group: u64,
    pub group_controller: u64,
    pub controller_cgroup: u64,
    pub writeback_memory_css: u64,
    /// Not an offset: 1 before Linux 5.11, where the tracepoint of a bio gives the queue first.
    pub bio_argument: u64,
}
