//! The cost of a context switch, as `perf bench sched pipe` measures it.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    time::Instant,
};

use anyhow::Result;
use nix::{
    sched::{CpuSet, sched_getcpu, sched_setaffinity},
    sys::wait::waitpid,
    unistd::{ForkResult, Pid, fork},
};

/// On one CPU each round is two wake-ups and two switches, with no idle time between.
pub fn nanos_per_switch(rounds: u32, partner: Option<&Path>) -> Result<f64> {
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::from_raw(0), &one_cpu)?;

    let ((mut pings, mut ping), (mut pongs, mut pong)) = (io::pipe()?, io::pipe()?);
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(ping);
        while pings.read_exact(&mut [0]).and_then(|()| pong.write_all(&[0])).is_ok() {}
        std::process::exit(0);
    };
    if let Some(cgroup) = partner {
        cgflex_tests::require_guest();
        fs::write(cgroup.join("cgroup.procs"), child.to_string())?;
    }
    let start = Instant::now();
    for _ in 0..rounds {
        ping.write_all(&[0])?;
        pongs.read_exact(&mut [0])?;
    }
    let elapsed = start.elapsed();
    drop(ping);
    waitpid(child, None)?;
    Ok(elapsed.as_nanos() as f64 / (2.0 * f64::from(rounds)))
}
