//! Whether a parent lets the memory protection below it take effect.

use crate::model::{Bound, CgroupPath, Knob, Problem, Value, show_bytes};

/// `value_at` gives the knob's value in the parent or above it. With `is_recursive`, a cgroup's protection also
/// covers descendants that have none of their own.
pub fn shortfall(
    (parent, knob): &(CgroupPath, Knob),
    needed: u64,
    is_recursive: bool,
    value_at: impl Fn(&CgroupPath) -> Option<Value>,
) -> Option<Problem> {
    let suffices = |path: &CgroupPath| value_at(path).is_some_and(|value| value.bound() >= Bound::At(needed));
    if suffices(parent) || (is_recursive && parent.ancestors().any(|above| suffices(&above))) {
        return None;
    }
    let key = knob.protecting_key();
    Some(Problem::new(
        format!("{parent} has less {knob} than the groups below it ask for, which defeats their {key}"),
        format!("give it a rule with {key} = \"{}\"", show_bytes(needed)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grandparent_covers_for_a_parent_only_where_protection_is_recursive() {
        let parent = (CgroupPath::new("a/b"), Knob::MemoryLow);
        let falls_short = |protected: &str, needed, is_recursive| {
            let value_at = |path: &CgroupPath| Some(Value::number(if path.as_str() == protected { 100 } else { 0 }));
            shortfall(&parent, needed, is_recursive, value_at).is_some()
        };
        assert!(!falls_short("/a/b", 100, false) && falls_short("/a/b", 101, false));
        assert!(!falls_short("/a", 100, true) && falls_short("/a", 100, false));
    }
}
