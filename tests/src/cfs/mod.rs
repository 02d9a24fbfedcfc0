//! A model of Linux's fair scheduler, thread by thread, for simulating the tuner. Guest tests compare it with the kernel.
//!
//! It jumps from event to event, and switching costs nothing. All CPUs share one cache, and a load is what is runnable
//! now, where Linux takes an average. Times are in seconds.

mod balance;
mod group;
mod load;
mod probe;
mod queues;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BinaryHeap};

pub use group::{Group, OVERRUN, PERIOD, Totals};
pub use load::{Demand, Load, Requests};
pub use probe::{Probe, Role, UNTRACKED};
use queues::Queues;

/// Between the entries of [`Group::log`].
pub const LOG_GAP: f64 = TICK * TICKS_PER_LOG as f64;
pub const TICK: f64 = 0.004;
const TICKS_PER_LOG: u64 = 5;
/// A tick lets a thread go on until it has run this long.
const SLICE: f64 = 0.003;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// At most 128.
    pub cpus: usize,
    /// As on Linux 7.3, a group's weight is multiplied by its runnable threads, up to the CPUs.
    pub concur: bool,
    /// On each CPU.
    pub kernel_threads: usize,
}

pub struct Host {
    pub now: f64,
    /// Those that it was given, and then the root, which has the kernel's threads.
    pub groups: Vec<Group>,
    pub probe: Probe,
    threads: Vec<Thread>,
    cpus: Vec<Cpu>,
    queues: Queues,
    sets: balance::CpuSets,
    /// A bit for each CPU that must pick a thread before time goes on.
    vacant: u128,
    /// Groups whose pool may run out or be filled before the next tick.
    watched: Vec<usize>,
    /// By the bits of their times, which sort as the times do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    ticks: u64,
    random: fastrand::Rng,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The thread on this CPU has done its work, unless it was stopped meanwhile.
    Done(u32),
    /// This thread's nap ends.
    Wake(u32),
    /// For this group: a request, a start or stop, and the turn to spinning.
    Arrival(u32),
    Switch(u32),
    Runaway(u32),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Asleep,
    /// Running, or waiting in its CPU's queue.
    Queued,
    /// By its own group's quota.
    Throttled,
    /// By an ancestor's quota.
    Squeezed,
}

#[derive(Default)]
struct Thread {
    group: usize,
    cpu: usize,
    is_kernels: bool,
    state: State,
    state_since: f64,
    /// CPU time until it next looks for work.
    work: f64,
    /// The number of the request that it serves.
    request: Option<usize>,
    /// When its nap ends, if it takes one.
    wakes_at: Option<f64>,
    trace: probe::Trace,
}

#[derive(Clone, Default)]
struct Cpu {
    /// Its queue, the running thread included.
    threads: Vec<usize>,
    running: Option<usize>,
    running_since: f64,
    done_at: f64,
    /// How often in a row it found a busier CPU and no thread light enough to take.
    failed_pulls: i32,
}

impl Host {
    /// A group's parent comes before it.
    pub fn new(machine: Machine, mut groups: Vec<Group>, seed: u64) -> Self {
        assert!((1..=128).contains(&machine.cpus), "a set of CPUs has 128 bits");
        let (root, mut random) = (groups.len(), fastrand::Rng::with_seed(seed));
        groups.iter_mut().for_each(|group| group.parent = group.parent.or(Some(root)));
        groups.push(Group::new(100, f64::INFINITY, None, Demand::of_kernel(machine.kernel_threads * machine.cpus)));
        let mut threads = Vec::new();
        for index in 0..groups.len() {
            groups[index].start(random.fork());
            let first_cpu = random.usize(..machine.cpus);
            for cpu in (0..machine.cpus).cycle().skip(first_cpu).take(groups[index].source.demand.threads) {
                let mut above = Some(index);
                while let Some(group) = above {
                    groups[group].threads.push(threads.len());
                    above = groups[group].parent.filter(|parent| *parent != root);
                }
                threads.push(Thread { group: index, cpu, is_kernels: index == root, ..Thread::default() });
            }
        }
        let mut host = Self {
            now: 0.0,
            probe: Probe::new(machine.cpus, &groups, random.fork()),
            queues: Queues::new(machine, &groups, threads.len()),
            cpus: vec![Cpu::default(); machine.cpus],
            sets: balance::CpuSets::all_idle(machine.cpus),
            vacant: 0,
            watched: Vec::new(),
            events: BinaryHeap::new(),
            ticks: 0,
            groups,
            threads,
            random,
        };
        (0..=root).for_each(|group| host.start_load(group));
        host
    }

    /// Stops early if the probe's alarm has rung, but not before `heed_from`.
    pub fn run_until(&mut self, end: f64, heed_from: f64) {
        loop {
            while self.vacant != 0 {
                self.fill(self.vacant.trailing_zeros() as usize);
            }
            let end = if self.probe.has_rung { end.min(heed_from).max(self.now) } else { end };
            let tick_at = self.ticks as f64 * TICK;
            let event_at = self.events.peek().map_or(f64::INFINITY, |Reverse((at, _))| f64::from_bits(*at));
            let pools = self.watched.iter().map(|group| (self.groups[*group].pool_changes_at(), *group));
            let (pool_at, group) =
                pools.fold((f64::INFINITY, 0), |soonest, it| if it.0 < soonest.0 { it } else { soonest });
            let next = tick_at.min(event_at).min(pool_at);
            if next > end {
                self.now = self.now.max(end);
                return;
            }
            self.now = self.now.max(next);
            if next == pool_at {
                self.groups[group].change_pool(self.now);
                self.apply_throttling(group);
            } else if next == tick_at {
                self.tick();
            } else if let Some(Reverse((_, event))) = self.events.pop() {
                self.handle(event);
            }
        }
    }

    pub fn totals(&self, group: usize) -> Totals {
        self.groups[group].totals_at(self.now)
    }

    /// In cores; infinite for none. It fills the pool, and forgives what each throttled CPU ran past it.
    pub fn write_quota(&mut self, group: usize, cores: f64) {
        let threads = self.groups[group].threads.iter().map(|thread| &self.threads[*thread]);
        let wanting = threads.filter(|thread| thread.state != State::Asleep).count().min(self.cpus.len());
        self.groups[group].write_quota(cores, wanting, self.now);
        self.watched.push(group);
        self.apply_throttling(group);
    }

    /// A weight of 0 is the idle class.
    pub fn write_weight(&mut self, group: usize, weight: u64) {
        (0..self.cpus.len()).for_each(|cpu| self.charge(cpu));
        self.queues.set_weight(group, weight);
        (0..self.cpus.len()).for_each(|cpu| self.classify(cpu));
    }

    fn schedule(&mut self, at: f64, event: Event) {
        if at.is_finite() {
            self.events.push(Reverse((at.to_bits(), event)));
        }
    }

    fn tick(&mut self) {
        let logs = self.ticks.is_multiple_of(TICKS_PER_LOG);
        self.ticks += 1;
        self.watched.clear();
        for (index, group) in self.groups.iter_mut().enumerate() {
            if logs {
                group.log.push(group.totals_at(self.now));
            }
            if group.pool_may_change(self.now, TICK, self.cpus.len()) {
                self.watched.push(index);
            }
        }
        for cpu in balance::members(self.sets.crowded) {
            if self.now - self.cpus[cpu].running_since >= SLICE {
                self.charge(cpu);
                self.queues.reweigh(cpu);
                let next = self.queues.pick(cpu);
                if next != self.cpus[cpu].running {
                    self.stop(cpu);
                    self.run(cpu, next);
                }
            }
        }
        self.balance();
    }

    fn wake(&mut self, index: usize, work: f64) {
        let thread = &mut self.threads[index];
        (thread.work, thread.wakes_at) = (work, None);
        thread.trace.wake(self.now);
        self.enter(index, self.runnable_state(self.threads[index].group));
        self.threads[index].trace.began_on = self.threads[index].cpu;
    }

    fn sleep(&mut self, index: usize) {
        self.enter(index, State::Asleep);
        let thread = &mut self.threads[index];
        thread.trace.sleep(self.now, &mut self.groups[thread.group].totals);
    }

    fn runnable_state(&self, group: usize) -> State {
        let mut upwards = std::iter::successors(Some(group), |group| self.groups[*group].parent);
        match upwards.position(|group| self.groups[group].is_throttled) {
            None => State::Queued,
            Some(0) => State::Throttled,
            Some(_) => State::Squeezed,
        }
    }

    fn apply_throttling(&mut self, group: usize) {
        for place in 0..self.groups[group].threads.len() {
            let index = self.groups[group].threads[place];
            let Thread { group, state, .. } = self.threads[index];
            if state != State::Asleep && state != self.runnable_state(group) {
                self.enter(index, self.runnable_state(group));
            }
        }
    }

    fn enter(&mut self, index: usize, state: State) {
        let thread = &mut self.threads[index];
        let lasted = self.now - std::mem::replace(&mut thread.state_since, self.now);
        match std::mem::replace(&mut thread.state, state) {
            State::Asleep => {}
            State::Queued => self.dequeue(index),
            State::Throttled => thread.trace.throttled += lasted,
            State::Squeezed => thread.trace.squeezed += lasted,
        }
        if state == State::Queued {
            let cpu = self.place(index);
            self.enqueue(index, cpu);
        }
    }

    fn enqueue(&mut self, index: usize, cpu: usize) {
        self.charge(cpu);
        self.threads[index].cpu = cpu;
        self.queues.add(index, self.threads[index].group, cpu, self.now);
        self.cpus[cpu].threads.push(index);
        self.classify(cpu);
        match self.cpus[cpu].running {
            None => self.vacant |= 1 << cpu,
            Some(running) if self.queues.preempts(index, running) => {
                self.stop(cpu);
                self.run(cpu, Some(index));
            }
            Some(_) => {}
        }
    }

    fn dequeue(&mut self, index: usize) {
        let cpu = self.threads[index].cpu;
        self.charge(cpu);
        if self.cpus[cpu].running == Some(index) {
            self.stop(cpu);
        }
        self.queues.remove(index, self.now);
        self.cpus[cpu].threads.retain(|thread| *thread != index);
        self.classify(cpu);
    }

    fn charge(&mut self, cpu: usize) {
        self.queues.charge(cpu, self.cpus[cpu].running, self.now);
    }

    fn fill(&mut self, cpu: usize) {
        if self.cpus[cpu].threads.is_empty() {
            self.pull_any(cpu);
        }
        self.charge(cpu);
        self.run(cpu, self.queues.pick(cpu));
    }

    fn run(&mut self, cpu: usize, next: Option<usize>) {
        self.vacant &= !(1 << cpu);
        (self.cpus[cpu].running, self.cpus[cpu].running_since) = (next, self.now);
        let Some(index) = next else { return self.probe.begin_turn(cpu, None, self.now) };
        let thread = &mut self.threads[index];
        let (group, work) = (&mut self.groups[thread.group], thread.work);
        let is_waived = thread.is_kernels || self.queues.is_idle_class(thread.group);
        self.probe.end_wait(&thread.trace, group.slot, is_waived, self.now, &mut group.totals);
        self.probe.begin_turn(cpu, Some(group.slot), self.now);
        self.count_running(self.threads[index].group, 1.0);
        self.set_done_in(cpu, work);
    }

    fn set_done_in(&mut self, cpu: usize, work: f64) {
        self.cpus[cpu].done_at = self.now + work;
        self.schedule(self.now + work, Event::Done(cpu as u32));
    }

    fn stop(&mut self, cpu: usize) {
        let Some(index) = self.cpus[cpu].running.take() else { return };
        let (thread, ran) = (&mut self.threads[index], self.now - self.cpus[cpu].running_since);
        thread.work = self.cpus[cpu].done_at - self.now;
        thread.trace.stop(ran, cpu, self.now);
        self.probe.note_run(self.groups[thread.group].slot, ran);
        self.count_running(self.threads[index].group, -1.0);
        self.vacant |= 1 << cpu;
    }

    fn count_running(&mut self, group: usize, change: f64) {
        let mut above = Some(group);
        while let Some(group) = above {
            self.groups[group].count_running(change, self.now);
            above = self.groups[group].parent;
        }
    }
}
