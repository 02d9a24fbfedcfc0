//! Finds the slot of a task: that of the nearest tracked cgroup at or above its own.

use cgflex_ebpf::{DEEPEST_LEVEL, UNTRACKED};

use crate::{
    kernel::{Cgroup, Task},
    maps::{CACHE_CELLS, SLOT_CACHE, TRACKED, cell, spread},
};

/// How many cgroups are looked at from a task's own upwards.
const NEAREST: usize = 32;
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

/// A program's loops must be bounded, and a tenant can nest cgroups without end. So past the nearest
/// cgroups the search jumps to the top of the tree, which no amount of nesting can move.
#[inline(always)]
fn search(own: Cgroup) -> u64 {
    let mut cgroup = own;
    for _ in 0..NEAREST {
        if let Some(slot) = tracked(cgroup.id()) {
            return slot;
        }
        match cgroup.parent() {
            Some(parent) => cgroup = parent,
            None => return UNTRACKED,
        }
    }
    // It has at least `NEAREST` ancestors, so each of these levels exists.
    const { assert!(DEEPEST_LEVEL <= NEAREST) };
    for step in 0..=DEEPEST_LEVEL {
        if let Some(slot) = tracked(own.id_of_ancestor((DEEPEST_LEVEL - step) as u64)) {
            return slot;
        }
    }
    UNTRACKED
}

#[inline(always)]
fn tracked(id: u64) -> Option<u64> {
    // SAFETY: the map is preallocated, so a value stays readable even if it is removed.
    unsafe { TRACKED.get(id) }.copied()
}
