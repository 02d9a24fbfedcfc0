//! The nouns that every other part shares: quantities, paths, knobs, counters and problems.

pub mod allowance;
pub mod container;
pub mod counters;
pub mod entry;
pub mod knob;
pub mod layout;
pub mod overrides;
pub mod path;
pub mod problem;
pub mod quantity;
pub mod sample;
pub mod table;
pub mod terms;
#[cfg(test)]
pub mod testing;
pub mod unit;
pub mod unit_files;
pub mod usage;
pub mod value;
pub mod waits;

/// Since the engine started.
pub type Time = std::time::Duration;
/// How often counters are read, and all else is done that nothing gives notice of.
pub const TICK: Time = Time::from_secs(1);
/// A cgroup's inode.
pub type Id = u64;
/// Stands for the tasks that are in no tracked cgroup.
pub const UNTRACKED: Id = 0;
