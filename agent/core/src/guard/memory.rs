//! Turns working sets into protection, through their parents.

use std::collections::BTreeMap;

use super::{
    G, Guard, Reason, Settings,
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
        reclaimed: (figures.details.as_ref()?.reclaimed_pages.unwrap_or(0) * page_size) as f64,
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

        let (mut settings, mut lost) = (Settings::new(), 0.0);
        for (id, set) in &self.working_sets {
            let mut bytes = share * set.bytes;
            if cache > room {
                bytes = bytes.min(readings[id].usage) - cache_in(id, bytes) * (1.0 - room / cache);
            }
            let reason = if bytes < set.bytes { Reason::HostShare } else { set.reason };
            // What the host can spare moves all the time, and so does what a workload uses.
            let is_near = |before: &u64| {
                let may_stay = reason == Reason::HostShare || (reason != Reason::Unused && *before as f64 >= bytes);
                may_stay && (*before as f64 - bytes).abs() < G.least_move * host
            };
            let before = self.of_memory.get(&(*id, Knob::MemoryLow)).map(|(bytes, _)| *bytes).filter(is_near);
            let bytes = before.unwrap_or((bytes as u64).next_multiple_of(MIB));
            settings.insert((*id, Knob::MemoryLow), (bytes, reason));
            if readings[id].usage < bytes as f64 && !meter.figures()[*id].has_met_its_limit {
                lost += set.lost;
            }
            for parent in inventory.cgroups()[*id].path.ancestors().filter(|above| !above.is_root()) {
                let Some(parent) = inventory.cgroups().id_at(&parent) else { continue };
                settings.entry((parent, Knob::MemoryLow)).or_insert((0, Reason::Parent)).0 += bytes;
            }
        }
        let spare = (cache > 0.0).then_some((room - cache).max(0.0));
        settings.extend(self.hold_back_neighbours(spare, lost, meter, inventory, now));
        let before = std::mem::replace(&mut self.of_memory, settings);
        let ended = before.keys().filter(|key| key.1 == Knob::MemoryHigh && !self.of_memory.contains_key(key));
        self.endings.extend(ended.map(|key| (*key, Reason::GrowthEnded)));
        super::changed(&before, &self.of_memory)
    }
}
