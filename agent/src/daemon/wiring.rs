//! The running agent's host: Linux with a clock, and a recorder if one is wanted.

use std::time::Instant;

use cgflex_core::{
    model::Time,
    port::{Action, Event, Host, Relay},
};
use serde::Serialize;

use super::historian::Observations;
use crate::host::{Linux, recording::Recorder};

pub struct Wiring {
    pub host: Linux,
    pub recorder: Option<Recorder>,
    pub started: Instant,
    /// It moves only with an event or an answer, so that a recording has every time that the engine saw.
    now: Time,
    /// How many cgroups match, if the engine has just said that it is ready.
    pub ready: Option<usize>,
    pub observations: Observations,
}

impl Wiring {
    pub fn new(host: Linux, recorder: Option<Recorder>) -> Self {
        Self { host, recorder, started: Instant::now(), now: Time::ZERO, ready: None, observations: Vec::new() }
    }

    /// To be called just before the engine hears of an event.
    pub fn note_event(&mut self, event: &Event) {
        self.now = self.started.elapsed();
        self.recorder.iter_mut().for_each(|recorder| recorder.add_event(self.now, event));
    }
}

impl Relay for Wiring {
    fn time(&self) -> Time {
        self.now
    }

    fn relay_action(&mut self, action: Action) {
        if let (Action::Decided(decision), Some(recorder)) = (&action, &mut self.recorder) {
            recorder.add_decision(decision);
        }
        match action {
            Action::Ready(count) => self.ready = Some(count),
            Action::Observed(workload, observation) => self.observations.push((workload, *observation)),
            action => self.host.act(action),
        }
    }

    fn relay<T: Serialize>(&mut self, question: &str, ask: impl FnOnce(&mut dyn Host) -> T) -> T {
        let answer = ask(&mut self.host);
        self.now = self.started.elapsed();
        self.recorder.iter_mut().for_each(|recorder| recorder.add_answer(self.now, question, &answer));
        answer
    }
}
