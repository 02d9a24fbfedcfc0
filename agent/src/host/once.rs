//! Drives an engine for a command that ends at once.

use std::{
    thread,
    time::{Duration, Instant},
};

use cgflex_core::engine::{
    Driver, Engine, Time,
    protocol::{Decision, Effect, Event},
};

use super::Host;

/// How long container runtimes and the Kubernetes API get to name containers.
const NAMING_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

impl Host {
    /// Gives an engine an event, drives it until it has tried everything once, and gives what it wrote. Its clock
    /// stands still, so nothing is sampled, measured or retried.
    pub fn run_once(&mut self, engine: &mut Engine, first: Event) -> Vec<Decision> {
        let (mut once, started) = (Once { host: self, decisions: Vec::new(), jobs: 0 }, Instant::now());
        let mut next = Some(first);
        while let Some(event) = next {
            once.jobs -= usize::from(matches!(event, Event::Finished(..)));
            [event, Event::Timer].into_iter().for_each(|event| engine.drive(event, &mut once));
            let host = &mut once.host;
            next = if once.jobs > 0 { host.events.blocking_recv() } else { None };
            while next.is_none() && host.directory.is_some() && engine.awaits_names() && started.elapsed() < NAMING_TIME
            {
                next = host.events.try_recv().inspect_err(|_| thread::sleep(POLL)).ok();
            }
        }
        once.decisions
    }
}

struct Once<'a> {
    host: &'a mut Host,
    decisions: Vec<Decision>,
    /// Those that have yet to finish.
    jobs: usize,
}

impl Driver for Once<'_> {
    fn time_of(&mut self, _: &Event) -> Time {
        Time::ZERO
    }

    fn perform(&mut self, effect: Effect) -> Option<Event> {
        self.jobs += usize::from(matches!(effect, Effect::Start(_)));
        match effect {
            Effect::Decided(decision) => self.decisions.push(decision),
            // A command says for itself what it did and what failed.
            Effect::Log(..) => {}
            effect => return self.host.perform(effect),
        }
        None
    }
}
