//! Connects the engine to the real clock, the host and the recorder.

use std::time::Instant;

use cgflex_core::engine::{
    Driver, Time,
    protocol::{Effect, Event},
};

use super::historian::Observations;
use crate::host::{Host, recording::Recorder};

pub struct Wiring {
    pub host: Host,
    pub recorder: Option<Recorder>,
    pub started: Instant,
    /// How many cgroups match, if the engine has just said that it is ready.
    pub ready: Option<usize>,
    pub observations: Observations,
}

impl Wiring {
    pub fn new(host: Host, recorder: Option<Recorder>) -> Self {
        Self { host, recorder, started: Instant::now(), ready: None, observations: Vec::new() }
    }
}

impl Driver for Wiring {
    fn time_of(&mut self, event: &Event) -> Time {
        let now = self.started.elapsed();
        self.recorder.iter_mut().for_each(|recorder| recorder.add_event(now, event));
        now
    }

    fn perform(&mut self, effect: Effect) -> Option<Event> {
        match (&effect, &mut self.recorder) {
            (Effect::Decided(decision), Some(recorder)) => recorder.add_decision(decision),
            (Effect::Ready(count), _) => self.ready = Some(*count),
            _ => {}
        }
        let Effect::Observed(workload, observation) = effect else { return self.host.perform(effect) };
        self.observations.push((workload, *observation));
        None
    }
}
