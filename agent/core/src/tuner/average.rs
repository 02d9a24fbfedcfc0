//! Running averages that cost nothing while a cgroup is idle.

use std::collections::BTreeMap;

use super::{Id, P};

/// An amount in each second that is not worth keeping.
const NEGLIGIBLE: f64 = 1e-5;

/// The end of a sample and its length, in seconds.
#[derive(Clone, Copy)]
pub struct Span {
    pub now: f64,
    pub elapsed: f64,
}

/// An amount in each second, lately.
#[derive(Clone, Copy, Default)]
pub struct Average {
    rate: f64,
    at: f64,
}

impl Average {
    pub fn new(rate: f64, at: f64) -> Self {
        Self { rate, at }
    }

    pub fn at(self, now: f64) -> f64 {
        if now == self.at || self.rate == 0.0 { self.rate } else { self.rate * fading(now - self.at) }
    }

    pub fn add(&mut self, span: Span, amount: f64) {
        if amount > 0.0 {
            let rate = self.at(span.now) + amount / span.elapsed * (1.0 - fading(span.elapsed));
            *self = Self { rate, at: span.now };
        }
    }

    pub fn cap(&mut self, now: f64, most: f64) {
        *self = Self { rate: self.at(now).min(most), at: now };
    }
}

fn fading(seconds: f64) -> f64 {
    (-seconds / P.memory_seconds).exp()
}

/// One for each of some other cgroups.
#[derive(Default)]
pub struct Averages(BTreeMap<Id, Average>);

impl Averages {
    pub fn add(&mut self, id: Id, span: Span, amount: f64) {
        if !self.0.contains_key(&id) {
            self.0.retain(|_, average| average.at(span.now) > NEGLIGIBLE);
        }
        self.0.entry(id).or_default().add(span, amount);
    }

    pub fn of(&self, id: Id, now: f64) -> f64 {
        self.0.get(&id).map_or(0.0, |average| average.at(now))
    }

    pub fn all(&self, now: f64) -> impl Iterator<Item = (Id, f64)> {
        self.0.iter().map(move |(id, average)| (*id, average.at(now))).filter(|(_, rate)| *rate > NEGLIGIBLE)
    }

    pub fn forget(&mut self, id: Id) {
        self.0.remove(&id);
    }
}
