//! Tells a hungry cgroup from a service.
//!
//! A cgroup is *at ease* while its threads sleep between their pieces of work and do not queue for all the CPU that it
//! can get. Otherwise it is *flat out*. Work at ease builds up its *standing*, in seconds, and time flat out runs that
//! down. A service that something holds back has a backlog through no fault of its own, so its standing then keeps.

use super::{
    P,
    average::{Average, Span},
    member::Activity,
};

/// In the order in which they give way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Hungry,
    /// It is flat out with no standing left, but not yet for long, and its threads have slept lately.
    Doubtful,
    /// It has a start-up loan. No habit makes it so.
    Starting,
    Service,
}

impl Kind {
    /// Whether it is known to take all that it is given for longer than a burst.
    pub fn has_no_end_in_sight(self) -> bool {
        matches!(self, Self::Hungry | Self::Starting)
    }
}

/// The names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hunger {
    NeverSleeps,
    AlwaysQueues,
}

/// What a cgroup was offered in one sample.
pub struct Room {
    /// The cores that its limits allow.
    pub most: f64,
    /// The cores that lay idle, or went to those that give way to it.
    pub slack: f64,
    pub is_held_back: bool,
}

#[derive(Default)]
pub struct Habit {
    pub standing: f64,
    rested: Average,
    /// The share of its recent CPU time that its threads had earned by sleeping.
    pub ease: f64,
    rested_at_ease: Average,
    /// Its ease, without what a few threads still earn once most have stopped sleeping. This is the lower, the longer
    /// ago they stopped and the more its use has grown since.
    pub trace_of_ease: f64,
    pub is_flat_out: bool,
}

impl Habit {
    /// `used` is its recent use in cores.
    pub fn observe(&mut self, span: Span, latest: Activity, used: f64, Room { most: room, slack, is_held_back }: Room) {
        let slept = self.sleeps();
        self.rested.add(span, latest.rested * span.elapsed);
        // A long run is credited all at once when it ends.
        self.rested.cap(span.now, used);
        self.ease = self.rested.at(span.now) / used.max(f64::MIN_POSITIVE);
        let sleeps = self.sleeps();
        if sleeps || slept {
            self.rested_at_ease = self.rested;
        }
        self.trace_of_ease = self.rested_at_ease.at(span.now) / used.max(f64::MIN_POSITIVE);
        // On few CPUs a service queues at any load, but leaves some of what it could have.
        let takes_all = slack.min(room - latest.used) < P.noticeable * latest.used;
        let queues = takes_all && latest.demand() > P.plainly * room.max(1.0);
        // Work that never runs out always has a thread that is ready to run.
        self.is_flat_out = queues || (!sleeps && latest.demand() * P.plainly >= 1.0);
        let change = match (self.is_flat_out, sleeps && latest.used > 0.0) {
            (true, _) if is_held_back && (sleeps || self.standing > 0.0) => 0.0,
            (true, _) if self.standing > 0.0 => -span.elapsed,
            // The less it gets of what it could use, the less its backlog tells.
            (true, _) => -span.elapsed * (latest.used / latest.demand().min(room)).clamp(0.5, 1.0),
            (false, true) if self.standing < 0.0 => (span.elapsed / 2.0).min(-self.standing),
            // A hog's heartbeat must not earn it much.
            (false, true) => span.elapsed * (P.habit_gain * latest.used / room).min(1.0),
            (false, false) => 0.0,
        };
        self.standing = (self.standing + change).clamp(-2.0 * P.doubt_seconds, P.habit_seconds);
    }

    /// The cores of its recent use that its threads had earned by sleeping.
    pub fn rested(&self, now: f64) -> f64 {
        self.rested.at(now)
    }

    pub fn resumed(standing: f64, rested: f64, used: f64, now: f64) -> Self {
        let (ease, rested) = (rested / used.max(f64::MIN_POSITIVE), Average::new(rested, now));
        Self { standing, rested, ease, rested_at_ease: rested, trace_of_ease: ease, is_flat_out: false }
    }

    /// Why it is flat out, if it is.
    pub fn hunger(&self) -> Option<Hunger> {
        if self.sleeps() { self.is_flat_out.then_some(Hunger::AlwaysQueues) } else { Some(Hunger::NeverSleeps) }
    }

    pub fn sleeps(&self) -> bool {
        self.ease >= P.rested_share
    }

    /// Whether it has shown itself to be a service, and is not just taken for one.
    pub fn is_proven(&self) -> bool {
        self.standing > 0.0
    }

    pub fn kind(&self) -> Kind {
        match self.standing {
            0.0.. => Kind::Service,
            standing if standing > -P.doubt_seconds && self.ease > P.least_ease => Kind::Doubtful,
            _ => Kind::Hungry,
        }
    }
}
