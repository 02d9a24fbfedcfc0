//! Asks Docker or Podman for a container's name, labels and health. Nothing else is ever sent to their sockets.

use std::{
    io::{self, ErrorKind},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use cgflex_core::{
    model::{Container, Id, Identity, Labels, Problem, Source},
    port::Event,
};
use hyper::StatusCode;
use serde::Deserialize;
use tokio::{
    net::UnixStream,
    sync::{Semaphore, mpsc::UnboundedSender},
    time::{sleep, timeout},
};

use super::{FIRST_RETRY, LAST_RETRY};
use crate::host::http_client;

/// Docker answers only once the container has started.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A question that takes longer than a turn goes on waiting, but lets the next begin. That bounds the sockets at 160.
const MOST_AT_ONCE: usize = 2;
const LONGEST_TURN: Duration = Duration::from_millis(250);
const TRIES_BEFORE_FOREIGN: u32 = 3;
const MOST_BYTES: usize = 4 << 20;

pub struct Runtime {
    source: Source,
    socket: &'static str,
    route: &'static str,
    remedy: &'static str,
}

pub const DOCKER: Runtime = Runtime {
    source: Source::Docker,
    socket: "/run/docker.sock",
    route: "/containers",
    remedy: "see `systemctl status docker`",
};
/// Only Podman's own route tells a pod's pause container from the others.
pub const PODMAN: Runtime = Runtime {
    source: Source::Podman,
    socket: "/run/podman/podman.sock",
    route: "/v4.0.0/libpod/containers",
    remedy: "run `systemctl enable --now podman.socket`",
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspection {
    name: String,
    config: InspectedConfig,
    #[serde(default)]
    is_infra: bool,
    #[serde(default)]
    state: InspectedState,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedState {
    health: Option<Health>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    /// Podman leaves it empty for a container with no check.
    #[serde(default)]
    status: String,
}

impl Inspection {
    fn identity(self) -> Identity {
        let (name, labels) = (self.name.trim_start_matches('/').to_owned(), self.config.labels.unwrap_or_default());
        let container = Container { name, labels, ..Container::default() };
        if self.is_infra { Identity::Pause } else { Identity::Known(Arc::new(container)) }
    }

    fn is_healthy(&self) -> Option<bool> {
        self.state.health.as_ref().filter(|it| !it.status.is_empty()).map(|it| it.status == "healthy")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedConfig {
    labels: Option<Labels>,
}

/// Asks about each container apart from the others, so that one which hangs or fails delays none.
pub struct Asker {
    runtime: &'static Runtime,
    events: UnboundedSender<Event>,
    turns: Semaphore,
    /// How many containers have had no answer to their last question.
    failing: AtomicUsize,
}

/// The runtime counts as away for as long as one of these lives.
struct Failure(Arc<Asker>);

impl Drop for Failure {
    fn drop(&mut self) {
        if self.0.failing.fetch_sub(1, Relaxed) == 1 {
            _ = self.0.events.send(Event::SourceChanged(self.0.runtime.source, None));
        }
    }
}

impl Asker {
    pub fn new(runtime: &'static Runtime, events: UnboundedSender<Event>) -> Arc<Self> {
        Arc::new(Self { runtime, events, turns: Semaphore::new(MOST_AT_ONCE), failing: AtomicUsize::new(0) })
    }

    pub async fn identify(self: Arc<Self>, id: Id, digits: String) {
        let (mut failure, mut wait) = (None, FIRST_RETRY);
        for tries in 1.. {
            let is_unknown = match self.ask(&digits).await {
                Ok(None) => {
                    failure = None;
                    true
                }
                Ok(Some(found)) => return drop(self.events.send(Event::Identified(id, found.identity()))),
                Err(error) => {
                    failure.get_or_insert_with(|| self.note_failure(&error));
                    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound)
                }
            };
            // A runtime that is starting has no socket, and then knows no container, for a moment.
            if is_unknown && tries >= TRIES_BEFORE_FOREIGN {
                _ = self.events.send(Event::Identified(id, Identity::Foreign));
            }
            if failure.is_none() && wait == LAST_RETRY {
                return;
            }
            sleep(wait).await;
            wait = (2 * wait).min(LAST_RETRY);
        }
    }

    /// `None` if it has no health check.
    pub async fn is_healthy(&self, digits: &str) -> Result<Option<bool>> {
        Ok(self.ask(digits).await?.context("it has no such container")?.is_healthy())
    }

    /// `None` if the runtime has no such container.
    async fn ask(&self, digits: &str) -> Result<Option<Inspection>> {
        let (turn, mut answer) = (self.turns.acquire().await, pin!(inspect(self.runtime, digits)));
        if let Ok(answer) = timeout(LONGEST_TURN, &mut answer).await {
            return answer;
        }
        drop(turn);
        timeout(TIMEOUT, answer).await.context("it took too long")?
    }

    fn note_failure(self: &Arc<Self>, error: &anyhow::Error) -> Failure {
        let Runtime { source, socket, remedy, .. } = *self.runtime;
        let problem = Problem::new(format!("{source} does not answer at {socket} ({error:#})"), remedy);
        if self.failing.fetch_add(1, Relaxed) == 0 {
            _ = self.events.send(Event::SourceChanged(source, Some(problem)));
        }
        Failure(self.clone())
    }
}

async fn inspect(runtime: &Runtime, digits: &str) -> Result<Option<Inspection>> {
    let (stream, route) = (UnixStream::connect(runtime.socket).await?, format!("{}/{digits}/json", runtime.route));
    match http_client::get(stream, "localhost", &route, MOST_BYTES).await? {
        (StatusCode::OK, json) => Ok(serde_json::from_slice(&json)?),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, _) => bail!(status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_may_have_no_labels_and_a_pause_container_is_none() {
        let web = inspection(r#"{"Name": "/web", "Config": {"Labels": null}}"#).identity();
        assert_eq!(web.container(), Some(&Container { name: "web".into(), ..Container::default() }));
        assert_eq!(inspection(r#"{"Name": "a-infra", "Config": {}, "IsInfra": true}"#).identity(), Identity::Pause);
    }

    #[test]
    fn only_a_container_with_a_check_says_whether_it_is_healthy() {
        let with = |state| inspection(&format!(r#"{{"Name": "a", "Config": {{}}, "State": {state}}}"#)).is_healthy();
        let checked = [r#"{"Health": {"Status": "starting"}}"#, r#"{"Health": {"Status": "healthy"}}"#].map(with);
        assert_eq!(
            (checked, ["{}", r#"{"Health": {"Status": ""}}"#].map(with)),
            ([Some(false), Some(true)], [None; 2])
        );
    }

    fn inspection(json: &str) -> Inspection {
        serde_json::from_str(json).unwrap()
    }
}
