//! What a pod's team is told through Kubernetes, since nothing in its own spec shows it. No neighbour is named.

use std::collections::BTreeMap;

use super::{
    cores,
    status::{CgroupStatus, Status},
};
use crate::{inventory::Inventory, model::Container};

/// A loss is told once it has lasted for the first, and then once in the second. A node tells one in the third.
const LASTING_SECONDS: f64 = 60.0;
const REPEAT_SECONDS: f64 = 3600.0;
const GAP_SECONDS: f64 = 10.0;
/// In seconds for each second. Less is not worth a word.
const LEAST_WAIT: f64 = 0.05;

#[derive(Debug, PartialEq, Eq)]
pub struct PodEvent {
    pub namespace: String,
    pub pod: String,
    pub reason: &'static str,
    pub note: String,
}

/// A namespace, a pod and a reason.
type Key = (String, String, &'static str);

#[derive(Default)]
pub struct PodEvents {
    since: BTreeMap<Key, f64>,
    told: BTreeMap<Key, f64>,
}

fn loss_of(cgroup: &CgroupStatus, container: &Container) -> Option<(&'static str, String)> {
    let (CgroupStatus { cpu, recent, group, .. }, name) = (cgroup, &container.name);
    let is_throttled = recent.throttled_by_own_quota && recent.throttled_wait > LEAST_WAIT;
    if (cpu.demoted_for.is_some() && recent.neighbour_wait > LEAST_WAIT) || (cpu.held_back_by.is_some() && is_throttled)
    {
        let note = format!("cgflex makes the container {name} give way, and assures it only of its CPU request");
        return Some(("CPURecalled", note));
    }
    let quota =
        cpu.quota_cores.filter(|_| is_throttled && container.cpu_limit.is_none() && cpu.limit_cores.is_some())?;
    let (quota, rule) = (cores(quota), format!("{group:.200}"));
    Some((
        "CPUCapped",
        format!(
            "The container {name} has no CPU limit of its own, but cgflex's rule {rule:?} holds it at {quota} cores"
        ),
    ))
}

impl PodEvents {
    pub fn step(&mut self, status: &Status, inventory: &Inventory) -> Option<PodEvent> {
        let losses = status.cgroups.iter().filter_map(|cgroup| {
            let container = inventory.cgroups().at(&cgroup.cgroup)?.identity.container()?;
            let (pod, (reason, note)) = (container.pod.as_ref()?, loss_of(cgroup, container)?);
            Some(((pod.namespace.clone(), pod.name.clone(), reason), note))
        });
        self.choose(losses.collect(), status.uptime_seconds)
    }

    fn choose(&mut self, losses: BTreeMap<Key, String>, now: f64) -> Option<PodEvent> {
        self.since = losses.keys().map(|key| (key.clone(), self.since.get(key).copied().unwrap_or(now))).collect();
        self.told.retain(|_, at| now - *at < REPEAT_SECONDS);
        let may_tell = self.told.values().all(|at| now - at >= GAP_SECONDS);
        let is_due = |key: &Key| may_tell && now - self.since[key] >= LASTING_SECONDS && !self.told.contains_key(key);
        let (key, note) = losses.into_iter().find(|(key, _)| is_due(key))?;
        self.told.insert(key.clone(), now);
        let (namespace, pod, reason) = key;
        Some(PodEvent { namespace, pod, reason, note })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_told_after_a_minute_and_then_hourly_one_pod_at_a_time() {
        let mut events = PodEvents::default();
        let told = (0..4000).filter_map(|second| {
            let pods = ["a", "b"].into_iter().chain((second % 50 > 0).then_some("now-and-then"));
            let losses = pods.map(|pod| (("shop".to_owned(), pod.to_owned(), "CPUCapped"), String::new()));
            Some(format!("{} at {second}", events.choose(losses.collect(), second.into())?.pod))
        });
        assert_eq!(Vec::from_iter(told), ["a at 60", "b at 70", "a at 3660", "b at 3670"]);
    }
}
