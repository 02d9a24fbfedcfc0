//! The `io` and `tasks` keys of a rule.

use std::collections::BTreeSet;

use super::{Findings, Spec};
use crate::{
    model::{Arbiter, Bound, DEFAULT_WEIGHT, Device, Disks, IoLimit, Knob, MOST_WEIGHT, Problem, Value, show_rate},
    spec::config::{Io, Rule},
};

const MOST_BFQ_WEIGHT: u64 = 1000;

pub(super) fn resolve(Rule { io, tasks, .. }: &Rule, disks: &Disks, spec: &mut Spec, findings: &mut Findings) {
    if let Some(tasks) = tasks {
        spec.set(Knob::PidsMax, Value::Plain(*tasks), format!("tasks.limit = {tasks}"));
    }
    if !io.sets_anything() {
        if !io.devices.is_empty() {
            findings.warn("io.device", "has no effect by itself", "add a limit such as io.write_limit, or remove it");
        }
        return;
    }
    let chosen = choose(io, disks, spec, findings);
    for (limit, bound) in IoLimit::ALL.into_iter().zip(io.limits) {
        let Some(bound) = bound else { continue };
        let shown: Bound<String> = bound.map(|it| if limit.is_in_bytes() { show_rate(it) } else { it.to_string() });
        for disk in &chosen {
            let reason = format!("{} = {shown}, on {}", limit.key(), disks.name_of(*disk));
            spec.set(Knob::IoMax(*disk, limit), Value::Plain(bound), reason);
        }
    }
    if let Some(weight) = io.weight {
        set_weight(weight, &chosen, disks, spec, findings);
    }
}

/// A disk that is missing may yet be plugged in, so it refuses nothing.
fn choose(io: &Io, disks: &Disks, spec: &mut Spec, findings: &mut Findings) -> BTreeSet<Device> {
    if io.devices.is_empty() {
        return disks.real().collect();
    }
    let mut chosen = BTreeSet::new();
    for found in io.devices.iter().filter_map(|path| disks.named.get(path)) {
        match found {
            Ok(devices) => chosen.extend(devices),
            Err(problem) => note_obstacle("io.device", problem.clone(), spec, findings),
        }
    }
    chosen
}

fn set_weight(weight: u64, chosen: &BTreeSet<Device>, disks: &Disks, spec: &mut Spec, findings: &mut Findings) {
    spec.set(Knob::IoWeight, Value::number(weight), format!("io.weight = {weight}"));
    if disks.present.values().any(|disk| disk.arbiter == Some(Arbiter::Bfq)) {
        spec.set(Knob::BfqWeight, Value::number(on_bfqs_scale(weight)), format!("io.weight = {weight}, for BFQ"));
    }
    let ignoring = disks.present.iter().filter(|(device, disk)| chosen.contains(device) && disk.arbiter.is_none());
    let (devices, names): (Vec<&Device>, Vec<_>) = ignoring.map(|(device, disk)| (device, disk.name.as_str())).unzip();
    if let Some((device, name)) = devices.first().zip(names.first()) {
        let cause = format!("io.weight does nothing on {}, where neither io.cost nor BFQ is on", names.join(", "));
        let remedy = format!(
            "write \"{device} enable=1\" to io.cost.qos in the root cgroup, or bfq to /sys/block/{name}/queue/scheduler; \
             protect = true and io.write_limit need neither"
        );
        note_obstacle("io.weight", Problem::new(cause, remedy), spec, findings);
    }
}

/// As systemd converts it, so that a `daemon-reload` writes the same.
fn on_bfqs_scale(weight: u64) -> u64 {
    let above = weight.saturating_sub(DEFAULT_WEIGHT);
    weight - above + above * (MOST_BFQ_WEIGHT - DEFAULT_WEIGHT) / (MOST_WEIGHT - DEFAULT_WEIGHT)
}

fn note_obstacle(key: &str, problem: Problem, spec: &mut Spec, findings: &mut Findings) {
    findings.warn(key, &problem.cause, &problem.remedy);
    spec.obstacles.push(problem);
}
