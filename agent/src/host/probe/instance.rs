//! One copy of the probe in the kernel, with room for a fixed set of CPUs. It knows slots, and no cgroups.

use std::{
    mem::offset_of,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{HashMap, MapData, RingBuf},
};
use aya_log::EbpfLogger;
use cgflex_ebpf::{Control, Cpu, HUNGRY, IDLE, NO_ROW, PairCell, TRAFFIC_CELLS, TrafficCell, TrafficKey};
use nix::time::{ClockId, clock_gettime};

use super::{hotplug::CpuSet, load, mapped::Mapped, totals::Totals};

pub struct Instance {
    programs: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    alarm: RingBuf<MapData>,
    tracked: HashMap<MapData, u64, u64>,
    roles: Mapped<u64>,
    cpus: Mapped<Cpu>,
    online: Mapped<u64>,
    pairs: Mapped<u64>,
    traffic: Mapped<TrafficCell>,
    pub sees_disks: bool,
    control: Mapped<Control>,
    pub totals: Totals,
    /// The CPUs that have a row, in its order.
    pub followed: CpuSet,
}

impl Instance {
    pub fn start(followed: CpuSet) -> Result<Self> {
        let (mut ebpf, of_disks) = load::load(&followed)?;
        let mut take = |name| ebpf.take_map(name).context("the probe lacks a map");
        let (alarm, tracked) = (take("ALARM")?.try_into()?, take("TRACKED")?.try_into()?);
        let mut instance = Self {
            logger: EbpfLogger::init(&mut ebpf).inspect_err(|error| log::warn!("the probe cannot log: {error}")).ok(),
            alarm,
            tracked,
            roles: Mapped::new(&ebpf, "ROLES")?,
            cpus: Mapped::new(&ebpf, "CPUS")?,
            online: Mapped::new(&ebpf, "ONLINE")?,
            pairs: Mapped::new(&ebpf, "PAIRS")?,
            traffic: Mapped::new(&ebpf, "TRAFFIC")?,
            sees_disks: of_disks.is_some(),
            control: Mapped::new(&ebpf, "CONTROL")?,
            totals: Totals::new(&ebpf)?,
            followed,
            programs: ebpf,
        };
        let set = |cpu, offset, value| instance.cpus.word(cpu, offset).store(value, Relaxed);
        for cpu in 0..instance.cpus.len() {
            set(cpu, offset_of!(Cpu, row), NO_ROW);
            set(cpu, offset_of!(Cpu, running), IDLE);
        }
        instance.followed.iter().zip(0..).for_each(|(cpu, row)| set(*cpu as usize, offset_of!(Cpu, row), row));
        instance.set_online(&instance.followed);
        instance.control(offset_of!(Control, pair_stride)).store(instance.pair_stride() as u64, Relaxed);
        instance.make_room_for(1);
        instance.void_cache();
        instance.arm();
        load::attach(&mut instance.programs, of_disks)?;
        Ok(instance)
    }

    /// The word at `offset_of!(Control, ..)`.
    pub fn control(&self, offset: usize) -> &AtomicU64 {
        self.control.word(0, offset)
    }

    /// Takes on the settings, roles and losses of the instance that it replaces.
    pub fn inherit(&self, old: &Self, slots: usize) {
        for offset in [
            offset_of!(Control, tolerated_per_run),
            offset_of!(Control, tolerated_per_wall),
            offset_of!(Control, lost_waits),
            offset_of!(Control, lost_delays),
        ] {
            self.control(offset).store(old.control(offset).load(Relaxed), Relaxed);
        }
        (0..slots).for_each(|slot| self.set_role(slot, old.roles.word(slot, 0).load(Relaxed)));
        self.make_room_for(slots);
    }

    pub fn set_online(&self, online: &CpuSet) {
        let cpus = Vec::from_iter(online.intersection(&self.followed));
        cpus.iter().zip(self.online.words()).for_each(|(cpu, word)| _ = update(word, u64::from(**cpu)));
        update(self.control(offset_of!(Control, online_cpus)), cpus.len() as u64);
    }

    pub fn track(&mut self, id: u64, slot: usize) -> Result<()> {
        self.tracked.insert(id, slot as u64, 0)?;
        self.void_cache();
        Ok(())
    }

    pub fn untrack(&mut self, id: u64) {
        // The only failure is a key that is gone already.
        let _ = self.tracked.remove(&id);
        self.void_cache();
    }

    fn void_cache(&self) {
        for cpu in &self.followed {
            self.cpus.word(*cpu as usize, offset_of!(Cpu, generation)).fetch_add(1, Relaxed);
        }
    }

    pub fn set_role(&self, slot: usize, bits: u64) {
        let [before, after] = [update(self.roles.word(slot, 0), bits), bits].map(|it| u64::from(it & HUNGRY != 0));
        if before != after {
            self.control(offset_of!(Control, hungry_slots)).fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    fn pair_stride(&self) -> usize {
        self.pairs.len() / self.followed.len()
    }

    /// Several cells for every pair of so many slots, and for each one's traffic, up to all that a CPU has.
    pub fn make_room_for(&self, slots: usize) {
        let cells = (16 * slots.pow(2)).next_power_of_two().min(self.pair_stride());
        update(self.control(offset_of!(Control, pair_mask)), cells as u64 - 1);
        let cells = (64 * slots).next_power_of_two().min(TRAFFIC_CELLS as usize);
        update(self.control(offset_of!(Control, traffic_mask)), cells as u64 - 1);
    }

    /// Empties the table of traffic, and gives the bytes and operations in each cell. One that has had none is freed.
    pub fn take_traffic(&self) -> impl Iterator<Item = (TrafficKey, u64, u64)> {
        let mask = self.control(offset_of!(Control, traffic_mask)).load(Relaxed) as usize;
        let in_use =
            (0..self.traffic.len()).step_by(TRAFFIC_CELLS as usize).flat_map(move |first| first..=first + mask);
        in_use.filter_map(|cell| {
            let take = |offset| self.traffic.word(cell, offset).swap(0, Relaxed);
            let key =
                Some(self.traffic.word(cell, offset_of!(TrafficCell, key)).load(Relaxed)).filter(|it| *it != 0)?;
            let (bytes, operations) = (take(offset_of!(TrafficCell, bytes)), take(offset_of!(TrafficCell, operations)));
            if bytes + operations == 0 {
                take(offset_of!(TrafficCell, key));
                return None;
            }
            Some((TrafficKey(key), bytes, operations))
        })
    }

    /// Empties the table of pairs.
    pub fn take_pairs(&self) -> impl Iterator<Item = PairCell> {
        let mask = self.control(offset_of!(Control, pair_mask)).load(Relaxed) as usize;
        let in_use = self.pairs.words().chunks(self.pair_stride()).flat_map(move |row| &row[..=mask]);
        let taken = in_use.filter(|word| word.load(Relaxed) != 0).map(|word| PairCell(word.swap(0, Relaxed)));
        taken.filter(|cell| cell.key() != 0)
    }

    /// Of the first so many slots, with the turns that are still open.
    pub fn run_ns(&self, slots: usize) -> Vec<u64> {
        // Closed turns are read before open ones. A turn that ends in between is then missed
        // until the next reading, rather than counted twice.
        let mut run_ns = self.totals.run_ns(slots);
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64);
        for cpu in &self.followed {
            let field = |offset| self.cpus.word(*cpu as usize, offset).load(Relaxed);
            if field(offset_of!(Cpu, synced_at)) != 0
                && let Some(total) = run_ns.get_mut(field(offset_of!(Cpu, running)) as usize)
            {
                *total += now
                    .wrapping_sub(field(offset_of!(Cpu, clock_offset)))
                    .saturating_sub(field(offset_of!(Cpu, since)));
            }
        }
        run_ns
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// The probe calls once, and then not again until this is done.
    pub fn arm(&mut self) {
        while self.alarm.next().is_some() {}
        self.control(offset_of!(Control, armed)).store(1, Relaxed);
    }

    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// Gives the old value. A needless store would take the cache line from the CPUs that read it.
fn update(word: &AtomicU64, value: u64) -> u64 {
    let old = word.load(Relaxed);
    if old != value {
        word.store(value, Relaxed);
    }
    old
}
