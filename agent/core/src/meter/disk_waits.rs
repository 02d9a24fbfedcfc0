//! Why a cgroup waits for a disk: for a limit, behind neighbours, or for its own I/O.

use rustc_hash::FxHashMap;

use super::{DiskLoad, Flow, Meter, Throttler};
use crate::{
    inventory::{Cgroup, Cgroups},
    model::{CgroupPath, Device, Id, Knob},
    port::Context,
};

/// A cgroup that uses this share of a limit on average runs into it.
const NEAR_LIMIT: f64 = 0.7;
/// In each second. Less waiting is not worth reading limits for.
pub(super) const LEAST_WAIT: f64 = 0.02;

/// Seconds spent during one tick.
#[derive(Default)]
pub struct DiskWait {
    pub seconds: f64,
    pub disk: Option<Device>,
    pub limiter: Option<Throttler>,
    pub behind: FxHashMap<Id, f64>,
    /// The share of the disk's time that went to the cgroup itself.
    pub own_share: f64,
}

impl Meter {
    /// The wait is shared out by who had the disk meanwhile. `stalled` is by the kernel's pressure figures, which
    /// leave out waiting for a filesystem's journal, and `blocked` by the probe, which has other waits too.
    pub(super) fn judge_disk_wait(
        &self,
        cgroup: &Cgroup,
        [stalled, blocked, elapsed]: [f64; 3],
        cgroups: &Cgroups,
        cx: &mut Context,
    ) -> DiskWait {
        let used = Vec::from_iter(self.disks.used_by(cgroup.id));
        let Some(&(disk, load, own)) = used.iter().max_by(|a, b| a.1.recent_busy.total_cmp(&b.1.recent_busy)) else {
            return DiskWait { seconds: stalled, ..DiskWait::default() };
        };
        // Threads are blocked for other reasons too, and a disk that is idle cannot be the cause for long.
        let seconds = stalled.max(blocked * load.recent_busy);
        if seconds < LEAST_WAIT * elapsed {
            return DiskWait { seconds, ..DiskWait::default() };
        }
        let mut limiters = used.iter().filter_map(|(disk, load, _)| {
            Some((*disk, limiter(&cgroup.path, (*disk, load), stalled / elapsed, cgroups, cx)?))
        });
        if let Some((disk, limiter)) = limiters.next() {
            return DiskWait { seconds, disk: Some(disk), limiter: Some(limiter), ..DiskWait::default() };
        }
        let whole: f64 = load.users.values().map(|user| user.rate.work()).sum();
        DiskWait {
            seconds,
            disk: Some(disk),
            limiter: None,
            behind: load.others(cgroup.id, cgroups).map(|(id, share)| (id, seconds * share)).collect(),
            own_share: load.recent_busy * own.work() / whole.max(1.0),
        }
    }
}

/// Whose `io.max` holds a cgroup back on one disk. `stall` is the share of its time in which it waits.
fn limiter(
    path: &CgroupPath,
    (disk, load): (Device, &DiskLoad),
    stall: f64,
    cgroups: &Cgroups,
    cx: &mut Context,
) -> Option<Throttler> {
    let binds = |limited: &CgroupPath| {
        cx.read_knobs(limited, &Knob::of_disk(disk)).into_iter().any(|(knob, value)| {
            let (Knob::IoMax(_, limit), Some(most)) = (knob, value.bound().amount()) else { return false };
            let inside =
                load.users.iter().filter(|(id, _)| cgroups.get(**id).is_some_and(|it| limited.holds(&it.path)));
            let rate = inside.fold(Flow::default(), |sum, (_, user)| sum.plus(user.rate));
            // Under a very low limit whole seconds pass between two requests, while the disk lies idle.
            rate.of(limit) >= NEAR_LIMIT * most as f64 || stall > load.recent_busy + 0.5
        })
    };
    let limited = path.lineage().into_iter().rev().find(binds)?;
    Some(if limited == *path { Throttler::Own } else { Throttler::Ancestor(limited) })
}
