//! How one agent follows another without moving a quota or a weight.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use cgflex_core::port::Event;
use log::{info, warn};

use super::{Daemon, bulletin::Bulletin, http};
use crate::host::{config_file::Loaded, handover, journal::Lock, recording::Recorder};

const POLL: Duration = Duration::from_millis(50);
const TIME_TO_END: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// Every knob is left as it was, for the next agent.
    HandedOver,
}

/// Returns once no other agent has the `state_dir`. Meanwhile this one counts as ready, since a rolling update stops the
/// old agent only then. Gives the address that it serves on, if it has begun to.
pub async fn await_turn(loaded: &Loaded, bulletin: &Arc<Bulletin>) -> Result<Option<std::net::SocketAddr>> {
    let settings = &loaded.policy.config.agent;
    if !Lock::has_agent(&settings.state_dir)? {
        return Ok(None);
    }
    let _announcement = Lock::successor(&settings.state_dir)?;
    // On the host's network the other agent has the port, and answers for both.
    let serve = || http::serve(settings.listen, bulletin.clone()).ok();
    let mut address = serve();
    info!("another agent is running; this one takes over when that stops");
    bulletin.set_ready();
    while Lock::has_agent(&settings.state_dir)? {
        bulletin.beat();
        tokio::time::sleep(POLL).await;
    }
    // It gives the port up only as its process ends.
    let deadline = Instant::now() + TIME_TO_END;
    while address.is_none() && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        address = serve();
    }
    Ok(address)
}

impl Daemon {
    pub(super) fn end(mut self, is_restart: bool) -> Ending {
        let state_dir = self.settings.state_dir();
        let has_successor = self.settings.has_journal() && (is_restart || Lock::has_successor(state_dir));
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
