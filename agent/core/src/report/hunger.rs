//! Who is hungry, why, and whom that hurts.

use super::{
    cause::matters,
    status::{CgroupStatus, Hunger, Status},
    words::per_second,
};
use crate::model::CgroupPath;

const NAMED_VICTIMS: usize = 3;

/// The hungry cgroups below one, without those that are inside another of them.
pub fn hungry_below<'a>(status: &'a Status, parent: &CgroupPath) -> Vec<&'a CgroupStatus> {
    let is_outermost = |it: &&CgroupStatus| {
        let mut between = it.cgroup.ancestors().filter(|above| above.is_below(parent));
        !between.any(|above| status.at(&above).is_some_and(CgroupStatus::is_hungry))
    };
    status.below(parent).filter(|it| it.is_hungry()).filter(is_outermost).collect()
}

/// Whether its figures are mostly those of hungry work. A parent's include those of the cgroups below it.
pub fn is_mostly_hungry(status: &Status, cgroup: &CgroupStatus) -> bool {
    let demand = |it: &CgroupStatus| it.recent.cpu_cores + it.recent.contention_wait + it.recent.throttled_wait;
    cgroup.is_hungry()
        || 2.0 * hungry_below(status, &cgroup.cgroup).into_iter().map(demand).sum::<f64>() > demand(cgroup)
}

/// Those that wait behind a hog although they should not, with that waiting, worst first.
pub fn victims<'a>(status: &'a Status, hog: &CgroupStatus) -> Vec<(&'a CgroupStatus, f64)> {
    // Only a cgroup with a request is judged together with those below it.
    let is_its = |path: &CgroupPath| *path == hog.cgroup || (hog.cpu.request_cores.is_some() && hog.cgroup.holds(path));
    let waiting = status.cgroups.iter().filter(|it| !it.cpu.revocable && !is_its(&it.cgroup)).map(|it| {
        let behind_it = it.recent.delayed_by.iter().filter(|culprit| is_its(&culprit.cgroup));
        (it.as_ref(), behind_it.map(|culprit| culprit.wait).sum::<f64>())
    });
    let hurt: Vec<_> = waiting.filter(|(it, wait)| matters(*wait, it) && !is_mostly_hungry(status, it)).collect();
    let is_innermost =
        |(it, _): &(&CgroupStatus, f64)| !hurt.iter().any(|(other, _)| other.cgroup.is_below(&it.cgroup));
    let mut victims: Vec<_> = hurt.iter().copied().filter(is_innermost).collect();
    victims.sort_by(|(_, first), (_, second)| second.total_cmp(first));
    victims
}

/// Two sentences on a hungry cgroup, the first of which starts with `subject`.
pub fn describe(status: &Status, hog: &CgroupStatus, subject: &str) -> String {
    let why = match hog.cpu.hungry_because {
        Some(Hunger::NeverSleeps) => "its threads never sleep",
        Some(Hunger::AlwaysQueues) => "its threads always queue for a CPU",
        None => "it ran flat out until a moment ago",
    };
    let victims = victims(status, hog);
    let named = victims.iter().take(NAMED_VICTIMS);
    let mut waits: Vec<_> = named.map(|(it, wait)| format!("{} wait {}", it.shown_name(), per_second(*wait))).collect();
    waits.extend((victims.len() > NAMED_VICTIMS).then(|| format!("{} more wait", victims.len() - NAMED_VICTIMS)));
    let harm = match waits.is_empty() {
        true => "No service waits much behind it".to_owned(),
        false => format!("It makes {}", waits.join(", and ")),
    };
    format!("{subject} is hungry: {why}. {harm}.")
}

/// The hungry cgroups, those that use most first.
pub fn hungry(status: &Status) -> Vec<&CgroupStatus> {
    let mut hungry: Vec<_> =
        status.cgroups.iter().map(AsRef::as_ref).filter(|it: &&CgroupStatus| it.is_hungry()).collect();
    hungry.sort_by(|first, second| second.recent.cpu_cores.total_cmp(&first.recent.cpu_cores));
    hungry
}

/// A key that sorts the longest `wait` first. Hungry work always waits, so it comes after all others that do.
pub fn by_suffering(status: &Status, cgroup: &CgroupStatus, wait: f64) -> impl Ord + use<> {
    let micros = (wait * 1e6) as u64;
    std::cmp::Reverse((if is_mostly_hungry(status, cgroup) { 0 } else { micros }, micros))
}
