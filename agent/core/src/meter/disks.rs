//! Who has had each disk, from what the probe saw them send and what the disk says it has done.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    inventory::{Cgroups, Inventory},
    model::{Device, Id, IoLimit, Time, growth},
    port::{Context, DiskStat},
};

/// How often the disks are sampled while protected work uses one.
pub const DISK_INTERVAL: Duration = Duration::from_millis(250);
/// An operation costs a disk about as much as so many bytes do. It only weighs one user against another.
const BYTES_FOR_AN_OPERATION: f64 = 32_768.0;
/// A cgroup that waits sends nothing, so it counts as a user of a disk for this long.
const USER_LIFETIME: Duration = Duration::from_secs(30);
/// The time constant of the rates, in seconds.
const MEMORY_SECONDS: f64 = 0.5;
const MOST_BLAMED: usize = 8;

/// Amounts in the order of [`IoLimit::ALL`]: bytes read and written, and then operations likewise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow(pub [f64; 4]);

impl Flow {
    pub fn of(self, limit: IoLimit) -> f64 {
        self.0[limit as usize]
    }

    pub fn operations(self) -> f64 {
        self.of(IoLimit::ReadOperations) + self.of(IoLimit::WriteOperations)
    }

    /// In bytes, for reading and for writing.
    pub fn work_each_way(self) -> [f64; 2] {
        [0, 1].map(|way| self.0[way] + BYTES_FOR_AN_OPERATION * self.0[way + 2])
    }

    pub fn work(self) -> f64 {
        self.work_each_way().iter().sum()
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] + other.0[at]))
    }

    pub fn times(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }
}

/// The tasks of one cgroup on one disk, without those of its tracked sub-cgroups.
#[derive(Clone, Default)]
pub struct User {
    /// In the last sample.
    pub sent: Flow,
    pub done: Flow,
    /// What the disk has yet to do for it.
    pub queued: Flow,
    /// What the disk has lately done for it in each second.
    pub rate: Flow,
    sent_at: Time,
}

#[derive(Default)]
pub struct DiskLoad {
    /// The share of the last sample in which it had work.
    pub busy: f64,
    pub users: FxHashMap<Id, User>,
    /// Those that have had most of it lately, with the share of its time that went to each.
    pub heaviest: Vec<(Id, f64)>,
    /// For each cgroup, the rates of all the users in and below it.
    pub totals: FxHashMap<Id, Flow>,
    pub recent_busy: f64,
    stat: Option<DiskStat>,
}

impl DiskLoad {
    /// A burst can fill a slow disk's queue for seconds, and counts for as long as the disk works through it.
    fn serve(&mut self, stat: Option<DiskStat>, elapsed: f64) {
        let before = std::mem::replace(&mut self.stat, stat);
        let grown = |figure: &dyn Fn(DiskStat) -> f64| growth(stat.map(figure), before.map(figure));
        // The first overstates short requests, and the second those that overlap.
        self.busy = (grown(&|it| it.busy_seconds).min(grown(&|it| it.request_seconds)) / elapsed).min(1.0);
        let waiting = self.users.values().fold(Flow::default(), |sum, it| sum.plus(it.queued).plus(it.sent));
        let served = [0, 1].map(|way| match self.busy {
            ..0.5 => 1.0,
            _ => (grown(&|it| it.bytes[way] as f64) / waiting.0[way]).min(1.0),
        });
        let kept = (-elapsed / MEMORY_SECONDS).exp();
        self.recent_busy = kept * self.recent_busy + (1.0 - kept) * self.busy;
        for user in self.users.values_mut() {
            let waiting = user.queued.plus(user.sent);
            user.done = Flow(std::array::from_fn(|at| waiting.0[at] * served[at % 2]));
            user.queued = waiting.plus(user.done.times(-1.0));
            user.rate = user.rate.times(kept).plus(user.done.times((1.0 - kept) / elapsed));
        }
    }

    fn add_up(&mut self, cgroups: &Cgroups) {
        let whole: f64 = self.users.values().map(|user| user.rate.work()).sum();
        let shares = self.users.iter().map(|(id, user)| (*id, self.recent_busy * user.rate.work() / whole));
        self.heaviest = shares.filter(|(_, share)| *share > 0.0).collect();
        self.heaviest.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        self.heaviest.truncate(MOST_BLAMED);
        self.totals.clear();
        for (id, user) in &self.users {
            for total in cgroups.lineage(*id) {
                self.totals.entry(total).and_modify(|it| *it = it.plus(user.rate)).or_insert(user.rate);
            }
        }
    }

    /// The shares of its time that went to users outside a cgroup.
    pub fn others<'a>(&'a self, id: Id, cgroups: &'a Cgroups) -> impl Iterator<Item = (Id, f64)> + 'a {
        self.heaviest.iter().copied().filter(move |(user, _)| cgroups.lineage(*user).all(|above| above != id))
    }
}

/// The probe counts a wait when it ends, which on a flooded disk is seconds late. The kernel's stall counts it as it
/// goes, but only some kinds of wait.
struct Stall {
    total: f64,
    /// What has been counted of waits that the probe has yet to report.
    ahead: f64,
}

impl Stall {
    /// The seconds of waiting in a sample, given the kernel's new total and the waits that have ended.
    fn merge(&mut self, total: f64, ended: f64) -> f64 {
        let stalled = total - std::mem::replace(&mut self.total, total);
        let waited = stalled.max(ended - self.ahead);
        self.ahead = if stalled > 0.0 { self.ahead + waited - ended } else { 0.0 };
        waited
    }
}

#[derive(Default)]
pub struct DiskMeter {
    /// Only those that have had a user lately.
    pub loads: BTreeMap<Device, DiskLoad>,
    /// The seconds for which the threads in and below each cgroup were blocked in the last sample.
    pub blocked: FxHashMap<Id, f64>,
    pub(super) blocked_since: FxHashMap<Id, f64>,
    /// Of the protected cgroups that use a disk.
    stalls: FxHashMap<Id, Stall>,
    /// The length of the last sample, in seconds.
    pub elapsed: f64,
    /// Whether the probe shows who uses the disks.
    pub is_seen: bool,
    sampled_at: Time,
}

impl DiskMeter {
    /// Tells whether it was time for a sample.
    pub(super) fn sample(&mut self, inventory: &Inventory, cx: &mut Context) -> bool {
        let (now, cgroups) = (cx.now(), inventory.cgroups());
        if now < self.sampled_at + DISK_INTERVAL * 3 / 4 {
            return false;
        }
        self.elapsed = (now - std::mem::replace(&mut self.sampled_at, now)).as_secs_f64();
        self.blocked = std::mem::take(&mut self.blocked_since);
        self.loads.values_mut().flat_map(|load| load.users.values_mut()).for_each(|it| it.sent = Flow::default());
        let traffic = cx.read_traffic();
        self.is_seen = traffic.is_some();
        // What passes through LVM or a mirror is seen again at the disks below.
        let present = &inventory.policy().config.disks.present;
        for it in traffic.into_iter().flatten().filter(|it| present.contains_key(&it.device)) {
            let (user, way) =
                (self.loads.entry(it.device).or_default().users.entry(it.id).or_default(), usize::from(it.is_write));
            user.sent.0[way] += it.bytes as f64;
            user.sent.0[way + 2] += it.operations as f64;
            user.sent_at = now;
        }
        self.loads.retain(|device, load| {
            load.users.retain(|_, user| now < user.sent_at + USER_LIFETIME);
            load.serve(cx.read_disk(*device), self.elapsed);
            load.add_up(cgroups);
            !load.users.is_empty()
        });
        self.add_unfinished_waits(cgroups, cx);
        true
    }

    fn add_unfinished_waits(&mut self, cgroups: &Cgroups, cx: &mut Context) {
        let users = self.loads.values().flat_map(|load| load.totals.keys()).filter_map(|id| cgroups.get(*id));
        let protected = BTreeMap::from_iter(users.filter(|it| it.spec.is_protected).map(|it| (it.id, &it.path)));
        self.stalls.retain(|id, _| protected.contains_key(id));
        for (id, path) in protected {
            let Some(total) = cx.read_io_stall(path) else { continue };
            let blocked = self.blocked.entry(id).or_default();
            *blocked = self.stalls.entry(id).or_insert(Stall { total, ahead: 0.0 }).merge(total, *blocked);
        }
    }

    /// The disks that a cgroup has used lately, with its rates there.
    pub fn used_by(&self, id: Id) -> impl Iterator<Item = (Device, &DiskLoad, Flow)> {
        self.loads.iter().filter_map(move |(device, load)| Some((*device, load, *load.totals.get(&id)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_counted_once_and_as_early_as_it_is_seen() {
        let mut stall = Stall { total: 0.0, ahead: 0.0 };
        let samples = [(1.0, 0.0), (2.0, 0.0), (2.5, 2.5), (2.5, 0.0), (2.5, 3.0)];
        assert_eq!(samples.map(|(total, ended)| stall.merge(total, ended)), [1.0, 1.0, 0.5, 0.0, 3.0]);
    }
}
