//! Performs one job of `cargo xtask bench` or `demo`.

use std::{env, fs};

use anyhow::{Context, Result, bail};
use cgflex_tests::bench::Job;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [job, answer] = arguments.as_slice() else { bail!("usage: bench JOB ANSWER; `cargo xtask bench` runs this") };
    let job: Job = serde_json::from_slice(&fs::read(job).with_context(|| format!("cannot read {job}"))?)?;
    fs::write(answer, serde_json::to_vec(&job.perform())?).with_context(|| format!("cannot write {answer}"))
}
