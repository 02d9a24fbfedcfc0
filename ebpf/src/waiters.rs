//! Remembers when each waiting task began to wait.

use crate::{
    kernel::Queue,
    maps::{CONTROL, SPARE_CELLS, WAITER_CELLS, WAITERS, Waiter, add, cell, spread},
};

/// The start of a wait.
pub struct Start {
    pub cpu: u32,
    pub since: u64,
    pub throttled_total: u64,
    pub queue: u64,
}

impl Start {
    /// The queue is left out, because the verifier allows no arithmetic on a kernel pointer.
    #[inline(always)]
    fn checksum(&self, pid: u32) -> u64 {
        self.since ^ self.throttled_total ^ (u64::from(pid) << 32) ^ u64::from(self.cpu)
    }
}

#[inline(always)]
pub fn home_of(pid: u32) -> Option<&'static mut Waiter> {
    cell(&WAITERS, pid % WAITER_CELLS)
}

/// The cell that holds a task, or else the one that it should take.
#[inline(always)]
fn cell_for(home: &mut Waiter, pid: u32) -> Option<&mut Waiter> {
    if home.pid == pid || (home.pid == 0 && home.has_overflowed == 0) {
        return Some(home);
    }
    home.has_overflowed = 1;
    let spare = cell(&WAITERS, WAITER_CELLS + spread(pid.into(), SPARE_CELLS))?;
    Some(if home.pid == 0 && spare.pid != pid { home } else { spare })
}

/// A task that was preempted on its way to sleep is woken while it already waits, and that wait goes on.
#[inline(always)]
pub fn begin(home: &mut Waiter, pid: u32, queue: Queue, is_wakeup: bool) -> Option<()> {
    let waiter = cell_for(home, pid)?;
    if waiter.pid == pid && is_wakeup {
        return None;
    }
    if waiter.pid != 0 && waiter.pid != pid {
        count_loss();
    }
    let start =
        Start { cpu: queue.cpu, since: queue.clock, throttled_total: queue.throttled_total(), queue: queue.address() };
    (waiter.pid, waiter.cpu, waiter.since) = (pid, start.cpu, start.since);
    (waiter.throttled_total, waiter.queue, waiter.checksum) = (start.throttled_total, start.queue, start.checksum(pid));
    Some(())
}

#[inline(always)]
pub fn cancel(home: &mut Waiter, pid: u32) -> Option<()> {
    cell_for(home, pid).filter(|waiter| waiter.pid == pid).map(|waiter| waiter.pid = 0)
}

#[inline(always)]
pub fn end(pid: u32) -> Option<Start> {
    let waiter = cell_for(home_of(pid)?, pid).filter(|waiter| waiter.pid == pid)?;
    let start =
        Start { cpu: waiter.cpu, since: waiter.since, throttled_total: waiter.throttled_total, queue: waiter.queue };
    let is_whole = waiter.checksum == start.checksum(pid);
    waiter.pid = 0;
    if !is_whole {
        count_loss();
    }
    is_whole.then_some(start)
}

#[inline(always)]
fn count_loss() -> Option<()> {
    cell(&CONTROL, 0).map(|control| add(&mut control.lost_waits, 1))
}
