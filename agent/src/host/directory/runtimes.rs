//! Asks Docker or Podman for a container's name and labels. Nothing else is ever sent to their sockets.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use cgflex_core::{
    model::{Container, Identity, Labels, Problem, Source},
    port::Event,
};
use hyper::StatusCode;
use serde::Deserialize;
use tokio::{
    net::UnixStream,
    sync::mpsc::UnboundedSender,
    time::{sleep, timeout},
};

use super::{Health, Queue};
use crate::host::http_client;

/// Docker answers only once the container has started.
const TIMEOUT: Duration = Duration::from_secs(20);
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
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedConfig {
    labels: Option<Labels>,
}

pub(super) async fn serve(runtime: &Runtime, queue: &Queue, events: &UnboundedSender<Event>) {
    let mut health = Health { source: runtime.source, events, retry: None };
    loop {
        let next = queue.waiting.borrow().front().cloned();
        let Some((id, digits)) = next else {
            // With nothing left to ask, a runtime that was shut down on purpose is no fault.
            health.note_answer();
            queue.grown.notified().await;
            continue;
        };
        // It goes to the back, so that one container which hangs does not keep the others waiting for good.
        queue.waiting.borrow_mut().rotate_left(1);
        match timeout(TIMEOUT, inspect(runtime, &digits)).await.context("it took too long").flatten() {
            Ok(identity) => {
                queue.waiting.borrow_mut().retain(|(waiting, _)| *waiting != id);
                health.note_answer();
                _ = events.send(Event::Identified(id, identity));
            }
            Err(error) => {
                let cause = format!("{} does not answer at {} ({error:#})", runtime.source, runtime.socket);
                sleep(health.note_failure(Problem::new(cause, runtime.remedy))).await;
            }
        }
    }
}

async fn inspect(runtime: &Runtime, digits: &str) -> Result<Identity> {
    let (stream, route) = (UnixStream::connect(runtime.socket).await?, format!("{}/{digits}/json", runtime.route));
    match http_client::get(stream, "localhost", &route, MOST_BYTES).await? {
        (StatusCode::OK, json) => identity_in(&json),
        (StatusCode::NOT_FOUND, _) => Ok(Identity::Foreign),
        (status, _) => bail!(status),
    }
}

fn identity_in(json: &[u8]) -> Result<Identity> {
    let Inspection { name, config, is_infra } = serde_json::from_slice(json)?;
    let (name, labels) = (name.trim_start_matches('/').to_owned(), config.labels.unwrap_or_default());
    Ok(if is_infra {
        Identity::Pause
    } else {
        Identity::Known(Arc::new(Container { name, labels, ..Container::default() }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_may_have_no_labels_and_a_pause_container_is_none() {
        let web = identity_in(br#"{"Name": "/web", "Config": {"Labels": null}}"#).unwrap();
        assert_eq!(web.container(), Some(&Container { name: "web".into(), ..Container::default() }));
        assert_eq!(identity_in(br#"{"Name": "a-infra", "Config": {}, "IsInfra": true}"#).unwrap(), Identity::Pause);
    }
}
