//! Counts how often a task of one slot wakes a task of another by its own act.
//!
//! An interrupt borrows whichever task has the CPU, so its wake-ups say nothing about that task. Nor do those of a
//! softirq, unless the task raised it itself by sending a packet to this host. A wake-up that the kernel hands to
//! another CPU arrives there as an interrupt, and is missed.

use cgflex_ebpf::{Control, Cpu, Deed, HUNGRY, IDLE};

use crate::{
    blame::role_of,
    kernel::{Context, Here, Task, this_cpu},
    maps::{CONTROL, CPUS, cell},
    pairs, slots,
};

const NET_RX_SOFTIRQ: u32 = 3;

/// `None` while no wake-up is of interest, which spares the calls of helpers.
#[inline(always)]
fn watched_cpu() -> Option<(&'static mut Cpu, &'static mut Control)> {
    let control = cell(&CONTROL, 0).filter(|control| control.hungry_slots != 0 && Here::is_known())?;
    Some((cell(&CPUS, this_cpu()).filter(|cpu| cpu.runqueue != 0)?, control))
}

#[inline(always)]
pub fn note_wakeup(task: Task) -> Option<()> {
    let (cpu, control) = watched_cpu()?;
    let waker = cpu.running;
    if waker == IDLE {
        return None;
    }
    let woken = slots::of(task, cpu.generation);
    if woken == waker || (role_of(woken) | role_of(waker)) & HUNGRY == 0 || task.is_kernel_thread() {
        return None;
    }
    let here = Here::new(cpu.runqueue);
    let is_own_act = match here.context() {
        Context::Task => true,
        Context::Softirq => cpu.softirqs_owner == mark(here)?,
        Context::Hardirq => false,
    };
    if is_own_act && !here.runs_kernel_thread() {
        pairs::record(cpu.row as u32, waker, Deed::Woke, woken, 1, control);
    }
    Some(())
}

/// Every softirq is raised before it runs, so whoever raises one ends the last owner's claim.
#[inline(always)]
pub fn note_softirq(vector: u32) -> Option<()> {
    let (cpu, _) = watched_cpu()?;
    let owner = core::mem::take(&mut cpu.softirqs_owner);
    if vector == NET_RX_SOFTIRQ {
        let here = Here::new(cpu.runqueue);
        cpu.softirqs_owner = match here.context() {
            Context::Task if here.pending_softirqs()? == 0 => mark(here)?,
            // The same packet, on its way through a bridge or a veth pair.
            Context::Softirq => owner,
            _ => 0,
        };
    }
    Some(())
}

/// A network card can add its packets to a running softirq without raising it, so its interrupts change the mark.
#[inline(always)]
fn mark(here: Here) -> Option<u64> {
    Some((u64::from(here.device_interrupts()?) << 32) | u64::from(here.pid()))
}
