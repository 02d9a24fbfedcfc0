//! Why a cgroup lacks memory, and who leaks.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Figures, Meter, growth::Growth};
use crate::{
    inventory::{Cgroups, Inventory},
    model::{CgroupPath, Id, MemoryStat, Time},
    port::{Context, Vitals},
};

/// The host counts as short of memory for this long after the kernel last had to reclaim some.
const SHORTAGE_LASTS: Duration = Duration::from_secs(5);
/// Of the memory that workloads share. One that takes less in each second is no cause of a shortage by that.
const LEAST_INTAKE: f64 = 0.002;
/// Nor is one that holds less, or has lately gained less.
const LEAST_PART: f64 = 0.1;
/// What a cgroup takes in so many seconds counts like what it holds or has gained.
const INTAKE_SECONDS: f64 = 10.0;
const MOST_SUSPECTS: usize = 16;

/// The names are public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    /// Its own, or that of a cgroup below it.
    OwnLimit,
    ParentLimit(CgroupPath),
    Neighbour(CgroupPath),
    /// Its own growth or size has left the host short.
    OwnSize,
    /// Nobody that has a rule can be blamed.
    Host,
}

/// One that may have taken memory from others, in bytes. The root stands for the tasks that no rule matches.
#[derive(Clone)]
struct Suspect {
    path: CgroupPath,
    held: f64,
    /// Lately, of what cannot be reclaimed.
    gained: f64,
    /// These two are for each second.
    intake: f64,
    leak: f64,
}

impl Suspect {
    fn new(path: &CgroupPath, figures: &Figures) -> Self {
        let growth = figures.growth.as_ref().zip(figures.unreclaimable_bytes());
        Self {
            path: path.clone(),
            held: figures.memory().map_or(0.0, |memory| memory.usage_bytes as f64),
            gained: growth.map_or(0.0, |(growth, bytes)| growth.gain_to(bytes)),
            intake: figures.intake(),
            leak: figures.leaks().next().map_or(0.0, |leak| leak.bytes_per_second),
        }
    }
}

#[derive(Default)]
pub struct HostMemory {
    pub available_bytes: Option<u64>,
    /// What workloads have or could have, which leaves out the kernel's memory and reserved huge pages.
    pub(super) shared_bytes: u64,
    /// Of the whole host's anonymous memory.
    growth: Option<Growth>,
    anonymous_bytes: Option<u64>,
    /// Whether the suspects were named from readings that are older than the shortage.
    needs_second_look: bool,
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
        let shared = vitals.available_bytes.zip(vitals.anonymous_bytes).map(|(available, taken)| available + taken);
        self.memory.shared_bytes = shared.unwrap_or(inventory.policy().config.machine.memory);
        if let Some(bytes) = vitals.anonymous_bytes {
            let now = now.as_secs_f64();
            self.memory.growth.get_or_insert_with(|| Growth::new(now, bytes)).note(now, bytes);
        }
        let earlier_bytes = std::mem::replace(&mut self.memory.anonymous_bytes, vitals.anonymous_bytes);
        let freed_bytes =
            earlier_bytes.zip(vitals.anonymous_bytes).map_or(0, |(earlier, now)| earlier.saturating_sub(now));
        // A second look would miss a culprit that has just been killed.
        let is_intact = (freed_bytes as f64) < LEAST_PART * self.memory.shared_bytes as f64;
        let has_reclaimed =
            self.memory.reclaims.replace(vitals.reclaims).is_some_and(|before| before != vitals.reclaims);
        let looks_again =
            std::mem::replace(&mut self.memory.needs_second_look, has_reclaimed && is_intact) && is_intact;
        if has_reclaimed {
            self.memory.short_at = Some(now);
        } else if !looks_again {
            return;
        }
        // The cgroups were last read a tick ago, and what they have taken since must not pass for untracked.
        let untracked =
            earlier_bytes.min(vitals.anonymous_bytes).and_then(|bytes| self.untracked(bytes, inventory.cgroups()));
        let measured = inventory.cgroups().rows().filter(|it| !it.path.is_root());
        let measured = measured.filter_map(|it| Some(Suspect::new(&it.path, self.with_memory(it.id)?)));
        let mut suspects = Vec::from_iter(measured.chain(untracked));
        let size = |it: &Suspect| it.held + INTAKE_SECONDS * it.intake;
        suspects.sort_by(|a, b| size(b).total_cmp(&size(a)));
        suspects.truncate(MOST_SUSPECTS);
        self.memory.suspects = suspects;
    }

    fn with_memory(&self, id: Id) -> Option<&Figures> {
        self.figures.get(id).filter(|figures| figures.memory().is_some())
    }

    /// The host's anonymous memory, less what the measured cgroups account for.
    fn untracked(&self, bytes: u64, cgroups: &Cgroups) -> Option<Suspect> {
        let (mut held, mut gained) = (bytes as f64, self.memory.growth.as_ref()?.gain_to(bytes));
        let is_outermost = |id| cgroups.lineage(id).all(|above| above == id || self.with_memory(above).is_none());
        for cgroup in cgroups.rows().filter(|it| is_outermost(it.id)) {
            let Some(figures) = self.with_memory(cgroup.id) else { continue };
            held -= figures.unreclaimable_bytes().unwrap_or(0) as f64;
            gained -= Suspect::new(&cgroup.path, figures).gained;
        }
        Some(Suspect { path: CgroupPath::root(), held, gained: gained.min(held), intake: 0.0, leak: 0.0 })
    }

    /// `None` if there is memory to be had, so that it only reads what it lost earlier.
    pub(super) fn shortage_of(&self, path: &CgroupPath, figures: &Figures, cx: &mut Context) -> Option<Shortage> {
        if figures.has_met_its_limit {
            return Some(Shortage::OwnLimit);
        }
        if let Some(parent) = path.ancestors().find(|it| cx.read_memory(it).is_some_and(|it| it.is_at_ceiling())) {
            return Some(Shortage::ParentLimit(parent));
        }
        let HostMemory { suspects, shared_bytes, .. } = &self.memory;
        let victim =
            || suspects.iter().find(|it| it.path == *path).cloned().unwrap_or_else(|| Suspect::new(path, figures));
        self.memory.is_short(cx.now()).then(|| blame(&victim(), suspects, *shared_bytes as f64))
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

/// A shortage is put down to what has changed: to a leak, or else to whoever has lately taken most. Only if nobody has
/// is it put down to whoever holds most. The victim is a suspect like any other.
fn blame(victim: &Suspect, suspects: &[Suspect], shared_bytes: f64) -> Shortage {
    let least = LEAST_PART * shared_bytes;
    let is_apart = |it: &&Suspect| it.path.is_root() || !(it.path.holds(&victim.path) || victim.path.holds(&it.path));
    let all = || suspects.iter().filter(is_apart).chain([victim]);
    let worst = |figure: &dyn Fn(&Suspect) -> f64| {
        let most = all().filter(|it| figure(it) > 0.0).max_by(|a, b| figure(a).total_cmp(&figure(b)))?;
        // A parent's figures include those of the cgroups below it, and the root's do not.
        let is_within = |it: &&Suspect| !most.path.is_root() && most.path.holds(&it.path);
        let within = all().filter(is_within).filter(|it| figure(it) > figure(most) / 2.0);
        Some(within.max_by_key(|it| it.path.depth()).unwrap_or(most))
    };
    let above = |figure: f64, least: f64| if figure > least { figure } else { 0.0 };
    let is_victim = |it: &Suspect| it.path == victim.path;
    let leak = |it: &Suspect| if it.held > victim.held || it.gained > least { it.leak } else { 0.0 };
    // The victim's own intake only brings back what it lost, and so does a smaller one beside it.
    let least_intake = (victim.intake / 2.0).max(LEAST_INTAKE * shared_bytes);
    let intake = |it: &Suspect| if is_victim(it) { 0.0 } else { above(it.intake, least_intake) };
    let taken =
        |it: &Suspect| if intake(it) > 0.0 { it.gained + INTAKE_SECONDS * it.intake } else { above(it.gained, least) };
    match worst(&leak).or_else(|| worst(&taken)) {
        Some(culprit) if is_victim(culprit) => Shortage::OwnSize,
        Some(culprit) => Shortage::Neighbour(culprit.path.clone()),
        None => match worst(&|it| above(it.held, least)) {
            Some(holder) if !is_victim(holder) => Shortage::Neighbour(holder.path.clone()),
            _ if victim.held > shared_bytes / 3.0 => Shortage::OwnSize,
            _ => Shortage::Host,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each has a path, and what it holds, has gained, takes in and leaks, out of 1,000. The first is the victim.
    fn blamed(suspects: &[(&str, [f64; 4])]) -> Shortage {
        let suspects = Vec::from_iter(suspects.iter().map(|&(path, [held, gained, intake, leak])| Suspect {
            path: CgroupPath::new(path),
            held,
            gained,
            intake,
            leak,
        }));
        blame(&suspects[0], &suspects, 1000.0)
    }

    fn neighbour(path: &str) -> Shortage {
        Shortage::Neighbour(CgroupPath::new(path))
    }

    #[test]
    fn whoever_has_grown_is_blamed_before_whoever_is_large() {
        let (large, grown) = ([600.0, 0.0, 0.0, 0.0], [300.0, 200.0, 0.0, 0.0]);
        assert_eq!(blamed(&[("db", large), ("jobs", grown), ("jobs/new", grown)]), neighbour("jobs/new"));
        assert_eq!(blamed(&[("db", grown), ("cache", large)]), Shortage::OwnSize);
        assert_eq!(blamed(&[("db", large), ("/", grown)]), neighbour("/"));
    }

    #[test]
    fn a_fellow_victim_that_reads_its_cache_back_is_not_blamed_for_a_neighbours_growth() {
        let rereading = [50.0, 0.0, 10.0, 0.0];
        assert_eq!(
            blamed(&[("db", rereading), ("web", rereading), ("job", [800.0, 700.0, 0.0, 0.0])]),
            neighbour("job")
        );
    }

    #[test]
    fn with_no_change_the_largest_is_blamed_if_it_is_large() {
        let blamed = |own, other| blamed(&[("db", [own, 0.0, 0.0, 0.0]), ("job", [other, 0.0, 0.0, 0.0])]);
        assert_eq!(blamed(200.0, 700.0), neighbour("job"));
        assert_eq!([blamed(700.0, 200.0), blamed(50.0, 60.0)], [Shortage::OwnSize, Shortage::Host]);
    }
}
