//! The words for what a cgroup loses for memory, a disk or tasks, and for what to do about it.

use super::{
    Cause,
    explain::name_of,
    remedy::Remedy,
    span,
    status::{CgroupStatus, Shortage, Status},
    words::{mebibytes, per_second, rate, size},
};
use crate::model::{CgroupPath, IoLimit, Knob, layout};

/// Completes "It is held back by", and "killed for lack of memory, because of".
fn shortage_in_words(status: &Status, shortage: &Shortage) -> String {
    match shortage {
        Shortage::OwnLimit => "its own memory limit".to_owned(),
        Shortage::ParentLimit(parent) => format!("the memory limit of its parent {}", name_of(status, parent)),
        Shortage::Neighbour(culprit) => {
            format!("a neighbour that takes the host's memory, {}", name_of(status, culprit))
        }
        Shortage::OwnSize => "its own need for more memory than the host has".to_owned(),
        Shortage::Host => "a shortage of memory on the host".to_owned(),
    }
}

/// Completes "It is held back by". `None` for the causes that are about the CPU.
pub fn holdup(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Option<String> {
    let (recent, disk) = (&cgroup.recent, cgroup.recent.io_disk.as_deref().unwrap_or("a disk"));
    let rereads = format!(", and reads {} back", rate(recent.refault_bytes_per_second));
    let rereads = if recent.refault_bytes_per_second > 0.0 { rereads.as_str() } else { "" };
    let for_memory = format!("it waits {} for memory{rereads}", per_second(recent.memory_wait));
    let for_disk = format!("it waits {} for {disk}", per_second(recent.io_wait));
    Some(match cause {
        Cause::Memory(shortage) => format!("{}: {for_memory}", shortage_in_words(status, shortage)),
        Cause::MemoryRecall => format!("a recall, because it would take protected memory: {for_memory}"),
        Cause::DiskLimit(limited) if *limited == cgroup.cgroup => format!("its own limit on the disk: {for_disk}"),
        Cause::DiskLimit(parent) => format!("the disk limit of its parent {}: {for_disk}", name_of(status, parent)),
        Cause::DiskRecall => format!("a recall, because it made protected work wait for the disk: {for_disk}"),
        Cause::DiskNeighbour(culprit) => {
            let behind = per_second(recent.io_delayed_by.first()?.wait);
            format!("a neighbour on the disk, {}: {for_disk}, and {behind} of that behind it", name_of(status, culprit))
        }
        Cause::OwnDiskLoad => format!("its own load on the disk: {for_disk}, and no neighbour takes much of it"),
        Cause::Disk => format!("a disk: {for_disk}, and who else uses that cannot be seen"),
        Cause::TaskLimit => {
            format!("a limit on tasks: {:.1} forks a second are refused", recent.refused_forks_per_second)
        }
        _ => return None,
    })
}

/// Its memory, disks and tasks, where it has any.
pub fn figures(cgroup: &CgroupStatus) -> Option<String> {
    let [read, written] = cgroup.recent.io_bytes_per_second;
    let memory = cgroup.memory.as_ref().map(|memory| {
        let protected = memory.request_bytes.map(|bytes| format!(" ({} protected)", size(bytes as f64)));
        format!("has {} of memory{}", size(memory.usage_bytes as f64), protected.unwrap_or_default())
    });
    let disk = (read + written > 0.0).then(|| format!("reads {} and writes {}", rate(read), rate(written)));
    let parts = Vec::from_iter(memory.into_iter().chain(disk));
    (!parts.is_empty()).then(|| format!("It {}.", parts.join(", and ")))
}

/// A kill and a leak, whether or not they are what holds it back most. Each starts with `subject`.
pub fn warnings(status: &Status, cgroup: &CgroupStatus, subject: &str) -> Vec<String> {
    let kill = cgroup.kill.as_ref().map(|kill| {
        let (age, cause) =
            (span(status.uptime_seconds - kill.at_uptime_seconds), shortage_in_words(status, &kill.shortage));
        format!("{subject} lost a process to the OOM killer {age} ago, because of {cause}.")
    });
    let leak = cgroup.leak.map(|leak| {
        let (rate, left) = (rate(leak.bytes_per_second), span(leak.seconds_left));
        format!("{subject} may be leaking: it grows by {rate}, and memory runs out in about {left}.")
    });
    kill.into_iter().chain(leak).collect()
}

/// What `protect` does to a cgroup, or has given up doing. Each starts with `subject`.
pub fn recalls(cgroup: &CgroupStatus, subject: &str) -> Vec<String> {
    let recall = |(knob, amount): (&Knob, &u64)| match knob {
        Knob::IoMax(_, IoLimit::ReadBytes) => format!("{subject} gives way: it may read {}.", rate(*amount as f64)),
        Knob::IoMax(..) => format!("{subject} gives way: it may write {}.", rate(*amount as f64)),
        _ => format!("{subject} gives way: it is slowed above {}, which rises steadily.", size(*amount as f64)),
    };
    let spared = cgroup
        .guard
        .spared_because
        .iter()
        .map(|why| format!("{subject} is not cut further, since that does not help: {why}."));
    cgroup.guard.recalled.iter().map(recall).chain(spared).collect()
}

/// `None` for the causes that are about the CPU.
pub fn remedy(status: &Status, cgroup: &CgroupStatus, cause: Cause, is_hungry: bool) -> Option<Remedy> {
    let own = |keys: String| Some((cgroup.cgroup.clone(), keys));
    Some(match cause {
        Cause::Memory(shortage) | Cause::Killed(shortage) => for_shortage(status, cgroup, shortage, is_hungry),
        Cause::MemoryRecall => {
            ("It gives way. If it leaks, fix or restart it, or set a memory.limit to end it sooner.".into(), None)
        }
        Cause::DiskLimit(_)
            if status.overrides.iter().any(|it| it.cgroup == cgroup.cgroup && it.io_bytes_per_second.is_some()) =>
        {
            (format!("End the hold with `cgflex resume {}`.", cgroup.cgroup), None)
        }
        Cause::DiskLimit(limited) => {
            (format!("Raise the limit in the io.max of {limited}, in its rule or wherever it was set."), None)
        }
        Cause::DiskRecall => {
            ("Nothing. Protected work comes first, and the limit goes when the harm ends.".into(), None)
        }
        Cause::DiskNeighbour(culprit) if cgroup.protected => (despite_protection(status, culprit), None),
        Cause::DiskNeighbour(culprit) if status.at(culprit).is_some_and(|it| it.protected) => {
            (format!("{culprit} is protected, and comes first. Move one of the two to another disk."), None)
        }
        Cause::DiskNeighbour(_) => (
            "Add protect = true to a rule for it, so that it comes first on the disk.".into(),
            own("protect = true".into()),
        ),
        Cause::OwnDiskLoad => {
            ("No limit is in the way. Have it read and write less, or give it a faster disk.".into(), None)
        }
        Cause::Disk => {
            ("Run `cgflex doctor` to see whether the probe works, and `iostat -x 1` to see the disks.".into(), None)
        }
        Cause::TaskLimit => {
            let limit =
                cgroup.details.as_ref().and_then(|it| it.tasks_limit.filter(|limit| it.tasks >= Some(limit / 2)));
            let words = "Unless it has run away, raise the limit on tasks: its own, or that of a cgroup above it.";
            (words.into(), limit.and_then(|limit| own(format!("tasks.limit = {}", 2 * limit))))
        }
        _ => return None,
    })
}

fn despite_protection(status: &Status, culprit: &CgroupPath) -> String {
    let (neighbour, limit) = (status.at(culprit), "give it an io.read_limit or io.write_limit");
    let why = match neighbour {
        _ if culprit.is_root() || status.below(culprit).any(|it| it.protected) => {
            format!("the tasks that count for {culprit} cannot be cut apart from it. Add a rule for their cgroup")
        }
        _ if layout::is_host_daemon(culprit) => {
            format!("the host's daemons never give way. Find out why {culprit} is busy")
        }
        Some(it) if it.protected => {
            format!("so is {culprit}. Take protect off one of the two, or move it to another disk")
        }
        Some(it) if it.guard.spared_because.is_some() => {
            format!(
                "cutting {culprit} does not help it, so cgflex leaves that alone. Move one of the two to another disk"
            )
        }
        _ => format!("{culprit} is cut only while the disk is full. To hold it lower, {limit}"),
    };
    format!("It is protected already, but {why}.")
}

fn for_shortage(status: &Status, cgroup: &CgroupStatus, shortage: &Shortage, is_hungry: bool) -> Remedy {
    let (memory, path) = (cgroup.memory.as_deref().cloned().unwrap_or_default(), cgroup.cgroup.clone());
    match shortage {
        Shortage::OwnLimit => {
            let key = if memory.high_bytes.is_some() && cgroup.kill.is_none() { "memory.high" } else { "memory.limit" };
            let limit = if key == "memory.high" { memory.high_bytes } else { memory.limit_bytes };
            let keys =
                limit.map(|bytes| (path, format!("{key} = \"{}\"", mebibytes(2 * bytes.max(memory.usage_bytes)))));
            (format!("It is at its {key}, or a cgroup below it is. Raise that, unless it leaks."), keys)
        }
        Shortage::ParentLimit(parent) => (format!("Raise the memory limit of {parent}, or run less under it."), None),
        Shortage::OwnSize => ("Unless it leaks, give the host more memory.".into(), None),
        _ if is_hungry => ("The host is short of memory. See whether it has run away.".into(), None),
        Shortage::Neighbour(culprit) if cgroup.protected || cgroup.kill.is_some() => {
            let has_cache = status
                .at(culprit)
                .and_then(|it| it.details.as_ref()?.cache_bytes.zip(it.memory.as_ref().map(|it| it.usage_bytes)));
            let why = if has_cache.is_some_and(|(cache, usage)| 2 * cache > usage) {
                "only half of the host is ever protected"
            } else {
                "cgflex kills nothing"
            };
            (format!("Give {culprit} a memory.limit, or give the host more memory: {why}."), None)
        }
        Shortage::Neighbour(_) => (
            "Add protect = true to a rule for it, so that its working set stays.".into(),
            Some((path, "protect = true".into())),
        ),
        Shortage::Host => ("Add a rule for \"**\" to see who has the memory, or give the host more.".into(), None),
    }
}
