//! The running agent: sample, decide, apply, publish.
//!
//! [`Agent`] is plain synchronous code that does what is due and says when it is next needed.
//! [`run`] wakes it for that, and for signals, cgroup events and the probe's alarm.

mod discover;
mod fight;
mod group;
mod knobs;
mod lifecycle;
mod measure;
mod meter;
mod order;
mod publish;
mod reconcile;
mod record;
mod run;
mod sample;
mod schedule;
mod throttlers;
mod totals;
mod units;
mod worker;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use group::Groups;
pub use run::run;
use schedule::Schedule;
use worker::Finished;

use crate::{
    cgroup::{Tree, Watch},
    control::{Controller, LEAST_INTERVAL},
    export::Board,
    journal::{Entry, Journal, Lock},
    load::Loaded,
    path::CgroupPath,
    probe::Probe,
    problem::Problem,
    status::{Allocation, HostStatus},
};

const TICK: Duration = Duration::from_secs(1);
/// Makes up for any event that the kernel did not report.
const RESCAN: Duration = Duration::from_secs(600);
/// Events are batched, so that a storm of them costs a bounded share of a CPU.
const EVENT_GAP: Duration = Duration::from_millis(20);
/// How long a backlog of cgroups may keep the tuner waiting.
const SLICE: Duration = Duration::from_millis(20);

struct Agent {
    loaded: Loaded,
    dry_run: bool,
    reload_error: Option<String>,
    tree: Arc<Tree>,
    watch: Watch,
    journal: Journal,
    lock: Option<Lock>,
    probe: Result<Probe, Problem>,
    controller: Controller,
    groups: Groups,
    schedule: Schedule,
    workers: worker::Workers,
    board: Arc<Board>,
    own_cgroup: Option<CgroupPath>,
    /// As many as there are file descriptors for, and the cgroups past that.
    most_groups: usize,
    skipped: HashSet<CgroupPath>,
    uncreated: HashMap<CgroupPath, Problem>,
    /// What systemd still holds for units that have no cgroup now, and since when.
    stopped_units: HashMap<CgroupPath, (Instant, Entry)>,
    warned: HashSet<String>,
    allocation: Allocation,
    host: HostStatus,
    /// Read at each tick for the status, and at each sample for the tuner.
    throttlers: throttlers::Throttlers,
    squeezers: throttlers::Throttlers,
    blind_busy_seconds: Option<f64>,
    ticks: u64,
    next_publish: Instant,
    last: Times,
    pending: Pending,
}

/// When each thing was last done.
struct Times {
    start: Instant,
    tick: Instant,
    sample: Instant,
    rescan: Instant,
    events: Instant,
}

#[derive(Default)]
struct Pending {
    sample_at: Option<Instant>,
    events: bool,
    creation: bool,
    totals: bool,
    publish: bool,
    /// Groups that have yet to be tried under the config in force.
    first_pass: Option<Instant>,
}

impl Agent {
    fn uptime(&self) -> f64 {
        self.last.start.elapsed().as_secs_f64()
    }

    fn sample_within(&mut self, delay: Duration) {
        let at = self.last.sample + delay.max(LEAST_INTERVAL);
        self.pending.sample_at = Some(self.pending.sample_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Does what is due, and tells when more will be.
    fn work(&mut self) -> Instant {
        let now = Instant::now();
        let ticks = now >= self.last.tick + TICK;
        if ticks || self.pending.sample_at.is_some_and(|at| at <= now) {
            self.sample();
        }
        if self.pending.events && now >= self.last.events + EVENT_GAP {
            self.handle_events();
        }
        if ticks {
            self.tick(now);
        }
        while let Some(id) = self.schedule.take_due(Instant::now()) {
            self.reconcile(id, None);
            if now.elapsed() > SLICE {
                break;
            }
        }
        let passed =
            self.pending.first_pass.take_if(|began| self.schedule.next().is_none_or(|next| next > *began)).is_some();
        if passed || (self.pending.publish && now >= self.next_publish) {
            self.publish();
        }
        if passed {
            self.send_roles();
            self.announce_ready();
        }
        self.board.beat();
        let Pending { sample_at, events, publish, .. } = self.pending;
        [
            sample_at,
            self.schedule.next(),
            events.then(|| self.last.events + EVENT_GAP),
            publish.then_some(self.next_publish),
        ]
        .into_iter()
        .flatten()
        .fold(self.last.tick + TICK, Instant::min)
    }

    fn tick(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.last.tick, now);
        self.ticks += 1;
        let must_poll = self.watch.failure.is_some() && self.schedule.next().is_none_or(|next| next > now);
        if must_poll || now >= self.last.rescan + RESCAN {
            self.rescan();
        } else if self.pending.creation {
            self.create_cgroups();
        }
        if self.pending.totals {
            self.add_up();
        }
        self.measure(elapsed);
        (self.pending.publish, self.next_publish) = (true, now);
    }

    fn finish(&mut self, job: Finished) {
        match job {
            Finished::Shrink(shrink, result) => self.shrunk(&shrink, result),
            Finished::UnitChange(id, change, result) => self.systemd_answered(id, &change, result),
            Finished::Release(inode) => self.journal.remove(inode),
        }
    }

    /// For what would otherwise be said at every scan.
    fn warn_once(&mut self, message: String) {
        const MOST_KEPT: usize = 100;
        if self.warned.len() < MOST_KEPT && !self.warned.contains(&message) {
            log::warn!("{message}");
            self.warned.insert(message);
        }
    }
}
