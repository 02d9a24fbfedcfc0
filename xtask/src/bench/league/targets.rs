//! What cgflex must reach in a scene, as ratios of its medians to those of its rivals.

use cgflex_tests::bench::league::Latency;

use crate::bench::ratio::Bound;

#[derive(Clone, Copy)]
pub struct Targets {
    /// Which of the worst service's latencies is compared with the yardstick's.
    pub tail: Tail,
    pub tail_to_yardstick: Option<Bound>,
    pub hog_cpu_to_yardstick: Option<Bound>,
    /// For the p95 and the p99 of every service.
    pub tails_to_no_agent: Bound,
}

impl Targets {
    pub const NO_HARM: Self = Self {
        tail: Tail::P99,
        tail_to_yardstick: None,
        hog_cpu_to_yardstick: None,
        tails_to_no_agent: Bound::AtMost(1.1),
    };
    /// For a service that calls the hog.
    pub const CALLER: Self = Self { tails_to_no_agent: Bound::AtMost(1.25), ..Self::NO_HARM };
    pub const STEADY_HOG: Self = Self {
        tail_to_yardstick: Some(Bound::AtMost(1.3)),
        hog_cpu_to_yardstick: Some(Bound::AtLeast(0.85)),
        ..Self::NO_HARM
    };
    /// For a hog that starts during a surge, which the yardstick knows in advance and cgflex has to notice.
    pub const SUDDEN_HOG: Self = Self { tail_to_yardstick: Some(Bound::AtMost(2.0)), ..Self::STEADY_HOG };
    pub const PROTECTED_DATABASE: Self =
        Self { tail: Tail::P95, tail_to_yardstick: Some(Bound::AtMost(1.25)), ..Self::NO_HARM };
}

#[derive(Clone, Copy)]
pub enum Tail {
    P95,
    P99,
}

impl Tail {
    pub fn name(self) -> &'static str {
        match self {
            Self::P95 => "p95",
            Self::P99 => "p99",
        }
    }

    pub fn of(self, latency: &Latency) -> f64 {
        match self {
            Self::P95 => latency.p95_ms,
            Self::P99 => latency.p99_ms,
        }
    }
}
