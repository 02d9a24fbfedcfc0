//! The host of a command that ends at once. Its clock stands still, so nothing is sampled, measured or retried.

use std::{
    thread,
    time::{Duration, Instant},
};

use cgflex_core::{
    engine::Engine,
    model::Time,
    port::{Action, Decision, Event, Host, Relay},
};

use super::Linux;

/// How long container runtimes and the Kubernetes API get to name containers.
const NAMING_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

pub struct Once {
    pub linux: Linux,
    decisions: Vec<Decision>,
    unfinished_jobs: usize,
}

impl Once {
    pub fn new(linux: Linux) -> Self {
        Self { linux, decisions: Vec::new(), unfinished_jobs: 0 }
    }

    /// Drives an engine until it has tried everything once, and gives what it wrote.
    pub fn settle(&mut self, engine: &mut Engine) -> Vec<Decision> {
        let (mut next, started) = (Some(Event::Timer), Instant::now());
        while let Some(event) = next {
            self.unfinished_jobs -= usize::from(matches!(event, Event::Finished(..)));
            [event, Event::Timer].into_iter().for_each(|event| engine.handle(event, self));
            let Linux { events, directory, .. } = &mut self.linux;
            next = if self.unfinished_jobs > 0 { events.blocking_recv() } else { None };
            while next.is_none()
                && directory.is_some()
                && engine.inventory.awaits_names()
                && started.elapsed() < NAMING_TIME
            {
                next = events.try_recv().inspect_err(|_| thread::sleep(POLL)).ok();
            }
        }
        std::mem::take(&mut self.decisions)
    }
}

impl Relay for Once {
    fn time(&self) -> Time {
        self.linux.now()
    }

    fn relay_action(&mut self, action: Action) {
        self.unfinished_jobs += usize::from(matches!(action, Action::Start(_)));
        match action {
            Action::Decided(decision) => self.decisions.push(decision),
            // A command says for itself what it did and what failed.
            Action::Log(..) => {}
            action => self.linux.act(action),
        }
    }

    fn relay<T>(&mut self, _: &str, ask: impl FnOnce(&mut dyn Host) -> T) -> T {
        ask(&mut self.linux)
    }
}
