//! Who runs next on a CPU: a tree of queues, with an entity for each thread and for each group on each CPU.
//!
//! As in EEVDF, an entity's *lag* is the CPU time that its weight has earned and it has not had. That is its virtual
//! runtime seen from the queue's average, and it stays right when a weight changes. The lags of a queue add up to 0.

use super::{Group, Machine, SLICE, TICK};

/// Weights are ten times `cpu.weight`, so that their sums are whole and exact.
const THREAD_WEIGHT: f64 = 1000.0;
const IDLE_WEIGHT: f64 = 3.0;
/// The most lag that an entity takes with it when it leaves.
const MOST_LAG: f64 = 2.0 * TICK;
/// The lag that the idle class needs to displace a normal sibling. On Linux it seldom interrupts a short request.
const IDLE_ARREARS: f64 = 0.0005;
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Default)]
struct Entity {
    /// The entity whose queue it joins. A CPU's root has none.
    above: Option<usize>,
    /// A thread has none.
    group: Option<usize>,
    depth: usize,
    queue: Vec<usize>,
    /// The sum of the weights in `queue`.
    load: f64,
    weight: f64,
    lag: f64,
    left_at: f64,
}

/// A group, over all CPUs.
#[derive(Default)]
struct Share {
    parent: Option<usize>,
    /// `cpu.weight`, or 0 for `cpu.idle`.
    setting: u64,
    /// It or an ancestor has `cpu.idle`.
    is_idle_class: bool,
    threads: f64,
    /// What it spreads over its CPUs, and 0 with no thread queued.
    weight: f64,
    /// The sum of the weights of its threads or children.
    load: f64,
}

pub struct Queues {
    machine: Machine,
    shares: Vec<Share>,
    /// Those of each group by CPU, ending with the root's, and then the threads.
    entities: Vec<Entity>,
    first_thread: usize,
    charged_at: Vec<f64>,
}

impl Queues {
    pub fn new(machine: Machine, groups: &[Group], threads: usize) -> Self {
        let mut entities = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let depth = std::iter::successors(group.parent, |parent| groups[*parent].parent).count();
            entities.extend((0..machine.cpus).map(|cpu| {
                let above = group.parent.map(|parent| parent * machine.cpus + cpu);
                Entity { above, group: Some(index), depth, ..Entity::default() }
            }));
        }
        let first_thread = entities.len();
        entities.resize(first_thread + threads, Entity { weight: THREAD_WEIGHT, ..Entity::default() });
        let share = |group: &Group| Share { parent: group.parent, setting: group.first_weight, ..Share::default() };
        let shares = groups.iter().map(share).collect();
        let mut queues = Self { machine, shares, entities, first_thread, charged_at: vec![0.0; machine.cpus] };
        queues.mark_idle_class();
        queues
    }

    pub fn set_weight(&mut self, group: usize, weight: u64) {
        self.shares[group].setting = weight;
        self.count_threads(group, 0.0);
        self.mark_idle_class();
        (0..self.machine.cpus).for_each(|cpu| self.reweigh(cpu));
    }

    fn mark_idle_class(&mut self) {
        for group in 0..self.shares.len() {
            let Share { parent, setting, .. } = self.shares[group];
            self.shares[group].is_idle_class = setting == 0 || parent.is_some_and(|it| self.shares[it].is_idle_class);
        }
    }

    pub fn is_idle_class(&self, group: usize) -> bool {
        self.shares[group].is_idle_class
    }

    /// What one of the group's queued threads adds to the load of its CPU.
    pub fn thread_load(&self, group: usize) -> f64 {
        let (mut share, mut load) = (&self.shares[group], THREAD_WEIGHT);
        while let Some(parent) = share.parent {
            (load, share) = (load * share.weight / share.load, &self.shares[parent]);
        }
        load
    }

    pub fn load(&self, cpu: usize) -> f64 {
        self.entities[self.root(cpu)].load
    }

    fn count_threads(&mut self, group: usize, change: f64) {
        let (mut above, mut added) = (Some(group), change * THREAD_WEIGHT);
        let most_counted = if self.machine.concur { self.machine.cpus as f64 } else { 1.0 };
        while let Some(group) = above {
            let share = &mut self.shares[group];
            (share.threads, share.load) = (share.threads + change, share.load + added);
            let each = if share.setting == 0 { IDLE_WEIGHT } else { 10.0 * share.setting as f64 };
            let weight = each * share.threads.min(most_counted);
            (added, share.weight, above) = (weight - share.weight, weight, share.parent);
        }
    }

    pub fn add(&mut self, thread: usize, group: usize, cpu: usize, now: f64) {
        self.count_threads(group, 1.0);
        let (mut child, own) = (self.first_thread + thread, group * self.machine.cpus + cpu);
        (self.entities[child].above, self.entities[child].depth) = (Some(own), self.entities[own].depth + 1);
        let mut joins = true;
        while let Some(above) = self.entities[child].above {
            if joins {
                joins = self.entities[above].queue.is_empty();
                let Entity { lag, left_at, weight, .. } = self.entities[child];
                // A sleeper works off what it had too much, as it does in Linux by leaving the queue late.
                let earned = (now - left_at) * weight / (weight + self.entities[above].load);
                let lag = if joins { 0.0 } else { lag.max((lag + earned).min(0.0)) };
                self.spread(above, -lag);
                self.entities[child].lag = lag;
                self.entities[above].queue.push(child);
            }
            self.weigh(above);
            child = above;
        }
    }

    pub fn remove(&mut self, thread: usize, now: f64) {
        let mut child = self.first_thread + thread;
        let group = self.entities[child].above.and_then(|above| self.entities[above].group);
        self.count_threads(group.expect("a queued thread"), -1.0);
        while let Some(above) = self.entities[child].above {
            let (entity, mut lag) = (&mut self.entities[child], 0.0);
            if entity.queue.is_empty() {
                (lag, entity.lag, entity.left_at) = (entity.lag, entity.lag.clamp(-MOST_LAG, MOST_LAG), now);
                self.entities[above].queue.retain(|queued| *queued != child);
            }
            self.weigh(above);
            self.spread(above, lag);
            child = above;
        }
    }

    /// A group's weight is spread over its CPUs by where its load is.
    fn weigh(&mut self, index: usize) {
        let entity = &self.entities[index];
        let Some(share) = entity.group.map(|group| &self.shares[group]) else { return };
        let load: f64 = entity.queue.iter().map(|child| self.entities[*child].weight).sum();
        let weight = if load < share.load { share.weight * load / share.load } else { share.weight };
        (self.entities[index].load, self.entities[index].weight) = (load, weight);
    }

    /// Catches up with what has changed on other CPUs.
    pub fn reweigh(&mut self, cpu: usize) {
        self.reweigh_below(self.root(cpu));
    }

    fn reweigh_below(&mut self, index: usize) {
        for place in 0..self.entities[index].queue.len() {
            let child = self.entities[index].queue[place];
            if child < self.first_thread {
                self.reweigh_below(child);
            }
        }
        self.weigh(index);
    }

    fn root(&self, cpu: usize) -> usize {
        self.first_thread - self.machine.cpus + cpu
    }

    /// Adds to the lags in a queue, by weight.
    fn spread(&mut self, index: usize, seconds: f64) {
        if seconds != 0.0 {
            let per_weight = seconds / self.entities[index].load;
            for place in 0..self.entities[index].queue.len() {
                let child = self.entities[index].queue[place];
                self.entities[child].lag += per_weight * self.entities[child].weight;
            }
        }
    }

    /// Brings a CPU's lags up to date. It must come before any change there.
    pub fn charge(&mut self, cpu: usize, running: Option<usize>, now: f64) {
        let ran = now - std::mem::replace(&mut self.charged_at[cpu], now);
        let Some(mut child) = running.filter(|_| ran > 0.0).map(|thread| self.first_thread + thread) else { return };
        while let Some(above) = self.entities[child].above {
            if self.entities[above].queue.len() > 1 {
                self.entities[child].lag -= ran;
                self.spread(above, ran);
            }
            child = above;
        }
    }

    pub fn pick(&self, cpu: usize) -> Option<usize> {
        let mut index = self.root(cpu);
        while index < self.first_thread {
            index = self.best_in(index)?;
        }
        Some(index - self.first_thread)
    }

    /// Of those that are owed time, the one whose next slice is due first.
    fn best_in(&self, index: usize) -> Option<usize> {
        let queue = &self.entities[index].queue;
        let (mut best, mut soonest) = (*queue.first()?, f64::INFINITY);
        for &child in queue {
            let Entity { lag, weight, .. } = self.entities[child];
            if lag >= -ROUNDING && SLICE - lag < soonest * weight {
                (best, soonest) = (child, (SLICE - lag) / weight);
            }
        }
        if self.is_idle(best) && self.entities[best].lag < IDLE_ARREARS {
            let normal = queue.iter().copied().filter(|child| !self.is_idle(*child));
            return normal.max_by(|a, b| self.entities[*a].lag.total_cmp(&self.entities[*b].lag)).or(Some(best));
        }
        Some(best)
    }

    fn is_idle(&self, index: usize) -> bool {
        self.entities[index].group.is_some_and(|group| self.shares[group].setting == 0)
    }

    /// It is decided where the two branches part.
    pub fn preempts(&self, woken: usize, running: usize) -> bool {
        let [mut woken, mut running] = [woken, running].map(|thread| self.first_thread + thread);
        while self.entities[woken].above != self.entities[running].above {
            let deeper =
                if self.entities[woken].depth > self.entities[running].depth { &mut woken } else { &mut running };
            *deeper = self.entities[*deeper].above.expect("threads of one CPU");
        }
        if self.is_idle(woken) != self.is_idle(running) {
            return self.is_idle(running);
        }
        let Entity { lag, above, .. } = self.entities[running];
        lag < -ROUNDING && above.and_then(|above| self.best_in(above)) == Some(woken)
    }
}
