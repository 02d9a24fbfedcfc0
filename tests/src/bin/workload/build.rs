//! A build as the scheduler sees it: processes that come, burn CPU time and go.

use std::{process, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use nix::{
    sys::{prctl::set_pdeathsig, signal::Signal, wait::wait},
    unistd::fork,
};

use crate::burn;

const SHORTEST_JOB: Duration = Duration::from_millis(50);
const LONGEST_JOB: Duration = Duration::from_secs(1);

/// Every build has the same jobs, of which most are short, as a compiler's are.
pub fn run(jobs: usize) -> Result<()> {
    let mut random = Rng::with_seed(1);
    let mut start_next = || start(SHORTEST_JOB.mul_f64(LONGEST_JOB.div_duration_f64(SHORTEST_JOB).powf(random.f64())));
    (0..jobs).try_for_each(|_| start_next())?;
    loop {
        wait()?;
        start_next()?;
    }
}

fn start(work: Duration) -> Result<()> {
    // SAFETY: this process has one thread.
    if unsafe { fork() }?.is_child() {
        _ = set_pdeathsig(Signal::SIGKILL);
        burn::cpu_time(work);
        process::exit(0);
    }
    Ok(())
}
