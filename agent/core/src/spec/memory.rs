//! The `memory` keys of a rule.

use super::{Findings, Spec, floored};
use crate::{
    model::{Bound, Format, Knob, MIB, Value, show_bytes},
    spec::config::{Config, Memory},
};

pub(super) fn resolve(memory: &Memory, config: &Config, spec: &mut Spec, findings: &mut Findings) {
    let floor = config.floor.memory.map(Bound::At);
    let sizes = [
        ("memory.min", Knob::MemoryMin, memory.min, None),
        ("memory.request", Knob::MemoryLow, memory.request, floor),
        ("memory.high", Knob::MemoryHigh, memory.high, floor),
        ("memory.limit", Knob::MemoryMax, memory.limit, floor),
        ("memory.swap", Knob::MemorySwapMax, memory.swap, None),
    ];
    for (key, knob, size, floor) in sizes {
        let Some(asked) = size else { continue };
        let (size, note) = floored(asked, floor, "floor.memory");
        if matches!(knob, Knob::MemoryHigh | Knob::MemoryMax) && size < Bound::At(MIB) {
            let cause = format!("{} is under 1 MiB, which would kill or freeze the workload", shown(size));
            findings.refuse(key, cause, "raise it, write \"max\" for no limit, or set memory under [floor]");
        }
        if knob.format() == Format::Ceiling && asked == Bound::At(0) && size != asked {
            findings.warn(key, "0 means floor.memory here, and no limit in Docker", "write \"max\" for no limit");
        }
        // The kernel rounds down too; an unrounded value would look like drift for ever.
        let pages = size.map(|bytes| bytes - bytes % config.machine.page_size);
        spec.set(knob, Value::Plain(pages), format!("{key} = {}{note}", shown(asked)));
    }
    if let Some(oom_group) = memory.oom_group {
        spec.set(Knob::MemoryOomGroup, Value::number(oom_group.into()), format!("memory.oom_group = {oom_group}"));
    }
    spec.kill_to_fit = memory.kill_to_fit;
    spec.claim.memory = memory.min.max(memory.request).map(|size| size.amount().unwrap_or(config.host.memory));
    check_order(memory, floor, findings);
}

fn check_order(memory: &Memory, floor: Option<Bound<u64>>, findings: &mut Findings) {
    let Some(limit) = memory.limit else { return };
    if let Some(swap) = memory.swap.filter(|swap| *swap >= limit && *swap != Bound::Max) {
        let cause = format!("{} is swap alone, while Docker's --memory-swap counts the memory too", shown(swap));
        findings.warn("memory.swap", cause, "if it comes from there, subtract memory.limit");
    }
    let above = |key, size: Option<Bound<u64>>| {
        let size = size.filter(|size| Some(*size) > floor.max(Some(limit)))?;
        Some((
            format!("{key} = {} is above memory.limit = {}", shown(size), shown(limit)),
            format!("lower {key} or raise memory.limit"),
        ))
    };
    for (key, size) in [("memory.min", memory.min), ("memory.request", memory.request)] {
        if let Some((cause, remedy)) = above(key, size) {
            findings.refuse(key, cause, remedy);
        }
    }
    if let Some((cause, remedy)) = above("memory.high", memory.high.filter(|high| *high != Bound::Max)) {
        findings.warn("memory.high", cause, remedy);
    }
}

fn shown(size: Bound<u64>) -> String {
    size.map(show_bytes).to_string()
}
