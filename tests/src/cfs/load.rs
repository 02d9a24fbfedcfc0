//! What a group's threads want to do.

use std::collections::VecDeque;

use super::{Event, Host, State};

#[derive(Clone, Copy, Debug, Default)]
pub enum Load {
    #[default]
    Spin,
    /// Poisson arrivals that need this many cores, served in order by a pool. What is left when they stop is still served.
    Service(f64),
    /// Each thread uses `burn` of CPU time and then sleeps, for 0.5 to 1.5 x `sleep`.
    Nap { burn: f64, sleep: f64 },
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub load: Load,
    pub threads: usize,
    /// The times at which it starts, stops, starts again and so on. Only a service keeps its threads over a stop.
    pub switches: Vec<f64>,
    /// The CPU time of each request to a service.
    pub work: f64,
    /// From each of these times on, a service's arrivals need this many cores instead.
    pub phases: Vec<(f64, f64)>,
    /// When a service's threads stop serving, and spin.
    pub spins_from: Option<f64>,
}

impl Demand {
    pub fn spin(threads: usize) -> Self {
        Self { threads, switches: vec![0.0], ..Self::default() }
    }

    pub(super) fn of_kernel(threads: usize) -> Self {
        Self { load: Load::Nap { burn: 50e-6, sleep: 0.04 }, ..Self::spin(threads) }
    }
}

/// Those that a service was sent.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// When each came, and when it was answered, if it was.
    times: Vec<(f64, Option<f64>)>,
    /// The most CPU time that they ever still needed.
    pub worst_backlog: f64,
}

impl Requests {
    pub fn arrivals(&self) -> impl Iterator<Item = f64> {
        self.times.iter().map(|(came, _)| *came)
    }

    /// The `percentile`, from 0 to 100, of those that came from `from` to `to`. One with no answer counts until `end`.
    pub fn latency(&self, percentile: f64, from: f64, to: f64, end: f64) -> f64 {
        let chosen = self.times.iter().filter(|(came, _)| (from..to).contains(came));
        let mut latencies: Vec<_> = chosen.map(|(came, answered)| answered.unwrap_or(end) - came).collect();
        assert!(!latencies.is_empty(), "no request came from {from} to {to}");
        let rank = ((latencies.len() - 1) as f64 * percentile / 100.0).round() as usize;
        *latencies.select_nth_unstable_by(rank, f64::total_cmp).1
    }
}

/// A demand while it runs.
pub struct Source {
    pub demand: Demand,
    pub requests: Requests,
    /// Its own, so that its arrivals are the same whatever else happens.
    pub random: fastrand::Rng,
    switches_made: usize,
    requests_taken: usize,
    /// A service's threads that have no request.
    free: VecDeque<usize>,
    has_run_away: bool,
}

impl Source {
    pub fn new(demand: Demand) -> Self {
        let (requests, switches_made, requests_taken, free, has_run_away) = Default::default();
        let random = fastrand::Rng::with_seed(0);
        Self { demand, requests, random, switches_made, requests_taken, free, has_run_away }
    }

    fn next_arrival(&mut self, mut after: f64) -> f64 {
        let Demand { load: Load::Service(cores), switches, phases, work, .. } = &self.demand else {
            return f64::INFINITY;
        };
        while after.is_finite() {
            let (switch, phase) =
                (switches.partition_point(|at| *at <= after), phases.partition_point(|it| it.0 <= after));
            let changes = [switches.get(switch).copied(), phases.get(phase).map(|(at, _)| *at)];
            let change = changes.into_iter().flatten().fold(f64::INFINITY, f64::min);
            let cores = phases[..phase].last().map_or(*cores, |(_, cores)| *cores);
            let arrival = after - (1.0 - self.random.f64()).ln() * work / cores;
            if switch % 2 == 1 && arrival < change {
                return arrival;
            }
            after = change;
        }
        after
    }

    /// The next request's number, and its work.
    fn take_work(&mut self) -> Option<(Option<usize>, f64)> {
        if self.has_run_away {
            return Some((None, f64::INFINITY));
        }
        (self.requests_taken < self.requests.times.len()).then(|| {
            self.requests_taken += 1;
            (Some(self.requests_taken - 1), self.demand.work)
        })
    }
}

impl Host {
    pub(super) fn start_load(&mut self, index: usize) {
        let group = &mut self.groups[index];
        let source = &mut group.source;
        if let Load::Service(_) = source.demand.load {
            source.free.extend(&group.threads);
            let (arrival, runaway) = (source.next_arrival(0.0), source.demand.spins_from);
            self.schedule(arrival, Event::Arrival(index as u32));
            self.schedule(runaway.unwrap_or(f64::INFINITY), Event::Runaway(index as u32));
        } else if let Some(&at) = source.demand.switches.first() {
            self.schedule(at, Event::Switch(index as u32));
        }
    }

    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Done(cpu) => self.finish(cpu as usize),
            Event::Wake(index) => {
                let thread = &self.threads[index as usize];
                if let Load::Nap { burn, .. } = self.groups[thread.group].source.demand.load
                    && thread.wakes_at == Some(self.now)
                {
                    self.wake(index as usize, burn);
                }
            }
            Event::Arrival(index) => {
                let group = &mut self.groups[index as usize];
                let (used, source) = (group.used_at(self.now), &mut group.source);
                source.requests.times.push((self.now, None));
                let backlog = source.requests.times.len() as f64 * source.demand.work - used;
                source.requests.worst_backlog = source.requests.worst_backlog.max(backlog);
                let next = source.next_arrival(self.now);
                self.schedule(next, event);
                self.hand_out_work(index as usize);
            }
            Event::Switch(group) => self.switch(group as usize),
            Event::Runaway(group) => {
                self.groups[group as usize].source.has_run_away = true;
                self.hand_out_work(group as usize);
            }
        }
    }

    fn hand_out_work(&mut self, group: usize) {
        while let Some(&thread) = self.groups[group].source.free.front()
            && let Some((request, work)) = self.groups[group].source.take_work()
        {
            self.groups[group].source.free.pop_front();
            self.threads[thread].request = request;
            self.wake(thread, work);
        }
    }

    fn finish(&mut self, cpu: usize) {
        let Some(index) = self.cpus[cpu].running.filter(|_| self.cpus[cpu].done_at == self.now) else { return };
        let thread = &mut self.threads[index];
        let source = &mut self.groups[thread.group].source;
        if let Some(request) = thread.request.take() {
            source.requests.times[request].1 = Some(self.now);
        }
        if let Load::Nap { sleep, .. } = source.demand.load {
            let at = self.now + sleep * (0.5 + source.random.f64());
            thread.wakes_at = Some(at);
            self.schedule(at, Event::Wake(index as u32));
        } else if let Some((request, work)) = source.take_work() {
            thread.request = request;
            return self.set_done_in(cpu, work);
        } else {
            source.free.push_back(index);
        }
        self.sleep(index);
    }

    fn switch(&mut self, group: usize) {
        let source = &mut self.groups[group].source;
        source.switches_made += 1;
        let (starts, next) = (source.switches_made % 2 == 1, source.demand.switches.get(source.switches_made).copied());
        let work = if let Load::Nap { burn, .. } = source.demand.load { burn } else { f64::INFINITY };
        self.schedule(next.unwrap_or(f64::INFINITY), Event::Switch(group as u32));
        for index in self.groups[group].threads.clone() {
            self.threads[index].wakes_at = None;
            if starts {
                self.threads[index].trace = super::probe::Trace::new(self.now);
                self.wake(index, work);
            } else if self.threads[index].state != State::Asleep {
                self.sleep(index);
            }
        }
    }
}
