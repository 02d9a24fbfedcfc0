//! Everything that a run can measure, in the order of a table's columns.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    P50,
    P95,
    P99,
    SteadyP99,
    P99Watched,
    P99Recommended,
    P95Observing,
    P95Recommended,
    P95HandWritten,
    P95Revocable,
    SecondP95Observing,
    SecondP95Recommended,
    Cores,
    HogCores,
    HogOverRequest,
    HogLeast,
    LeastOverTenSeconds,
    LeastOverTwoSeconds,
    BurstRate,
    AgentCores,
    Shed,
    NeighbourMedian,
    NeighbourMedianAlone,
    RepairDelay,
    RecallDelay,
    ReturnDelay,
    UseOfAllowance,
    CoresAtWeight100,
    CoresAtWeight200,
    CoresAtWeight300,
    PeakOverTenSeconds,
    WritesPerMinute,
    StartUp,
    BareWrites,
    AgentCpu,
    PollingCpu,
    Scrape,
    PeakMemory,
    MapMemory,
    ThrottlingError,
    ContentionError,
    ThrottlingShare,
    ContentionShare,
    BareSwitch,
    AddedByProbe,
    AddedByRunqlat,
}

impl Figure {
    pub fn label(self) -> &'static str {
        self.format().0
    }

    pub fn show(self, value: f64) -> String {
        if value.is_finite() { format!("{value:.*}", self.format().1) } else { "never".to_owned() }
    }

    /// The label, with its unit, and how many decimals are worth showing.
    fn format(self) -> (&'static str, usize) {
        match self {
            Self::P50 => ("p50 ms", 0),
            Self::P95 => ("p95 ms", 0),
            Self::P99 => ("p99 ms", 0),
            Self::SteadyP99 => ("steady p99 ms", 0),
            Self::P99Watched => ("p99 ms, strict", 0),
            Self::P99Recommended => ("p99 ms, as recommended", 0),
            Self::P95Observing => ("p95 ms, observing", 0),
            Self::P95Recommended => ("p95 ms, as recommended", 0),
            Self::P95HandWritten => ("p95 ms, hand-written", 0),
            Self::P95Revocable => ("p95 ms, hog revocable", 0),
            Self::SecondP95Observing => ("second's p95 ms, observing", 0),
            Self::SecondP95Recommended => ("second's p95 ms, as recommended", 0),
            Self::Cores => ("cores used", 2),
            Self::HogCores => ("hog's cores", 2),
            Self::HogOverRequest => ("hog's use / request", 2),
            Self::HogLeast => ("hog's least in 2 s / request", 2),
            Self::LeastOverTenSeconds => ("least use in 10 s / request", 3),
            Self::LeastOverTwoSeconds => ("least use in 2 s / request", 3),
            Self::BurstRate => ("requests a second in a burst", 0),
            Self::AgentCores => ("agent's cores", 4),
            Self::Shed => ("work shed", 0),
            Self::NeighbourMedian => ("neighbour's p50 ms", 1),
            Self::NeighbourMedianAlone => ("same, agent stopped", 1),
            Self::RepairDelay => ("ms to a repair", 0),
            Self::RecallDelay => ("ms to the first cut", 0),
            Self::ReturnDelay => ("ms until back at 90%", 0),
            Self::UseOfAllowance => ("use / (request x T + credit)", 3),
            Self::CoresAtWeight100 => ("cores at weight 100", 2),
            Self::CoresAtWeight200 => ("cores at weight 200", 2),
            Self::CoresAtWeight300 => ("cores at weight 300", 2),
            Self::PeakOverTenSeconds => ("most use in 10 s / limit", 3),
            Self::WritesPerMinute => ("writes a minute", 0),
            Self::StartUp => ("s to be ready", 1),
            Self::BareWrites => ("s for the bare writes", 1),
            Self::AgentCpu => ("agent's CPU ms/s", 1),
            Self::PollingCpu => ("polling's CPU ms/s", 1),
            Self::Scrape => ("ms a scrape", 0),
            Self::PeakMemory => ("peak RSS MiB", 1),
            Self::MapMemory => ("maps MiB", 1),
            Self::ThrottlingError => ("% off schedstat, throttled", 1),
            Self::ContentionError => ("% off schedstat, contended", 1),
            Self::ThrottlingShare => ("% right cause, throttled", 1),
            Self::ContentionShare => ("% right cause, contended", 1),
            Self::BareSwitch => ("ns a bare switch", 0),
            Self::AddedByProbe => ("ns added by cgflex", 0),
            Self::AddedByRunqlat => ("ns added by runqlat", 0),
        }
    }
}
