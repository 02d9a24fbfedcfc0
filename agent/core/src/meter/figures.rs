//! One cgroup's figures between ticks, and the last few ticks.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    Resource, Shortage,
    culprits::Culprits,
    disk_waits::DiskWait,
    growth::{Growth, Leak},
    profile::{FlatOut, Profile},
};
use crate::{
    model::{CgroupPath, Details, Id, Time, Usage, Waits},
    port::Counters,
};

pub const RECENT_TICKS: usize = 5;

/// Seconds spent during one tick.
#[derive(Default)]
pub struct Tick {
    pub elapsed: f64,
    pub used: f64,
    pub throttled_wait: f64,
    pub contention_wait: f64,
    pub memory_stall: f64,
    pub throttler: Option<Throttler>,
    /// Why its quota was under its limit at some time in the tick.
    pub restraint: Option<&'static str>,
    pub delayed_by: FxHashMap<Id, f64>,
    pub blocked: f64,
    pub disk: DiskWait,
    /// Read, and written.
    pub disk_bytes: [f64; 2],
    /// Its stalls, or its waits to read back what the kernel took.
    pub memory_wait: f64,
    pub shortage: Option<Shortage>,
    pub refault_bytes: f64,
    /// What it has taken of the host's memory.
    pub intake_bytes: f64,
    pub refused_forks: f64,
}

#[derive(Clone, PartialEq)]
pub enum Throttler {
    Own,
    Ancestor(CgroupPath),
}

#[derive(Default)]
pub struct Figures {
    /// As last read. `None` until then.
    pub counters: Option<Counters>,
    pub read_at: Time,
    /// As last read, with the memory that was in use then.
    pub details: Option<Arc<Details>>,
    pub(super) detailed_usage_bytes: u64,
    pub working_set_bytes: Option<u64>,
    /// Whether something has happened that the next reading needs the details for.
    pub(super) wants_details: bool,
    pub has_met_its_limit: bool,
    pub growth: Option<Box<Growth>>,
    /// When a process in it was last killed for lack of memory, and why.
    pub kill: Option<(Time, Shortage)>,
    /// Read and written, since the probe first followed it.
    pub disk_bytes: [f64; 2],
    /// The waiting that was caused by those who should have given way, and when each was last added to.
    pub harms: BTreeMap<Resource, (Culprits, Time)>,
    /// Since when they may have grown.
    unread_since: Option<Time>,
    pub profile: Profile,
    pub(super) flat_out: FlatOut,
    pub culprits: Culprits,
    /// CPU seconds used past its request.
    pub borrowed: f64,
    /// CPU seconds used past the limit that its owner set.
    pub gained: f64,
    pub waits: Waits,
    pub inflicted: f64,
    pub suffered: f64,
    /// Without the probe: the kernel's counters at the last sample.
    pub(super) blind_totals: Option<Usage>,
    /// A task that takes it past its hard limit.
    pub(super) realtime_task: Option<String>,
    open: Tick,
    closed: VecDeque<Tick>,
    /// For how many more ticks the kernel's counters are worth reading.
    awake_for: usize,
}

impl Figures {
    pub fn new(now: Time) -> Self {
        Self { profile: Profile::new(now.as_secs_f64()), ..Self::default() }
    }

    /// Oldest first.
    pub fn recent_ticks(&self) -> &VecDeque<Tick> {
        &self.closed
    }

    /// The figures may have changed, and the next tick should look.
    pub fn wake(&mut self) {
        self.awake_for = self.awake_for.max(1);
    }

    pub fn is_awake(&self) -> bool {
        self.awake_for > 0
    }

    /// `began` is the start of the tick that has just ended. Gives how urgent the reading is.
    pub fn await_reading(&mut self, began: Time, now: Time) -> Duration {
        let since = *self.unread_since.get_or_insert(began.max(self.read_at));
        self.wake();
        Duration::from_secs_f64(self.open.used + self.open.throttled_wait) + (now - since) / 1000
    }

    /// Gives the counters before, and the time in which they have grown.
    pub fn note_reading(&mut self, counters: Counters, now: Time) -> (Counters, Duration) {
        self.read_at = now;
        (self.counters.replace(counters).unwrap_or_default(), now - self.unread_since.take().unwrap_or(now))
    }

    pub fn leaks(&self) -> impl Iterator<Item = Leak> {
        self.growth.iter().flat_map(|growth| growth.leaks())
    }

    pub fn add_disk_bytes(&mut self, bytes: [f64; 2]) {
        for (way, bytes) in bytes.into_iter().enumerate() {
            self.disk_bytes[way] += bytes;
            self.open.disk_bytes[way] += bytes;
        }
        self.wants_details = true;
        self.wake();
    }

    pub fn add_activity(&mut self, run_seconds: f64, blocked_seconds: f64, waits: &Waits) {
        self.open.blocked += blocked_seconds;
        self.open.used += run_seconds;
        self.waits.add(waits);
        self.open.throttled_wait += waits.throttled.seconds();
        self.open.contention_wait += waits.contention.seconds();
        self.wake();
    }

    pub fn add_delay(&mut self, culprit: Id, seconds: f64) {
        self.suffered += seconds;
        *self.open.delayed_by.entry(culprit).or_default() += seconds;
    }

    pub fn add_inflicted(&mut self, seconds: f64) {
        self.inflicted += seconds;
        self.wake();
    }

    pub fn note_restraint(&mut self, reason: Option<&'static str>) {
        self.open.restraint = reason.or(self.open.restraint);
    }

    pub fn take_tick(&mut self) -> Tick {
        std::mem::take(&mut self.open)
    }

    /// A cgroup that ran or waited stays awake until that has left its means.
    pub fn close_tick(&mut self, tick: Tick) {
        let has_waited = tick.disk.seconds + tick.memory_stall > 0.0;
        self.wants_details |= has_waited;
        self.awake_for = if tick.used > 0.0 || has_waited { RECENT_TICKS } else { self.awake_for.saturating_sub(1) };
        if self.closed.len() == RECENT_TICKS {
            self.closed.pop_front();
        }
        self.closed.push_back(tick);
        if !self.is_awake() {
            self.closed = VecDeque::new();
        }
    }
}
