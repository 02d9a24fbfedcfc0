//! Measures how long tasks wait for a CPU, why, and behind whom. It also counts who uses each disk.
//!
//! A wait starts when a task wakes or is preempted, and ends when it next runs. The part of it
//! in which the task's queue was throttled comes from the kernel's own throttle clock; the rest
//! is contention, and is blamed on whoever had that CPU meanwhile.
//!
//! The usual switch calls no helper and touches no hash map: times come from the runqueue's
//! clock, and state lives in arrays, whose lookups the verifier inlines. Nor does it write
//! a cache line that another CPU writes, but for the waiting task's own. Only while
//! some slot is hungry does a wake-up call helpers, to learn who caused it.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

mod blame;
mod kernel;
mod maps;
mod pairs;
mod rest;
mod slots;
mod tallies;
mod traffic;
mod waiters;
mod wakeups;

use aya_ebpf::{helpers::bpf_ktime_get_ns, macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::{debug, warn};
use cgflex_ebpf::{Cpu, Deed, IDLE, NO_ROW, SHARES_QUOTA, TURNS, Tally};

use kernel::{Bio, Cgroup, Queue, Task, elapsed};
use maps::{CONTROL, CPUS, cell};

/// Shorter waits are the cost of switching, not somebody's fault.
const LEAST_BLAMED_NS: u64 = 50_000;
/// Finding the culprit is the costly part. Short waits are added up to this, and the last one stands for them all.
const BLAMED_PIECE_NS: u32 = 500_000;
const CLOCK_SYNC_NS: u64 = 100_000_000;

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(context: BtfTracePointContext) -> i32 {
    let task = Task::new(context.arg(0));
    let (pid, queue) = (task.pid(), task.queue());
    if let Some(home) = waiters::home_of(pid) {
        rest::wake(home, task, pid, queue.clock);
        waiters::begin(home, pid, queue, true);
    }
    wakeups::note_wakeup(task);
    0
}

#[btf_tracepoint(function = "softirq_raise")]
pub fn softirq_raise(context: BtfTracePointContext) -> i32 {
    wakeups::note_softirq(context.arg::<u64>(0) as u32);
    0
}

#[btf_tracepoint(function = "sched_wakeup_new")]
pub fn sched_wakeup_new(context: BtfTracePointContext) -> i32 {
    let task = Task::new(context.arg(0));
    let pid = task.pid();
    if let Some(home) = waiters::home_of(pid) {
        rest::begin_life(home);
        waiters::begin(home, pid, task.queue(), true);
    }
    0
}

#[btf_tracepoint(function = "block_bio_queue")]
pub fn block_bio_queue(context: BtfTracePointContext) -> i32 {
    traffic::note(Bio::new(context.arg(0)));
    0
}

/// For the kernels whose tracepoint gives the queue first.
#[btf_tracepoint(function = "block_bio_queue")]
pub fn block_bio_queue_second(context: BtfTracePointContext) -> i32 {
    traffic::note(Bio::new(context.arg(1)));
    0
}

#[btf_tracepoint(function = "writeback_start")]
pub fn writeback_start(context: BtfTracePointContext) -> i32 {
    traffic::begin_flush(Cgroup::of_writeback(context.arg(0)));
    0
}

#[btf_tracepoint(function = "writeback_written")]
pub fn writeback_written(_: BtfTracePointContext) -> i32 {
    traffic::end_flush();
    0
}

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> i32 {
    switched(&context);
    0
}

#[inline(always)]
fn switched(context: &BtfTracePointContext) -> Option<()> {
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let previous = Task::new(context.arg(1));
    let next = Task::new(context.arg(2));

    let queue = next.queue();
    let Some(cpu) = cell(&CPUS, queue.cpu).filter(|cpu| cpu.row != NO_ROW) else {
        // This CPU has just come online. Its waits do not end, and must not be taken up again elsewhere.
        let pid = previous.pid();
        return waiters::cancel(waiters::home_of(pid)?, pid);
    };
    let mut tally = tallies::of(cpu.row as u32, cpu.running);
    leave(previous, preempted, queue, tally.as_deref_mut());

    let pid = next.pid();
    cpu.arriving = if pid == 0 { IDLE } else { slots::of_next(next, cpu) };
    if arriving(cpu) != cpu.running {
        let task_clock = queue.task_clock();
        let ran = elapsed(core::mem::replace(&mut cpu.since_task, task_clock), task_clock);
        if let Some(tally) = tally {
            tallies::add_run(tally, ran);
        }
        tally = tallies::of(cpu.row as u32, arriving(cpu));
    }
    if let Some(tally) = tally
        && let Some(start) = waiters::end(pid)
    {
        end_wait(&start, next, queue, cpu, tally);
    }
    if arriving(cpu) != cpu.running {
        begin_turn(cpu, queue.clock, arriving(cpu));
    }
    if queue.clock.wrapping_sub(cpu.synced_at) > CLOCK_SYNC_NS {
        let first_switch = cpu.synced_at == 0;
        (cpu.synced_at, cpu.runqueue) = (queue.clock, queue.runqueue_address());
        // SAFETY: the helper takes no arguments and is allowed in every tracing program.
        cpu.clock_offset = unsafe { bpf_ktime_get_ns() }.wrapping_sub(cpu.synced_at);
        report_health(context, queue.cpu, first_switch);
    }
    Some(())
}

/// Were the slot kept in a register, the verifier would go through the rest once for each way of finding it.
#[inline(always)]
fn arriving(cpu: &Cpu) -> u64 {
    // SAFETY: the reference is valid.
    unsafe { (&raw const cpu.arriving).read_volatile() }
}

/// A throttled task stays runnable, also where the kernel throttles each task by itself.
#[inline(always)]
fn leave(task: Task, preempted: bool, queue: Queue, tally: Option<&mut Tally>) -> Option<()> {
    let pid = task.pid();
    if pid == 0 {
        return None;
    }
    let home = waiters::home_of(pid)?;
    if preempted || task.is_runnable() {
        return waiters::begin(home, pid, task.queue_beside(queue), false);
    }
    waiters::cancel(home, pid);
    let counts = &mut tally?.counts;
    counts.sleeps = counts.sleeps.wrapping_add(1);
    rest::count_block(home, task, pid, counts);
    if !task.is_exiting() {
        rest::sleep(home, task, pid, queue.clock, counts);
    }
    Some(())
}

#[inline(always)]
fn end_wait(start: &waiters::Start, task: Task, queue: Queue, cpu: &Cpu, tally: &mut Tally) -> Option<()> {
    let now = queue.clock;
    let mut contention = elapsed(start.since, now);
    let throttled_total = if queue.address() == start.queue {
        queue.throttled_total()
    } else {
        // Tasks are not moved to or from a throttled queue, so it was throttled where it began.
        kernel::throttled_total_at(start.queue)
    };
    if throttled_total > start.throttled_total && contention != 0 {
        let throttled = (throttled_total - start.throttled_total).min(contention);
        contention -= throttled;
        tallies::observe(&mut tally.counts.throttled, throttled);
        if blame::role_of(tally.slot) & SHARES_QUOTA != 0 && !task.is_kernel_thread() {
            blame::wake_agent(now, cell(&CONTROL, 0)?);
        }
    }
    tallies::observe(&mut tally.counts.contention, contention);
    if contention < LEAST_BLAMED_NS {
        return Some(());
    }
    // No other task may stand for a kernel thread's waits.
    let charged = if task.is_kernel_thread() {
        (contention >= BLAMED_PIECE_NS.into()).then_some(contention)?
    } else {
        tallies::gather(&mut tally.unblamed_ns, contention, BLAMED_PIECE_NS)?
    };
    let deed = if task.waives_protection() { Deed::DelayedWaived } else { Deed::Delayed };
    let (slot, began_on, ended_on, row) = (tally.slot, start.cpu, queue.cpu, cpu.row as u32);
    let wait = blame::Wait { slot, began_on, ended_on, row, end: now, length: contention, charged, deed };
    blame::assign(&wait, task, tally, cell(&CONTROL, 0)?)
}

#[inline(always)]
fn begin_turn(cpu: &mut Cpu, now: u64, slot: u64) {
    cpu.since = now;
    cpu.running = slot;
    let newest = cpu.newest_turn.wrapping_add(1);
    let turn = &mut cpu.turns[newest as usize % TURNS];
    turn.slot = slot;
    turn.start = cpu.since;
    cpu.newest_turn = newest;
}

static mut LOSS_REPORTED: bool = false;

#[inline(always)]
fn report_health(context: &BtfTracePointContext, cpu: u32, first_switch: bool) {
    if first_switch {
        debug!(context, "following the scheduler on CPU {}", cpu);
    }
    let lost = cell(&CONTROL, 0).map_or(0, |control| control.lost_waits.wrapping_add(control.lost_delays));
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
