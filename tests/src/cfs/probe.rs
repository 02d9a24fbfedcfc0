//! What the probe would measure. It follows `ebpf/src/blame.rs`.

use super::{Group, Totals};

/// The slot of the threads that belong to no tracked group.
pub const UNTRACKED: usize = 0;

const TURNS: usize = 8;
const LEAST_BLAMED: f64 = 50e-6;
/// Held this long without a break, a CPU is not being shared.
const OCCUPIED: f64 = 0.02;
/// Waiting past the tolerable at which the alarm rings.
const ALARM: f64 = 0.005;
/// The CPU time that a second of sleep earns, and the most that a thread can save.
const EARNED_PER_SLEEP: f64 = 4.0;
const MOST_SAVED: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    pub protected: bool,
    pub on_loan: bool,
    pub shares_quota: bool,
}

/// What is known of one thread.
#[derive(Default)]
pub(super) struct Trace {
    /// When its wait or its sleep began.
    since: f64,
    pub began_on: usize,
    /// Parts of its wait.
    pub throttled: f64,
    pub squeezed: f64,
    ran_since_waking: f64,
    saved: f64,
}

impl Trace {
    pub fn new(now: f64) -> Self {
        Self { since: now, ..Self::default() }
    }

    pub fn wake(&mut self, now: f64) {
        *self = Self { saved: MOST_SAVED.min(self.saved + EARNED_PER_SLEEP * (now - self.since)), ..Self::new(now) };
    }

    pub fn stop(&mut self, ran: f64, cpu: usize, now: f64) {
        *self =
            Self { began_on: cpu, ran_since_waking: self.ran_since_waking + ran, saved: self.saved, ..Self::new(now) };
    }

    pub fn sleep(&mut self, now: f64, totals: &mut Totals) {
        let rested = self.ran_since_waking.min(self.saved);
        (totals.rested, totals.sleeps) = (totals.rested + rested, totals.sleeps + 1);
        (self.saved, self.since) = (self.saved - rested, now);
    }
}

#[derive(Clone, Copy, Default)]
struct Turn {
    /// `None` while the CPU idles.
    slot: Option<usize>,
    start: f64,
}

/// The waiting past what is tolerable, and what has happened since that was worked out.
#[derive(Clone, Copy, Default)]
struct Excess {
    seconds: f64,
    at: f64,
    ran_since: f64,
}

pub struct Probe {
    /// By slot.
    pub roles: Vec<Role>,
    /// The waiting that is tolerated for each second that a victim runs, and for each that passes.
    pub tolerated_per_run: f64,
    pub tolerated_per_wall: f64,
    pub has_rung: bool,
    /// By CPU, newest first.
    turns: Vec<[Turn; TURNS]>,
    excess: Vec<Excess>,
    /// By victim and culprit, with a list of the cells in use.
    delays: Vec<f64>,
    delayed: Vec<usize>,
    random: fastrand::Rng,
}

impl Probe {
    pub(super) fn new(cpus: usize, groups: &[Group], random: fastrand::Rng) -> Self {
        let slots = 1 + groups.iter().map(|group| group.slot).fold(UNTRACKED, usize::max);
        Self {
            roles: vec![Role::default(); slots],
            tolerated_per_run: 0.0,
            tolerated_per_wall: 0.0,
            has_rung: false,
            turns: vec![Default::default(); cpus],
            excess: vec![Excess::default(); slots],
            delays: vec![0.0; slots * slots],
            delayed: Vec::new(),
            random,
        }
    }

    /// Each victim, culprit and seconds since the last call, which also sets the alarm again.
    pub fn take_delays(&mut self) -> Vec<(usize, usize, f64)> {
        self.has_rung = false;
        let slots = self.roles.len();
        self.delayed
            .drain(..)
            .map(|cell| (cell / slots, cell % slots, std::mem::take(&mut self.delays[cell])))
            .collect()
    }

    pub(super) fn begin_turn(&mut self, cpu: usize, slot: Option<usize>, now: f64) {
        let turns = &mut self.turns[cpu];
        if turns[0].slot != slot {
            turns.copy_within(..TURNS - 1, 1);
            turns[0] = Turn { slot, start: now };
        }
    }

    pub(super) fn note_run(&mut self, slot: usize, seconds: f64) {
        self.excess[slot].ran_since += seconds;
    }

    pub(super) fn end_wait(&mut self, trace: &Trace, victim: usize, is_waived: bool, now: f64, totals: &mut Totals) {
        let throttled = trace.throttled + trace.squeezed;
        let length = (now - trace.since - throttled).max(0.0);
        totals.throttled += trace.throttled;
        totals.squeezed += trace.squeezed;
        totals.waited += length;
        self.has_rung |= throttled > 0.0 && self.roles[victim].shares_quota;
        if length < LEAST_BLAMED {
            return;
        }
        let occupier = self.occupier_elsewhere(victim, trace.began_on, length, now);
        let mut behind_loans = 0.0;
        let mut charge = |culprit: Option<usize>, seconds: f64| {
            let Some(culprit) = culprit.filter(|culprit| *culprit != victim && seconds > 0.0) else { return };
            totals.behind_others += seconds;
            if !is_waived {
                let cell = victim * self.roles.len() + culprit;
                if self.delays[cell] == 0.0 {
                    self.delayed.push(cell);
                }
                self.delays[cell] += seconds;
                behind_loans += if self.roles[culprit].on_loan { seconds } else { 0.0 };
            }
        };
        if occupier.is_some() {
            charge(occupier, length);
        } else {
            // The turns that are remembered stand for the whole of a longer wait.
            let turns = &self.turns[trace.began_on];
            let (start, mut end) = (turns[TURNS - 1].start.max(now - length), now);
            let scale = length / (now - start);
            for turn in turns {
                charge(turn.slot, (end - turn.start.max(start)) * scale);
                if turn.start <= start {
                    break;
                }
                end = turn.start;
            }
        }
        if behind_loans > 0.0 && self.roles[victim].protected {
            self.weigh(victim, behind_loans, now);
        }
    }

    /// Threads that wait behind each other do so because of whoever keeps another CPU.
    fn occupier_elsewhere(&mut self, victim: usize, cpu: usize, length: f64, now: f64) -> Option<usize> {
        let (here, cpus) = (self.turns[cpu][0], self.turns.len());
        if here.slot != Some(victim) || now - here.start < length / 2.0 || cpus == 1 {
            return None;
        }
        let turns = &self.turns[(cpu + self.random.usize(1..cpus)) % cpus];
        let is_others = |turn: &Turn| turn.slot.is_some_and(|slot| slot != victim);
        let is_occupied = now - turns[0].start > length.max(OCCUPIED) || turns.iter().all(is_others);
        turns[0].slot.filter(|slot| is_occupied && *slot != victim)
    }

    fn weigh(&mut self, victim: usize, waited: f64, now: f64) {
        let Excess { seconds, at, ran_since } = self.excess[victim];
        let tolerated = (ran_since * self.tolerated_per_run).max((now - at) * self.tolerated_per_wall);
        let seconds = (seconds - tolerated).max(0.0) + waited;
        self.has_rung |= seconds > ALARM;
        self.excess[victim] = Excess { seconds: seconds.min(ALARM), at: now, ran_since: 0.0 };
    }
}
