//! The services, hogs and limits that faults are made of.

use std::{path::PathBuf, time::Duration};

use cgflex_tests::{
    Filesystem, Load, MIB, Speed, Stream, arrivals,
    bench::faults::{Act, Stage, Step, VICTIM},
    millis,
};

pub const SLOW_EXT4: (Speed, Filesystem) = (Speed::SLOW, Filesystem::Ext4);
pub const SLOW_XFS: (Speed, Filesystem) = (Speed::SLOW, Filesystem::Xfs);
pub const FAST_EXT4: (Speed, Filesystem) = (Speed::FAST, Filesystem::Ext4);
pub const FAST_XFS: (Speed, Filesystem) = (Speed::FAST, Filesystem::Xfs);
/// The victim's cached table, and the memory that a tight host has to spare before that is read.
const TABLE_MIB: u64 = 64;
const TIGHT_MIB: u64 = 128;
/// Longer than any fault, with the steps that come before it.
const SERVICE_SECONDS: f64 = 30.0;

pub fn start(cgroup: &str, load: Load) -> Step {
    Step(cgroup.to_owned(), Act::Start(load))
}

pub fn script(cgroup: &str, text: &str) -> Step {
    Step(cgroup.to_owned(), Act::Script(text.to_owned()))
}

pub fn finish(cgroup: &str, text: &str) -> Step {
    Step(cgroup.to_owned(), Act::Finish(text.to_owned()))
}

pub fn set(cgroup: &str, knob: &str, value: &str) -> Step {
    Step(cgroup.to_owned(), Act::Set(knob.to_owned(), value.to_owned()))
}

pub fn limit_disk(cgroup: &str, keys: &str) -> Step {
    Step(cgroup.to_owned(), Act::LimitDisk(keys.to_owned()))
}

/// `name` begins with the disk's, like `a/log`.
fn file(name: &str) -> PathBuf {
    PathBuf::from("/disks").join(name)
}

/// Services of different rates do not arrive in step.
fn poisson(per_second: f64) -> Vec<f64> {
    arrivals::poisson(per_second, SERVICE_SECONDS, per_second as u64)
}

pub fn serve(cgroup: &str, threads: usize, cores: f64) -> Step {
    start(cgroup, Load::Service { threads, work: millis(5), arrivals: poisson(cores * 200.0) })
}

pub fn spin(cgroup: &str, threads: usize) -> Step {
    start(cgroup, Load::Spin { threads })
}

pub fn commit(cgroup: &str, name: &str, per_second: f64) -> Step {
    start(cgroup, Load::Commits { file: file(name), arrivals: poisson(per_second) })
}

pub fn look_up(cgroup: &str, name: &str, mib: u64, per_second: f64) -> Step {
    start(cgroup, Load::Lookups { file: file(name), bytes: mib * MIB, arrivals: poisson(per_second) })
}

pub fn stream(cgroup: &str, kind: Stream, name: &str, mib: u64, threads: usize) -> Step {
    start(cgroup, Load::Stream { file: file(name), bytes: mib * MIB, kind, threads })
}

pub fn hold(cgroup: &str, mib: u64) -> Step {
    start(cgroup, Load::Hold { bytes: mib * MIB })
}

pub fn leak(cgroup: &str, first_mib: u64, mib_per_second: u32) -> Step {
    start(cgroup, Load::Leak { bytes: first_mib * MIB, interval: Duration::from_secs(1) / mib_per_second })
}

/// Every stage has an innocent service, and one with a disk has an innocent writer on it too.
fn stage(disks: &[(Speed, Filesystem)], mut calm: Vec<Step>) -> Stage {
    calm.push(serve("/apps/web", 2, 0.1));
    calm.extend(disks.first().map(|_| commit("/apps/logger", "a/logger", 5.0)));
    Stage { disks: disks.to_vec(), calm, ..Stage::default() }
}

/// The victim needs half a core.
pub fn api() -> Stage {
    stage(&[], vec![serve(VICTIM, 4, 0.5)])
}

/// The victim commits to the first disk.
pub fn ledger(disks: &[(Speed, Filesystem)]) -> Stage {
    stage(disks, vec![commit(VICTIM, "a/log", 20.0)])
}

/// The victim reads from the first disk what it has not read before.
pub fn archive(disks: &[(Speed, Filesystem)]) -> Stage {
    stage(disks, vec![look_up(VICTIM, "a/table", TABLE_MIB, 30.0)])
}

/// The victim reads a table that it has in its cache, and so needs no disk.
pub fn catalogue(disks: &[(Speed, Filesystem)]) -> Stage {
    let warm_up = finish(VICTIM, "cat /disks/a/table >/dev/null");
    stage(disks, vec![warm_up, look_up(VICTIM, "a/table", TABLE_MIB, 200.0)])
}

pub fn tight(stage: Stage) -> Stage {
    Stage { free_mib: Some(TIGHT_MIB), ..stage }
}

/// Adds steps to the time before the injection.
pub fn beside(mut stage: Stage, steps: impl IntoIterator<Item = Step>) -> Stage {
    stage.calm.extend(steps);
    stage
}
