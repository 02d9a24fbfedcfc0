//! How near a cgroup is to getting too little of its request over some 2 s.
//!
//! The promise is about spans of 2 s, and most bursts of a neighbour are shorter. So a cgroup that has
//! had more than its request may fall behind for a while, for as long as its full weight could still
//! make that up before any span ends. Amounts here are in seconds of the cgroup's request.

use std::collections::VecDeque;

use super::{P, average::Span};

const SPAN: f64 = 2.0;
const SHARP_FALL: f64 = 2.0;

#[derive(Default)]
pub struct Window {
    /// At each sample: the time, and how much it had got by then.
    marks: VecDeque<(f64, f64)>,
    forgiven_at: Option<f64>,
}

impl Window {
    /// If its pace fell sharply, the sample may hide a good start and then a stretch with nothing. This assumes so.
    pub fn observe_warily(&mut self, span: Span, got: f64) {
        let earlier_pace = self.pace(0.0);
        if got > 0.0 && earlier_pace > SHARP_FALL * (got / span.elapsed).max(1.0) {
            self.marks.push_back((span.now - span.elapsed + got / earlier_pace, self.got() + got));
            return self.observe(span, 0.0);
        }
        self.observe(span, got);
    }

    pub fn observe(&mut self, Span { now, elapsed }: Span, got: f64) {
        if self.marks.is_empty() {
            self.marks.push_back((now - elapsed, 0.0));
        }
        self.marks.push_back((now, self.got() + got));
        while self.marks[1].0 <= now - SPAN {
            self.marks.pop_front();
        }
        let ((first, got_first), (second, got_second)) = (self.marks[0], self.marks[1]);
        let cut = (now - SPAN - first).max(0.0);
        self.marks[0] = (first + cut, got_first + (got_second - got_first) * cut / (second - first));
    }

    pub fn clear(&mut self) {
        self.marks = VecDeque::new();
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// Whether it has had one sample at most.
    pub fn is_new(&self) -> bool {
        self.marks.len() <= 2
    }

    /// Begins anew at the last sample.
    pub fn forgive(&mut self) {
        if let Some(&(now, _)) = self.marks.back() {
            (self.marks, self.forgiven_at) = (VecDeque::from([(now, 0.0)]), Some(now));
        }
    }

    /// Whether what was done about it has had a step's time to act, and not much more.
    pub fn was_just_forgiven(&self, now: f64) -> bool {
        self.forgiven_at.is_some_and(|at| (P.step_seconds..P.memory_seconds).contains(&(now - at)))
    }

    fn got(&self) -> f64 {
        self.marks.back().map_or(0.0, |(_, got)| *got)
    }

    /// For each span that is under way: its age, and how far behind it is.
    fn spans(&self) -> impl Iterator<Item = (f64, f64)> {
        let now = self.marks.back().map_or(0.0, |(at, _)| *at);
        self.marks.iter().map(move |(at, got)| (now - at, now - at - (self.got() - got)))
    }

    /// How far behind the worst span will end if the cgroup gets `pace` times its request from now on.
    pub fn shortfall_at(&self, pace: f64) -> f64 {
        self.spans().map(|(age, behind)| behind - (pace - 1.0) * (SPAN - age)).reduce(f64::max).unwrap_or(0.0)
    }

    /// The multiple of its request that it got in about the last `seconds`.
    pub fn pace(&self, seconds: f64) -> f64 {
        let span = self
            .spans()
            .filter(|(age, _)| *age > 0.0)
            .min_by(|a, b| (a.0 - seconds).abs().total_cmp(&(b.0 - seconds).abs()));
        span.map_or(1.0, |(age, behind)| 1.0 - behind / age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After 3 s at `before` times its request, and then half a second with nothing.
    fn starved_after(before: f64) -> Window {
        let mut window = Window::default();
        for step in 1..=35 {
            let span = Span { now: f64::from(step) / 10.0, elapsed: 0.1 };
            window.observe(span, if step <= 30 { before / 10.0 } else { 0.0 });
        }
        window
    }

    #[test]
    fn a_lapse_can_be_made_up_only_by_a_group_that_was_ahead_before_it() {
        let shortfall = |before, pace| (starved_after(before).shortfall_at(pace) * 100.0).round();
        assert_eq!([shortfall(4.0, 1.0), shortfall(4.0, 1.3), shortfall(1.0, 1.3)], [50.0, 5.0, 50.0]);
        assert_eq!(starved_after(4.0).pace(0.3).abs().round(), 0.0);
    }
}
