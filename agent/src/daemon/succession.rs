//! How one agent follows another without moving a quota or a weight.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use cgflex_core::{
    port::Event,
    spec::config::{Agent, Config},
};
use log::{info, warn};

use super::{Daemon, bulletin::Bulletin, http};
use crate::host::{
    config_file::{self, Refused},
    directory, handover,
    journal::Lock,
    recording::Recorder,
};

const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// Every knob is left as it was, for the next agent.
    HandedOver,
}

/// An agent that could not do its job must not replace one that runs. That also halts a rolling update.
pub async fn check_fitness(config: &Config, refusal: Option<&Refused>, dry_run: bool) -> Result<()> {
    const STAYS: &str = "the agent that is running stays";
    if !http::is_taken(config.agent.listen) && (dry_run || !Lock::has_agent(&config.agent.state_dir)?) {
        return Ok(());
    }
    if let Some(refusal) = refusal {
        bail!("{STAYS}, since this one's config is refused:\n{refusal}");
    }
    match &config.kubernetes {
        Some(settings) => directory::try_to_list(settings).await.context(STAYS),
        None => Ok(()),
    }
}

/// Returns once no other agent has the `state_dir`, and the port is free. Meanwhile this one counts as ready, since a rolling
/// update stops the old agent only then. Gives the address that it serves on.
pub async fn await_turn(settings: &Agent, dry_run: bool, bulletin: &Arc<Bulletin>) -> Result<SocketAddr> {
    let has_agent = || if dry_run { Ok(false) } else { Lock::has_agent(&settings.state_dir) };
    let _announcement = has_agent()?.then(|| Lock::successor(&settings.state_dir)).transpose()?;
    let mut address = None;
    loop {
        // On the host's network the other agent has the port, and answers for both.
        if address.is_none() && !http::is_taken(settings.listen) {
            address = Some(http::serve(settings.listen, bulletin.clone())?);
        }
        match address {
            Some(address) if !has_agent()? => return Ok(address),
            _ if bulletin.is_ready() => {}
            _ => info!("another agent is running, or something has the port; this one takes over when that stops"),
        }
        bulletin.set_ready();
        bulletin.beat();
        tokio::time::sleep(POLL).await;
    }
}

impl Daemon {
    pub(super) fn end(mut self, is_restart: bool) -> Ending {
        let state_dir = self.settings.state_dir();
        // An agent that is to write nothing, or to have another journal, could never give back what this one has tuned.
        let will_carry_on = || {
            config_file::agent_settings(self.settings.file()).is_ok_and(|it| it.state_dir == state_dir && !it.dry_run)
        };
        let has_successor =
            self.settings.has_journal() && (Lock::has_successor(state_dir) || (is_restart && will_carry_on()));
        let ending = match has_successor.then(|| handover::leave(state_dir, self.engine.hand_over())) {
            Some(Ok(())) => Ending::HandedOver,
            Some(Err(error)) => {
                warn!("cannot hand over to the next agent ({error}); check agent.state_dir");
                Ending::Stopped
            }
            None => Ending::Stopped,
        };
        if ending == Ending::Stopped {
            self.send(Event::Stop);
            info!("stopped; hard limits stay in force, and every weight is its own again");
        } else {
            info!("stopped for a restart; loans and weights stay as they are");
        }
        self.wiring.recorder.take().into_iter().for_each(Recorder::finish);
        self.historian.add(self.wiring.observations);
        self.historian.finish();
        ending
    }
}
