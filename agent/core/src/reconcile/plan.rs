//! From the values that are wanted and those found, the writes to make, in an order that the
//! kernel accepts.

use crate::{
    model::{Bound, Change, Format, Knob, Value, Values},
    port::{Condition, Write},
};

const OFF: Value = Value::number(0);
const ON: Value = Value::number(1);
const LEAST_WEIGHT: Value = Value::number(1);

/// Fits what is wanted to this kernel. A knob that `found` lacks has no file.
pub fn adapt(wanted: &Values, found: &Values) -> Values {
    let mut wanted = wanted.clone();
    if found.contains_key(&Knob::CpuWeight) {
        if !found.contains_key(&Knob::CpuIdle) && wanted.remove(&Knob::CpuIdle) == Some(ON) {
            wanted.insert(Knob::CpuWeight, LEAST_WEIGHT);
        }
        if !found.contains_key(&Knob::CpuBurst) && wanted.get(&Knob::CpuBurst) == Some(&OFF) {
            wanted.remove(&Knob::CpuBurst);
        }
    }
    wanted
}

/// What is wanted, and the `originals` of the knobs that no longer are, made acceptable together.
pub fn target(wanted: &Values, originals: &Values, found: &Values) -> Values {
    let mut target = originals.clone();
    // A burst that was in a quota's way stays down for as long as the quota is ours.
    if wanted.contains_key(&Knob::CpuMax)
        && target.get(&Knob::CpuBurst).map(|burst| burst.bound())
            > found.get(&Knob::CpuBurst).map(|burst| burst.bound())
    {
        target.remove(&Knob::CpuBurst);
    }
    if wanted.get(&Knob::CpuIdle).or(target.get(&Knob::CpuIdle)) == Some(&ON) {
        target.remove(&Knob::CpuWeight);
    }
    target.extend(wanted);
    // The kernel refuses a quota under the burst, whoever set either.
    let in_the_end = |knob| target.get(&knob).or(found.get(&knob)).map(|value| value.bound());
    if let (Some(quota), Some(burst)) = (in_the_end(Knob::CpuMax), in_the_end(Knob::CpuBurst))
        && burst > quota
    {
        target.insert(Knob::CpuBurst, Value::Plain(quota));
    }
    target
}

/// Only what differs, since even rewriting `cpu.max` with its own value hands out CPU time.
pub fn changes(target: &Values, found: &Values) -> Vec<Change> {
    let change = |(knob, to): (&Knob, &Value)| Some(Change { knob: *knob, from: *found.get(knob)?, to: *to });
    let mut changes: Vec<_> = target.iter().filter_map(change).filter(|change| change.from != change.to).collect();
    let position = |knob| changes.iter().position(|change| change.knob == knob);
    if let (Some(quota), Some(burst)) = (position(Knob::CpuMax), position(Knob::CpuBurst))
        && changes[burst].to.bound() < changes[burst].from.bound()
    {
        changes.swap(quota, burst);
    }
    changes
}

pub fn write(change: Change) -> Write {
    let condition = match (change.knob.format(), change.to.bound()) {
        // Someone may have just written a quota, and an owner's must be seen before it is replaced.
        (Format::Bandwidth, _) => Condition::Unchanged,
        // Past this the kernel might reclaim, and perhaps kill, inside the write. The margin covers what the
        // workload allocates between the look and the write.
        (Format::Ceiling, Bound::At(bytes)) if change.to.bound() < change.from.bound() => {
            Condition::MemoryAtMost(bytes - bytes / 10)
        }
        _ => Condition::Always,
    };
    Write { change, condition }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pairs: &[(&str, &str)]) -> Values {
        pairs.iter().map(|(file, value)| (file.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn planned(wanted: &[(&str, &str)], found: &[(&str, &str)]) -> Vec<String> {
        let found = values(found);
        changes(&target(&adapt(&values(wanted), &found), &Values::new(), &found), &found)
            .iter()
            .map(|Change { knob, to, .. }| format!("{knob}={to}"))
            .collect()
    }

    #[test]
    fn a_value_in_force_is_not_written_again() {
        let wanted = [("cpu.max", "20000 100000"), ("cpu.weight", "20")];
        assert_eq!(planned(&wanted, &[("cpu.max", "20000 100000"), ("cpu.weight", "100")]), ["cpu.weight=20"]);
    }

    #[test]
    fn the_burst_goes_down_first_and_up_last() {
        let low = [("cpu.max", "20000 100000"), ("cpu.max.burst", "10000")];
        let high = [("cpu.max", "90000 100000"), ("cpu.max.burst", "50000")];
        assert_eq!(planned(&low, &high), ["cpu.max.burst=10000", "cpu.max=20000 100000"]);
        assert_eq!(planned(&high, &low), ["cpu.max=90000 100000", "cpu.max.burst=50000"]);
    }

    #[test]
    fn someone_elses_burst_is_lowered_only_if_it_is_in_the_way() {
        let found = [("cpu.max", "90000 100000"), ("cpu.max.burst", "50000")];
        assert_eq!(planned(&[("cpu.max", "20000 100000")], &found), ["cpu.max.burst=20000", "cpu.max=20000 100000"]);
        assert_eq!(planned(&[("cpu.max", "60000 100000")], &found), ["cpu.max=60000 100000"]);
    }

    #[test]
    fn the_least_weight_stands_in_for_idle() {
        assert_eq!(planned(&[("cpu.idle", "1")], &[("cpu.weight", "100")]), ["cpu.weight=1"]);
        assert_eq!(planned(&[("cpu.idle", "1")], &[("cpu.weight", "100"), ("cpu.idle", "0")]), ["cpu.idle=1"]);
    }

    #[test]
    fn originals_come_back_only_where_nothing_wanted_stands_against_them() {
        let originals = values(&[("cpu.weight", "300"), ("cpu.max.burst", "50000"), ("memory.max", "max")]);
        let found = values(&[("cpu.idle", "1"), ("cpu.max", "90000 100000"), ("cpu.max.burst", "20000")]);
        let wanted = values(&[("cpu.idle", "1"), ("cpu.max", "90000 100000")]);
        assert_eq!(
            target(&wanted, &originals, &found),
            values(&[("cpu.idle", "1"), ("cpu.max", "90000 100000"), ("memory.max", "max")])
        );
        assert_eq!(target(&Values::new(), &originals, &found), originals);
    }

    #[test]
    fn only_lowering_a_ceiling_depends_on_the_memory_in_use() {
        let condition =
            |knob, from, to| write(Change { knob, from: Value::number(from), to: Value::number(to) }).condition;
        for knob in [Knob::MemoryMax, Knob::MemoryHigh] {
            assert_eq!(condition(knob, 500, 100), Condition::MemoryAtMost(90));
            assert_eq!(condition(knob, 500, 600), Condition::Always);
        }
        assert_eq!(condition(Knob::MemoryLow, 500, 100), Condition::Always);
    }
}
