//! What depends on all the groups together: the host's allocation, and the protection that parents need.

use std::{collections::BTreeMap, time::Instant};

use super::Agent;
use crate::{
    knob::{Knob, Value, Values},
    limits::allocation::{self, Groups, protection_needs},
    path::CgroupPath,
    units::show_bytes,
};

impl Agent {
    pub(super) fn add_up(&mut self) {
        self.pending.totals = false;
        let groups: Groups = self.groups.iter().map(|group| (group.path(), group.limits.as_ref())).collect();
        let allocation = allocation::of_host(&self.loaded.policy.config.host, &groups);
        if allocation.cpu_free_cores < 0.0 && self.allocation.cpu_free_cores >= 0.0 {
            log::warn!(
                "CPU requests add up to {} cores, more than the host's {}",
                allocation.cpu_allocated_cores,
                allocation.cpu_capacity_cores
            );
        }
        if allocation.memory_free_bytes < 0 && self.allocation.memory_free_bytes >= 0 {
            let (asked, capacity) =
                (show_bytes(allocation.memory_allocated_bytes), show_bytes(allocation.memory_capacity_bytes));
            log::warn!("memory requests add up to {asked}, more than the host's {capacity}");
        }
        self.allocation = allocation;
        let needs = protection_needs(&groups);
        self.protect(needs);
    }

    fn protect(&mut self, needs: BTreeMap<(CgroupPath, Knob), u64>) {
        let mut grants = BTreeMap::<CgroupPath, Values>::new();
        let mut shortfalls = Vec::new();
        for ((path, knob), bytes) in needs {
            let group = self.groups.at(&path);
            let own = group.and_then(|group| group.limits.settings.get(&knob)).map(|setting| setting.value);
            if own.is_none() && group.is_some_and(|group| group.keeper.entry.created) {
                grants.entry(path).or_default().insert(knob, Value::bytes(bytes));
            } else if let Some(warning) = self.tree.protection_shortfall(&path, knob, bytes, own) {
                shortfalls.push((path, knob, warning.to_string()));
            }
        }
        let mut fresh = Vec::new();
        for group in self.groups.iter_mut() {
            let protection = grants.remove(group.path()).unwrap_or_default();
            if protection != group.protection {
                group.protection = protection;
                self.schedule.add(group.id(), Instant::now());
            }
            let defeats = shortfalls
                .iter()
                .filter(|(path, knob, _)| group.path().is_below(path) && group.limits.protection(*knob) > 0);
            let warnings: Vec<_> = defeats.map(|(.., warning)| warning.clone()).chain(group.unit.warning()).collect();
            if warnings != group.status.warnings {
                fresh.extend(warnings.clone());
                group.status_mut().warnings = warnings;
            }
        }
        fresh.into_iter().for_each(|warning| self.warn_once(warning));
    }
}
