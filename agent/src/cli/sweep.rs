//! `cgflex sweep`: a second container of the chart's pod, which outlives a crash of the agent. When the node's last
//! such pod is stopped, it puts back all that any agent has left.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::Result;
use nix::sys::{
    prctl,
    signal::{SigSet, Signal},
};

use super::restore;
use crate::host::{config_file, journal::Lock};

const POLL: Duration = Duration::from_millis(50);

pub fn run(file: Option<&Path>) -> Result<()> {
    // Whoever kills the agent by its name must not kill this too.
    prctl::set_name(c"sweeper")?;
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    let state_dir = config_file::agent_settings(file)?.state_dir;
    let duty = Lock::sweeper(&state_dir)?;
    stop.wait()?;
    drop(duty);
    // The agent was stopped at the same moment. Kubelet's grace period bounds the wait for it.
    while let Some(last) = Lock::last_sweeper(&state_dir)? {
        if !Lock::has_agent(&state_dir)? {
            return restore::run(file, false);
        }
        drop(last);
        sleep(POLL);
    }
    log::info!("another pod carries on, so nothing is put back");
    Ok(())
}
