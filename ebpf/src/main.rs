//! Measures how long tasks wait for a CPU, why, and behind whom.
//!
//! A wait starts when a task wakes or is preempted, and ends when it next runs. The part of it
//! in which the task's queue was throttled comes from the kernel's own throttle clock; the rest
//! is contention, and is blamed on whoever had that CPU meanwhile.
//!
//! The usual switch calls no helper and touches no hash map: times come from the runqueue's
//! clock, and state lives in arrays, whose lookups the verifier inlines.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

mod blame;
mod kernel;
mod maps;
mod slots;

use aya_ebpf::{helpers::bpf_ktime_get_ns, macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::{debug, warn};
use cgflex_ebpf::{BUCKET_BOUNDS_NS, Control, Cpu, Histogram, IDLE, SHARES_QUOTA, TURNS};

use kernel::{Queue, Task};
use maps::{CONTROL, CPUS, STATS, WAITER_CELLS, WAITERS, Waiter, add, cell};

/// Shorter waits are the cost of switching, not somebody's fault.
const LEAST_BLAMED_NS: u64 = 50_000;
const CLOCK_SYNC_NS: u64 = 100_000_000;

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(context: BtfTracePointContext) -> i32 {
    woken(Task::new(context.arg(0)));
    0
}

#[btf_tracepoint(function = "sched_wakeup_new")]
pub fn sched_wakeup_new(context: BtfTracePointContext) -> i32 {
    woken(Task::new(context.arg(0)));
    0
}

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> i32 {
    switched(&context);
    0
}

#[inline(always)]
fn waiter_of(pid: u32) -> Option<&'static mut Waiter> {
    cell(&WAITERS, pid % WAITER_CELLS)
}

#[inline(always)]
fn woken(task: Task) -> Option<()> {
    let pid = task.pid();
    let waiter = waiter_of(pid)?;
    // A task that was preempted on its way to sleep is woken while it already waits.
    if waiter.pid != pid {
        begin_wait(waiter, task, pid)?;
    }
    Some(())
}

#[inline(always)]
fn begin_wait(waiter: &mut Waiter, task: Task, pid: u32) -> Option<()> {
    if waiter.pid != 0 && waiter.pid != pid {
        add(&mut cell(&CONTROL, 0)?.lost_waits, 1);
    }
    let queue = task.queue();
    waiter.pid = pid;
    waiter.cpu = queue.cpu();
    waiter.since = queue.clock();
    waiter.throttled_total = queue.throttled_total();
    waiter.queue = queue.address();
    Some(())
}

#[inline(always)]
fn switched(context: &BtfTracePointContext) -> Option<()> {
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let previous = Task::new(context.arg(1));
    let next = Task::new(context.arg(2));
    let control = cell(&CONTROL, 0)?;

    let pid = previous.pid();
    if pid != 0 {
        let waiter = waiter_of(pid)?;
        if preempted || previous.is_runnable() {
            begin_wait(waiter, previous, pid)?;
        } else if waiter.pid == pid {
            waiter.pid = 0;
        }
    }

    let queue = next.queue();
    let cpu = cell(&CPUS, queue.cpu())?;
    let pid = next.pid();
    let mut slot = IDLE;
    if pid != 0 {
        slot = slots::of(next, control.generation);
        let waiter = waiter_of(pid)?;
        if waiter.pid == pid {
            waiter.pid = 0;
            end_wait(waiter, next, slot, control);
        }
    }
    let first_switch = cpu.synced_at == 0;
    if first_switch || cpu.running != slot {
        begin_turn(cpu, queue, slot, first_switch);
    }
    if first_switch || queue.clock().wrapping_sub(cpu.synced_at) > CLOCK_SYNC_NS {
        cpu.synced_at = queue.clock();
        // SAFETY: the helper takes no arguments and is allowed in every tracing program.
        cpu.clock_offset = unsafe { bpf_ktime_get_ns() }.wrapping_sub(cpu.synced_at);
        report_health(context, control, queue.cpu(), first_switch);
    }
    Some(())
}

#[inline(always)]
fn end_wait(waiter: &Waiter, task: Task, slot: u64, control: &mut Control) -> Option<()> {
    let queue = task.queue();
    let now = queue.clock();
    // Clocks of different CPUs can disagree by a little.
    let wait = now.saturating_sub(waiter.since);
    let throttled_total = if queue.address() == waiter.queue {
        queue.throttled_total()
    } else {
        // Tasks are not moved to or from a throttled queue, so it was throttled where it began.
        kernel::throttled_total_at(waiter.queue)
    };
    let throttled = throttled_total.saturating_sub(waiter.throttled_total).min(wait);
    let contention = wait - throttled;

    let stats = cell(&STATS, slot as u32)?;
    if throttled != 0 {
        observe(&mut stats.throttled, throttled);
        if stats.role & SHARES_QUOTA != 0 {
            blame::wake_agent(now, control);
        }
    }
    observe(&mut stats.contention, contention);
    if contention >= LEAST_BLAMED_NS {
        let is_pinned = u64::from(task.cpus_allowed()) < control.online_cpus;
        let wait = blame::Wait { slot, cpu: waiter.cpu, end: now, length: contention, is_pinned };
        blame::assign(&wait, task.waives_protection(), stats, control);
    }
    Some(())
}

#[inline(always)]
fn observe(histogram: &mut Histogram, ns: u64) {
    let bucket = BUCKET_BOUNDS_NS.iter().take_while(|bound| ns > **bound).count();
    if let Some(count) = histogram.counts.get_mut(bucket) {
        add(count, 1);
    }
    add(&mut histogram.sum_ns, ns);
}

#[inline(always)]
fn begin_turn(cpu: &mut Cpu, queue: Queue, slot: u64, first_switch: bool) {
    let task_clock = queue.task_clock();
    if !first_switch
        && cpu.running != IDLE
        && let Some(stats) = cell(&STATS, cpu.running as u32)
    {
        add(&mut stats.run_ns, task_clock.saturating_sub(cpu.since_task));
    }
    cpu.since = queue.clock();
    cpu.since_task = task_clock;
    cpu.running = slot;
    let newest = cpu.newest_turn.wrapping_add(1);
    let turn = &mut cpu.turns[newest as usize % TURNS];
    turn.slot = slot;
    turn.start = cpu.since;
    cpu.newest_turn = newest;
}

static mut LOSS_REPORTED: bool = false;

#[inline(always)]
fn report_health(context: &BtfTracePointContext, control: &Control, cpu: u32, first_switch: bool) {
    if first_switch {
        debug!(context, "following the scheduler on CPU {}", cpu);
    }
    let lost = control.lost_waits.wrapping_add(control.lost_delays);
    // SAFETY: a race between CPUs only repeats the warning.
    if lost != 0 && !unsafe { (&raw mut LOSS_REPORTED).replace(true) } {
        warn!(context, "a table is full and samples are being lost; see cgflex_probe_lost_samples_total");
    }
}

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Lets the probe be linted with the host's toolchain.
#[cfg(not(target_arch = "bpf"))]
fn main() {}
