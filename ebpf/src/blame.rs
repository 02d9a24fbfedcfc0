//! Shares a wait out among those who had the CPU, and wakes the agent when a loan does harm.

use aya_ebpf::helpers::bpf_get_prandom_u32;
use cgflex_ebpf::{Control, Cpu, Deed, IDLE, ON_LOAN, PROTECTED, Slot, TURNS, Tally};

use crate::{
    kernel::Task,
    maps::{ALARM, CPUS, ONLINE, ROLES, STATS, cell},
    pairs, tallies,
};

/// Waiting beyond the tolerable that is worth waking the agent for. The agent judges it.
const ALARM_NS: u64 = 5_000_000;
/// Held this long without a break, a CPU is not being shared.
const OCCUPIED_NS: u64 = 20_000_000;
/// A CPU tells a slot's alarm of its waiting in pieces of this size.
const WAIT_PIECE_NS: u32 = 500_000;

/// How many CPUs one search for an idle one looks at.
const IDLE_SEARCH_CPUS: u64 = 16;

/// Time spent behind other tasks.
pub struct Wait {
    pub slot: u64,
    /// Where the wait began. A task that moved was most likely pulled by an idle CPU at its end.
    pub began_on: u32,
    pub ended_on: u32,
    /// That of the CPU on which it ended.
    pub row: u32,
    pub end: u64,
    pub length: u64,
    /// Its length, and that of the short waits which it stands for.
    pub charged: u64,
    pub deed: Deed,
}

#[inline(always)]
pub fn role_of(slot: u64) -> u64 {
    cell(&ROLES, slot as u32).map_or(0, |role| *role)
}

#[inline(always)]
pub fn assign(wait: &Wait, task: Task, tally: &mut Tally, control: &mut Control) -> Option<()> {
    let cpu = cell(&CPUS, wait.began_on)?;
    let is_behind_itself = cpu.running == wait.slot && wait.end.saturating_sub(cpu.since) >= wait.length / 2;
    let occupier = if is_behind_itself { occupier_elsewhere(wait, task, control) } else { None };
    // A wait is charged in one way only, because the verifier would explore the product of the two.
    let behind_loans = match occupier {
        Some(culprit) => charge(wait, culprit, wait.charged, control),
        None => charge_turns(wait, cpu, control)?,
    };
    if behind_loans != 0 && wait.deed == Deed::Delayed && role_of(wait.slot) & PROTECTED != 0 {
        let piece = tallies::gather(&mut tally.unweighed_wait_ns, behind_loans, WAIT_PIECE_NS)?;
        weigh(piece, wait.end, cell(&STATS, wait.slot as u32)?, control);
    }
    Some(())
}

/// Charges those who had `cpu` during the wait, and gives the part that was behind loans.
#[inline(always)]
fn charge_turns(wait: &Wait, cpu: &Cpu, control: &mut Control) -> Option<u64> {
    let newest = cpu.newest_turn as usize;
    let oldest_start = cpu.turns[newest.wrapping_add(1) % TURNS].start;
    let start = wait.end.wrapping_sub(wait.length).max(oldest_start);
    // The turns that are remembered stand for the whole of a longer wait.
    let scale = (wait.charged << 10).checked_div(wait.end.saturating_sub(start))?;

    let mut end = wait.end;
    let mut behind_loans = 0u64;
    for back in 0..TURNS {
        let turn = &cpu.turns[newest.wrapping_sub(back) % TURNS];
        let turn_start = turn.start.max(start);
        let ns = end.saturating_sub(turn_start).wrapping_mul(scale) >> 10;
        if turn.slot != wait.slot {
            behind_loans = behind_loans.wrapping_add(charge(wait, turn.slot, ns, control));
        }
        if turn_start == start {
            break;
        }
        end = turn_start;
    }
    Some(behind_loans)
}

/// Gives `ns` if the culprit runs on a loan, and otherwise zero.
#[inline(always)]
fn charge(wait: &Wait, culprit: u64, ns: u64, control: &mut Control) -> u64 {
    if culprit == IDLE {
        return 0;
    }
    pairs::record(wait.row, culprit, wait.deed, wait.slot, ns / 1000, control);
    if role_of(culprit) & ON_LOAN != 0 { ns } else { 0 }
}

/// The load balancer can crowd a cgroup's threads onto one CPU and leave another CPU to other cgroups.
/// They then wait behind each other, but because of whoever has the other CPU. It counts as theirs if one
/// has held it throughout, or if in all the turns that it remembers it was never idle and never the victim's.
/// One CPU is drawn for each wait, so over many waits each has its share. A hash of the time would favour some, since
/// turns can be of exactly one length.
#[inline(always)]
fn occupier_elsewhere(wait: &Wait, task: Task, control: &Control) -> Option<u64> {
    let last = control.online_cpus.saturating_sub(1);
    // SAFETY: the helper takes no arguments and is allowed in every tracing program.
    let drawn = online_cpu(u64::from(unsafe { bpf_get_prandom_u32() }).checked_rem(last)?)?;
    let number = if drawn == wait.began_on { online_cpu(last)? } else { drawn };
    let other = cell(&CPUS, number)?;
    let (slot, held) = (other.running, wait.end.saturating_sub(other.since));
    let is_occupied = held > wait.length.max(OCCUPIED_NS)
        || other.turns.iter().all(|turn| turn.slot != wait.slot && turn.slot != IDLE);
    let is_in_the_way = other.synced_at != 0 && slot != wait.slot && is_occupied && task.may_run_on(number.into());
    (is_in_the_way && !has_idle_cpu(wait, task, control)?).then_some(slot)
}

/// A task that leaves a CPU idle is not kept from running by those who have the others. On a large host, each search
/// goes on from where the last one ended, so it comes to an idle CPU and stays there.
#[inline(always)]
fn has_idle_cpu(wait: &Wait, task: Task, control: &Control) -> Option<bool> {
    let (place, count) = (&mut cell(&CPUS, wait.ended_on)?.idle_search_at, control.online_cpus);
    for _ in 0..IDLE_SEARCH_CPUS {
        let number = online_cpu(place.checked_rem(count)?)?;
        if cell(&CPUS, number)?.running == IDLE && task.may_run_on(number.into()) {
            return Some(true);
        }
        *place = place.wrapping_add(1);
    }
    Some(false)
}

#[inline(always)]
fn online_cpu(place: u64) -> Option<u32> {
    cell(&ONLINE, place as u32).map(|number| *number as u32)
}

#[inline(always)]
fn weigh(ns: u64, now: u64, victim: &mut Slot, control: &mut Control) {
    let by_run = core::mem::take(&mut victim.run_ns_since) >> 10;
    let by_wall = now.saturating_sub(victim.excess_at) >> 10;
    let tolerated =
        by_run.wrapping_mul(control.tolerated_per_run).max(by_wall.wrapping_mul(control.tolerated_per_wall));

    victim.excess_at = now;
    victim.excess_ns = victim.excess_ns.saturating_sub(tolerated).wrapping_add(ns);
    if victim.excess_ns > ALARM_NS {
        victim.excess_ns = ALARM_NS;
        wake_agent(now, control);
    }
}

#[inline(always)]
pub fn wake_agent(now: u64, control: &mut Control) {
    if control.armed != 0 {
        control.armed = 0;
        // A full ring means that the agent has been woken already.
        let _ = ALARM.output::<u64>(&now, 0);
    }
}
