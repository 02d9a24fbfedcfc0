//! Finds the slot of a task: that of the nearest tracked cgroup at or above its own.

use cgflex_ebpf::{Cpu, DEEPEST_LEVEL, UNTRACKED};

use crate::{
    kernel::{Cgroup, Task},
    maps::{CACHE_CELLS, SLOT_CACHE, TRACKED, cell, spread},
};

/// How many cgroups are looked at from a task's own upwards.
const NEAREST: usize = 32;
const SLOT_MASK: u64 = 0xffff;

/// For the task that a CPU turns to, which is often in the same cgroup as the last one.
#[inline(always)]
pub fn of_next(task: Task, cpu: &mut Cpu) -> u64 {
    let cgroup = task.cgroup();
    let (serial, generation) = (cgroup.serial(), cpu.generation);
    let lookup = serial ^ (generation << 40);
    if cpu.last_lookup != lookup {
        (cpu.last_lookup, cpu.last_slot) = (lookup, look_up(cgroup, serial, generation));
    }
    cpu.last_slot
}

#[inline(always)]
pub fn of(task: Task, generation: u64) -> u64 {
    of_cgroup(task.cgroup(), generation)
}

#[inline(always)]
pub fn of_cgroup(cgroup: Cgroup, generation: u64) -> u64 {
    look_up(cgroup, cgroup.serial(), generation)
}

#[inline(always)]
fn look_up(cgroup: Cgroup, serial: u64, generation: u64) -> u64 {
    let Some(cached) = cell(&SLOT_CACHE, spread(serial, CACHE_CELLS)) else {
        return UNTRACKED;
    };
    // Tag and slot share a word, so no CPU sees half an entry. The index vouches for the serial's
    // high bits.
    let tag = (serial << 40) | ((generation & 0xff_ffff) << 16);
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
