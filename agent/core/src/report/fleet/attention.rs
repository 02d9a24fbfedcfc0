//! Who needs attention, and because of whom. It goes by the agents' own verdicts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::tally::Seconds;
use crate::report::span;

/// A replica needs attention once it has lost this share of its life to one cause, and this share of its running time.
const LEAST_SHARE_OF_LIFE: f64 = 0.01;
const LEAST_SHARE_OF_RUNNING: f64 = 0.1;
const NAMED_CULPRITS: usize = 3;
/// Any but the worst is named only with this share of the blame.
const LEAST_BLAME: f64 = 0.05;

/// What one replica lost to one cause and culprit.
pub struct Loss {
    pub resource: String,
    pub cause: String,
    pub culprit: Option<String>,
    /// `None` for an OOM kill.
    pub seconds: Option<f64>,
}

impl Loss {
    pub fn is_kill(&self) -> bool {
        self.seconds.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trouble {
    /// As in a verdict.
    pub resource: String,
    pub cause: String,
    pub is_oom_kill: bool,
    /// How many it befell, those that were replaced included.
    pub replicas: u64,
    pub lost_seconds: f64,
    /// The worst few, worst first.
    pub culprits: Vec<Blamed>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blamed {
    pub name: String,
    /// Of the lost time, or of the kills.
    pub share: f64,
}

/// A resource, a cause, and whether it killed.
type Kind = (String, String, bool);

/// With how much each culprit is to blame for.
#[derive(Default)]
pub struct Troubles(BTreeMap<Kind, (Trouble, BTreeMap<String, f64>)>);

impl Troubles {
    /// Each replica is judged by itself, so that one bad node is not lost among a hundred good ones.
    pub fn add(&mut self, losses: Vec<Loss>, seconds: &Seconds) {
        let was_killed = losses.iter().any(Loss::is_kill);
        let mut by_kind = BTreeMap::<Kind, Vec<Loss>>::new();
        for loss in losses {
            by_kind.entry((loss.resource.clone(), loss.cause.clone(), loss.is_kill())).or_default().push(loss);
        }
        for (kind, losses) in by_kind {
            let (resource, cause, is_oom_kill) = kind.clone();
            let sum = losses.iter().filter_map(|loss| loss.seconds).fold(0.0, |sum, it| sum + it);
            let lost = match (resource.as_str(), cause.as_str()) {
                // A kill stays the verdict for five minutes, which are not lost time.
                ("memory", _) if was_killed => 0.0,
                // Queues of its own making are no news, and a hog that borrows fills any limit.
                ("io", "own") => 0.0,
                ("cpu", "own") if seconds.is_hungry() && seconds.gained > 0.0 => 0.0,
                ("cpu", "own") => sum.min(seconds.throttled),
                _ => sum,
            };
            let least = (LEAST_SHARE_OF_LIFE * seconds.watched).max(LEAST_SHARE_OF_RUNNING * seconds.used);
            if is_oom_kill || lost > least {
                let new = Trouble { resource, cause, is_oom_kill, ..Trouble::default() };
                let (trouble, blame) = self.0.entry(kind).or_insert((new, BTreeMap::new()));
                trouble.replicas += 1;
                trouble.lost_seconds += lost;
                for (culprit, part) in losses.into_iter().filter_map(|it| Some((it.culprit?, it.seconds))) {
                    *blame.entry(culprit).or_default() += part.unwrap_or(1.0);
                }
            }
        }
    }

    pub fn worst_first(self) -> Vec<Trouble> {
        let mut troubles = Vec::from_iter(self.0.into_values().map(|(trouble, blame)| {
            let whole: f64 = blame.values().sum();
            let mut culprits =
                Vec::from_iter(blame.into_iter().map(|(name, part)| Blamed { name, share: part / whole }));
            culprits.sort_by(|first, second| second.share.total_cmp(&first.share));
            culprits.truncate(culprits.partition_point(|it| it.share >= LEAST_BLAME).clamp(1, NAMED_CULPRITS));
            Trouble { culprits, ..trouble }
        }));
        troubles.sort_by_key(Trouble::urgency);
        troubles
    }
}

impl Trouble {
    /// A key that sorts kills first, and then the longest losses.
    pub fn urgency(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.is_oom_kill, self.lost_seconds as u64, self.replicas))
    }

    /// Follows the name of its workload.
    pub fn in_words(&self) -> String {
        let (cause, remedy) = match (self.resource.as_str(), self.cause.as_str()) {
            (_, "neighbour") => {
                let named = self.culprits.iter().map(|it| format!("{} for {:.0}%", it.name, 100.0 * it.share));
                let remedy = match self.resource.as_str() {
                    "cpu" => "Raise its CPU request, protect it, or have that neighbour give way",
                    "memory" => "Raise its memory request, or give that neighbour a memory limit",
                    _ => "Protect it, or limit that neighbour",
                };
                (Vec::from_iter(named).join(", "), remedy)
            }
            ("cpu", "own") => ("its own limit".to_owned(), "Raise that, or let it borrow"),
            (_, "own") => ("its own limit".to_owned(), "Raise that, unless it leaks"),
            (_, "parent") => ("the limit of a cgroup above it".to_owned(), "Raise that, or run less under it"),
            _ => ("a shortage on its node".to_owned(), "Run less there"),
        };
        let replicas = format!("{} replica{}", self.replicas, if self.replicas == 1 { "" } else { "s" });
        let awaited = match self.resource.as_str() {
            "cpu" => "a CPU",
            "io" => "a disk",
            other => other,
        };
        match self.is_oom_kill {
            true => format!("had an OOM kill in {replicas}, because of {cause}. {remedy}."),
            false => {
                let lost = span(self.lost_seconds);
                format!("waited {lost} for {awaited} in {replicas}, because of {cause}. {remedy}.")
            }
        }
    }
}
