//! Turns working sets into protection, through their parents, and slows the leaks that would take it.

use std::collections::BTreeMap;

use super::{
    G, Guard, Reason, Settings,
    brake::Brake,
    working_set::{Reading, WorkingSet},
};
use crate::{
    inventory::Inventory,
    meter::{Figures, Meter},
    model::{IDLE_CORES, Id, Knob, MIB},
    tuner::P,
};

fn reading_of(figures: &Figures, page_size: u64) -> Option<Reading> {
    let (usage, ticks) = (figures.memory()?.usage_bytes as f64, figures.recent_ticks());
    Some(Reading {
        usage,
        cache: (usage - figures.unreclaimable_bytes()? as f64).max(0.0),
        refaulted: (figures.details.as_ref()?.refaults.unwrap_or(0) * page_size) as f64,
        is_idle: ticks.iter().map(|tick| tick.used - IDLE_CORES * tick.elapsed).sum::<f64>() <= 0.0,
    })
}

impl Guard {
    /// To be called when counters have been read. Gives the cgroups whose settings have changed.
    pub fn step_memory(&mut self, meter: &Meter, inventory: &Inventory, now: f64) -> Vec<Id> {
        let machine = inventory.policy().config.machine;
        let read = |id: &Id| Some((*id, reading_of(meter.figures().get(*id)?, machine.page_size)?));
        let readings = BTreeMap::from_iter(self.protected.iter().filter_map(read));
        // What an earlier agent handed over stands until there is something to go by.
        if self
            .protected
            .iter()
            .any(|id| !meter.is_measured(*id) && self.of_memory.contains_key(&(*id, Knob::MemoryLow)))
        {
            return Vec::new();
        }
        self.working_sets.retain(|id, _| readings.contains_key(id));
        for (id, reading) in &readings {
            self.working_sets.entry(*id).or_insert_with(|| WorkingSet::whole(*reading, now)).observe(*reading, now);
        }
        let (host, available) = (machine.memory as f64, meter.memory.available_bytes.map_or(f64::MAX, |it| it as f64));
        // The kernel takes all other cache first, even that of the host's daemons.
        let room = (available - P.reserve * host).max(0.0);
        let cache_in =
            |id: &Id, bytes: f64| (bytes - (readings[id].usage - readings[id].cache)).clamp(0.0, readings[id].cache);
        let share = (G.protected_share * host / self.working_sets.values().map(|it| it.bytes).sum::<f64>()).min(1.0);
        let cache: f64 = self.working_sets.iter().map(|(id, it)| cache_in(id, share * it.bytes)).sum();

        let mut settings = Settings::new();
        for (id, set) in &self.working_sets {
            let mut bytes = share * set.bytes;
            if cache > room {
                bytes = bytes.min(readings[id].usage) - cache_in(id, bytes) * (1.0 - room / cache);
            }
            let reason = if bytes < set.bytes { Reason::HostShare } else { set.reason };
            // What the host can spare moves all the time.
            let is_near = |before: &u64| reason == Reason::HostShare && (*before as f64 - bytes).abs() < host / 200.0;
            let before = self.of_memory.get(&(*id, Knob::MemoryLow)).map(|(bytes, _)| *bytes).filter(is_near);
            let bytes = before.unwrap_or((bytes as u64).next_multiple_of(MIB));
            settings.insert((*id, Knob::MemoryLow), (bytes, reason));
            for parent in inventory.cgroups()[*id].path.ancestors().filter(|above| !above.is_root()) {
                let Some(parent) = inventory.cgroups().id_at(&parent) else { continue };
                settings.entry((parent, Knob::MemoryLow)).or_insert((0, Reason::Parent)).0 += bytes;
            }
        }
        self.review_brakes((cache > 0.0).then_some((room - cache).max(0.0)), meter, inventory, now);
        for (id, brake) in &self.brakes {
            let high = (brake.high as u64).next_multiple_of(MIB);
            settings.insert((*id, Knob::MemoryHigh), (high, Reason::Leak { rate: brake.rate }));
        }
        let before = std::mem::replace(&mut self.of_memory, settings);
        let ended = before.keys().filter(|key| key.1 == Knob::MemoryHigh && !self.of_memory.contains_key(key));
        self.endings.extend(ended.map(|key| (*key, Reason::LeakEnded)));
        super::changed(&before, &self.of_memory)
    }

    /// `spare` is what others can still take before they take protected cache, if there is any.
    fn review_brakes(&mut self, spare: Option<f64>, meter: &Meter, inventory: &Inventory, now: f64) {
        let Some(spare) = spare else { return self.brakes.clear() };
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
}
