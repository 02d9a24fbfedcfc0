//! Raw results, kept one file a load so that loads can be measured at different times.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use cgflex_tests::bench::{Figure, Policy, Run, stats::Spread};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub description: String,
    /// The kernel, the machine and the date.
    pub setting: String,
    pub command: String,
    pub runs: Vec<Run>,
}

impl Record {
    pub fn save(&self, directory: &Path, load: &str) -> Result<()> {
        Ok(fs::write(directory.join(format!("{load}.json")), serde_json::to_vec(self)?)?)
    }
}

/// By the name of the load.
pub type Results = BTreeMap<String, Record>;

pub fn read<'a>(directory: &Path, loads: impl IntoIterator<Item = &'a String>) -> Result<Results> {
    let mut results = Results::new();
    for load in loads {
        let file = directory.join(format!("{load}.json"));
        if file.exists() {
            let record = serde_json::from_slice(&fs::read(&file)?);
            let remedy = || format!("cannot understand {}; run `cargo xtask bench {load}` again", file.display());
            results.insert(load.clone(), record.with_context(remedy)?);
        }
    }
    Ok(results)
}

pub fn policies(runs: &[Run]) -> Vec<Policy> {
    Policy::ALL.into_iter().filter(|policy| runs.iter().any(|run| run.policy == *policy)).collect()
}

pub fn spread(runs: &[Run], policy: Policy, figure: Figure) -> Option<Spread> {
    Spread::of(runs.iter().filter(|run| run.policy == policy).filter_map(|run| run.figure(figure)))
}
