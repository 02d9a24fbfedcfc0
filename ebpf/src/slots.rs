//! Finds the slot of a task: that of the nearest tracked cgroup at or above its own.

use cgflex_ebpf::UNTRACKED;

use crate::{
    kernel::{Cgroup, Task},
    maps::{CACHE_CELLS, SLOT_CACHE, TRACKED, cell, spread},
};

/// Tasks more levels than this below a tracked cgroup count as untracked.
const SEARCH_DEPTH: usize = 32;
const SLOT_MASK: u64 = 0xffff;

#[inline(always)]
pub fn of(task: Task, generation: u64) -> u64 {
    let cgroup = task.cgroup();
    let id = cgroup.id();
    let Some(cached) = cell(&SLOT_CACHE, spread(id, CACHE_CELLS)) else {
        return UNTRACKED;
    };
    // Tag and slot share a word, so no CPU sees half an entry. The index vouches for the id's
    // high bits.
    let tag = (id << 40) | ((generation & 0xff_ffff) << 16);
    let entry = *cached;
    if entry & !SLOT_MASK == tag {
        return entry & SLOT_MASK;
    }
    let slot = search(cgroup) & SLOT_MASK;
    *cached = tag | slot;
    slot
}

#[inline(always)]
fn search(mut cgroup: Cgroup) -> u64 {
    for _ in 0..SEARCH_DEPTH {
        // SAFETY: the map is preallocated, so a value stays readable even if it is removed.
        if let Some(slot) = unsafe { TRACKED.get(cgroup.id()) } {
            return *slot;
        }
        match cgroup.parent() {
            Some(parent) => cgroup = parent,
            None => break,
        }
    }
    UNTRACKED
}
