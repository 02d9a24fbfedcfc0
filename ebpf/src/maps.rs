//! The probe's maps, and access to their cells.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    macros::map,
    maps::{Array, HashMap, RingBuf},
};
use cgflex_ebpf::{Control, Cpu, SLOTS, Slot, Tally, TrafficCell};

/// A task that is waiting for a CPU. A `pid` of zero marks a free cell. Each has a cache line to itself.
#[repr(C, align(64))]
pub struct Waiter {
    pub pid: u32,
    pub cpu: u32,
    pub since: u64,
    pub throttled_total: u64,
    pub queue: u64,
    /// It fails if two tasks took the cell at once.
    pub checksum: u64,
    /// Whether a task has ever found this cell taken, and gone to a spare one.
    pub has_overflowed: u16,
    /// This and the fields below outlast a wait, and are used only in a task's home cell. See [`crate::rest`].
    pub last_woken: u16,
    pub earned_ns: u32,
    /// When it went to sleep, or else for how long it was last blocked. Its lowest bits tell which.
    pub sleep: u64,
    pub run_ns_at_waking: u64,
}

const _: () = assert!(size_of::<Waiter>() == 64 && cgflex_ebpf::MOST_REST_NS <= u32::MAX as u64);

/// Tasks have the same cell when their ids differ by a multiple of this. The spare cells follow.
pub const WAITER_CELLS: u32 = 1 << 16;
pub const SPARE_CELLS: u32 = 1 << 12;
pub const CACHE_CELLS: u32 = 1 << 16;
pub const FLUSHER_CELLS: u32 = 1 << 12;

/// Only an array that can be mapped starts on a cache line.
#[map]
pub static WAITERS: Array<Waiter> = Array::with_max_entries(WAITER_CELLS + SPARE_CELLS, BPF_F_MMAPABLE);

/// Cgroup id to slot, filled by the agent.
#[map]
pub static TRACKED: HashMap<u64, u64> = HashMap::with_max_entries(SLOTS, 0);

#[map]
pub static SLOT_CACHE: Array<u64> = Array::with_max_entries(CACHE_CELLS, 0);

#[map]
pub static STATS: Array<Slot> = Array::with_max_entries(SLOTS, BPF_F_MMAPABLE);

/// Set by the agent, for each slot.
#[map]
pub static ROLES: Array<u64> = Array::with_max_entries(SLOTS, BPF_F_MMAPABLE);

/// By a CPU's number. The agent sizes it to the highest that is online.
#[map]
pub static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The numbers of the online CPUs. The agent gives this and the next three a row for each.
#[map]
pub static ONLINE: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static PAIRS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static TALLIES: Array<Tally> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static TRAFFIC: Array<TrafficCell> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The kernel threads that are writing dirty pages back. Each word has a thread's id above the slot that it works for.
#[map]
pub static FLUSHERS: Array<u64> = Array::with_max_entries(FLUSHER_CELLS, 0);

#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Carries no data: a record here wakes the agent. The size suits pages of up to 64 KiB.
#[map]
pub static ALARM: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[inline(always)]
pub fn cell<T>(map: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: an array's cells live as long as the program. Other CPUs may touch the same cell,
    // but its fields are plain integers, and those that must add up go through `add`.
    map.get_ptr_mut(index).map(|cell| unsafe { &mut *cell })
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: the reference is valid and aligned. The BPF target has no `fetch_add`.
    unsafe {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount);
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        *counter += amount;
    }
}

/// Spreads keys that differ only in a few bits over a table of `cells`.
#[inline(always)]
pub fn spread(key: u64, cells: u32) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32 % cells
}
