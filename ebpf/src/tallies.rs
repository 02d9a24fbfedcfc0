//! Counts running and waiting on the CPU where they happen, so that CPUs do not pass cache lines back and forth.

use cgflex_ebpf::{BUCKET_BOUNDS_NS, Counts, Histogram, IDLE, Tally};

use crate::maps::{STATS, TALLIES, add, cell};

/// A CPU tells a slot's alarm of its running in pieces of this size.
const RUN_PIECE_NS: u64 = 2_000_000;

/// Only the CPU that has `row` may call this, and only in a switch, which nothing interrupts.
#[inline(always)]
pub fn of(row: u32, slot: u64) -> Option<&'static mut Tally> {
    if slot == IDLE {
        return None;
    }
    let tally =
        cell(&TALLIES, row.wrapping_mul(cgflex_ebpf::TALLIES).wrapping_add(slot as u32 % cgflex_ebpf::TALLIES))?;
    if tally.slot != slot {
        hand_in(tally, &mut cell(&STATS, tally.slot as u32)?.counts);
        // SAFETY: the reference is valid. The agent must not see the new slot beside the old one's counts.
        unsafe { (&raw mut tally.slot).write_volatile(slot) };
    }
    Some(tally)
}

/// Each count is cleared before it is added, so the agent may miss it for a moment but never sees it twice.
#[inline(always)]
fn hand_in(tally: &mut Tally, shared: &mut Counts) {
    let (from, to) = ((&raw mut tally.counts).cast::<u64>(), (&raw mut *shared).cast::<u64>());
    for index in 0..size_of::<Counts>() / size_of::<u64>() {
        // SAFETY: `Counts` is this many words and nothing else.
        unsafe {
            let count = from.add(index).read_volatile();
            from.add(index).write_volatile(0);
            add(&mut *to.add(index), count);
        }
    }
    (tally.unweighed_run_ns, tally.unweighed_wait_ns, tally.unblamed_ns) = (0, 0, 0);
}

#[inline(always)]
pub fn add_run(tally: &mut Tally, ns: u64) -> Option<()> {
    tally.counts.run_ns = tally.counts.run_ns.wrapping_add(ns);
    tally.unweighed_run_ns = tally.unweighed_run_ns.wrapping_add(ns);
    if tally.unweighed_run_ns >= RUN_PIECE_NS {
        add(&mut cell(&STATS, tally.slot as u32)?.run_ns_since, core::mem::take(&mut tally.unweighed_run_ns));
    }
    Some(())
}

/// Adds `ns` to what is `kept`, and gives all of that once it makes a `piece`.
#[inline(always)]
pub fn gather(kept: &mut u32, ns: u64, piece: u32) -> Option<u64> {
    let sum = ns.wrapping_add(core::mem::take(kept).into());
    if sum >= piece.into() {
        return Some(sum);
    }
    *kept = sum as u32;
    None
}

#[inline(always)]
pub fn observe(histogram: &mut Histogram, ns: u64) {
    let bucket = BUCKET_BOUNDS_NS.iter().take_while(|bound| ns > **bound).count();
    if let Some(count) = histogram.counts.get_mut(bucket) {
        *count = count.wrapping_add(1);
    }
    histogram.sum_ns = histogram.sum_ns.wrapping_add(ns);
}
