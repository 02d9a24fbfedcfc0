//! Why a cgroup lacks memory, and who leaks.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Figures, Meter};
use crate::{
    inventory::Inventory,
    model::{CgroupPath, Id, MemoryStat, Time},
    port::{Context, Vitals},
};

/// The host counts as short of memory for this long after the kernel last had to reclaim some.
const SHORTAGE_LASTS: Duration = Duration::from_secs(5);
/// A cgroup that takes less of the host's memory in each second is no cause of a shortage by that.
const LEAST_INTAKE: f64 = 0.002;
const MOST_SUSPECTS: usize = 16;

/// The names are public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    /// Its own, or that of a cgroup below it.
    OwnLimit,
    ParentLimit(CgroupPath),
    Neighbour(CgroupPath),
    /// It has most of the host's memory, and needs more.
    OwnSize,
    /// Nobody that has a rule can be blamed.
    Host,
}

/// One that may have taken memory from others. The figures are in bytes, the first for each second.
struct Suspect {
    path: CgroupPath,
    intake: f64,
    held: f64,
    leak: f64,
}

#[derive(Default)]
pub struct HostMemory {
    pub available_bytes: Option<u64>,
    reclaims: Option<u64>,
    short_at: Option<Time>,
    /// The cgroups whose memory grows steadily.
    pub(super) growing: BTreeMap<Id, CgroupPath>,
    /// As they were when the host was last short, since one that is killed for it shows nothing afterwards.
    suspects: Vec<Suspect>,
}

impl HostMemory {
    pub fn is_short(&self, now: Time) -> bool {
        self.short_at.is_some_and(|at| now < at + SHORTAGE_LASTS)
    }
}

impl Figures {
    pub fn memory(&self) -> Option<&MemoryStat> {
        self.counters.as_ref()?.memory.as_deref()
    }

    /// What only swap could take from it.
    pub fn unreclaimable_bytes(&self) -> Option<u64> {
        Some(self.detailed_usage_bytes.saturating_sub(self.details.as_ref()?.cache_bytes?))
    }

    /// In bytes a second.
    fn intake(&self) -> f64 {
        let sum = |figure: fn(&super::Tick) -> f64| self.recent_ticks().iter().map(figure).sum::<f64>();
        sum(|tick| tick.intake_bytes).max(0.0) / sum(|tick| tick.elapsed).max(1.0)
    }
}

impl Meter {
    pub(super) fn note_host_memory(&mut self, vitals: &Vitals, inventory: &Inventory, now: Time) {
        self.memory.available_bytes = vitals.available_bytes;
        if self.memory.reclaims.replace(vitals.reclaims).is_none_or(|before| before == vitals.reclaims) {
            return;
        }
        self.memory.short_at = Some(now);
        let suspects = inventory.cgroups().rows().filter_map(|cgroup| {
            let figures = self.figures.get(cgroup.id)?;
            let (held, leak) = (figures.memory()?.usage_bytes as f64, figures.leaks().next());
            let leak = leak.map_or(0.0, |leak| leak.bytes_per_second);
            Some(Suspect { path: cgroup.path.clone(), intake: figures.intake(), held, leak })
        });
        let mut suspects = Vec::from_iter(suspects);
        // What it takes in ten seconds counts like what it holds.
        suspects.sort_by(|a, b| (b.held + 10.0 * b.intake).total_cmp(&(a.held + 10.0 * a.intake)));
        suspects.truncate(MOST_SUSPECTS);
        self.memory.suspects = suspects;
    }

    /// `None` if there is memory to be had, so that it only reads what it lost earlier.
    pub(super) fn shortage_of(
        &self,
        path: &CgroupPath,
        figures: &Figures,
        inventory: &Inventory,
        cx: &mut Context,
    ) -> Option<Shortage> {
        if figures.has_met_its_limit {
            return Some(Shortage::OwnLimit);
        }
        if let Some(parent) = path.ancestors().find(|it| cx.read_memory(it).is_some_and(|it| it.is_at_ceiling())) {
            return Some(Shortage::ParentLimit(parent));
        }
        let host = inventory.policy().config.machine.memory as f64;
        self.memory.is_short(cx.now()).then(|| blame(path, figures, &self.memory.suspects, host))
    }

    /// Those that leak and have no cgroup below them that does, with their rates in bytes a second.
    pub fn leaks(&self) -> impl Iterator<Item = (Id, f64)> {
        let is_innermost = |path: &CgroupPath| !self.memory.growing.values().any(|other| other.is_below(path));
        let innermost = self.memory.growing.iter().filter(move |(_, path)| is_innermost(path));
        innermost.filter_map(|(id, _)| Some((*id, self.figures.get(*id)?.leaks().next()?.bytes_per_second)))
    }

    /// The seconds until a cgroup that leaks reaches a limit or the host runs out, if that is in sight.
    pub fn seconds_left(&self, id: Id, inventory: &Inventory) -> Option<f64> {
        let room_in = |id| {
            let figures = self.figures.get(id)?;
            Some(figures.memory()?.limit_bytes?.saturating_sub(figures.unreclaimable_bytes()?))
        };
        let room = inventory.cgroups().lineage(id).filter_map(room_in).chain(self.memory.available_bytes).min()? as f64;
        let mut forecasts = self.figures.get(id)?.leaks().map(|leak| (room / leak.bytes_per_second, leak.horizon));
        forecasts.find(|(seconds, horizon)| seconds < horizon).map(|(seconds, _)| seconds)
    }
}

/// First comes whoever takes memory about as fast as the victim does, and then whoever holds more than it.
fn blame(victim: &CgroupPath, figures: &Figures, suspects: &[Suspect], host_bytes: f64) -> Shortage {
    let own = suspects.iter().find(|it| it.path == *victim);
    let held = own.map(|it| it.held).or(figures.memory().map(|it| it.usage_bytes as f64)).unwrap_or(0.0);
    if figures.unreclaimable_bytes().unwrap_or(0) as f64 > host_bytes / 2.0 {
        return Shortage::OwnSize;
    }
    let others = || suspects.iter().filter(|it| !it.path.holds(victim) && !victim.holds(&it.path));
    let worst = |figure: &dyn Fn(&Suspect) -> f64, least: f64| {
        let most = others().filter(|it| figure(it) > least).max_by(|a, b| figure(a).total_cmp(&figure(b)))?;
        // A parent's figures include those of the cgroups below it.
        let within = others().filter(|it| most.path.holds(&it.path) && figure(it) > figure(most) / 2.0);
        within.max_by_key(|it| it.path.depth()).map(|it| it.path.clone())
    };
    let leaker = worst(&|it| if it.held > held { it.leak } else { 0.0 }, 0.0);
    let taker = || worst(&|it| it.intake, (figures.intake() / 2.0).max(LEAST_INTAKE * host_bytes));
    match leaker.or_else(taker).or_else(|| worst(&|it| it.held, held.max(host_bytes / 10.0))) {
        Some(culprit) => Shortage::Neighbour(culprit),
        None if held > host_bytes / 3.0 => Shortage::OwnSize,
        None => Shortage::Host,
    }
}
