//! The nouns that every other part shares: quantities, paths, knobs, counters and problems.

mod allowance;
mod container;
mod counters;
mod disk;
mod entry;
mod guarded;
mod handover;
mod knob;
pub mod lasting;
pub mod layout;
mod overrides;
mod path;
mod pod_names;
mod problem;
mod quantity;
mod sample;
mod table;
mod terms;
#[cfg(test)]
pub mod testing;
mod unit;
mod unit_files;
mod unit_syntax;
mod usage;
mod value;
mod waits;

pub use allowance::*;
pub use container::*;
pub use counters::*;
pub use disk::*;
pub use entry::*;
pub use guarded::*;
pub use handover::*;
pub use knob::*;
pub use overrides::*;
pub use path::*;
pub use pod_names::*;
pub use problem::*;
pub use quantity::*;
pub use sample::*;
pub use table::*;
pub use terms::*;
pub use unit::*;
pub use unit_files::*;
pub use usage::*;
pub use value::*;
pub use waits::*;

/// Since the engine started.
pub type Time = std::time::Duration;
/// How often counters are read, and all else is done that nothing gives notice of.
pub const TICK: Time = Time::from_secs(1);
/// A cgroup's inode.
pub type Id = u64;
/// Stands for the tasks that are in no tracked cgroup.
pub const UNTRACKED: Id = 0;
