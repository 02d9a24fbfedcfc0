//! Notices CPUs that come and go. A map cannot grow, so a new CPU takes a new instance of the probe.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, Receiver, TryRecvError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{sched::sched_getaffinity, unistd::Pid};

use super::{instance::Instance, obstacles};
use crate::host::threads;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A load takes much CPU time, and one that failed will most likely fail again.
const RETRY_INTERVAL: Duration = Duration::from_secs(300);

pub type CpuSet = BTreeSet<u32>;

/// In a system container, LXCFS renumbers the CPUs that sysfs lists, but not those of our affinity.
pub fn online_cpus() -> Result<CpuSet> {
    let listed = aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the online CPUs")?;
    let own = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let own = (0..nix::sched::CpuSet::count()).filter(|cpu| own.is_set(*cpu) == Ok(true));
    Ok(own.map(|cpu| cpu as u32).chain(listed).collect())
}

#[derive(Default)]
pub struct Hotplug {
    checked_at: Option<Instant>,
    failed_at: Option<Instant>,
    loading: Option<Receiver<Result<Instance>>>,
}

impl Hotplug {
    /// Tells `current` which CPUs are online, and gives its successor once one is needed and has been loaded.
    pub fn follow(&mut self, current: &Instance) -> Option<Instance> {
        if let Some(loading) = self.loading.take() {
            match loading.try_recv() {
                Ok(Ok(successor)) => return Some(successor),
                Ok(Err(error)) => self.fail(error),
                Err(TryRecvError::Empty) => self.loading = Some(loading),
                Err(error) => self.fail(error.into()),
            }
        }
        if self.checked_at.is_some_and(|at| at.elapsed() < CHECK_INTERVAL) {
            return None;
        }
        self.checked_at = Some(Instant::now());
        let online = online_cpus().ok()?;
        current.set_online(&online);
        let may_load = self.loading.is_none() && self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        if may_load && !online.is_subset(&current.followed) {
            // Those that are offline keep their rows, so that CPUs which take turns cause no further loads.
            let (cpus, (sender, receiver)) = (&online | &current.followed, mpsc::channel());
            match threads::spawn("probe", move || drop(sender.send(Instance::start(cpus)))) {
                Ok(_) => self.loading = Some(receiver),
                Err(error) => self.fail(error.into()),
            }
        }
        None
    }

    pub fn fail(&mut self, error: anyhow::Error) {
        self.failed_at = Some(Instant::now());
        log::warn!("the probe does not see the CPUs that have come online: {}", obstacles::diagnose(error));
    }
}
