//! All that passes between the engine and the world.
//!
//! The engine hears [`Event`]s, asks a [`Host`] quick questions, and gives it [`Action`]s. The events and the
//! answers are all that it knows, so they are what a recording holds.

mod budget;
mod context;
mod dry_run;
mod findings;
mod jobs;
mod messages;
mod setup;

use std::{ops::RangeInclusive, time::Duration};

pub use budget::Chore;
pub use context::{Context, Session};
use dry_run::DryRun;
pub use findings::*;
pub use jobs::*;
pub use messages::*;
use serde::{Serialize, de::DeserializeOwned};
pub use setup::*;

use crate::model::{
    CgroupPath, CgroupResult, Controller, CpuStat, Device, Entry, Id, Knob, MemoryStat, Problem, Time, Unit, UnitFiles,
    Values,
};

/// A host that treats every question alike, as a recorder and a replay do.
pub trait Relay {
    fn time(&self) -> Time;
    fn relay_action(&mut self, action: Action);
    /// `ask` puts the question to another host.
    fn relay<T: Serialize + DeserializeOwned>(&mut self, question: &str, ask: impl FnOnce(&mut dyn Host) -> T) -> T;
}

/// Declares [`Host`], and has every [`Relay`] and the dry run pass its questions on.
macro_rules! host {
    (
        passed_on { $($(#[$doc:meta])* fn $read:ident($($arg:ident: $type:ty),*) -> $found:ty;)* }
        pretended { $($(#[$its_doc:meta])* fn $write:ident($($its_arg:ident: $its_type:ty),*) -> $result:ty;)* }
    ) => {
        /// The engine's surroundings. No call may block for long.
        pub trait Host {
            fn now(&self) -> Time;
            fn act(&mut self, action: Action);
            $($(#[$doc])* fn $read(&mut self, $($arg: $type),*) -> $found;)*
            $($(#[$its_doc])* fn $write(&mut self, $($its_arg: $its_type),*) -> $result;)*
        }

        impl<R: Relay> Host for R {
            fn now(&self) -> Time { self.time() }
            fn act(&mut self, action: Action) { self.relay_action(action) }
            $(fn $read(&mut self, $($arg: $type),*) -> $found {
                self.relay(stringify!($read), |host| host.$read($($arg),*))
            })*
            $(fn $write(&mut self, $($its_arg: $its_type),*) -> $result {
                self.relay(stringify!($write), |host| host.$write($($its_arg),*))
            })*
        }

        #[deny(unconditional_recursion, reason = "a dry run must have an answer of its own to each of these")]
        impl Host for DryRun<'_> {
            fn now(&self) -> Time { self.host.now() }
            fn act(&mut self, action: Action) { DryRun::act(self, action) }
            $(fn $read(&mut self, $($arg: $type),*) -> $found { self.host.$read($($arg),*) })*
            $(fn $write(&mut self, $($its_arg: $its_type),*) -> $result { DryRun::$write(self, $($its_arg),*) })*
        }
    };
}

host! {
    passed_on {
        /// Which cgroup is at this path now.
        fn identify(path: &CgroupPath) -> CgroupResult<Id>;
        /// Watches a cgroup and then lists it, so that no child slips between the two.
        fn search(path: &CgroupPath) -> CgroupResult<Listing>;
        /// Keeps a cgroup open until [`Action::Close`], and watches it until [`Action::Unwatch`]. Only an open cgroup
        /// can be asked about by its id.
        fn open(path: &CgroupPath) -> CgroupResult<Opened>;
        fn take_notices() -> Notices;
        /// With why some entries are left out, if any are.
        fn read_journal() -> (Vec<Entry>, Option<Problem>);
        /// Has the probe follow a cgroup, and tells whether it has room.
        fn track(id: Id) -> bool;
        fn read_probe() -> Reading;
        /// Stands in for the probe. A cgroup whose CPU time is still the one given is left out.
        fn read_totals(known: &[(Id, Option<f64>)]) -> Totals;
        /// Since it was last read. `None` if no probe shows it.
        fn read_traffic() -> Option<Vec<Traffic>>;
        fn read_disk(device: Device) -> Option<DiskStat>;
        /// The details are read only if they are `wanted`, or if the memory in use is no longer within `usual_bytes`.
        fn read_counters(id: Id, wanted: bool, usual_bytes: RangeInclusive<u64>) -> CgroupResult<Counters>;
        fn read_memory(path: &CgroupPath) -> Option<MemoryStat>;
        /// In seconds. `None` without PSI.
        fn read_io_stall(path: &CgroupPath) -> Option<f64>;
        fn read_cpu_stat(path: &CgroupPath) -> CpuStat;
        fn read_knobs(path: &CgroupPath, knobs: &[Knob]) -> Values;
        /// The cgroup's inode, and the kills in and below it.
        fn read_oom_kills(path: &CgroupPath) -> Option<(Id, u64)>;
        fn read_vitals() -> Vitals;
        /// From then on, [`Notice::Occupancy`] tells of each change.
        fn read_occupancy(id: Id) -> Occupancy;
        /// The files of a cgroup's unit. They lie on a disk, so they may come later, as [`Event::UnitRead`].
        fn unit_files(path: &CgroupPath, unit: &Unit) -> Option<UnitFiles>;
        /// The part of [`UnitFiles`] that systemd keeps in memory. `None` if it cannot be read now.
        fn runtime_properties(unit: &Unit) -> Option<Values>;
        /// What the thread that drives the engine has used.
        fn cpu_time() -> Duration;
    }
    pretended {
        /// Makes a cgroup and its parents.
        fn create(path: &CgroupPath) -> Created;
        /// Journals what is about to be written.
        fn save(entry: &Entry) -> Result<(), Problem>;
        /// Hands controllers down to a cgroup.
        fn enable(id: Id, controllers: &[Controller]) -> CgroupResult<()>;
        fn inspect(id: Id, knobs: &[Knob], with_note: bool, with_cpus: bool) -> CgroupResult<Inspection>;
        /// Makes the writes in order, and then reads some knobs again.
        fn write(id: Id, writes: &[Write], reread: &[Knob]) -> Written;
        /// The name of a task in or below a cgroup that quotas do not bind.
        fn find_realtime_task(path: &CgroupPath) -> Option<String>;
    }
}
