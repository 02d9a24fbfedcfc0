//! Goes through a range's nodes in batches, which shrink until Prometheus takes them.

use std::collections::BTreeMap;

use super::{
    Prometheus, Refusal,
    queries::{self, Depth, Question, Scope},
    replicas::{Answers, replicas},
    tally::{Tally, WorkloadName},
    weighted_quantile,
};
use crate::model::Problem;

/// Ten full nodes have some 20 million samples of one metric in a week, which Prometheus reads in seconds.
const NODE_SECONDS_IN_A_BATCH: f64 = 10.0 * 7.0 * 86_400.0;
const MOST_NODES_IN_A_BATCH: usize = 50;
const STEPS_OF_COVERAGE: f64 = 200.0;

#[derive(Default)]
pub struct Survey {
    pub nodes: usize,
    pub dry_run_nodes: usize,
    /// The part of the range for which there is data.
    pub covered_seconds: f64,
    pub workloads: BTreeMap<WorkloadName, Tally>,
}

pub fn survey(
    prometheus: &mut dyn Prometheus,
    range_seconds: f64,
    end_seconds: f64,
    depth: Depth,
) -> Result<Survey, Problem> {
    let scrape_seconds = scrape_seconds_by_node(prometheus, range_seconds, end_seconds)?;
    let Some(longest_scrape) = scrape_seconds.values().copied().reduce(f64::max) else { return Ok(Survey::default()) };
    let step = (range_seconds / STEPS_OF_COVERAGE).max(2.0 * longest_scrape).ceil();
    let covered = prometheus.ask(&queries::covered_seconds(range_seconds, step), Some(end_seconds))?;
    let covered_seconds = covered.first().map_or(step, |it| it.value).min(range_seconds);
    let mut survey = Survey { nodes: scrape_seconds.len(), covered_seconds, ..Survey::default() };

    let mut size = ((NODE_SECONDS_IN_A_BATCH / range_seconds) as usize).clamp(1, MOST_NODES_IN_A_BATCH);
    let mut left = &Vec::from_iter(scrape_seconds.keys().map(String::as_str))[..];
    while !left.is_empty() {
        let (batch, rest) = left.split_at(size.min(left.len()));
        let interval = batch.iter().map(|node| scrape_seconds[*node]).fold(0.0, f64::max);
        let scope = Scope::new(batch.iter().copied(), range_seconds, interval);
        let ask = |question: &Question| Ok((*question, prometheus.ask(&scope.query(*question), Some(end_seconds))?));
        match depth.questions().iter().map(ask).collect() {
            Ok(answers) => {
                survey.add(&Answers(answers), &scrape_seconds);
                left = rest;
            }
            Err(Refusal::TooLarge(_)) if batch.len() > 1 => size = batch.len() / 2,
            Err(refusal) => return Err(refusal.into()),
        }
        prometheus.note_progress(survey.nodes - left.len(), survey.nodes);
    }
    Ok(survey)
}

/// A node's last two scrapes may have a gap between them, so each gets the median of its job.
fn scrape_seconds_by_node(
    prometheus: &mut dyn Prometheus,
    range_seconds: f64,
    end_seconds: f64,
) -> Result<BTreeMap<String, f64>, Refusal> {
    let nodes = prometheus.ask(&queries::nodes(range_seconds), Some(end_seconds))?;
    let mut by_job = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| by_job.entry(node.label("job")).or_default().push(node));
    let of_job = by_job.into_values().flat_map(|nodes| {
        let median = weighted_quantile(0.5, nodes.iter().map(|node| (node.value, 1.0)).collect());
        nodes.into_iter().filter_map(move |node| Some((node.label("instance").to_owned(), median?)))
    });
    Ok(of_job.collect())
}

impl Survey {
    fn add(&mut self, answers: &Answers, scrape_seconds: &BTreeMap<String, f64>) {
        self.dry_run_nodes += answers.to(Question::DryRun).count();
        for (name, replica) in replicas(answers, scrape_seconds) {
            self.workloads.entry(name).or_default().add(replica);
        }
        for series in answers.to(Question::Running) {
            let tally = WorkloadName::of(series).and_then(|name| self.workloads.get_mut(&name));
            tally.into_iter().for_each(|tally| tally.add_running(series));
        }
    }
}
