//! How much of its weight a cgroup keeps while it gives way: as little as still gives it its request.

use super::{P, Reason, member::Member, window::Window};

/// A weight is raised by no more than this at a time, unless the request is about to be missed.
const LARGEST_RAISE: f64 = 5.0;

pub struct Demotion {
    pub cause: Reason,
    /// From 0, for as little as can be, to 1.
    pub kept: f64,
    /// Why that last changed, and when.
    pub news: Reason,
    pub changed_at: f64,
    /// When there was last cause for it.
    pub needed_at: f64,
    /// The most cores that the victim was seen to use.
    pub victims_peak: f64,
    /// Whether there is a place in the tree where its weight counts and may be lowered.
    pub is_in_force: bool,
    /// The multiple of its request that its full weight would give it.
    pub full_pace: f64,
}

impl Demotion {
    pub fn new(cause: Reason, kept: f64, now: f64) -> Self {
        let (changed_at, needed_at) = (now, now);
        Self { cause, kept, news: cause, changed_at, needed_at, victims_peak: 0.0, is_in_force: false, full_pace: 1.0 }
    }

    pub fn keep(&mut self, kept: f64, news: Reason, now: f64) {
        let kept = if kept < P.depth.powi(-2) { 0.0 } else { kept.min(1.0) };
        if kept != self.kept {
            (self.kept, self.news, self.changed_at) = (kept, news, now);
        }
    }

    /// The pace at which it can be trusted to make up for a lapse.
    fn catching_up(&self) -> f64 {
        self.full_pace.clamp(1.0, P.fastest_pace)
    }

    pub fn deliver_request(&mut self, window: &Window, request: f64, now: f64) {
        let (catching_up, since_change) = (self.catching_up(), now - self.changed_at);
        let shortfall = window.shortfall_at(catching_up);
        let pace = window.pace(since_change.min(P.memory_seconds / 2.0));
        let needed = if window.shortfall_at(1.0) > P.first_shortfall { catching_up } else { 1.0 };
        if shortfall > P.first_shortfall && pace < catching_up {
            let reason = Reason::OwnRequest { got: pace * request, needed: catching_up * request };
            let factor = (P.margin * catching_up / pace.max(0.0)).min(LARGEST_RAISE);
            if shortfall > P.last_shortfall {
                self.keep(1.0, reason, now);
            } else if since_change >= P.step_seconds {
                self.keep(self.kept.max(1.0 / P.depth) * factor, reason, now);
            }
        } else if pace > P.plainly * needed && since_change > P.memory_seconds / 2.0 && !self.is_for_a_request() {
            // A share grows more slowly than the weight does, hence the square.
            let reason = Reason::OwnRequestPassed { got: pace * request, request };
            self.keep(self.kept * (P.margin * needed / pace).powi(2), reason, now);
        }
    }

    pub fn is_for_a_request(&self) -> bool {
        matches!(self.cause, Reason::Request { .. })
    }
}

impl Member {
    /// Whether its own weight stands between it and its request.
    pub fn is_demoted(&self) -> bool {
        self.demotion.as_ref().is_some_and(|demotion| demotion.is_in_force && demotion.kept < 1.0)
    }

    /// Seconds until it could be too far behind its request, or could do with less weight.
    pub fn demotion_is_due_within(&self) -> Option<f64> {
        let demotion = self.demotion.as_ref().filter(|demotion| demotion.is_in_force)?;
        let pace = demotion.catching_up();
        let at_risk = (P.last_shortfall - self.window.shortfall_at(pace)) / pace;
        Some(match demotion.kept {
            0.0 => at_risk,
            1.0 => P.memory_seconds / 2.0,
            _ => at_risk.min(P.memory_seconds / 2.0),
        })
    }
}
