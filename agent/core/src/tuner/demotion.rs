//! How much of its weight a cgroup keeps while it gives way: as little as still gives it its request.

use super::{P, Reason, habit::Kind, member::Member, window::Window};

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
    /// The multiple of its request that its full weight would give it, and what share of the host that is.
    pub full_pace: f64,
    pub full_share: f64,
    /// The worst kind among those that take the CPU which it leaves.
    pub taker: Kind,
}

impl Demotion {
    pub fn new(cause: Reason, kept: f64, now: f64) -> Self {
        let (changed_at, needed_at) = (now, now);
        Self {
            cause,
            kept,
            news: cause,
            changed_at,
            needed_at,
            victims_peak: 0.0,
            is_in_force: false,
            full_pace: 1.0,
            full_share: 0.0,
            taker: Kind::Service,
        }
    }

    pub fn keep(&mut self, kept: f64, news: Reason, now: f64) {
        let kept = if kept < P.depth.powi(-2) { 0.0 } else { kept.min(1.0) };
        if kept != self.kept {
            (self.kept, self.news, self.changed_at) = (kept, news, now);
        }
    }

    /// The pace at which it is trusted to make up for a lapse. Falling behind is worth it only for a burst that will end.
    fn catching_up(&self) -> f64 {
        let trust = match self.taker {
            _ if self.is_for_a_request() => 0.0,
            Kind::Service => 1.0,
            Kind::Doubtful => 0.5,
            Kind::Hungry | Kind::Starting => 0.0,
        };
        1.0 + trust * (self.full_pace.clamp(1.0, P.fastest_pace) - 1.0)
    }

    /// What it must keep to have its request beside a hog that never lets up.
    fn least_kept(&self) -> f64 {
        let odds = |share: f64| share / (1.0 - share).max(f64::EPSILON);
        let needed = self.full_share * P.margin / self.full_pace;
        let is_owed = self.taker.has_no_end_in_sight() && !self.is_for_a_request();
        if is_owed { (odds(needed) / odds(self.full_share)).min(1.0) } else { 0.0 }
    }

    pub fn deliver_request(&mut self, window: &Window, request: f64, now: f64) {
        let (catching_up, since_change) = (self.catching_up(), now - self.changed_at);
        let shortfall = window.shortfall_at(catching_up);
        let pace = window.pace(since_change.min(P.memory_seconds / 2.0));
        let needed = if window.shortfall_at(1.0) > P.first_shortfall {
            P.fastest_pace.min(self.full_pace).max(1.0)
        } else {
            1.0
        };
        if self.kept * P.margin < self.least_kept() {
            self.keep(self.least_kept(), Reason::BesideAHog, now);
        }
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
            let kept = (self.kept * (P.margin * needed / pace).powi(2)).max(self.least_kept());
            self.keep(if kept * P.margin < self.kept { kept } else { self.kept }, reason, now);
        }
    }

    /// Whether it is as low as the cgroup's own request allows.
    pub fn is_spent(&self) -> bool {
        self.kept < 1.0 / P.depth || !self.is_for_a_request() || matches!(self.news, Reason::OwnRequest { .. })
    }

    pub fn is_for_a_request(&self) -> bool {
        matches!(self.cause, Reason::Request { .. })
    }
}

impl Member {
    pub fn gives_way(&self) -> bool {
        self.demotion.as_ref().is_some_and(|demotion| demotion.is_in_force)
    }

    /// Whether it is to be demoted ahead of any harm.
    pub fn gives_way_unasked(&self) -> bool {
        self.kind().has_no_end_in_sight() && self.loan.is_some() && self.entitlement.may_be_demoted
    }

    /// What its own low weight cost it is nobody else's doing, so that is forgotten when it stops giving way.
    pub fn follow_demotion(&mut self) {
        let gives_way = self.gives_way();
        if std::mem::replace(&mut self.gave_way, gives_way) && !gives_way {
            self.window.clear();
        }
    }

    /// Whether its own weight stands between it and its request.
    pub fn is_demoted(&self) -> bool {
        self.demotion.as_ref().is_some_and(|demotion| demotion.is_in_force && demotion.kept < 1.0)
    }

    /// Whether it needs more than its request for a while, to make up for what a low weight cost it.
    pub fn is_catching_up(&self) -> bool {
        self.gives_way() && self.window.shortfall_at(1.0) > P.first_shortfall
    }

    /// Seconds until it could be too far behind its request, or could do with less weight.
    pub fn demotion_is_due_within(&self) -> Option<f64> {
        let demotion = self.demotion.as_ref().filter(|demotion| demotion.is_in_force)?;
        let pace = demotion.catching_up();
        let at_risk = (P.last_shortfall - self.window.shortfall_at(pace)) / pace;
        // The probe does not call about waiting in the idle class.
        Some(if demotion.kept < 1.0 { at_risk } else { f64::MAX }.min(P.memory_seconds / 2.0))
    }
}
