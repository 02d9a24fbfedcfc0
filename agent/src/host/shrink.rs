//! Lowers a memory limit towards what is in use, without killing anything unless that is allowed.

use super::cgroupfs::{Cgroup, Tree};
use crate::{
    engine::protocol::Outcome,
    model::{
        knob::{Change, Knob},
        problem::CgroupResult,
    },
};

/// A share of the limit that must stay free, for what is allocated while we look.
const MARGIN_DIVISOR: u64 = 50;
/// Each round reclaims what the workload read in during the last.
const RECLAIM_ROUNDS: usize = 3;

/// Blocks for as long as the kernel reclaims.
pub fn run(tree: &Tree, cgroup: &Cgroup, change: Change, may_kill: bool, is_wanted: impl Fn() -> bool) -> Outcome {
    let limit = change.to.bound().amount().unwrap_or(u64::MAX);
    let shrink = || -> CgroupResult<Outcome> {
        if !may_kill && !make_room(tree, cgroup, limit - limit / MARGIN_DIVISOR, &is_wanted)? {
            return Ok(Outcome::WouldKill);
        }
        if cgroup.knob(change.knob)? != Some(change.from) || !is_wanted() {
            return Ok(Outcome::Dropped);
        }
        cgroup.write(change.knob.file(), &change.to.to_string()).map(|()| Outcome::Done)
    };
    shrink().unwrap_or_else(|error| Outcome::Failed(error.into()))
}

/// Tells whether what cannot be reclaimed fits in `room`.
fn make_room(tree: &Tree, cgroup: &Cgroup, room: u64, is_wanted: impl Fn() -> bool) -> CgroupResult<bool> {
    let usage = || CgroupResult::Ok(cgroup.memory_usage()?.unwrap_or(0));
    // Only clean cache counts, since pushing a service into swap is harm too.
    let pinned =
        || CgroupResult::Ok(usage()?.saturating_sub(cgroup.clean_cache()?) + cache_held_by_children(tree, cgroup)?);
    for _ in 0..RECLAIM_ROUNDS {
        let excess = usage()?.saturating_sub(room);
        if excess == 0 || pinned()? > room || !cgroup.has("memory.reclaim") || !is_wanted() {
            break;
        }
        // A failure means that some of the cache would not go, as when it is being locked.
        if cgroup.write("memory.reclaim", &excess.to_string()).is_err() {
            return Ok(usage()? <= room);
        }
    }
    Ok(pinned()?.min(usage()?) <= room)
}

/// The kernel would kill before it took a child's `memory.min`.
fn cache_held_by_children(tree: &Tree, cgroup: &Cgroup) -> CgroupResult<u64> {
    let held = |child: Cgroup| {
        let least = child.knob(Knob::MemoryMin).ok()??.bound().amount().unwrap_or(u64::MAX);
        Some(least.min(child.clean_cache().ok()?))
    };
    Ok(cgroup.children()?.iter().filter_map(|path| held(tree.open(path).ok()?)).sum())
}
