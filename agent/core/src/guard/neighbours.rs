//! Chooses the neighbours that must give way in memory.

use super::{
    G, Guard, Reason, Settings,
    brake::Brake,
    fence::{Fence, Filler},
};
use crate::{
    inventory::Inventory,
    meter::{Figures, Meter},
    model::{Id, Knob, MIB},
    tuner::P,
};

/// `None` for one that mainly takes memory that is no cache, which a fence would only stall.
fn filler_of(figures: &Figures, page_size: u64) -> Option<Filler> {
    let (usage, size) = (figures.memory()?.usage_bytes as f64, figures.unreclaimable_bytes()?);
    let taken = usage + (figures.details.as_ref()?.reclaimed_pages.unwrap_or(0) * page_size) as f64;
    let (cache, last) = (usage - size as f64, figures.recent_ticks().back()?);
    let filler = Filler { cache, size: size as f64, taken, intake: last.intake_bytes / last.elapsed };
    (cache > figures.growth.as_ref()?.gain_to(size)).then_some(filler)
}

impl Guard {
    /// `spare` is what others can have beside protected cache, if there is any, and `lost` what has just been taken of
    /// that all the same.
    pub(super) fn hold_back_neighbours(
        &mut self,
        spare: Option<f64>,
        lost: f64,
        meter: &Meter,
        inventory: &Inventory,
        now: f64,
    ) -> Settings {
        if let Some(spare) = spare {
            self.review_brakes(spare, meter, inventory, now);
            self.review_fences(spare, lost, meter, inventory, now);
        } else {
            self.brakes.clear();
            self.fences.clear();
        }
        let fenced = self.fences.iter().map(|(id, it)| (*id, it.high, Reason::Cache { rate: it.rate }));
        let braked = self.brakes.iter().map(|(id, it)| (*id, it.high, Reason::Leak { rate: it.rate }));
        let setting = |(id, high, reason)| ((id, Knob::MemoryHigh), ((high as u64).next_multiple_of(MIB), reason));
        fenced.chain(braked).map(setting).collect()
    }

    /// Rebuilds the brakes and fences from the limits that an earlier agent has handed over.
    pub(super) fn resume_neighbours(&mut self) {
        for ((id, _), (high, reason)) in &self.of_memory {
            match *reason {
                Reason::Leak { rate } => _ = self.brakes.insert(*id, Brake::resumed(*high as f64, rate)),
                Reason::Cache { rate } => _ = self.fences.insert(*id, Fence::resumed(*high as f64, rate)),
                _ => {}
            }
        }
    }

    fn review_brakes(&mut self, spare: f64, meter: &Meter, inventory: &Inventory, now: f64) {
        let size_of = |id: Id| Some(meter.figures().get(id)?.unreclaimable_bytes()? as f64);
        let (host, protected) = (inventory.policy().config.machine.memory as f64, &self.protected);
        self.brakes.retain(|id, brake| {
            super::may_be_held_back(*id, protected, inventory)
                && size_of(*id).is_some_and(|size| brake.observe(size, spare, host, now))
        });
        let fastest = meter.leaks().map(|(_, rate)| rate).fold(0.0, f64::max);
        for (id, rate) in meter.leaks().filter(|(_, rate)| *rate > P.noticeable * fastest) {
            let (Some(size), Some(memory)) = (size_of(id), meter.figures()[id].memory()) else { continue };
            let meets_its_limit_first = memory.limit_bytes.is_some_and(|limit| (limit as f64) < size + spare);
            let is_near = (size + spare) / G.crawl - size < G.leak_warning_seconds * rate;
            if is_near && !meets_its_limit_first && super::may_be_held_back(id, protected, inventory) {
                self.brakes.entry(id).or_insert_with(|| Brake::new(size, spare, rate, now));
            }
        }
    }

    fn review_fences(&mut self, spare: f64, lost: f64, meter: &Meter, inventory: &Inventory, now: f64) {
        let (machine, protected) = (inventory.policy().config.machine, &self.protected);
        let (host, read) = (machine.memory as f64, |id: Id| filler_of(meter.figures().get(id)?, machine.page_size));
        let fillers = inventory.cgroups().rows().filter_map(|it| Some((it, read(it.id)?)));
        let fillers = Vec::from_iter(fillers.filter(|(_, it)| it.intake > G.pace * host));
        let least_intake = P.noticeable * fillers.iter().map(|(_, it)| it.intake).fold(lost, f64::max);
        for (cgroup, filler) in fillers.iter().filter(|(_, it)| it.intake > least_intake) {
            // A parent's figures include those of the cgroups below it.
            let is_for_a_child =
                || fillers.iter().any(|(it, its)| it.path.is_below(&cgroup.path) && 2.0 * its.intake > filler.intake);
            let is_near = filler.cache + P.rest_seconds * filler.intake > spare;
            if (is_near || lost > 0.0) && super::may_be_held_back(cgroup.id, protected, inventory) && !is_for_a_child()
            {
                let fence = self.fences.entry(cgroup.id).or_insert_with(|| Fence::new(*filler, spare, now));
                if lost > 0.0 {
                    fence.close_in(*filler, host);
                }
            }
        }
        self.fences.retain(|id, fence| {
            super::may_be_held_back(*id, protected, inventory)
                && read(*id).is_some_and(|filler| fence.observe(filler, spare, host, now))
        });
    }
}
