//! Whether a parent lets the memory protection below it take effect.

use super::Tree;
use crate::{
    knob::{Knob, Value},
    path::CgroupPath,
    problem::Problem,
    units::{Bound, show_bytes},
};

impl Tree {
    /// `configured` is what a rule sets the parent's knob to, whether or not that is written yet.
    pub fn protection_shortfall(
        &self,
        parent: &CgroupPath,
        knob: Knob,
        needed: u64,
        configured: Option<Value>,
    ) -> Option<Problem> {
        let read = |path: &CgroupPath| self.open(path).and_then(|cgroup| cgroup.knob(knob)).ok().flatten();
        let suffices = |value: Option<Value>| value.is_some_and(|value| value.bound() >= Bound::At(needed));
        let covered_from_above = || self.protects_recursively && parent.ancestors().any(|above| suffices(read(&above)));
        if suffices(configured.or_else(|| read(parent))) || covered_from_above() {
            return None;
        }
        let key = knob.protecting_key();
        Some(Problem::new(
            format!("{parent} has less {knob} than the groups below it ask for, which defeats their {key}"),
            format!("give it a rule with {key} = \"{}\"", show_bytes(needed)),
        ))
    }
}
