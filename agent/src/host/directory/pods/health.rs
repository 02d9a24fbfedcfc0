//! Whether the API counts as up, which it does only while the agent learns of this node's pods from it.

use std::time::Duration;

use cgflex_core::{
    model::{Problem, Source},
    port::Event,
};
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::client::Progress;

/// A watch that has lasted this long works.
const PROOF_OF_A_WATCH: Duration = Duration::from_secs(1);
/// The API and the cgroups tell of a pod at different times.
const LONGEST_MISMATCH: Duration = Duration::from_secs(10);

pub struct Health<'a> {
    events: &'a UnboundedSender<Event>,
    /// What the engine was last told.
    told: Option<Option<Problem>>,
    has_listed: bool,
    failure: Option<Problem>,
    watch_proven_at: Option<Instant>,
    /// With when it is to be believed.
    mismatch: Option<(Problem, Instant)>,
}

impl<'a> Health<'a> {
    pub fn new(events: &'a UnboundedSender<Event>) -> Self {
        Self { events, told: None, has_listed: false, failure: None, watch_proven_at: None, mismatch: None }
    }

    pub fn note_list(&mut self) {
        (self.has_listed, self.failure) = (true, None);
    }

    pub fn note_failure(&mut self, problem: Problem) {
        (self.failure, self.watch_proven_at) = (Some(problem), None);
    }

    pub fn note_progress(&mut self, progress: Progress) {
        match progress {
            Progress::WatchBegan => self.watch_proven_at = Some(Instant::now() + PROOF_OF_A_WATCH),
            Progress::WatchEndedEarly => {
                let remedy = "check that no proxy or load balancer in front of it cuts long requests";
                let problem = self.failure.take();
                self.note_failure(
                    problem.unwrap_or_else(|| Problem::new("the Kubernetes API ends a watch early", remedy)),
                );
            }
        }
    }

    pub fn note_mismatch(&mut self, problem: Option<Problem>) {
        let since = self.mismatch.take().map_or_else(|| Instant::now() + LONGEST_MISMATCH, |(_, since)| since);
        self.mismatch = problem.filter(|_| self.has_listed).map(|problem| (problem, since));
    }

    /// Tells the engine what has changed, and gives when that next may by itself.
    pub fn report(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.watch_proven_at.take_if(|at| *at <= now).is_some() {
            self.failure = None;
        }
        let state = match (&self.failure, &self.mismatch) {
            (Some(problem), _) => Some(Some(problem.clone())),
            (None, Some((problem, since))) => (*since <= now).then(|| Some(problem.clone())),
            (None, None) => self.has_listed.then_some(None),
        };
        if let Some(state) = state.filter(|state| self.told.as_ref() != Some(state)) {
            _ = self.events.send(Event::SourceChanged(Source::Kubernetes, self.told.insert(state).clone()));
        }
        self.watch_proven_at.into_iter().chain(self.mismatch.as_ref().map(|it| it.1)).filter(|at| *at > now).min()
    }
}
