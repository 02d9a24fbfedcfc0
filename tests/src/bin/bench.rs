//! Performs one job of `cargo xtask bench` or `demo`.

use std::{env, fs};

use anyhow::{Context, Result, bail};
use cgflex_tests::bench::{Job, disks, faults, fleet, league::Fixture, startup};
use serde::de::DeserializeOwned;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [word, fixture] if word == "league" => read::<Fixture>(fixture).map(|fixture| fixture.play()),
        [word, fixture] if word == "disks" => read::<disks::Fixture>(fixture).map(disks::Fixture::play),
        [word, fixture] if word == "faults" => read::<faults::Fixture>(fixture).map(faults::Fixture::play),
        [word, fixture] if word == "fleet" => read::<fleet::Fixture>(fixture).map(fleet::Fixture::play),
        [word, fixture] if word == "startup" => read::<startup::Fixture>(fixture).map(startup::Fixture::play),
        [job, answer] => fs::write(answer, serde_json::to_vec(&read::<Job>(job)?.perform())?)
            .with_context(|| format!("cannot write {answer}")),
        _ => {
            bail!(
                "usage: bench JOB ANSWER, or bench league|disks|faults|fleet|startup FIXTURE; `cargo xtask bench` runs this"
            )
        }
    }
}

fn read<T: DeserializeOwned>(file: &str) -> Result<T> {
    Ok(serde_json::from_slice(&fs::read(file).with_context(|| format!("cannot read {file}"))?)?)
}
