//! Which CPU a thread is on: where it wakes, and who pulls it away.

use super::{Host, Thread};

/// Busy CPUs even out their loads this rarely, which is why a low weight protects less than the idle class.
const TICKS_PER_BALANCE: u64 = 8;
/// Linux tries more often, but fails at first to move a thread that outweighs the imbalance.
const TICKS_PER_IDLE_CLASS_PULL: u64 = 4;
/// Loads that are closer than this factor count as even.
const EVEN: f64 = 1.02;

/// A bit for each CPU.
pub struct CpuSets {
    idle: u128,
    /// It has threads, and all are in the idle class.
    idle_class: u128,
    /// It has more than one thread.
    pub crowded: u128,
}

impl CpuSets {
    pub fn all_idle(cpus: usize) -> Self {
        Self { idle: u128::MAX >> (128 - cpus), idle_class: 0, crowded: 0 }
    }
}

pub fn members(mut set: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let cpu = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(cpu)
    })
}

/// The members from `cpu` up, and then those below it.
fn members_from(set: u128, cpu: usize) -> impl Iterator<Item = usize> {
    members(set.rotate_right(cpu as u32)).map(move |offset| (cpu + offset) % 128)
}

impl Host {
    pub(super) fn classify(&mut self, cpu: usize) {
        let threads = &self.cpus[cpu].threads;
        let is_idle_class = threads.iter().all(|thread| self.queues.is_idle_class(self.threads[*thread].group));
        let bit = 1 << cpu;
        let mark = |set: &mut u128, is_member: bool| *set = if is_member { *set | bit } else { *set & !bit };
        mark(&mut self.sets.idle, threads.is_empty());
        mark(&mut self.sets.idle_class, is_idle_class && !threads.is_empty());
        mark(&mut self.sets.crowded, threads.len() > 1);
    }

    /// An idle CPU if there is one. On a full host Linux does not search, and looks only at the thread's last CPU and
    /// its waker's. One that runs only the idle class then counts as idle.
    pub(super) fn place(&mut self, index: usize) -> usize {
        let Thread { cpu: last, is_kernels, .. } = self.threads[index];
        if is_kernels {
            return last;
        }
        members_from(self.sets.idle, last).next().unwrap_or_else(|| {
            // A timer wakes a thread from its own CPU.
            let wakers = if self.random.bool() { self.random.usize(..self.cpus.len()) } else { last };
            let lighter = if self.queues.load(wakers) < self.queues.load(last) { wakers } else { last };
            [last, wakers].into_iter().find(|cpu| self.sets.idle_class & (1 << cpu) != 0).unwrap_or(lighter)
        })
    }

    fn movable(&self, cpu: usize) -> impl Iterator<Item = usize> {
        let cpu = &self.cpus[cpu];
        cpu.threads.iter().copied().filter(|thread| cpu.running != Some(*thread) && !self.threads[*thread].is_kernels)
    }

    fn migrate(&mut self, thread: usize, cpu: usize) {
        self.dequeue(thread);
        self.enqueue(thread, cpu);
    }

    /// For a CPU that has run dry.
    pub(super) fn pull_any(&mut self, cpu: usize) {
        let busiest = members_from(self.sets.crowded, cpu).max_by_key(|other| self.cpus[*other].threads.len());
        if let Some(thread) = busiest.and_then(|busiest| self.movable(busiest).next()) {
            self.migrate(thread, cpu);
        }
    }

    pub(super) fn balance(&mut self) {
        if self.sets.crowded == 0 {
            return;
        }
        members(self.sets.idle).for_each(|cpu| self.pull_any(cpu));
        if self.ticks.is_multiple_of(TICKS_PER_IDLE_CLASS_PULL) {
            self.pull_to_idle_class();
        }
        if self.ticks.is_multiple_of(TICKS_PER_BALANCE) {
            self.even_out();
        }
    }

    /// A CPU that runs only the idle class takes a thread that waits behind another, however light the two are.
    fn pull_to_idle_class(&mut self) {
        for busy in members(self.sets.crowded & !self.sets.idle_class) {
            let Some(open) = members_from(self.sets.idle_class, busy).next() else { return };
            let is_normal = |thread: &usize| !self.queues.is_idle_class(self.threads[*thread].group);
            let has_company = self.cpus[busy].threads.iter().filter(|thread| is_normal(thread)).count() > 1;
            let waiting = self.movable(busy).find(is_normal);
            if let Some(thread) = waiting.filter(|_| has_company) {
                self.migrate(thread, open);
            }
        }
    }

    fn load_of(&self, thread: usize) -> f64 {
        let thread = &self.threads[thread];
        if thread.is_kernels { 0.0 } else { self.queues.thread_load(thread.group) }
    }

    /// The lightest CPU pulls from the heaviest, the second from the second, and so on. Each failure lets a CPU take a
    /// thread twice as heavy, so threads that cannot be spread evenly take turns.
    fn even_out(&mut self) {
        let load = |cpu: usize| self.cpus[cpu].threads.iter().map(|thread| self.load_of(*thread)).sum::<f64>();
        let mut loads: Vec<_> = (0..self.cpus.len()).map(|cpu| (load(cpu), cpu)).collect();
        self.random.shuffle(&mut loads);
        loads.sort_by(|first, second| first.0.total_cmp(&second.0));
        let crowded = self.sets.crowded;
        let heaviest = loads.iter().rev().filter(|(_, cpu)| crowded & (1 << cpu) != 0);
        for (&(light, to), &(heavy, from)) in loads.iter().zip(heaviest) {
            if heavy <= EVEN * light {
                break;
            }
            let mut threads: Vec<_> = self.movable(from).collect();
            self.random.shuffle(&mut threads);
            let (mut excess, leeway) = ((heavy - light) / 2.0, 2f64.powi(self.cpus[to].failed_pulls));
            self.cpus[to].failed_pulls += 1;
            for thread in threads {
                let load = self.load_of(thread);
                if load <= excess * leeway {
                    self.migrate(thread, to);
                    (excess, self.cpus[to].failed_pulls) = (excess - load, 0);
                }
            }
        }
    }
}
