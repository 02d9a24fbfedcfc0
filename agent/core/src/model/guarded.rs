//! What `protect` sets for memory or a disk, and the figures that decided it. The field names are stored.

use serde::{Deserialize, Serialize};

use super::{Id, Knob, show_bytes, show_rate};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guarded {
    pub knob: Knob,
    /// In bytes, or in bytes a second.
    pub amount: u64,
    pub reason: GuardReason,
}

/// Waits are in seconds for each second, latencies in seconds for each operation, and rates in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardReason {
    Harm {
        victim: Id,
        waiting: f64,
        threshold: f64,
        rate: f64,
    },
    HarmEased {
        victim: Id,
    },
    /// The last step up brought the harm back.
    HarmReturned {
        victim: Id,
    },
    VictimLeft {
        victim: Id,
    },
    BorrowingEnded,
    /// The cut left the victim as slow as it was, or slower.
    NoHelp {
        victim: Id,
        before: f64,
        after: f64,
    },
    WorkingSet {
        bytes: u64,
    },
    /// It has not missed what was last taken from it, or is idle.
    Unused,
    /// Others would be left too little.
    HostShare,
    /// A working set lies below it.
    Parent,
    Leak {
        rate: f64,
    },
    /// It fills the cache.
    Cache {
        rate: f64,
    },
    GrowthEnded,
}

impl GuardReason {
    /// For whose sake a limit on a disk has moved.
    pub fn victim(self) -> Option<Id> {
        match self {
            Self::Harm { victim, .. }
            | Self::HarmEased { victim }
            | Self::HarmReturned { victim }
            | Self::VictimLeft { victim }
            | Self::NoHelp { victim, .. } => Some(victim),
            _ => None,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Harm { .. } | Self::HarmReturned { .. } | Self::Leak { .. } | Self::Cache { .. } => "harm",
            Self::HarmEased { .. } => "harm_eased",
            Self::VictimLeft { .. } | Self::GrowthEnded => "harm_ended",
            Self::BorrowingEnded => "borrowing_ended",
            Self::NoHelp { .. } => "no_help",
            Self::WorkingSet { .. } | Self::Unused | Self::HostShare | Self::Parent => "protect",
        }
    }

    pub fn evidence(self, name: impl Fn(Id) -> String) -> String {
        match self {
            Self::Harm { victim, waiting, threshold, rate } => format!(
                "{} waited {}ms a second behind others on the full disk, past the threshold of {}ms, and this one had {}",
                name(victim),
                (waiting * 1e3).ceil(),
                (threshold * 1e3).floor(),
                show_rate(rate as u64)
            ),
            Self::HarmEased { victim } => format!("{} hardly waits behind others on the disk", name(victim)),
            Self::HarmReturned { victim } => format!("at the higher limit, {} waited too long again", name(victim)),
            Self::VictimLeft { victim } => format!("{} has all but stopped using the disk", name(victim)),
            Self::BorrowingEnded => "it has long used less than half of this limit".to_owned(),
            Self::NoHelp { victim, before, after } => format!(
                "{} waited {:.1}ms for each operation before the cut and {:.1}ms under it, so the cut is undone",
                name(victim),
                before * 1e3,
                after * 1e3
            ),
            Self::WorkingSet { bytes } => format!("it is protected, and uses {}", show_bytes(bytes)),
            Self::Unused => "it is idle, or does not miss the cache that it has lost".to_owned(),
            Self::HostShare => "more protection would leave others too little memory".to_owned(),
            Self::Parent => "the working sets below it need this protection".to_owned(),
            Self::Leak { rate } => {
                format!("it leaked {} and is about to take protected memory, so it is slowed", show_rate(rate as u64))
            }
            Self::Cache { rate } => {
                format!(
                    "it filled the cache at {}, which pushes protected memory out, so it reuses its own",
                    show_rate(rate as u64)
                )
            }
            Self::GrowthEnded => "it has stopped growing, or no protected memory is in its way".to_owned(),
        }
    }
}
