//! Adds requests up the tree: against the host, and into the weight and protection that parents need.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use serde::{Deserialize, Serialize};

use super::{Spec, cpu::weight_for};
use crate::{
    model::{CgroupPath, Knob, Milli},
    spec::config::Capacity,
};

pub const PROTECTING_KNOBS: [Knob; 2] = [Knob::MemoryMin, Knob::MemoryLow];

/// What a cgroup asks of the host. Floors are no part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub cpu: Option<Milli>,
    pub memory: Option<u64>,
    pub revocable: bool,
}

/// The field names are public. What is free goes below zero on an overcommitted host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub cpu_capacity_cores: f64,
    pub cpu_allocated_cores: f64,
    pub cpu_free_cores: f64,
    pub memory_capacity_bytes: u64,
    pub memory_allocated_bytes: u64,
    pub memory_free_bytes: i64,
}

pub type Specs<'a> = FxHashMap<&'a CgroupPath, &'a Spec>;

/// For the host and for each cgroup with a claim, what the nearest claims below it add up to.
pub struct Draws(FxHashMap<CgroupPath, u64>);

impl Draws {
    pub fn of_cpu(specs: &Specs) -> Self {
        Self::new(specs, |claim| claim.cpu.map(|cores| cores.0))
    }

    pub fn of_memory(specs: &Specs) -> Self {
        Self::new(specs, |claim| claim.memory)
    }

    fn new(specs: &Specs, amount: impl Fn(&Claim) -> Option<u64>) -> Self {
        let claim_at = |path: &CgroupPath| specs.get(path).map(|spec| spec.claim).unwrap_or_default();
        let mut draws = FxHashMap::default();
        for (path, spec) in specs {
            let Some(asked) = amount(&spec.claim) else { continue };
            if spec.claim.revocable || path.ancestors().any(|ancestor| claim_at(&ancestor).revocable) {
                continue;
            }
            let payer = path.ancestors().find(|ancestor| amount(&claim_at(ancestor)).is_some());
            let drawn: &mut u64 = draws.entry(payer.unwrap_or_else(CgroupPath::root)).or_default();
            *drawn = drawn.saturating_add(asked);
        }
        Self(draws)
    }

    pub fn on(&self, path: &CgroupPath) -> u64 {
        self.0.get(path).copied().unwrap_or(0)
    }

    pub fn on_host(&self) -> u64 {
        self.on(&CgroupPath::root())
    }
}

pub fn of_host(host: &Capacity, specs: &Specs) -> Allocation {
    let (cpu, memory) = (Draws::of_cpu(specs).on_host(), Draws::of_memory(specs).on_host());
    Allocation {
        cpu_capacity_cores: host.cpu.as_f64(),
        cpu_allocated_cores: Milli(cpu).as_f64(),
        cpu_free_cores: (host.cpu.0 as f64 - cpu as f64) / 1000.0,
        memory_capacity_bytes: host.memory,
        memory_allocated_bytes: memory,
        memory_free_bytes: host.memory.checked_signed_diff(memory).unwrap_or(i64::MIN),
    }
}

/// The `memory.min` and `memory.low` that each ancestor needs, since the kernel protects a cgroup
/// only as far as every cgroup above it is protected.
pub fn protection_needs(specs: &Specs) -> BTreeMap<(CgroupPath, Knob), u64> {
    let mut needs = BTreeMap::new();
    for (path, spec) in specs {
        for knob in PROTECTING_KNOBS {
            let bytes = spec.protection(knob);
            if bytes == 0 {
                continue;
            }
            for ancestor in path.ancestors().filter(|ancestor| !ancestor.is_root()) {
                let has_its_own = specs.get(&ancestor).is_some_and(|spec| spec.settings.contains_key(&knob));
                let needed: &mut u64 = needs.entry((ancestor, knob)).or_default();
                *needed = needed.saturating_add(bytes);
                if has_its_own {
                    break;
                }
            }
        }
    }
    needs
}

/// For each ancestor that has no request, the weight of the nearest requests below it.
pub fn weight_needs(specs: &Specs) -> BTreeMap<CgroupPath, u64> {
    let mut requests = BTreeMap::<CgroupPath, u64>::new();
    for (path, spec) in specs {
        let Some(cores) = spec.claim.cpu.filter(|_| !spec.claim.revocable) else { continue };
        let is_open = |above: &CgroupPath| {
            !above.is_root() && specs.get(above).is_none_or(|above| above.claim.cpu.is_none() && !above.claim.revocable)
        };
        for ancestor in path.ancestors().take_while(is_open) {
            let sum = requests.entry(ancestor).or_default();
            *sum = sum.saturating_add(cores.0);
        }
    }
    requests.into_iter().map(|(path, millis)| (path, weight_for(Milli(millis)))).collect()
}
