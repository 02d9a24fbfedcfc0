//! What has been done to one cgroup's knobs, and why.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{Knob, Time};

const KEPT_STEPS: usize = 8;

#[derive(Default)]
pub struct WriteLog {
    /// How often someone else changed each knob.
    pub drift: BTreeMap<Knob, u64>,
    /// In cores.
    pub quota: Steps<f64>,
    pub weight: Steps<u64>,
}

#[derive(Default)]
pub struct Steps<T> {
    /// Oldest first.
    pub latest: Vec<Step<T>>,
    pub counts: Vec<(&'static str, u64)>,
}

pub struct Step<T> {
    pub at: Time,
    pub from: Option<T>,
    pub to: Option<T>,
    pub reason: &'static str,
    pub evidence: Arc<str>,
}

impl<T> Steps<T> {
    pub(super) fn add(&mut self, step: Step<T>) {
        // Most cgroups take one step in their lives, so no room is kept for more.
        match self.counts.iter_mut().find(|(reason, _)| *reason == step.reason) {
            Some((_, count)) => *count += 1,
            None => {
                self.counts.reserve_exact(1);
                self.counts.push((step.reason, 1));
            }
        }
        if self.latest.len() == KEPT_STEPS {
            self.latest.remove(0);
        }
        self.latest.reserve_exact(1);
        self.latest.push(step);
    }
}
