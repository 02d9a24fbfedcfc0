//! The only code that touches eBPF: tells the probe which cgroups matter, and reads what it saw.

mod btf;
mod load;
mod mapped;
mod offsets;
mod totals;

use std::{
    collections::{HashMap, VecDeque},
    mem::offset_of,
    os::fd::{AsRawFd, RawFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use aya::{
    Ebpf,
    maps::{MapData, RingBuf},
};
use aya_log::EbpfLogger;
use cgflex_core::{
    model::{Delay, Id, Problem, Role, Tuning, UNTRACKED, Wakeups},
    port::{Activity, Reading},
};
use cgflex_ebpf::{Control, Cpu, Deed, HUNGRY, ON_LOAN, PROTECTED, PairCell, SHARES_QUOTA, SLOTS};
pub use load::{SCALED_THROTTLE_CLOCK, VMLINUX, has_scaled_throttle_clock, kernel_has_field, lacking_capabilities};
use mapped::Mapped;
use nix::time::{ClockId, clock_gettime};
use rustc_hash::FxHashMap;
use totals::{Details, Totals};

const MOST_CGROUPS: usize = SLOTS as usize - 1;

/// A slot's cgroup, and its counters as last read.
#[derive(Default)]
struct Tenant {
    id: Option<Id>,
    run_ns: u64,
    details: Details,
}

pub struct Probe {
    _programs: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    alarm: RingBuf<MapData>,
    tracked: aya::maps::HashMap<MapData, u64, u64>,
    totals: Totals,
    roles: Mapped<u64>,
    cpus: Mapped<Cpu>,
    pairs: Mapped<u64>,
    control: Mapped<Control>,
    tenants: Vec<Tenant>,
    slots: HashMap<Id, usize>,
    /// Oldest first, so that what is still on its way to a slot rarely reaches its next tenant.
    free: VecDeque<usize>,
    pub map_bytes: u64,
}

impl Probe {
    pub fn load() -> Result<Self, Problem> {
        load::load().and_then(Self::new).map_err(load::diagnose)
    }

    fn new(mut ebpf: Ebpf) -> anyhow::Result<Self> {
        let map_bytes = map_bytes();
        let mut take = |name| ebpf.take_map(name).context("the probe lacks a map");
        let (alarm, tracked) = (take("ALARM")?.try_into()?, take("TRACKED")?.try_into()?);
        let probe = Self {
            logger: EbpfLogger::init(&mut ebpf).inspect_err(|error| log::warn!("the probe cannot log: {error}")).ok(),
            alarm,
            tracked,
            totals: Totals::new(&ebpf)?,
            roles: Mapped::new(&ebpf, "ROLES")?,
            cpus: Mapped::new(&ebpf, "CPUS")?,
            pairs: Mapped::new(&ebpf, "PAIRS")?,
            control: Mapped::new(&ebpf, "CONTROL")?,
            tenants: vec![Tenant { id: Some(UNTRACKED), ..Tenant::default() }],
            slots: HashMap::from([(UNTRACKED, cgflex_ebpf::UNTRACKED as usize)]),
            free: VecDeque::new(),
            map_bytes,
            _programs: ebpf,
        };
        probe.void_cache();
        probe.control(offset_of!(Control, pair_stride)).store(probe.pair_stride() as u64, Relaxed);
        probe.size_pair_table();
        probe.arm();
        Ok(probe)
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        self.control.word(0, offset)
    }

    fn void_cache(&self) {
        self.control(offset_of!(Control, generation)).fetch_add(1, Relaxed);
    }

    fn pair_stride(&self) -> usize {
        self.pairs.len() / self.cpus.len()
    }

    /// Several cells for every pair of slots that were ever in use, up to all that a CPU has.
    fn pair_cells(&self) -> usize {
        (16 * self.tenants.len().pow(2)).next_power_of_two().min(self.pair_stride())
    }

    fn size_pair_table(&self) {
        self.control(offset_of!(Control, pair_mask)).store(self.pair_cells() as u64 - 1, Relaxed);
    }

    /// The probe calls once, and then not again until this is done.
    fn arm(&self) {
        self.control(offset_of!(Control, armed)).store(1, Relaxed);
    }

    /// Readable when harm may have begun.
    pub fn alarm_descriptor(&self) -> RawFd {
        self.alarm.as_raw_fd()
    }

    /// Fails only when every slot is taken.
    pub fn track(&mut self, id: Id) -> bool {
        if self.slots.contains_key(&id) {
            return true;
        }
        let slot = self.free.front().copied().unwrap_or(self.tenants.len());
        if slot > MOST_CGROUPS || self.tracked.insert(id, slot as u64, 0).is_err() {
            return false;
        }
        if self.free.pop_front().is_none() {
            self.tenants.push(Tenant::default());
            self.size_pair_table();
        }
        let run_ns = self.totals.run_ns_of(slot).max(self.tenants[slot].run_ns);
        self.tenants[slot] = Tenant { id: Some(id), run_ns, details: self.totals.details(slot) };
        self.slots.insert(id, slot);
        self.void_cache();
        true
    }

    pub fn untrack(&mut self, id: Id) {
        self.set_role(id, Role::default());
        if let Some(slot) = self.slots.remove(&id) {
            // The only failure is a key that is gone already.
            let _ = self.tracked.remove(&id);
            self.tenants[slot].id = None;
            self.free.push_back(slot);
            self.void_cache();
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
        let word = self.roles.word(*slot, 0);
        // A needless store would take the cache line from the CPUs that read it.
        if word.load(Relaxed) != bits {
            let was_hungry = word.swap(bits, Relaxed) & HUNGRY != 0;
            let change = u64::from(role.hungry).wrapping_sub(was_hungry.into());
            self.control(offset_of!(Control, hungry_slots)).fetch_add(change, Relaxed);
        }
    }

    pub fn configure(&self, tuning: &Tuning) {
        let highest = aya::util::online_cpus().ok().and_then(|cpus| cpus.into_iter().max()).unwrap_or(0);
        self.control(offset_of!(Control, cpu_span)).store(u64::from(highest) + 1, Relaxed);
        let set = |offset, share: f64| self.control(offset).store((share * 1024.0) as u64, Relaxed);
        set(offset_of!(Control, tolerated_per_run), tuning.tolerated_slowdown);
        set(offset_of!(Control, tolerated_per_wall), tuning.tolerated_wait.as_secs_f64());
    }

    /// Waits that were not measured, and delays or wake-ups that were not put down to anyone.
    pub fn lost(&self) -> (u64, u64) {
        let count = |offset| self.control(offset).load(Relaxed);
        (count(offset_of!(Control, lost_waits)), count(offset_of!(Control, lost_delays)))
    }

    /// Everything since the last reading. Arms the alarm again.
    pub fn read(&mut self) -> Reading {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        while self.alarm.next().is_some() {}
        self.arm();
        let mut reading = Reading { activity: self.read_activity(), ..Reading::default() };
        let mut sums = FxHashMap::<_, u64>::default();
        let in_use = self.pairs.words().chunks(self.pair_stride()).flat_map(|of_cpu| &of_cpu[..self.pair_cells()]);
        for word in in_use.filter(|word| word.load(Relaxed) != 0) {
            let cell = PairCell(word.swap(0, Relaxed));
            let id = |slot: u32| self.tenants.get(slot as usize)?.id;
            if let (true, Some(doer), Some(target)) = (cell.key() != 0, id(cell.doer()), id(cell.target())) {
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
        reading
    }

    fn read_activity(&mut self) -> Vec<Activity> {
        // Closed turns are read before open ones. A turn that ends in between is then missed
        // until the next reading, rather than counted twice.
        let mut run_ns = self.totals.run_ns(self.tenants.len());
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64);
        for cpu in 0..self.cpus.len() {
            let field = |offset| self.cpus.word(cpu, offset).load(Relaxed);
            if field(offset_of!(Cpu, synced_at)) != 0
                && let Some(total) = run_ns.get_mut(field(offset_of!(Cpu, running)) as usize)
            {
                *total += now
                    .wrapping_sub(field(offset_of!(Cpu, clock_offset)))
                    .saturating_sub(field(offset_of!(Cpu, since)));
            }
        }
        let mut activity = Vec::new();
        for (slot, run_ns) in run_ns.into_iter().enumerate() {
            let Some(id) = self.tenants[slot].id.filter(|_| run_ns > self.tenants[slot].run_ns) else { continue };
            let details = self.totals.details(slot).at_least(&self.tenants[slot].details);
            let before = std::mem::replace(&mut self.tenants[slot], Tenant { id: Some(id), run_ns, details });
            activity.push(Activity {
                id,
                run_seconds: (run_ns - before.run_ns) as f64 / 1e9,
                rested_seconds: (details.rested_ns - before.details.rested_ns) as f64 / 1e9,
                sleeps: details.sleeps - before.details.sleeps,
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
