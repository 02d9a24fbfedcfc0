//! Adds up each slot's counts, which lie partly with each CPU and partly in a table that all share.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering::Acquire},
};

use aya::Ebpf;
use cgflex_core::model::{Histogram, Waits};
use cgflex_ebpf::{Counts, Slot, TALLIES, Tally};

use super::mapped::Mapped;

const WORD: usize = size_of::<u64>();
const RUN: usize = offset_of!(Counts, run_ns);

/// A slot's counts other than its running, which are read only if that has grown.
#[derive(Clone, Copy, Default)]
pub struct Details {
    pub rested_ns: u64,
    pub sleeps: u64,
    pub blocked_ns: u64,
    pub waits: Waits,
}

impl Details {
    fn add(&mut self, other: &Self) {
        self.rested_ns += other.rested_ns;
        self.sleeps += other.sleeps;
        self.blocked_ns += other.blocked_ns;
        self.waits.add(&other.waits);
    }

    pub fn at_least(&self, other: &Self) -> Self {
        Self {
            rested_ns: self.rested_ns.max(other.rested_ns),
            sleeps: self.sleeps.max(other.sleeps),
            blocked_ns: self.blocked_ns.max(other.blocked_ns),
            waits: self.waits.at_least(&other.waits),
        }
    }
}

/// The shared table is read first. Counts that move to it meanwhile are then missed until the next reading, rather
/// than counted twice.
pub struct Totals {
    shared: Mapped<Slot>,
    tallies: Mapped<Tally>,
}

impl Totals {
    pub fn new(ebpf: &Ebpf) -> anyhow::Result<Self> {
        Ok(Self { shared: Mapped::new(ebpf, "STATS")?, tallies: Mapped::new(ebpf, "TALLIES")? })
    }

    /// Of the first so many slots.
    pub fn run_ns(&self, slots: usize) -> Vec<u64> {
        let mut totals: Vec<_> =
            (0..slots).map(|slot| self.shared.word(slot, offset_of!(Slot, counts) + RUN).load(Acquire)).collect();
        let firsts = (0..self.tallies.len()).step_by(TALLIES as usize);
        for index in firsts.flat_map(|first| first..first + slots.min(TALLIES as usize)) {
            let run = || self.run_in(index);
            if let Some((slot, run_ns)) = self.read_tally(index, run).filter(|(slot, _)| *slot < slots) {
                totals[slot] += run_ns;
            }
        }
        totals
    }

    pub fn run_ns_of(&self, slot: usize) -> u64 {
        let shared = self.shared.word(slot, offset_of!(Slot, counts) + RUN).load(Acquire);
        let of_cpu = |index| self.read_tally(index, || self.run_in(index)).filter(|(owner, _)| *owner == slot);
        shared + self.tallies_for(slot).filter_map(of_cpu).map(|(_, run_ns)| run_ns).sum::<u64>()
    }

    fn run_in(&self, tally: usize) -> u64 {
        self.tallies.word(tally, offset_of!(Tally, counts) + RUN).load(Acquire)
    }

    fn tallies_for(&self, slot: usize) -> impl Iterator<Item = usize> {
        (slot % TALLIES as usize..self.tallies.len()).step_by(TALLIES as usize)
    }

    pub fn details(&self, slot: usize) -> Details {
        let mut total = details_in(|offset| self.shared.word(slot, offset_of!(Slot, counts) + offset));
        for index in self.tallies_for(slot) {
            let details = || details_in(|offset| self.tallies.word(index, offset_of!(Tally, counts) + offset));
            self.read_tally(index, details).filter(|(owner, _)| *owner == slot).inspect(|(_, part)| total.add(part));
        }
        total
    }

    /// With the slot that it counts for. `None` if that changed meanwhile.
    fn read_tally<T>(&self, index: usize, read: impl FnOnce() -> T) -> Option<(usize, T)> {
        let slot = || self.tallies.word(index, offset_of!(Tally, slot)).load(Acquire) as usize;
        Some((slot(), read())).filter(|(before, _)| *before == slot())
    }
}

fn details_in<'a>(word: impl Fn(usize) -> &'a AtomicU64) -> Details {
    let histogram = |start: usize| Histogram {
        sum_ns: word(start + offset_of!(cgflex_ebpf::Histogram, sum_ns)).load(Acquire),
        counts: std::array::from_fn(|bucket| {
            word(start + offset_of!(cgflex_ebpf::Histogram, counts) + bucket * WORD).load(Acquire)
        }),
    };
    Details {
        rested_ns: word(offset_of!(Counts, rested_ns)).load(Acquire),
        sleeps: word(offset_of!(Counts, sleeps)).load(Acquire),
        blocked_ns: word(offset_of!(Counts, blocked_ns)).load(Acquire),
        waits: Waits {
            throttled: histogram(offset_of!(Counts, throttled)),
            contention: histogram(offset_of!(Counts, contention)),
        },
    }
}
