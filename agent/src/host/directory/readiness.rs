//! Asks a unit's or a container's owner whether it has started up.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use cgflex_core::{
    model::{CgroupPath, Id, Source, Unit, layout},
    port::Event,
};
use tokio::{
    sync::{Mutex, mpsc::UnboundedSender},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::runtimes::Asker;
use crate::host::systemd;

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Owners {
    pub docker: Arc<Asker>,
    pub podman: Arc<Asker>,
    pub events: UnboundedSender<Event>,
}

impl Owners {
    pub async fn await_readiness(self, id: Id, path: CgroupPath, longest: Duration) {
        let poll = async {
            loop {
                match self.is_ready(&path).await {
                    Ok(Some(true)) => return drop(self.events.send(Event::BecameReady(id))),
                    Ok(None) => return,
                    Ok(Some(false)) | Err(_) => sleep(POLL).await,
                }
            }
        };
        _ = timeout(longest, poll).await;
    }

    /// `None` if it will never say.
    async fn is_ready(&self, path: &CgroupPath) -> Result<Option<bool>> {
        // All of a host's services start at its boot, and systemd answers one question at a time.
        static TURN: Mutex<()> = Mutex::const_new(());
        match (layout::container_id(path), Unit::of(path)) {
            (Some(it), _) if it.source == Source::Docker => self.docker.is_healthy(&it.digits).await,
            (Some(it), _) if it.source == Source::Podman => self.podman.is_healthy(&it.digits).await,
            (None, Some(unit)) if unit.name().ends_with(".service") => {
                let _turn = TURN.lock().await;
                Ok(spawn_blocking(move || systemd::is_ready(&unit)).await??)
            }
            _ => Ok(None),
        }
    }
}
