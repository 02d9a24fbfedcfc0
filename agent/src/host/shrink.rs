//! Lowers a memory limit towards what is in use, without killing anything unless that is allowed.

use cgflex_core::{
    model::{CgroupResult, Change, Knob},
    port::Outcome,
};

use super::cgroupfs::{CgroupDir, Reclaimable, Tree};

/// A share of the limit that must stay free, for what is allocated while we look.
const MARGIN_DIVISOR: u64 = 50;
/// Each round reclaims what the workload read in during the last.
const RECLAIM_ROUNDS: usize = 3;

pub struct Shrink<'a> {
    pub tree: &'a Tree,
    pub cgroup: &'a CgroupDir,
    pub may_kill: bool,
    pub may_reclaim: bool,
}

impl Shrink<'_> {
    /// Blocks for as long as the kernel reclaims.
    pub fn run(&self, change: Change, is_wanted: impl Fn() -> bool) -> Outcome {
        let limit = change.to.bound().amount().unwrap_or(u64::MAX);
        let shrink = || -> CgroupResult<Outcome> {
            if !self.may_kill
                && let Some(refusal) = self.make_room(limit - limit / MARGIN_DIVISOR, &is_wanted)?
            {
                return Ok(refusal);
            }
            if self.cgroup.knob(change.knob)? != Some(change.from) || !is_wanted() {
                return Ok(Outcome::Dropped);
            }
            self.cgroup.set(change.knob, change.to).map(|()| Outcome::Done)
        };
        shrink().unwrap_or_else(|error| Outcome::Failed(error.into()))
    }

    /// `None` if what cannot be reclaimed fits in `room`.
    fn make_room(&self, room: u64, is_wanted: impl Fn() -> bool) -> CgroupResult<Option<Outcome>> {
        let can_try = self.cgroup.has("memory.reclaim");
        let (mut has_reclaimed, mut is_estimate_sound) = (false, self.may_reclaim);
        for _ in 0..RECLAIM_ROUNDS {
            let (usage, free_at_best) = (self.usage()?, self.reclaimable(Reclaimable::at_best)?);
            if usage <= room
                || usage.saturating_sub(free_at_best) > room
                || !(can_try && self.may_reclaim && is_wanted())
            {
                break;
            }
            has_reclaimed = true;
            // A failure means that some of it would not go, as when it is being locked.
            if self.cgroup.write("memory.reclaim", &(usage - room).to_string()).is_err() {
                is_estimate_sound = false;
                break;
            }
        }
        let (bytes_in_use, sure) = (self.usage()?, self.reclaimable(Reclaimable::surely)?);
        let fits = bytes_in_use.saturating_sub(if is_estimate_sound { sure } else { 0 }) <= room;
        Ok((!fits).then_some(Outcome::WouldKill { bytes_in_use, has_reclaimed }))
    }

    fn usage(&self) -> CgroupResult<u64> {
        Ok(self.cgroup.memory_usage()?.unwrap_or(0))
    }

    /// The kernel would kill before it took a child below its `memory.min`.
    fn reclaimable(&self, part: fn(Reclaimable) -> u64) -> CgroupResult<u64> {
        let protected = |child: CgroupDir| {
            let least = child.knob(Knob::MemoryMin).ok()??.bound().amount().unwrap_or(u64::MAX);
            let spare = child.memory_usage().ok()??.saturating_sub(least);
            Some(part(child.reclaimable().ok()?).saturating_sub(spare))
        };
        let children = self.cgroup.children()?;
        let protected = children.iter().filter_map(|path| protected(self.tree.open(path).ok()?)).sum();
        Ok(part(self.cgroup.reclaimable()?).saturating_sub(protected))
    }
}
