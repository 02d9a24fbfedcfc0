//! Counts who reads and writes each block device, whether or not the io controller is on.
//!
//! A task's own I/O is its slot's. A kernel thread's is that of the cgroup whose dirty pages it writes back, or whose
//! throttled I/O it sends on. The rest, such as a filesystem's journal, is nobody's.

use cgflex_ebpf::{Cpu, IDLE, NO_ROW, TRAFFIC_CELLS, TrafficKey};

use crate::{
    kernel::{Bio, Cgroup, Here, this_cpu},
    maps::{CONTROL, CPUS, FLUSHER_CELLS, FLUSHERS, TRAFFIC, add, cell, spread},
    slots,
};

const PLACES_TRIED: u32 = 4;

#[inline(always)]
pub fn note(bio: Bio) -> Option<()> {
    let (is_write, cpu) = (bio.is_write()?, cell(&CPUS, this_cpu()).filter(|cpu| cpu.row != NO_ROW)?);
    let (slot, (major, minor)) = (owner(bio, cpu).filter(|slot| *slot != IDLE)?, bio.disk());
    let (key, control) = (TrafficKey::new(slot, major, minor, is_write).0, cell(&CONTROL, 0)?);
    let (own_cells, first) = ((cpu.row as u32).wrapping_mul(TRAFFIC_CELLS), spread(key, 1 << 16));
    for step in 0..PLACES_TRIED {
        let place = cell(&TRAFFIC, own_cells.wrapping_add((first + step) & control.traffic_mask as u32))?;
        if place.key == key || place.key == 0 {
            place.key = key;
            add(&mut place.operations, 1);
            add(&mut place.bytes, bio.bytes().into());
            return Some(());
        }
    }
    add(&mut control.lost_delays, 1);
    None
}

#[inline(always)]
fn owner(bio: Bio, cpu: &Cpu) -> Option<u64> {
    let here = Here::new(cpu.runqueue);
    if !here.runs_kernel_thread() {
        return Some(cpu.running);
    }
    let pid = here.pid();
    let flusher = *cell(&FLUSHERS, pid % FLUSHER_CELLS)?;
    if flusher >> 32 == pid.into() {
        return Some(flusher & u64::from(u32::MAX));
    }
    let charged = bio.cgroup()?;
    charged.parent()?;
    Some(slots::of_cgroup(charged, cpu.generation))
}

#[inline(always)]
pub fn begin_flush(owner: Cgroup) -> Option<()> {
    let cpu = cell(&CPUS, this_cpu()).filter(|cpu| cpu.row != NO_ROW)?;
    let pid = Here::new(cpu.runqueue).pid();
    *cell(&FLUSHERS, pid % FLUSHER_CELLS)? = (u64::from(pid) << 32) | slots::of_cgroup(owner, cpu.generation);
    Some(())
}

#[inline(always)]
pub fn end_flush() -> Option<()> {
    let pid = Here::new(0).pid();
    cell(&FLUSHERS, pid % FLUSHER_CELLS).filter(|flusher| **flusher >> 32 == pid.into()).map(|flusher| *flusher = 0)
}
