//! What depends on all the groups together: the host's allocation, what parents need for the groups
//! below them, and whether the weights in the tree deliver each request.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

use cgflex_ebpf::DEEPEST_LEVEL;

use super::{Agent, group::Group};
use crate::{
    knob::{Knob, Value, Values},
    limits::{
        allocation::{self, Groups, protection_needs, weight_needs},
        shares::{self, Found, Outlook},
    },
    path::CgroupPath,
    units::show_bytes,
};

/// A parent whose memory protection falls short, and the warning for the groups below it.
type Shortfall = (CgroupPath, Knob, String);

impl Agent {
    pub(super) fn add_up(&mut self) {
        self.pending.totals = false;
        self.squeezers = Default::default();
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
        let (derived, shortfalls) = self.needs_of_parents(&groups);
        let cpus = self.loaded.policy.config.machine.cpus as f64;
        let outlooks = shares::outlooks(cpus, &groups, |path| self.share_knobs(path, derived.get(path)));
        self.hand_out(derived, &shortfalls, outlooks);
    }

    /// The values for the parents that cgflex made, and where other parents fall short.
    fn needs_of_parents(&self, groups: &Groups) -> (BTreeMap<CgroupPath, Values>, Vec<Shortfall>) {
        let mut derived = BTreeMap::<CgroupPath, Values>::new();
        let mut shortfalls = Vec::new();
        for ((path, knob), bytes) in protection_needs(groups) {
            let group = self.groups.at(&path);
            let own = group.and_then(|group| group.limits.settings.get(&knob)).map(|setting| setting.value);
            if own.is_none() && group.is_some_and(|group| group.keeper.entry.created) {
                derived.entry(path).or_default().insert(knob, Value::bytes(bytes));
            } else if let Some(warning) = self.tree.protection_shortfall(&path, knob, bytes, own) {
                shortfalls.push((path, knob, warning.to_string()));
            }
        }
        for (path, weight) in weight_needs(groups) {
            let is_created = self.groups.at(&path).is_some_and(|group| group.keeper.entry.created);
            if is_created && self.loaded.policy.leaves_weight_open(&path) {
                derived.entry(path).or_default().insert(Knob::CpuWeight, Value::number(weight));
            }
        }
        (derived, shortfalls)
    }

    fn share_knobs(&self, path: &CgroupPath, derived: Option<&Values>) -> Found {
        let found = self.groups.at(path).map(|group| group.unruled).unwrap_or_else(|| {
            let cgroup = self.tree.open(path).ok();
            let read = |knob| Some((knob, cgroup.as_ref()?.knob(knob).ok()??));
            Found::among(&[Knob::CpuWeight, Knob::CpuMax].into_iter().filter_map(read).collect())
        });
        Found { weight: derived.and_then(|values| Found::among(values).weight).or(found.weight), ..found }
    }

    fn hand_out(
        &mut self,
        mut derived: BTreeMap<CgroupPath, Values>,
        shortfalls: &[Shortfall],
        mut outlooks: HashMap<CgroupPath, Outlook>,
    ) {
        let mut fresh = Vec::new();
        for group in self.groups.iter_mut() {
            let values = derived.remove(group.path()).unwrap_or_default();
            if values != group.derived {
                group.derived = values;
                self.schedule.add(group.id(), Instant::now());
            }
            let mut outlook = outlooks.remove(group.path()).unwrap_or_default();
            // No weights could deliver more than the host has, and that has a warning of its own.
            outlook.cap.take_if(|_| self.allocation.cpu_free_cores < 0.0);
            if outlook != group.outlook {
                group.status_mut().cpu.share_capped_by = outlook.cap.as_ref().map(|(path, _)| path.clone());
                group.outlook = outlook;
                if group.rule.is_some() {
                    self.controller.set_standing(group.id(), group.standing());
                }
            }
            let warnings = warnings(group, shortfalls, self.probe.is_ok());
            if warnings != group.status.warnings {
                fresh.extend(warnings.clone());
                group.status_mut().warnings = warnings;
            }
        }
        fresh.into_iter().for_each(|warning| self.warn_once(warning));
    }
}

fn warnings(group: &Group, shortfalls: &[Shortfall], has_probe: bool) -> Vec<String> {
    let defeats =
        shortfalls.iter().filter(|(path, knob, _)| group.path().is_below(path) && group.limits.protection(*knob) > 0);
    let too_deep = (has_probe && group.is_too_deep()).then(|| {
        format!("a cgroup more than {DEEPEST_LEVEL} levels deep stays at its request; put the rule on one higher up")
    });
    let cap = group.outlook.cap.as_ref().map(|(_, problem)| problem.to_string());
    defeats.map(|(.., warning)| warning.clone()).chain(cap).chain(too_deep).chain(group.unit.warning()).collect()
}
