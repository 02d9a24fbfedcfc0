//! What to change for each cause. Where keys can mend it, the last line gives them, with figures for this host.

use super::{
    Cause, cores,
    hunger::{hungry_below, is_mostly_hungry, victims},
    names::key_for,
    pressure,
    words::{quoted, round_up},
};
use crate::{
    model::{CgroupPath, DEFAULT_WEIGHT, Knob, MOST_WEIGHT, Workload, lasting::is_lasting_path, layout},
    report::status::{CgroupStatus, Status},
    spec::config::Mode,
};

/// Some sentences, and the keys to set for a cgroup.
pub(super) type Remedy = (String, Option<(CgroupPath, String)>);

pub fn remedy(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Vec<String> {
    let (words, keys) = for_its_victim(status, cgroup, cause).unwrap_or_else(|| for_cause(status, cgroup, cause));
    let has_figure = keys.as_ref().is_some_and(|(_, keys)| keys.contains(|c: char| c.is_ascii_digit()));
    let guess = has_figure.then(|| "The figure below is a guess, from the last few seconds.".to_owned());
    let keys = keys.map(|(path, keys)| match lasting_choice(status, &path) {
        Some(choice) => format!("For {choice}, set {keys}."),
        None => {
            format!("No rule would find {path} after its next start. Give it a name that lasts, and then set {keys}.")
        }
    });
    [words].into_iter().chain(guess).chain(keys).collect()
}

/// What a rule must choose, so that it still finds a cgroup's workload after a deploy.
fn lasting_choice(status: &Status, path: &CgroupPath) -> Option<String> {
    let cgroup = status.at(path);
    if let Some((namespace, container)) = cgroup.and_then(|it| it.namespace.as_ref().zip(it.container.as_ref())) {
        return Some(format!(
            "a rule with pod.namespace = {} and container.name = {}",
            quoted(namespace),
            quoted(container)
        ));
    }
    match cgroup.and_then(|it| it.workload.as_ref()) {
        None | Some(Workload::Cgroup(_)) => is_lasting_path(path).then(|| path.to_string()),
        Some(container) => container.is_lasting().then(|| format!("a rule with {}", key_for(container))),
    }
}

/// For all that is below a cgroup, whatever id that has next time.
fn pattern_below(path: &CgroupPath) -> String {
    path.lineage().into_iter().rfind(is_lasting_path).unwrap_or_default().prefix() + "**"
}

/// Where hungry work hurts a service, that is what needs mending.
fn for_its_victim(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Option<Remedy> {
    if matches!(cause, Cause::Hold | Cause::Killed(_)) || !is_mostly_hungry(status, cgroup) {
        return None;
    }
    let hogs = if cgroup.is_hungry() { vec![cgroup] } else { hungry_below(status, &cgroup.cgroup) };
    let (hog, victim) = hogs.into_iter().find_map(|hog| Some((hog, victims(status, hog).first()?.0)))?;
    let (words, keys) = against_a_hog(status, victim, hog);
    Some((format!("Help {}, which it hurts. {words}", victim.cgroup), keys))
}

fn for_cause(status: &Status, cgroup: &CgroupStatus, cause: Cause) -> Remedy {
    let (path, wanted, is_hungry) = (&cgroup.cgroup, wanted_cores(status, cgroup), is_mostly_hungry(status, cgroup));
    let (words, keys): Remedy = match cause {
        Cause::Nothing if cgroup.leak.is_some() => {
            ("See whether it leaks. A memory.limit keeps that from its neighbours.".into(), None)
        }
        Cause::Nothing => ("Nothing.".into(), None),
        Cause::GivesWay => ("Nothing. Services come first, and hungry work shares what they leave.".into(), None),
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
                    let (words, keys) =
                        for_cause(status, child, Cause::of_throttling(child).given_hunger(status, child));
                    (format!("The limit is that of {}. {words}", child.cgroup), keys)
                }
                None => (format!("Add a rule for {}, and explain this cgroup again.", pattern_below(path)), None),
            }
        }
        Cause::SpentCredit if is_hungry => (
            "Look for a runaway, which is what credit is there to stop. If this work is wanted, raise cpu.credit."
                .into(),
            None,
        ),
        Cause::SpentCredit => {
            let words = "If this load is normal, raise cpu.request; if it is a long burst, raise cpu.credit. Otherwise \
                         look for a runaway.";
            (words.into(), larger_request(status, cgroup))
        }
        Cause::Recalled => {
            let words = "Raise cpu.request to what it needs, or raise cpu.priority so that it ranks no lower than its neighbours.";
            (words.into(), larger_request(status, cgroup))
        }
        Cause::BusyHost => {
            let words = "Mend the probe; `cgflex doctor` tells how. Without it a hog cannot be told from a service, so \
                         raise cpu.request only if this is a service.";
            (words.into(), larger_request(status, cgroup))
        }
        Cause::Neighbour(culprit) => against_neighbour(status, cgroup, culprit),
        Cause::OwnThreads => ("No limit is in the way. Run fewer threads, or give the host more CPUs.".into(), None),
        _ => pressure::remedy(status, cgroup, cause, is_hungry).unwrap_or_default(),
    };
    // A service that is at its limit for long looks hungry too, so the advice is not withheld.
    if is_hungry && matches!(cause, Cause::OwnLimit | Cause::ParentLimit(_)) {
        return (format!("Hungry work fills any limit, so go on only if this work is wanted sooner. {words}"), keys);
    }
    (words, keys)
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

/// The two siblings at which the branches of two cgroups part. Weights count there alone.
fn fork(ours: &CgroupPath, theirs: &CgroupPath) -> Option<(CgroupPath, CgroupPath)> {
    ours.lineage().into_iter().zip(theirs.lineage()).find(|(ours, theirs)| ours != theirs)
}

fn against_a_hog(status: &Status, victim: &CgroupStatus, hog: &CgroupStatus) -> Remedy {
    let path = &hog.cgroup;
    if victim.protected {
        let words = match hog.cpu.request_cores {
            _ if path.holds(&victim.cgroup) => return to_see_below(path),
            _ if layout::is_host_daemon(path) => {
                format!("the host's daemons never give way. Find out why {path} is busy")
            }
            Some(_) => {
                format!("others keep their requests. Lower the cpu.request of {path}, or remove any cpu.demote = false")
            }
            None => format!("others keep a small share of the host. If that is too much, give {path} a cpu.limit"),
        };
        return (format!("It is protected already, but {words}."), None);
    }
    // Managing parents moves weights only for an elastic cgroup, and never those of kubelet.
    let is_out_of_reach = |rival: &CgroupPath| {
        let is_set = status.at(rival).is_some_and(|it| it.mode == Some(Mode::Elastic) || it.cpu.demoted_for.is_some());
        hog.mode == Some(Mode::Elastic) && !(status.host.manage_parents || is_set || layout::is_kubelets(rival))
    };
    let parents = fork(&victim.cgroup, path).filter(|(_, rival)| is_out_of_reach(rival)).map(|(branch, rival)| {
        format!(
            " The branches part at {branch} and {rival}, so host.manage_parents = true is another way: it lets cgflex \
             lower a parent that others made."
        )
    });
    let words = format!("Add protect = true to a rule for it, so that it comes first.{}", parents.unwrap_or_default());
    (words, Some((victim.cgroup.clone(), "protect = true".to_owned())))
}

fn to_see_below(parent: &CgroupPath) -> Remedy {
    let pattern = pattern_below(parent);
    (format!("Add a rule for {pattern} to see which cgroup those tasks are in, and explain this one again."), None)
}

fn against_neighbour(status: &Status, cgroup: &CgroupStatus, culprit: &CgroupPath) -> Remedy {
    let is_past_request = cgroup.cpu.request_cores.is_some_and(|request| cgroup.recent.cpu_cores > 1.15 * request);
    let neighbour = status.at(culprit);
    if cgroup.cpu.revocable {
        return ("Nothing: revocable work runs last. Remove cpu.revocable if it should not.".into(), None);
    }
    if let Some(hog) = neighbour.filter(|it| it.is_hungry()) {
        return against_a_hog(status, cgroup, hog);
    }
    if let Some(cap) = cgroup.cpu.share_capped_by.as_ref().filter(|_| !is_past_request) {
        return (format!("Its share is capped at {cap}, and no recall can mend that. Follow the warning above."), None);
    }
    let Some(neighbour) = neighbour.filter(|_| !culprit.holds(&cgroup.cgroup)) else { return to_see_below(culprit) };
    if neighbour.protected && !cgroup.protected {
        let words =
            format!("{culprit} is protected, and comes first. Raise this one's cpu.request, or protect it too.");
        return (words, larger_request(status, cgroup));
    }
    if cgroup.cpu.demoted_for.is_some() {
        let words = "It gives way above its request. Raise its cpu.request or cpu.priority, or set cpu.demote = false.";
        return (words.into(), larger_request(status, cgroup));
    }
    let other_way = match (cgroup.protected, neighbour.protected) {
        (true, true) => format!("Both are protected, so they share by weight. Take protect off {culprit}"),
        (true, false) => {
            format!("It is protected already. Lower the cpu.request of {culprit}, or give that a cpu.limit")
        }
        (false, _) => {
            format!("{culprit} is not hungry, so it need not give way. Put this one first with protect = true")
        }
    };
    let Some((branch, rival)) = fork(&cgroup.cgroup, culprit).filter(|(it, _)| !layout::is_kubelets(it)) else {
        return (format!("{other_way}."), None);
    };
    let weight_of = |path| status.at(path).and_then(|it| it.cpu.weight).unwrap_or(DEFAULT_WEIGHT);
    let weight = (10 * weight_of(&rival)).max(2 * weight_of(&branch)).clamp(1, MOST_WEIGHT);
    let words =
        format!("{other_way}, or raise a weight. Those that count are of {branch} and of {rival}, which are siblings.");
    (words, Some((branch, format!("cpu.weight = {weight}"))))
}
