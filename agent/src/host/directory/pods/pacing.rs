//! When the API may next be asked. A fleet's agents all lose it at the same moment, and must not all come back at one.

use std::time::Duration;

use kube::runtime::{utils::Backoff, watcher::DefaultBackoff};
use tokio::time::Instant;

/// Every list but an agent's first waits for a random part of this.
const SPREAD_OF_LISTS: Duration = Duration::from_secs(15);
/// A list that is needed again sooner has failed.
const SHORTEST_USE_OF_A_LIST: Duration = Duration::from_secs(120);
/// A watch that ends sooner has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    List,
    Watch,
}

#[derive(Default)]
pub struct Pacing {
    backoff: DefaultBackoff,
    /// With when it was sent.
    last: Option<(Question, Instant)>,
    listed: Option<Instant>,
}

impl Pacing {
    pub fn wait_before(&mut self, question: Question, now: Instant) -> Duration {
        let wait = match (self.last, question) {
            (None, _) | (Some((Question::List, _)), Question::Watch) => Duration::ZERO,
            (Some((_, sent)), Question::Watch) if now >= sent + SHORTEST_WATCH => {
                self.backoff.reset();
                Duration::ZERO
            }
            (_, Question::Watch) => self.backoff.next().unwrap_or_default(),
            (_, Question::List) => {
                let has_failed = self.listed.is_some_and(|listed| now < listed + SHORTEST_USE_OF_A_LIST);
                let backoff = has_failed.then(|| self.backoff.next()).flatten().unwrap_or_default();
                backoff + SPREAD_OF_LISTS.mul_f64(fastrand::f64())
            }
        };
        self.listed = (question == Question::List).then_some(now + wait).or(self.listed);
        self.last = Some((question, now + wait));
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_failed_waits_and_a_watch_that_lasts_forgives_it() {
        let (mut pacing, mut now) = (Pacing::default(), Instant::now());
        let mut ask = |question, lasts| {
            let wait = pacing.wait_before(question, now);
            now += wait + Duration::from_secs(lasts);
            wait.as_secs_f64()
        };
        assert_eq!([ask(Question::List, 0), ask(Question::Watch, 100), ask(Question::Watch, 0)], [0.0; 3]);
        let waits = [0, 0, 0, 100].map(|lasts| ask(Question::Watch, lasts));
        assert!(waits[0] >= 0.8 && waits[3] >= 6.4, "{waits:?}");
        assert!(ask(Question::Watch, 0) == 0.0 && ask(Question::Watch, 0) <= 1.61);
    }
}
