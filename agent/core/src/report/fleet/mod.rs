//! `cgflex report`: from the series in a fleet's Prometheus to what each workload gained, suffered and should ask for.
//!
//! Prometheus sums each cgroup's samples over the range, a few nodes at a time. Here those sums are added up by workload.

mod attention;
mod findings;
mod queries;
mod replicas;
mod sizing;
mod survey;
mod tally;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

pub use attention::{Blamed, Trouble};
pub use findings::{Report, Totals, WorkloadReport};
pub use sizing::{Advice, Caveat};
pub use tally::WorkloadName;

use crate::model::Problem;

/// One row of the answer to an instant query.
#[derive(Clone, Debug)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Series {
    /// To Prometheus, a label that is absent is empty.
    fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

#[derive(Debug)]
pub enum Refusal {
    /// It took too long or too many samples, so one for fewer nodes may pass. With the server's words.
    TooLarge(String),
    Failed(Problem),
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(problem) => problem,
            Refusal::TooLarge(words) => Problem::new(
                format!("Prometheus refuses a query that cannot be split further ({words})"),
                "give a shorter --range, or raise its --query.max-samples and --query.timeout",
            ),
        }
    }
}

pub trait Prometheus {
    /// `at_seconds` counts from 1970. Without it, the query is for the server's present.
    fn ask(&mut self, query: &str, at_seconds: Option<f64>) -> Result<Vec<Series>, Refusal>;

    fn note_progress(&mut self, nodes_done: usize, nodes: usize);
}

/// With no end, it asks for the server's time, which may not be ours.
pub fn report(prometheus: &mut dyn Prometheus, range: Duration, end_seconds: Option<f64>) -> Result<Report, Problem> {
    let end_seconds = match end_seconds {
        Some(seconds) => seconds,
        None => prometheus.ask(queries::NOW, None)?.first().map_or(0.0, |now| now.value.floor()),
    };
    let range_seconds = range.as_secs_f64().floor();
    let present = survey::survey(prometheus, range_seconds, end_seconds, queries::Depth::Whole)?;
    if present.nodes == 0 {
        let cause = format!("Prometheus has no series from cgflex in those {}", super::span(range_seconds));
        return Err(Problem::new(cause, "check that it scrapes the agents, or give a longer --range"));
    }
    if present.workloads.is_empty() {
        let remedy = "upgrade the agents, and check that their rules match services or containers";
        return Err(Problem::new("no cgflex_cgroup_info in Prometheus has the label workload", remedy));
    }
    let before = survey::survey(prometheus, range_seconds, end_seconds - range_seconds, queries::Depth::Waiting)?;
    Ok(Report::new(present, &before, range_seconds, end_seconds))
}

/// The least figure that `share` of all the weight is at or under. Each pair is a figure and its weight.
fn weighted_quantile(share: f64, mut figures: Vec<(f64, f64)>) -> Option<f64> {
    figures.sort_by(|first, second| first.0.total_cmp(&second.0));
    let mut left = share * figures.iter().map(|(_, weight)| weight).sum::<f64>();
    let last = figures.last().map(|(figure, _)| *figure);
    let reached = figures.into_iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    reached.map(|(figure, _)| figure).or(last)
}
