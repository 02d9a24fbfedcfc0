//! Turns what the probe and the kernel's counters show into samples for the tuner, and into figures for reports.

mod counters;
mod culprits;
mod disk_waits;
mod disks;
mod ended;
mod escapes;
mod figures;
mod growth;
mod habits;
mod oom;
mod pressure;
mod profile;
mod sampling;
mod shortage;
mod throttlers;

use counters::Readings;
pub use counters::Standing;
pub use culprits::Culprits;
pub use disks::{DISK_INTERVAL, DiskLoad, DiskMeter, Flow, User};
pub use ended::Ended;
pub use figures::{Figures, RECENT_TICKS, Throttler, Tick};
use oom::OomKills;
pub use pressure::Resource;
pub use profile::Profile;
use sampling::Sampling;
use shortage::HostMemory;
pub use shortage::Shortage;

use crate::{
    inventory::{Change, Inventory},
    model::{Id, TICK, Table, Time, Waits, growth},
    port::{Action, Context},
};

#[derive(Default)]
pub struct Meter {
    figures: Table<Figures>,
    pub host: HostFigures,
    pub memory: HostMemory,
    pub disks: DiskMeter,
    /// Oldest first.
    pub ended: Vec<Ended>,
    pub oom_kills: OomKills,
    pub sampling: Sampling,
    pub readings: Readings,
}

/// What is known of the host as a whole.
#[derive(Default)]
pub struct HostFigures {
    pub ticks: u64,
    last_tick: Time,
    pub cpu_seconds: Option<f64>,
    pub recent_cores: f64,
    pub waits: Waits,
    pub other_scheduler: Option<String>,
}

impl Meter {
    pub fn figures(&self) -> &Table<Figures> {
        &self.figures
    }

    pub fn follow(&mut self, change: &Change, inventory: &Inventory, cx: &mut Context) {
        self.oom_kills.follow(change, inventory.policy());
        match change {
            Change::Reloaded => cx.act(Action::ConfigureProbe(inventory.policy().config.tuning)),
            Change::Added(entry, at) => self.figures.insert(entry.inode, Figures::new(*at)),
            Change::Touched(id) | Change::ForkRefused(id) => self.wake(*id),
            Change::Released(id, _) => _ = self.remove(*id),
            Change::Gone(cgroup) if let Some(figures) = self.remove(cgroup.id) => {
                self.note_end(cgroup, figures, inventory, cx.now())
            }
            Change::Summed => self.sampling.forget_shared_quotas(),
            _ => {}
        }
    }

    fn remove(&mut self, id: Id) -> Option<Figures> {
        self.memory.growing.remove(&id);
        self.figures.remove(id)
    }

    pub fn next_tick(&self) -> Time {
        self.host.last_tick + TICK
    }

    /// Gives the time since the last tick.
    pub fn begin_tick(&mut self, now: Time) -> Time {
        self.host.ticks += 1;
        now - std::mem::replace(&mut self.host.last_tick, now)
    }

    /// With the length of a tick that has just ended, it also lines up the cgroups whose counters are to be read.
    pub fn measure_host(&mut self, tick: Option<Time>, inventory: &Inventory, cx: &mut Context) {
        let vitals = cx.read_vitals();
        let before = std::mem::replace(&mut self.host.cpu_seconds, vitals.cpu_seconds);
        if let Some(elapsed) = tick {
            self.host.recent_cores = growth(vitals.cpu_seconds, before) / elapsed.as_secs_f64();
            self.line_up_readings(elapsed, inventory.cgroups(), cx.now());
        }
        self.note_host_memory(&vitals, inventory, cx.now());
        self.note_scheduler(vitals.other_scheduler, inventory.cgroups(), cx);
        let killed = self.oom_kills.count(vitals.oom_kills, inventory, cx);
        self.note_kills(killed, inventory, cx);
    }

    pub fn is_measured(&self, id: Id) -> bool {
        self.figures.get(id).is_some_and(|figures| figures.counters.is_some())
    }

    /// Has the next tick read all of a cgroup's counters.
    pub fn wake(&mut self, id: Id) {
        if let Some(figures) = self.figures.get_mut_unrevised(id) {
            figures.wants_details = true;
            figures.wake();
        }
    }

    /// To be called when a cgroup's quota has changed, with why it is under its limit, if it is.
    pub fn note_restraint(&mut self, id: Id, reason: Option<&'static str>) {
        self.figures[id].note_restraint(reason);
    }
}
