//! Runs one [`Load`] for a test or a benchmark. `cgflex_tests::Workload` starts it and speaks to it.

mod build;
mod burn;
mod calls;
mod doze;
mod files;
mod lock;
mod ping_pong;
mod redis;
mod service;

use std::{
    fs,
    hint::black_box,
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cgflex_tests::Load;

fn main() -> Result<()> {
    let mut orders = io::stdin().lines();
    let mut next_order = || orders.next().context("the input ended; this program is started by the tests");
    let (load, cgroup): (Load, Option<PathBuf>) = serde_json::from_str(&next_order()??)?;
    // A file's dirty pages are written in the name of the cgroup that made it.
    if matches!(load, Load::Commits { .. }) {
        enter(cgroup.as_deref())?;
    }
    files::lay_out(&load)?;
    report("ready");
    next_order()??;
    enter(cgroup.as_deref())?;
    report("started");

    match load {
        Load::Idle => rest(),
        Load::Spin { threads } => forever_on(threads, || burn::forever()),
        Load::Pulse { threads, on, off } => {
            let start = Instant::now();
            forever_on(threads, || pulse(start, on, off));
        }
        Load::Nap { threads, work, nap } => forever_on(threads, || {
            burn::cpu_time(work);
            thread::sleep(nap);
        }),
        Load::Build { jobs } => build::run(jobs)?,
        Load::LockingHog { threads, file, held, free } => forever_on(threads, || {
            lock::burn_holding(&file, held);
            burn::cpu_time(free);
        }),
        Load::Service { threads, work, arrivals } => {
            report(service::serve(threads, &arrivals, |_| burn::cpu_time(work)));
        }
        Load::LockingService { threads, work, arrivals, file, held } => {
            report(service::serve(threads, &arrivals, |_| {
                lock::burn_holding(&file, held);
                burn::cpu_time(work);
            }));
        }
        Load::Caller { threads, work, arrivals, port } => report(calls::latencies(threads, work, &arrivals, port)),
        Load::Backend { port, work, spinners } => calls::answer(port, work, spinners)?,
        Load::Runaway { threads, work, arrivals, from } => service::run_away(threads, work, arrivals, from),
        Load::RedisClient { socket, command, arrivals } => report(redis::latencies(&socket, &command, &arrivals)?),
        Load::Hold { bytes } => {
            // Not zeros, which would be left untouched.
            let _memory = black_box(vec![1u8; bytes as usize]);
            report("holding");
            rest();
        }
        Load::Leak { bytes, interval } => {
            black_box(vec![1u8; bytes as usize]).leak();
            report("holding");
            loop {
                thread::sleep(interval);
                black_box(vec![1u8; 1 << 20]).leak();
            }
        }
        Load::Stream { file, bytes, kind, threads } => files::stream(&file, bytes, kind, threads)?,
        Load::Commits { file, arrivals } => report(files::commits(&file, &arrivals)?),
        Load::Lookups { file, bytes, arrivals } => report(files::lookups(&file, bytes, &arrivals)?),
        Load::SmallReads { device, reads } => report(files::nanos_per_read(&device, reads)?),
        Load::PingPong { rounds, partner } => report(ping_pong::nanos_per_switch(rounds, partner.as_deref())?),
        Load::Doze { directories, interval } => {
            doze::start(&directories, interval)?;
            report("holding");
            rest();
        }
    }
    Ok(())
}

fn enter(cgroup: Option<&Path>) -> Result<()> {
    let Some(cgroup) = cgroup else { return Ok(()) };
    cgflex_tests::require_guest();
    fs::write(cgroup.join("cgroup.procs"), "0").with_context(|| format!("cannot enter {}", cgroup.display()))
}

fn report(value: impl serde::Serialize) {
    println!("{}", serde_json::to_string(&value).expect("plain data"));
}

fn rest() -> ! {
    loop {
        thread::park();
    }
}

/// The main thread is one of them: were it to sleep, the `schedstat` of Linux 6.12 could count
/// that as waiting, and the probe is checked against `schedstat`.
fn forever_on(threads: usize, step: impl Fn() + Sync) {
    let run = || loop {
        step()
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(run);
        }
        run();
    });
}

/// The phase comes from the clock, so that threads stay in step however they are delayed.
fn pulse(start: Instant, on: Duration, off: Duration) {
    let now = start.elapsed();
    let phase = Duration::from_nanos((now.as_nanos() % (on + off).as_nanos()) as u64);
    if phase < on { burn::until(now - phase + on, || start.elapsed()) } else { thread::sleep(on + off - phase) }
}
