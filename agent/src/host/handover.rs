//! Keeps what an agent tells its successor in `state_dir`, for the moment between the two.

use std::{io, path::Path, time::Duration};

use cgflex_core::model::Handover;
use serde::{Deserialize, Serialize};

use super::{machine, state_file};

const NAME: &str = "handover.v1.json";
/// Workloads may have changed their ways after this.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    since_boot: Duration,
    handover: Handover,
}

pub fn leave(state_dir: &Path, handover: Handover) -> io::Result<()> {
    let stored = Stored { boot_id: machine::boot_id(), since_boot: machine::since_boot(), handover };
    state_file::write(&state_dir.join(NAME), &stored)
}

pub fn is_waiting(state_dir: &Path) -> bool {
    state_dir.join(NAME).exists()
}

/// It is only a head start, so an agent that cannot have it learns everything anew.
pub fn take(state_dir: &Path) -> Handover {
    let file = state_dir.join(NAME);
    let stored = state_file::read(&file).ok().flatten().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
    _ = state_file::remove(&file);
    let is_fresh = |it: &Stored| it.boot_id == machine::boot_id() && machine::since_boot() < it.since_boot + LIFETIME;
    stored.filter(is_fresh).map(|stored| stored.handover).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next version must go on reading it, since an upgrade is what it is for.
    const FORMAT_1: &str = r#"{"containers":{"7":{"Known":{"name":"db","labels":{},"pod":null,"cpu_request":null}}},
        "habits":{"8":{"standing_seconds":-2.0,"used_cores":1.5,"rested_cores":0.0,"was_serving":false,
            "is_backend":false,"demotion":{"cause":{"hungry":{"cores":1.5}},"kept":0.0,"is_in_force":true,
            "full_pace":3.0,"full_share":0.5}}},
        "loans":{"8":{"credit_drawn_seconds":1.0,"is_credit_spent":false,
            "recall":[{"harm":{"victim":7,"waiting":0.2,"threshold":0.1}},0.3]}},
        "shares":{"8":{"share":"idle","cause":{"request":{"victim":7,"got":0.1,"request":1.0}},"subject":8},
            "9":{"share":{"weight":1900},"cause":"protected","subject":7}}}"#;

    #[test]
    fn format_1_opens_whole_and_only_once() {
        let state_dir = tempfile::tempdir().unwrap();
        leave(state_dir.path(), serde_json::from_str(FORMAT_1).unwrap()).unwrap();
        assert_eq!(serde_json::json!(take(state_dir.path())), FORMAT_1.parse::<serde_json::Value>().unwrap());
        assert_eq!(take(state_dir.path()), Handover::default());
    }
}
