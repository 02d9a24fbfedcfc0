//! Shows each disk's recall who is protected and who must give way, and turns its cuts into limits.

use std::collections::BTreeMap;

use super::{
    Guard, Reason,
    recall::{Limits, Recall},
    sample::{Sample, Wait},
};
use crate::{
    inventory::Inventory,
    meter::{DiskLoad, DiskMeter},
    model::{Device, Id, IoLimit, Knob},
};

impl Guard {
    /// To be called after each sample of the disks. Gives the cgroups whose settings have changed.
    pub fn step_disks(&mut self, disks: &DiskMeter, inventory: &Inventory, now: f64) -> Vec<Id> {
        let has_victim = |load: &DiskLoad| self.protected.iter().any(|id| load.totals.contains_key(id));
        for (device, _) in disks.loads.iter().filter(|(_, load)| has_victim(load)) {
            self.recalls.entry(*device).or_default();
        }
        let (before, mut recalls) = (self.of_disks.clone(), std::mem::take(&mut self.recalls));
        for (device, recall) in &mut recalls {
            recall.retain(|id| super::may_be_held_back(id, &self.protected, inventory));
            recall.step(
                self.sample_of(disks.loads.get(device), disks, inventory),
                now,
                &inventory.policy().config.tuning,
            );
            self.note_limits(*device, recall);
        }
        recalls.retain(|device, recall| {
            !recall.is_at_rest()
                || disks
                    .loads
                    .get(device)
                    .is_some_and(|load| self.protected.iter().any(|id| load.totals.contains_key(id)))
        });
        self.recalls = recalls;
        super::changed(&before, &self.of_disks)
    }

    fn sample_of(&self, load: Option<&DiskLoad>, disks: &DiskMeter, inventory: &Inventory) -> Sample {
        let busy_seconds = load.map_or(0.0, |load| load.busy * disks.elapsed);
        let mut sample = Sample { seconds: disks.elapsed, busy_seconds, ..Sample::default() };
        for (id, user) in load.iter().flat_map(|load| &load.users) {
            sample.done = sample.done.plus(user.done);
            if let Some(victim) = inventory.cgroups().lineage(*id).find(|id| self.protected.contains(id)) {
                let blocked_seconds = disks.blocked.get(&victim).copied().unwrap_or(0.0);
                sample.victims.entry(victim).or_insert(Wait { blocked_seconds, ..Wait::default() }).operations +=
                    user.sent.operations();
            } else if super::may_be_held_back(*id, &self.protected, inventory) {
                sample.borrowers.insert(*id, user.done);
                sample.queued += user.queued.work();
            }
        }
        sample
    }

    fn note_limits(&mut self, device: Device, recall: &Recall) {
        let before = BTreeMap::from_iter(self.of_disks.extract_if(.., |(_, knob), _| knob.disk() == Some(device)));
        for (key, bytes) in knobs_of(device, &recall.limits) {
            let reason = recall.news.get(&key.0).or(before.get(&key).map(|(_, reason)| reason));
            self.of_disks.extend(reason.map(|reason| (key, (bytes, *reason))));
        }
        let ended = before.into_keys().filter(|key| !self.of_disks.contains_key(key));
        self.endings.extend(ended.filter_map(|key| Some((key, *recall.news.get(&key.0)?))));
    }

    /// Rebuilds the recalls from the limits that an earlier agent has handed over.
    pub(super) fn resume_recalls(&mut self) {
        let mut cuts = BTreeMap::<Device, (Id, BTreeMap<Id, Limits>)>::new();
        for ((id, knob), (bytes, reason)) in &self.of_disks {
            if let (Knob::IoMax(device, limit), Some(victim)) = (knob, reason.victim()) {
                let way = usize::from(*limit == IoLimit::WriteBytes);
                cuts.entry(*device).or_insert((victim, BTreeMap::new())).1.entry(*id).or_default()[way] = Some(*bytes);
            }
        }
        self.recalls =
            cuts.into_iter().map(|(device, (victim, limits))| (device, Recall::resumed(victim, limits, 0.0))).collect();
    }

    /// Why a cgroup is not cut on some disk, if that was tried in vain.
    pub fn spared_for(&self, id: Id) -> Option<Reason> {
        self.recalls.values().find_map(|recall| recall.spared_for(id))
    }

    /// Whether the disks must be sampled more often than at each tick.
    pub fn watches_disks(&self) -> bool {
        !self.recalls.is_empty()
    }
}

fn knobs_of(device: Device, limits: &BTreeMap<Id, Limits>) -> impl Iterator<Item = ((Id, Knob), u64)> {
    limits.iter().flat_map(move |(id, limits)| {
        let ways = IoLimit::BYTES.into_iter().zip(*limits);
        ways.filter_map(move |(way, bytes)| Some(((*id, Knob::IoMax(device, way)), bytes?)))
    })
}
