//! The event loop.

use std::{future::pending, os::fd::RawFd, path::Path, time::Instant};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::{
    io::{Interest, unix::AsyncFd},
    signal::unix::{SignalKind, signal},
};

use super::{Agent, worker::Workers};
use crate::load::Loaded;

/// Outside systemd there is nobody to tell, and a lost message only makes the watchdog bite.
pub(super) fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}

async fn readable(descriptor: &Option<AsyncFd<RawFd>>) {
    match descriptor {
        Some(descriptor) if let Ok(mut ready) = descriptor.readable().await => ready.clear_ready(),
        _ => pending().await,
    }
}

/// `file` is what to read again on SIGHUP.
#[tokio::main(flavor = "current_thread")]
pub async fn run(loaded: Loaded, file: Option<&Path>, dry_run: bool) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (workers, mut finished) = Workers::start()?;
    let mut agent = Agent::start(loaded, dry_run, workers)?;
    // SAFETY: the agent owns both descriptors, never replaces them, and is dropped after these.
    let register = |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
    let events = agent.watch.descriptor().map(register).transpose()?;
    let alarm = agent.probe.as_ref().ok().map(|probe| register(probe.alarm_descriptor())).transpose()?;

    let watchdog = sd_notify::watchdog_enabled().map(|timeout| timeout / 4);
    let mut fed = Instant::now();
    loop {
        let wake = agent.work();
        if watchdog.is_some_and(|interval| fed.elapsed() >= interval) {
            notify(&[NotifyState::Watchdog]);
            fed = Instant::now();
        }
        tokio::select! {
            () = tokio::time::sleep_until(wake.into()) => {}
            () = readable(&alarm) => agent.sample_within(agent.controller.alarm_gap()),
            () = readable(&events), if !agent.pending.events => agent.pending.events = true,
            Some(job) = finished.recv() => agent.finish(job),
            _ = hangup.recv() => agent.reload(file),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    agent.stop();
    Ok(())
}
