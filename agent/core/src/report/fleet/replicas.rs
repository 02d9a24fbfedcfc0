//! Puts the answers about a few nodes together, for each cgroup that is a replica of some workload.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Series,
    attention::Loss,
    queries::{DECLARED_LABELS, Question},
    tally::{Seconds, WorkloadName},
};
use crate::{
    model::CgroupPath,
    report::{declared::PLAIN_CGROUP, explain::UNMATCHED_TASKS, status::Declared},
};

pub struct Answers(pub BTreeMap<Question, Vec<Series>>);

impl Answers {
    pub fn to(&self, question: Question) -> impl Iterator<Item = &Series> {
        self.0.get(&question).into_iter().flatten().filter(|series| series.value.is_finite())
    }
}

/// One cgroup on one node, for as much of the range as it lived.
#[derive(Default)]
pub struct Replica {
    pub declared: Declared,
    pub seconds: Seconds,
    /// The 95th percentile of its use.
    pub busy_cores: Option<f64>,
    /// Of its working set.
    pub peak_bytes: Option<f64>,
    pub losses: Vec<Loss>,
}

/// A node and a path.
type Place<'a> = (&'a str, &'a str);

fn place(series: &Series) -> Place<'_> {
    (series.label("instance"), series.label("cgroup"))
}

pub fn declared(series: &Series) -> Declared {
    let number = |label| series.label(label).parse::<f64>().ok().filter(|it| it.is_finite() && *it > 0.0);
    let [cpu_request_cores, cpu_limit_cores, memory_request, memory_limit] = DECLARED_LABELS.map(number);
    let [memory_request_bytes, memory_limit_bytes] = [memory_request, memory_limit].map(|it| Some(it? as u64));
    Declared { cpu_request_cores, cpu_limit_cores, memory_request_bytes, memory_limit_bytes }
}

pub fn replicas(answers: &Answers, scrape_seconds: &BTreeMap<String, f64>) -> Vec<(WorkloadName, Replica)> {
    let names = names(answers);
    let counted = counted(&names)
        .map(|(place, name)| (place, (name, Replica { declared: declared(names[&place]), ..Replica::default() })));
    let mut replicas = BTreeMap::from_iter(counted);
    let spare_shares = BTreeMap::from_iter(answers.to(Question::SpareShare).map(|it| (it.label("instance"), it.value)));
    for &question in answers.0.keys() {
        for series in answers.to(question) {
            let (place @ (node, _), value) = (place(series), series.value);
            let Some(((name, replica), scrape)) = replicas.get_mut(&place).zip(scrape_seconds.get(node)) else {
                continue;
            };
            // A pod's quota is the sum of its containers', and the kernel may throttle at either.
            let is_pods_quota =
                |resource| name.namespace.is_some() && (resource, series.label("cause")) == ("cpu", "parent");
            let loss = |resource, seconds| Loss {
                resource: String::from(resource),
                cause: if is_pods_quota(resource) { "own" } else { series.label("cause") }.to_owned(),
                culprit: culprit(&names, (node, series.label("culprit"))),
                seconds,
            };
            let seconds = &mut replica.seconds;
            match question {
                Question::Names => seconds.watched += value * scrape,
                Question::Hungry => seconds.hungry = value * scrape,
                Question::Used => seconds.used = value,
                Question::Delayed => seconds.delayed = value,
                Question::Gained => seconds.gained = value,
                Question::Throttled => {
                    seconds.throttled = value;
                    seconds.throttled_needlessly = value * spare_shares.get(node).unwrap_or(&0.0);
                }
                Question::BusyCores => replica.busy_cores = Some(value),
                Question::PeakBytes => replica.peak_bytes = Some(value),
                Question::HeldBack => replica.losses.push(loss(series.label("resource"), Some(value * scrape))),
                Question::Killed => replica.losses.push(loss("memory", None)),
                Question::Running | Question::SpareShare | Question::DryRun => {}
            }
        }
    }
    replicas.into_values().collect()
}

/// A cgroup may have been nameless at first, or resized. One that was killed may never have been scraped.
fn names(answers: &Answers) -> BTreeMap<Place<'_>, &Series> {
    let mut names = BTreeMap::new();
    let rank = |series: &Series| (!series.label("workload").is_empty(), series.value);
    for series in answers.to(Question::Names).chain(answers.to(Question::Killed)) {
        let known = names.entry(place(series)).or_insert(series);
        if rank(series) > rank(known) {
            *known = series;
        }
    }
    names
}

/// A cgroup's figures include those below it, so of nested ones only one counts: the innermost service or container,
/// or where there is none, the innermost plain cgroup.
fn counted<'a>(names: &BTreeMap<Place<'a>, &Series>) -> impl Iterator<Item = (Place<'a>, WorkloadName)> + use<'a> {
    let above = |(node, path): Place<'a>| path.rmatch_indices('/').map(move |(end, _)| (node, &path[..end]));
    let mut named = BTreeMap::from_iter(names.iter().filter_map(|(at, it)| Some((*at, WorkloadName::of(it)?))));
    let proper = BTreeSet::from_iter(named.iter().filter(|(_, name)| name.kind != PLAIN_CGROUP).map(|(at, _)| *at));
    named.retain(|at, _| proper.contains(at) || !above(*at).any(|it| proper.contains(&it)));
    let parents = BTreeSet::from_iter(named.keys().copied().flat_map(above));
    named.into_iter().filter(move |(at, _)| !parents.contains(at))
}

fn culprit(names: &BTreeMap<Place, &Series>, place @ (_, path): Place) -> Option<String> {
    Some(match names.get(&place) {
        _ if path.is_empty() => return None,
        _ if CgroupPath::new(path).is_root() => UNMATCHED_TASKS.to_owned(),
        Some(series) => WorkloadName::of(series).map_or(series.label("name").to_owned(), |name| name.to_string()),
        None => path.to_owned(),
    })
}
