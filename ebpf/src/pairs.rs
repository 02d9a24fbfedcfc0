//! Adds up what each slot did to each other one, in cells that belong to one CPU.

use cgflex_ebpf::{Control, Deed, PairCell};

use crate::maps::{PAIRS, add, cell, spread};

const PLACES_TRIED: u32 = 4;

/// Only the CPU that has `row` may call this, with interrupts off, as they are in a switch and in a wake-up.
#[inline(always)]
pub fn record(row: u32, doer: u64, deed: Deed, target: u64, amount: u64, control: &mut Control) {
    let key = PairCell::key_of(doer, deed, target);
    let (own_cells, first) = (row.wrapping_mul(control.pair_stride as u32), spread(key, 1 << 16));
    for step in 0..PLACES_TRIED {
        let Some(place) = cell(&PAIRS, own_cells.wrapping_add((first + step) & control.pair_mask as u32)) else {
            break;
        };
        let found = PairCell(*place).key();
        if found == key {
            return add(place, amount);
        }
        if found == 0 {
            *place = PairCell::new(key, amount as u32).0;
            return;
        }
    }
    add(&mut control.lost_delays, 1);
}
