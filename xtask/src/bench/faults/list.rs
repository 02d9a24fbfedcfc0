//! The faults, each with its truth. None is dropped or reworded because the agent gets it wrong.

use cgflex_tests::{
    Load,
    Stream::{BufferedWrite, CachedRead, DirectRead, DirectWrite},
    bench::faults::{Act, Stage, Step, VICTIM, Verdict},
    millis,
};

use super::steps::*;

const HOG: &str = "/jobs/hog";
/// A neighbour that looks guilty, and is not the cause.
const OTHER: &str = "/jobs/other";
const SESSION: &str = "/users/1000/session/shell";
/// A shell ends when a fork fails, so the outer one keeps within the limit.
const FORKING: &str = "while :; do sh -c 'sleep 1 & sleep 1 & sleep 1 & wait'; sleep 0.3; done";

pub struct Fault {
    pub name: &'static str,
    pub description: &'static str,
    pub truth: Verdict,
    pub stage: Stage,
}

impl Fault {
    pub fn is_self_inflicted(&self) -> bool {
        self.truth.culprit.is_none()
    }
}

pub fn all() -> Vec<Fault> {
    [self_inflicted(), of_cpu(), of_disks(), of_memory()].into_iter().flatten().collect()
}

fn self_inflicted() -> Vec<Fault> {
    vec![
        fault(
            "own-cpu-quota",
            "Its quota is cut below its need.",
            own("cpu"),
            api(),
            [set(VICTIM, "cpu.max", "30000 100000")],
        ),
        fault(
            "own-cpu-quota-busy-host",
            "The same, while a neighbour spins on one of the CPUs.",
            own("cpu"),
            beside(api(), [spin(OTHER, 1)]),
            [set(VICTIM, "cpu.max", "30000 100000")],
        ),
        fault(
            "own-cpu-threads",
            "A surge of requests on 16 threads needs more than the host has.",
            own("cpu"),
            api(),
            [serve(VICTIM, 16, 2.0)],
        ),
        fault("own-cpu-runaway", "Four of its threads start to spin.", own("cpu"), api(), [spin(VICTIM, 4)]),
        fault(
            "own-cpu-parent",
            "Its parent's quota is cut.",
            parent("cpu"),
            api(),
            [set("/apps", "cpu.max", "40000 100000")],
        ),
        fault(
            "own-memory-max",
            "Its `memory.max` is cut to half its table.",
            own("memory"),
            catalogue(&[SLOW_EXT4]),
            [set(VICTIM, "memory.max", "32M")],
        ),
        fault(
            "own-memory-high",
            "Its `memory.high` is cut, while a neighbour holds far more memory.",
            own("memory"),
            beside(catalogue(&[SLOW_XFS]), [hold(OTHER, 128)]),
            [set(VICTIM, "memory.high", "24M")],
        ),
        fault(
            "own-memory-max-tight-host",
            "Its `memory.max` is cut, while a neighbour scans another disk on a tight host.",
            own("memory"),
            tight(catalogue(&[SLOW_EXT4, SLOW_EXT4])),
            [set(VICTIM, "memory.max", "16M"), stream(OTHER, CachedRead, "b/scan", 160, 1)],
        ),
        fault(
            "own-memory-parent",
            "Its parent's `memory.max` is cut.",
            parent("memory"),
            catalogue(&[SLOW_EXT4]),
            [set("/apps", "memory.max", "32M")],
        ),
        fault(
            "own-memory-killed",
            "A worker leaks, and is killed at the cgroup's limit.",
            own("memory"),
            beside(api(), [set(VICTIM, "memory.max", "48M"), hold(OTHER, 96)]),
            [leak(VICTIM, 16, 10)],
        ),
        fault(
            "own-memory-died",
            "It is killed at its limit, and its cgroup is removed.",
            own("memory"),
            beside(api(), [set(VICTIM, "memory.max", "24M")]),
            [finish(VICTIM, "dd if=/dev/zero of=/dev/null bs=64M count=1"), Step(VICTIM.to_owned(), Act::Remove)],
        ),
        fault(
            "own-memory-host-killed",
            "It has no limit, and leaks until the host runs out and kills it.",
            own("memory"),
            tight(beside(api(), [hold(OTHER, 24)])),
            [leak(VICTIM, 0, 40)],
        ),
        fault(
            "own-memory-heap",
            "Its own heap pushes its table out of a tight host.",
            own("memory"),
            tight(catalogue(&[SLOW_EXT4])),
            [hold(VICTIM, 104)],
        ),
        fault(
            "own-io-bytes",
            "Its `io.max` allows too few bytes.",
            own("io"),
            ledger(&[SLOW_EXT4]),
            [limit_disk(VICTIM, "wbps=100000")],
        ),
        fault(
            "own-io-operations",
            "Its `io.max` allows too few reads.",
            own("io"),
            archive(&[FAST_XFS]),
            [limit_disk(VICTIM, "riops=15")],
        ),
        fault(
            "own-io-limit-busy-disk",
            "Its `io.max` is cut, while a neighbour reads the same disk at a modest pace.",
            own("io"),
            beside(ledger(&[SLOW_XFS]), [look_up(OTHER, "a/other", 64, 150.0)]),
            [limit_disk(VICTIM, "wiops=10")],
        ),
        fault(
            "own-io-parent",
            "Its parent's `io.max` is cut.",
            parent("io"),
            ledger(&[SLOW_EXT4]),
            [limit_disk("/apps", "wbps=120000")],
        ),
        fault(
            "own-io-load",
            "Its own export fills its disk, while a neighbour fills another.",
            own("io"),
            ledger(&[SLOW_EXT4, SLOW_EXT4]),
            [stream(VICTIM, DirectWrite, "a/export", 16, 2), stream(OTHER, DirectWrite, "b/dump", 16, 4)],
        ),
        fault(
            "own-io-buffered",
            "Its own buffered dump fills its disk.",
            own("io"),
            ledger(&[SLOW_XFS]),
            [stream(VICTIM, BufferedWrite, "a/dump", 48, 1)],
        ),
        fault(
            "own-tasks",
            "Its `pids.max` leaves no room for the helpers that it starts.",
            own("tasks"),
            api(),
            [script(VICTIM, FORKING), set(VICTIM, "pids.max", "7")],
        ),
    ]
}

fn of_cpu() -> Vec<Fault> {
    vec![
        fault("cpu-spinners", "A neighbour spins on eight threads.", neighbour("cpu", HOG), api(), [spin(HOG, 8)]),
        fault(
            "cpu-two-spinners",
            "A neighbour spins on as many threads as there are CPUs.",
            neighbour("cpu", HOG),
            api(),
            [spin(HOG, 2)],
        ),
        fault(
            "cpu-build",
            "A build runs six jobs.",
            neighbour("cpu", HOG),
            api(),
            [start(HOG, Load::Build { jobs: 6 })],
        ),
        fault(
            "cpu-pulses",
            "A neighbour spins for 300 ms in each second.",
            neighbour("cpu", HOG),
            api(),
            [start(HOG, Load::Pulse { threads: 4, on: millis(300), off: millis(700) })],
        ),
        fault(
            "cpu-naps",
            "A neighbour's threads work for 4 ms and sleep for one.",
            neighbour("cpu", HOG),
            api(),
            [start(HOG, Load::Nap { threads: 6, work: millis(4), nap: millis(1) })],
        ),
        fault(
            "cpu-sibling",
            "A service in the same slice has a surge.",
            neighbour("cpu", "/apps/search"),
            api(),
            [serve("/apps/search", 8, 1.8)],
        ),
        fault(
            "cpu-deep",
            "A spinner lies deep in another slice.",
            neighbour("cpu", SESSION),
            api(),
            [spin(SESSION, 4)],
        ),
        fault(
            "cpu-two-sizes",
            "One neighbour spins on four threads, and one needs a third of a core.",
            neighbour("cpu", HOG),
            api(),
            [spin(HOG, 4), serve(OTHER, 4, 0.33)],
        ),
        fault(
            "cpu-weight",
            "A slice with ten times the weight spins, and the victim has a quota with room in it.",
            neighbour("cpu", HOG),
            beside(api(), [set(VICTIM, "cpu.max", "150000 100000")]),
            [set("/jobs", "cpu.weight", "1000"), spin(HOG, 4)],
        ),
        fault("cpu-untracked", "Spinners run in the root cgroup.", neighbour("cpu", "/"), api(), [spin("/", 4)]),
        fault(
            "cpu-beside-disk",
            "A neighbour spins, while another fills a disk that the victim does not use.",
            neighbour("cpu", HOG),
            beside(ledger(&[FAST_EXT4, SLOW_EXT4]), [serve(VICTIM, 4, 0.5)]),
            [spin(HOG, 4), stream(OTHER, DirectWrite, "b/dump", 16, 2)],
        ),
    ]
}

fn of_disks() -> Vec<Fault> {
    vec![
        fault(
            "io-direct-slow-ext4",
            "A direct writer shares the disk.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4]),
            [stream(HOG, DirectWrite, "a/dump", 16, 4)],
        ),
        fault(
            "io-direct-fast-xfs",
            "A direct writer shares the disk.",
            neighbour("io", HOG),
            ledger(&[FAST_XFS]),
            [stream(HOG, DirectWrite, "a/dump", 16, 8)],
        ),
        fault(
            "io-buffered-slow-ext4",
            "A buffered writer shares the journal.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4]),
            [stream(HOG, BufferedWrite, "a/dump", 96, 1)],
        ),
        fault(
            "io-buffered-slow-xfs",
            "A buffered writer shares the disk.",
            neighbour("io", HOG),
            ledger(&[SLOW_XFS]),
            [stream(HOG, BufferedWrite, "a/dump", 96, 1)],
        ),
        fault(
            "io-buffered-fast-ext4",
            "A buffered writer shares the journal.",
            neighbour("io", HOG),
            ledger(&[FAST_EXT4]),
            [stream(HOG, BufferedWrite, "a/dump", 96, 1)],
        ),
        fault(
            "io-unsynced",
            "A neighbour never syncs, so only the kernel's threads write.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4]),
            [script(HOG, "dd if=/dev/zero of=/disks/a/dump bs=1M count=400")],
        ),
        fault(
            "io-reader-slow-xfs",
            "A direct reader slows the victim's commits.",
            neighbour("io", HOG),
            ledger(&[SLOW_XFS]),
            [stream(HOG, DirectRead, "a/dump", 16, 4)],
        ),
        fault(
            "io-reader-fast-ext4",
            "A direct reader slows the victim's reads.",
            neighbour("io", HOG),
            archive(&[FAST_EXT4]),
            [stream(HOG, DirectRead, "a/dump", 16, 8)],
        ),
        fault(
            "io-writer-slows-reads",
            "A direct writer slows the victim's reads.",
            neighbour("io", HOG),
            archive(&[SLOW_XFS]),
            [stream(HOG, DirectWrite, "a/dump", 16, 2)],
        ),
        fault(
            "io-small-reads",
            "Sixteen threads make small random reads.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4]),
            (0..4).map(|it| look_up(HOG, &format!("a/index{it}"), 32, 300.0)),
        ),
        fault(
            "io-thrasher",
            "A neighbour thrashes under its own memory limit.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4]),
            [set(HOG, "memory.max", "16M"), stream(HOG, CachedRead, "a/dump", 48, 4)],
        ),
        fault(
            "io-two-sizes",
            "One neighbour writes on six threads, and one on a single thread.",
            neighbour("io", HOG),
            ledger(&[SLOW_XFS]),
            [stream(OTHER, DirectWrite, "a/other", 16, 1), stream(HOG, DirectWrite, "a/dump", 16, 6)],
        ),
        fault(
            "io-two-disks",
            "One neighbour fills the victim's disk, and another moves more on a faster one.",
            neighbour("io", HOG),
            ledger(&[SLOW_EXT4, FAST_EXT4]),
            [stream(HOG, DirectRead, "a/dump", 16, 2), stream(OTHER, DirectRead, "b/other", 16, 4)],
        ),
        fault(
            "io-untracked",
            "A direct writer runs in the root cgroup.",
            neighbour("io", "/"),
            ledger(&[SLOW_EXT4]),
            [stream("/", DirectWrite, "a/dump", 16, 4)],
        ),
        fault(
            "io-loose-limit",
            "A writer fills the disk, and the victim has an `io.max` with room in it.",
            neighbour("io", HOG),
            beside(ledger(&[SLOW_EXT4]), [limit_disk(VICTIM, "wbps=4000000")]),
            [stream(HOG, DirectWrite, "a/dump", 16, 4)],
        ),
        fault(
            "io-full-cache",
            "A reader fills the disk, and the victim's cache of cold data is at its `memory.max`.",
            neighbour("io", HOG),
            beside(
                ledger(&[SLOW_EXT4]),
                [
                    set(VICTIM, "memory.max", "16M"),
                    finish(VICTIM, "dd if=/dev/zero of=/disks/a/old bs=1M count=24 conv=fsync"),
                ],
            ),
            [stream(HOG, DirectRead, "a/dump", 16, 4)],
        ),
    ]
}

fn of_memory() -> Vec<Fault> {
    vec![
        fault(
            "memory-scanner",
            "A neighbour scans a large file on another disk.",
            neighbour("memory", HOG),
            tight(catalogue(&[SLOW_EXT4, FAST_EXT4])),
            [stream(HOG, CachedRead, "b/scan", 192, 1)],
        ),
        fault(
            "memory-scanner-same-disk",
            "A neighbour scans a large file on the victim's disk.",
            neighbour("memory", HOG),
            tight(catalogue(&[FAST_XFS])),
            [stream(HOG, CachedRead, "a/scan", 192, 2)],
        ),
        fault(
            "memory-leak",
            "A neighbour leaks 8 MiB a second.",
            neighbour("memory", HOG),
            tight(catalogue(&[SLOW_EXT4])),
            [leak(HOG, 56, 8)],
        ),
        fault(
            "memory-leak-beside-holder",
            "A neighbour leaks, beside a steady one that holds more.",
            neighbour("memory", HOG),
            beside(tight(catalogue(&[SLOW_XFS])), [hold(OTHER, 56)]),
            [leak(HOG, 16, 4)],
        ),
        fault(
            "memory-holder",
            "A neighbour takes most of the memory at once, and then lies still.",
            neighbour("memory", HOG),
            tight(catalogue(&[SLOW_EXT4])),
            [hold(HOG, 104)],
        ),
        fault(
            "memory-tmpfs",
            "A neighbour puts a large file into a tmpfs.",
            neighbour("memory", HOG),
            tight(catalogue(&[SLOW_XFS])),
            [script(HOG, "exec 3>/tmp/hoard; rm /tmp/hoard; dd if=/dev/zero bs=1M count=104 >&3; sleep 60")],
        ),
        fault(
            "memory-untracked",
            "A process in the root cgroup takes most of the memory.",
            neighbour("memory", "/"),
            tight(catalogue(&[SLOW_EXT4])),
            [hold("/", 104)],
        ),
        fault(
            "memory-killed-for-others",
            "A neighbour's many small workers fill the host, and the kernel kills the victim's larger one.",
            neighbour("memory", HOG),
            tight(beside(api(), [hold(VICTIM, 40)])),
            (0..8).map(|_| leak(HOG, 4, 2)),
        ),
    ]
}

fn fault(
    name: &'static str,
    description: &'static str,
    truth: Verdict,
    stage: Stage,
    injection: impl IntoIterator<Item = Step>,
) -> Fault {
    Fault { name, description, truth, stage: Stage { injection: injection.into_iter().collect(), ..stage } }
}

fn own(resource: &str) -> Verdict {
    Verdict { resource: resource.to_owned(), cause: "own".to_owned(), culprit: None }
}

fn parent(resource: &str) -> Verdict {
    Verdict { cause: "parent".to_owned(), ..own(resource) }
}

fn neighbour(resource: &str, culprit: &str) -> Verdict {
    Verdict { cause: "neighbour".to_owned(), culprit: Some(culprit.to_owned()), ..own(resource) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn there_are_forty_different_faults_and_a_quarter_are_self_inflicted() {
        let faults = all();
        let names = BTreeSet::from_iter(faults.iter().map(|fault| fault.name));
        let stages = BTreeSet::from_iter(faults.iter().map(|fault| format!("{:?}", fault.stage)));
        assert_eq!([names.len(), stages.len()], [faults.len(); 2]);
        assert!(faults.len() >= 40 && 4 * faults.iter().filter(|it| it.is_self_inflicted()).count() >= faults.len());
    }
}
