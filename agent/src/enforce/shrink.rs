//! Lowers a memory limit towards what is in use, without killing anything.

use std::sync::Arc;

use crate::{
    cgroup::{self, Cgroup, Tree},
    knob::{Knob, Value},
    problem::Problem,
    units::show_bytes,
};

/// A share of the limit that must stay free, for what is allocated while we look.
const MARGIN_DIVISOR: u64 = 50;
/// Each round reclaims what the workload read in during the last.
const RECLAIM_ROUNDS: usize = 3;

pub struct Shrink {
    pub cgroup: Arc<Cgroup>,
    pub knob: Knob,
    pub from: Value,
    pub to: Value,
    pub may_kill: bool,
}

impl Shrink {
    /// Blocks for as long as the kernel reclaims.
    pub fn run(&self, tree: &Tree) -> Result<(), Problem> {
        let limit = self.to.bound().amount().unwrap_or(u64::MAX);
        if !self.may_kill
            && let Some(pinned) = self.make_room(tree, limit - limit / MARGIN_DIVISOR)?
        {
            log::debug!("{}: {} cannot be reclaimed", self.cgroup.path, show_bytes(pinned));
            let cause = format!(
                "lowering {} to {} is deferred, because more than that is in use and cannot be reclaimed",
                self.knob,
                show_bytes(limit)
            );
            return Err(Problem::new(
                cause,
                "it takes effect once memory is freed; memory.kill_to_fit = true applies it at any cost",
            ));
        }
        Ok(self.cgroup.write(self.knob.file(), &self.to.to_string())?)
    }

    /// Gives the bytes that will not go, if they are more than `room`.
    fn make_room(&self, tree: &Tree, room: u64) -> cgroup::Result<Option<u64>> {
        let usage = || Ok(self.cgroup.memory_usage()?.unwrap_or(0));
        // Only clean cache counts, since pushing a service into swap is harm too.
        let pinned = || Ok(usage()?.saturating_sub(self.cgroup.clean_cache()?) + self.cache_held_by_children(tree)?);
        for _ in 0..RECLAIM_ROUNDS {
            let excess = usage()?.saturating_sub(room);
            if excess == 0 || pinned()? > room || !self.cgroup.has("memory.reclaim") {
                break;
            }
            // A failure means that some of the cache would not go, as when it is being locked.
            if self.cgroup.write("memory.reclaim", &excess.to_string()).is_err() {
                return Ok(Some(usage()?).filter(|usage| *usage > room));
            }
        }
        Ok(Some(pinned()?.min(usage()?)).filter(|pinned| *pinned > room))
    }

    /// The kernel would kill before it took a child's `memory.min`.
    fn cache_held_by_children(&self, tree: &Tree) -> cgroup::Result<u64> {
        let held = |child: Cgroup| {
            let least = child.knob(Knob::MemoryMin).ok()??.bound().amount().unwrap_or(u64::MAX);
            Some(least.min(child.clean_cache().ok()?))
        };
        Ok(self.cgroup.children()?.iter().filter_map(|path| held(tree.open(path).ok()?)).sum())
    }
}
