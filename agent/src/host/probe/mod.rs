//! The only code that touches eBPF: tells the probe which cgroups matter, and reads what it saw.

mod btf;
mod hotplug;
mod instance;
mod load;
mod mapped;
mod obstacles;
mod offsets;
mod totals;

use std::{
    collections::{HashMap, VecDeque},
    mem::offset_of,
    os::fd::{AsRawFd, RawFd},
    sync::atomic::Ordering::Relaxed,
};

use cgflex_core::{
    model::{Delay, Device, Id, Problem, Role, Tuning, UNTRACKED, Wakeups},
    port::{Activity, Reading, Traffic},
};
use cgflex_ebpf::{Control, Deed, HUNGRY, ON_LOAN, PROTECTED, SHARES_QUOTA, SLOTS};
use hotplug::Hotplug;
use instance::Instance;
pub use load::{SCALED_THROTTLE_CLOCK, VMLINUX, has_scaled_throttle_clock, kernel_has_field};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
pub use obstacles::lacking_capabilities;
use rustc_hash::FxHashMap;
use totals::Details;

const MOST_CGROUPS: usize = SLOTS as usize - 1;

/// A slot's cgroup, and its counters as last read.
#[derive(Default)]
struct Tenant {
    id: Option<Id>,
    run_ns: u64,
    details: Details,
}

pub struct Probe {
    instance: Instance,
    hotplug: Hotplug,
    /// Passes on the alarm of whichever instance there is.
    alarm: Epoll,
    tenants: Vec<Tenant>,
    slots: HashMap<Id, usize>,
    /// Oldest first, so that what is still on its way to a slot rarely reaches its next tenant.
    free: VecDeque<usize>,
    pub map_bytes: u64,
}

impl Probe {
    pub fn load() -> Result<Self, Problem> {
        Self::start().map_err(obstacles::diagnose)
    }

    fn start() -> anyhow::Result<Self> {
        let probe = Self {
            instance: Instance::start(hotplug::online_cpus()?)?,
            hotplug: Hotplug::default(),
            alarm: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            tenants: vec![Tenant { id: Some(UNTRACKED), ..Tenant::default() }],
            slots: HashMap::from([(UNTRACKED, cgflex_ebpf::UNTRACKED as usize)]),
            free: VecDeque::new(),
            map_bytes: map_bytes(),
        };
        probe.listen_to(&probe.instance)?;
        Ok(probe)
    }

    fn listen_to(&self, instance: &Instance) -> nix::Result<()> {
        self.alarm.add(instance.alarm(), EpollEvent::new(EpollFlags::EPOLLIN, 0))
    }

    /// The old instance must have just been read, since what it has counted goes with it.
    fn switch_to(&mut self, mut successor: Instance) -> anyhow::Result<()> {
        for (id, slot) in self.slots.iter().filter(|(id, _)| **id != UNTRACKED) {
            successor.track(*id, *slot)?;
        }
        successor.inherit(&self.instance, self.tenants.len());
        self.listen_to(&successor)?;
        // The kernel frees a map some time after it is closed, and until then it could still call.
        let _ = self.alarm.delete(self.instance.alarm());
        self.instance = successor;
        self.map_bytes = map_bytes();
        self.tenants.iter_mut().for_each(|tenant| *tenant = Tenant { id: tenant.id, ..Tenant::default() });
        // What both saw has been told already.
        self.read_activity();
        log::info!("the probe now follows {} CPUs", self.instance.followed.len());
        Ok(())
    }

    /// Readable when harm may have begun.
    pub fn alarm_descriptor(&self) -> RawFd {
        self.alarm.0.as_raw_fd()
    }

    /// Fails only when every slot is taken.
    pub fn track(&mut self, id: Id) -> bool {
        if self.slots.contains_key(&id) {
            return true;
        }
        let slot = self.free.front().copied().unwrap_or(self.tenants.len());
        if slot > MOST_CGROUPS || self.instance.track(id, slot).is_err() {
            return false;
        }
        if self.free.pop_front().is_none() {
            self.tenants.push(Tenant::default());
            self.instance.make_room_for(self.tenants.len());
        }
        let run_ns = self.instance.totals.run_ns_of(slot).max(self.tenants[slot].run_ns);
        self.tenants[slot] = Tenant { id: Some(id), run_ns, details: self.instance.totals.details(slot) };
        self.slots.insert(id, slot);
        true
    }

    pub fn untrack(&mut self, id: Id) {
        self.set_role(id, Role::default());
        if let Some(slot) = self.slots.remove(&id) {
            self.instance.untrack(id);
            self.tenants[slot].id = None;
            self.free.push_back(slot);
        }
    }

    pub fn set_roles(&self, roles: Vec<(Id, Role)>) {
        roles.into_iter().for_each(|(id, role)| self.set_role(id, role));
    }

    fn set_role(&self, id: Id, role: Role) {
        let Some(slot) = self.slots.get(&id) else { return };
        let flags = [
            (role.protected, PROTECTED),
            (role.on_loan, ON_LOAN),
            (role.shares_quota, SHARES_QUOTA),
            (role.hungry, HUNGRY),
        ];
        let bits = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum();
        self.instance.set_role(*slot, bits);
    }

    pub fn configure(&self, tuning: &Tuning) {
        let set = |offset, share: f64| self.instance.control(offset).store((share * 1024.0) as u64, Relaxed);
        set(offset_of!(Control, tolerated_per_run), tuning.tolerated_slowdown);
        set(offset_of!(Control, tolerated_per_wall), tuning.tolerated_wait.as_secs_f64());
    }

    /// Waits that were not measured, and delays or wake-ups that were not put down to anyone.
    pub fn lost(&self) -> (u64, u64) {
        let count = |offset| self.instance.control(offset).load(Relaxed);
        (count(offset_of!(Control, lost_waits)), count(offset_of!(Control, lost_delays)))
    }

    /// Everything since the last reading. Arms the alarm again.
    pub fn read(&mut self) -> Reading {
        self.instance.flush_log();
        self.instance.arm();
        let mut reading = Reading { activity: self.read_activity(), ..Reading::default() };
        let mut sums = FxHashMap::<_, u64>::default();
        for cell in self.instance.take_pairs() {
            let id = |slot: u32| self.tenants.get(slot as usize)?.id;
            if let (Some(doer), Some(target)) = (id(cell.doer()), id(cell.target())) {
                *sums.entry((doer, cell.deed(), target)).or_default() += u64::from(cell.amount());
            }
        }
        for ((doer, deed, target), amount) in sums {
            let delay = Delay { victim: target, culprit: doer, seconds: amount as f64 / 1e6 };
            match deed {
                Deed::Delayed => reading.delays.push(delay),
                Deed::DelayedWaived => reading.waived_delays.push(delay),
                Deed::Woke => reading.wakeups.push(Wakeups { woken: target, waker: doer, count: amount }),
            }
        }
        if let Some(successor) = self.hotplug.follow(&self.instance) {
            self.switch_to(successor).unwrap_or_else(|error| self.hotplug.fail(error));
        }
        reading
    }

    /// Since it was last read. `None` if this kernel does not show it.
    pub fn read_traffic(&self) -> Option<Vec<Traffic>> {
        let traffic = self.instance.take_traffic().filter_map(|(key, bytes, operations)| {
            let (id, (major, minor)) = (self.tenants.get(key.slot() as usize)?.id?, key.device());
            Some(Traffic { id, device: Device { major, minor }, is_write: key.is_write(), bytes, operations })
        });
        self.instance.sees_disks.then(|| traffic.collect())
    }

    fn read_activity(&mut self) -> Vec<Activity> {
        let run_ns = self.instance.run_ns(self.tenants.len());
        let mut activity = Vec::new();
        for (slot, run_ns) in run_ns.into_iter().enumerate() {
            let Some(id) = self.tenants[slot].id.filter(|_| run_ns > self.tenants[slot].run_ns) else { continue };
            let details = self.instance.totals.details(slot).at_least(&self.tenants[slot].details);
            let before = std::mem::replace(&mut self.tenants[slot], Tenant { id: Some(id), run_ns, details });
            activity.push(Activity {
                id,
                run_seconds: (run_ns - before.run_ns) as f64 / 1e9,
                rested_seconds: (details.rested_ns - before.details.rested_ns) as f64 / 1e9,
                sleeps: details.sleeps - before.details.sleeps,
                blocked_seconds: (details.blocked_ns - before.details.blocked_ns) as f64 / 1e9,
                waits: details.waits.since(&before.details.waits),
            });
        }
        activity
    }
}

/// The kernel memory behind this process's maps, by the kernel's own account.
fn map_bytes() -> u64 {
    let mut maps = HashMap::new();
    for entry in std::fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten() {
        let info = std::fs::read_to_string(entry.path()).unwrap_or_default();
        let field = |key| info.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok());
        maps.extend(field("map_id:").zip(field("memlock:")));
    }
    maps.values().sum()
}
