//! What to change for each cause. Where keys can mend it, the last line gives them, with figures for this host.

use super::{
    Cause, cores,
    words::{mebibytes, round_up},
};
use crate::{
    model::{CgroupPath, DEFAULT_WEIGHT, Knob, MOST_WEIGHT, layout},
    report::status::{CgroupStatus, Status},
    spec::config::Mode,
};

/// Some sentences, and the keys to set for a cgroup.
type Remedy = (String, Option<(CgroupPath, String)>);

pub fn remedy(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Vec<String> {
    let (path, wanted) = (&cgroup.cgroup, wanted_cores(status, cgroup));
    let (words, keys): Remedy = match cause {
        Cause::Nothing => ("Nothing.".into(), None),
        Cause::Hold => (format!("End the hold with `cgflex resume {path}`."), None),
        Cause::OwnLimit => more_room(cgroup, wanted),
        Cause::ParentLimit(parent) => {
            let words = format!(
                "Raise the CPU limit of {parent}, or lower what else runs under it. Raising this cgroup's own does nothing."
            );
            let of_others =
                status.at(parent).map_or(0.0, |it| (it.recent.cpu_cores - cgroup.recent.cpu_cores).max(0.0));
            let keys = format!("cpu.limit = {}", cores(round_up(wanted + of_others)));
            (words, (!layout::is_kubelets(parent)).then(|| (parent.clone(), keys)))
        }
        Cause::ChildLimit => {
            let below = status.cgroups.iter().filter(|it| it.cgroup.is_below(path) && it.recent.throttled_by_own_quota);
            match below.max_by(|first, second| first.recent.throttled_wait.total_cmp(&second.recent.throttled_wait)) {
                Some(child) => {
                    let (words, keys) = more_room(child, wanted_cores(status, child));
                    (format!("The limit is that of {}. {words}", child.cgroup), keys)
                }
                None => (format!("Add a rule for {}**, and explain this cgroup again.", path.prefix()), None),
            }
        }
        Cause::SpentCredit => {
            let words = "If this load is normal, raise cpu.request; if it is a long burst, raise cpu.credit. Otherwise \
                         look for a runaway.";
            (words.into(), larger_request(status, cgroup))
        }
        Cause::Recalled => {
            let words =
                "Raise cpu.request to what it needs, or raise cpu.priority so that other borrowers give way first.";
            (words.into(), larger_request(status, cgroup))
        }
        Cause::BusyHost => {
            ("Raise cpu.request, or mend the probe; `cgflex doctor` tells how.".into(), larger_request(status, cgroup))
        }
        Cause::Neighbour(culprit) => against_neighbour(status, cgroup, culprit),
        Cause::OwnThreads => ("No limit is in the way. Run fewer threads, or give the host more CPUs.".into(), None),
        Cause::Memory => more_memory(cgroup),
    };
    let keys = keys.map(|(path, keys)| format!("For {path}, set {keys}."));
    [words].into_iter().chain(keys).collect()
}

/// Several threads can stand throttled for one CPU's worth of work, so this is a guess on the high side.
fn wanted_cores(status: &Status, cgroup: &CgroupStatus) -> f64 {
    let recent = &cgroup.recent;
    let wanted = (recent.cpu_cores + recent.outside_wait()).max(2.0 * cgroup.cpu.quota_cores.unwrap_or(0.0));
    round_up(wanted).min(status.host.allocation.cpu_capacity_cores)
}

fn more_room(cgroup: &CgroupStatus, wanted: f64) -> Remedy {
    let limit = format!("cpu.limit = {}", cores(wanted));
    let (words, keys) = match (cgroup.mode, cgroup.cpu.quota_cores) {
        _ if cgroup.overridden.is_some() => return ("It is paused, so `cgflex resume` comes first.".into(), None),
        _ if cgroup.lowered_by_others.contains_key(&Knob::CpuMax) => {
            return ("Someone else lowered this quota. Lift it where they set it.".into(), None);
        }
        (Some(Mode::Elastic), _) => ("Raise its hard limit: cpu.limit or cpu.relax.", limit),
        (Some(_), Some(quota)) => (
            "Raise its limit, or use the elastic mode, in which it borrows only what others can spare.",
            format!("cpu.mode = \"elastic\", cpu.request = {} and {limit}", cores(quota)),
        ),
        _ => (
            "Someone else set this quota. Raise it there, or let it borrow above it.",
            format!("cpu.request = \"inherit\" and {limit}"),
        ),
    };
    (words.into(), Some((cgroup.cgroup.clone(), keys)))
}

/// `None` if the host has no room for one.
fn larger_request(status: &Status, cgroup: &CgroupStatus) -> Option<(CgroupPath, String)> {
    let request = cgroup.cpu.request_cores.unwrap_or(0.0);
    let most = (request + status.host.allocation.cpu_free_cores).min(cgroup.cpu.limit_cores.unwrap_or(f64::MAX));
    let larger = wanted_cores(status, cgroup).min(most);
    (larger > 1.1 * request && cgroup.pod.is_none())
        .then(|| (cgroup.cgroup.clone(), format!("cpu.request = {}", cores(larger))))
}

fn against_neighbour(status: &Status, cgroup: &CgroupStatus, culprit: &CgroupPath) -> Remedy {
    let is_past_request = cgroup.cpu.request_cores.is_some_and(|request| cgroup.recent.cpu_cores > 1.15 * request);
    let neighbour = status.at(culprit).filter(|_| !culprit.is_root());
    if cgroup.cpu.revocable {
        return ("Nothing: revocable work runs last. Remove cpu.revocable if it should not.".into(), None);
    }
    if let Some(cap) = cgroup.cpu.share_capped_by.as_ref().filter(|_| !is_past_request) {
        return (format!("Its share is capped at {cap}, and no recall can mend that. Follow the warning above."), None);
    }
    if cgroup.cpu.demoted_for.is_some() {
        let words =
            "Its weight is lowered while it borrows. Raise its cpu.request or cpu.priority, or set cpu.demote = false.";
        return (words.into(), larger_request(status, cgroup));
    }
    let Some(neighbour) = neighbour.filter(|_| !cgroup.cgroup.is_below(culprit)) else {
        let words = format!(
            "Add a rule for {}** to see which cgroup those tasks are in, and explain this one again.",
            culprit.prefix()
        );
        return (words, None);
    };
    let other_way = match neighbour.mode {
        _ if is_past_request => {
            "It runs past its request, so only heavier debtors give way to it. Raise its cpu.request or cpu.priority"
                .into()
        }
        Some(Mode::Elastic) => format!("Lower the cpu.request of {culprit} or tuning.tolerated_slowdown"),
        _ => format!("Make {culprit} elastic with a cpu.request and a cpu.limit"),
    };
    // Weights count among siblings alone, so those that matter are where the two branches part.
    let (ours, theirs) = (cgroup.cgroup.lineage(), culprit.lineage());
    let fork =
        ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs).filter(|(it, _)| !layout::is_kubelets(it));
    let Some((branch, rival)) = fork else { return (format!("{other_way}."), None) };
    let weight_of = |path| status.at(path).and_then(|it| it.cpu.weight).unwrap_or(DEFAULT_WEIGHT);
    let weight = (10 * weight_of(rival)).max(2 * weight_of(branch)).min(MOST_WEIGHT);
    let words =
        format!("{other_way}, or raise a weight. Those that count are of {branch} and of {rival}, which are siblings.");
    (words, Some((branch.clone(), format!("cpu.weight = {weight}"))))
}

fn more_memory(cgroup: &CgroupStatus) -> Remedy {
    let memory = cgroup.memory.as_deref().cloned().unwrap_or_default();
    let limits = [("memory.high", memory.high_bytes), ("memory.limit", memory.limit_bytes)];
    let is_near = |bytes: &u64| memory.usage_bytes as f64 > 0.8 * *bytes as f64;
    let near = limits.into_iter().find_map(|(key, bytes)| Some((key, bytes.filter(is_near)?)));
    let (words, key, bytes) = match near {
        Some((key, bytes)) => {
            (format!("It is at its {key}. Raise that, unless it leaks."), key, 2 * bytes.max(memory.usage_bytes))
        }
        None => {
            let words = "The host, or a cgroup above it, is short of memory. Protect it, or free some.";
            (words.to_owned(), "memory.request", memory.usage_bytes + memory.usage_bytes / 4)
        }
    };
    let bytes = if key == "memory.limit" { bytes } else { bytes.min(memory.limit_bytes.unwrap_or(u64::MAX)) };
    (words, Some((cgroup.cgroup.clone(), format!("{key} = \"{}\"", mebibytes(bytes)))))
}
