//! Tells threads that sleep from threads whose work never runs out.
//!
//! Sleeping fills a thread's bucket with CPU time. What it then runs on that, until it next sleeps, is *rested*.
//! A sleep that no signal can end is also *blocked*: the thread waits for the kernel, and not for work.

use cgflex_ebpf::{Counts, MOST_REST_NS, RUN_PER_SLEEP};

use crate::{
    kernel::{Task, elapsed},
    maps::{WAITER_CELLS, Waiter},
};

/// Flags in [`Waiter::sleep`].
const ASLEEP: u64 = 1;
const BLOCKED: u64 = 2;
const FLAGS: u64 = ASLEEP | BLOCKED;

/// Tells apart the tasks that have the same home cell. They share its bucket, but never each other's CPU time.
#[inline(always)]
fn tag(pid: u32) -> u16 {
    (pid / WAITER_CELLS) as u16
}

/// The cell may still hold what a dead task had earned.
#[inline(always)]
pub fn begin_life(home: &mut Waiter) {
    (home.sleep, home.earned_ns) = (0, 0);
}

/// A task can be woken before it has gone to sleep, which earns nothing.
#[inline(always)]
pub fn wake(home: &mut Waiter, task: Task, pid: u32, now: u64) {
    let sleep = home.sleep;
    if sleep & ASLEEP != 0 {
        let slept = elapsed(sleep, now);
        home.sleep = (slept & !FLAGS) | (sleep & BLOCKED);
        home.earned_ns = slept.wrapping_mul(RUN_PER_SLEEP).wrapping_add(home.earned_ns.into()).min(MOST_REST_NS) as u32;
        (home.last_woken, home.run_ns_at_waking) = (tag(pid), task.run_ns());
    }
}

/// A wake-up may come from any CPU, so a block is counted only when the thread next leaves its own to sleep or exit.
#[inline(always)]
pub fn count_block(home: &mut Waiter, task: Task, pid: u32, counts: &mut Counts) {
    if home.sleep & FLAGS == BLOCKED && home.last_woken == tag(pid) && !task.is_kernel_thread() {
        counts.blocked_ns = counts.blocked_ns.wrapping_add(core::mem::take(&mut home.sleep));
    }
}

#[inline(always)]
pub fn sleep(home: &mut Waiter, task: Task, pid: u32, now: u64, counts: &mut Counts) {
    if home.last_woken == tag(pid) {
        let earned = home.earned_ns;
        let rested = task.run_ns().wrapping_sub(home.run_ns_at_waking).min(earned.into());
        home.earned_ns = earned - rested as u32;
        counts.rested_ns = counts.rested_ns.wrapping_add(rested);
    }
    home.sleep = (now & !FLAGS) | ASLEEP | if task.is_blocked() { BLOCKED } else { 0 };
}
