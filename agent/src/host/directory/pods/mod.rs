//! Watches this node's pods through the Kubernetes API. Known pods stay known while it is away.

mod client;
mod health;
mod matching;
mod pacing;
#[cfg(test)]
mod tests;
mod wire;

use std::{convert::Infallible, future::pending, pin::pin};

use anyhow::Result;
use cgflex_core::{
    model::{CgroupPath, printable},
    port::Event,
    spec::config::Kubernetes,
};
pub use client::try_to_list;
use futures_util::StreamExt;
use health::Health;
use kube::{
    Resource, ResourceExt,
    runtime::{
        events::{self, EventType, Recorder, Reporter},
        reflector::{self, Store},
        watcher::{self, watcher},
    },
};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{
        mpsc::{UnboundedSender, unbounded_channel},
        watch,
    },
    time::{Instant, sleep, sleep_until},
};
use wire::NodePod;

use super::{LAST_RETRY, PodEvent, Queue, node_name};

/// What the watch has to do with on its own node.
pub(super) struct Node<'a> {
    pub queue: &'a Queue,
    pub events: &'a UnboundedSender<Event>,
    pub threads_in: &'a dyn Fn(&CgroupPath) -> usize,
}

pub(super) async fn serve(mut settings: watch::Receiver<Option<Kubernetes>>, node: Node<'_>) {
    loop {
        let current = settings.borrow_and_update().clone();
        let keep_watching = async {
            let Some(current) = &current else { return pending().await };
            let mut health = Health::new(node.events);
            loop {
                let Err(error) = follow(current, &node, &mut health).await;
                health.note_failure(client::problem_of(&error));
                health.report();
                sleep(LAST_RETRY).await;
            }
        };
        tokio::select! {
            () = keep_watching => {}
            changed = settings.changed() => if changed.is_err() { return },
        }
    }
}

/// It fails only for want of a client. The watcher outlives every other error, so that it resumes with no new list.
async fn follow(settings: &Kubernetes, node: &Node<'_>, health: &mut Health<'_>) -> Result<Infallible> {
    let (name, client) = (node_name(settings)?, client::connect(settings).await?);
    let recorder =
        Recorder::new(client.clone(), Reporter { controller: "cgflex".into(), instance: Some(name.clone()) });
    let ((progress, mut progresses), (store, writer)) = (unbounded_channel(), reflector::store());
    let mut changes =
        pin!(reflector::reflector(writer, watcher(client::paced(client, progress), client::pods_of(&name))));
    let mut told = FxHashMap::default();
    loop {
        let due = health.report();
        tokio::select! {
            // A watch begins before it fails.
            biased;
            Some(progress) = progresses.recv() => health.note_progress(progress),
            Some(change) = changes.next() => match change {
                Ok(watcher::Event::InitApply(pod)) => {
                    warn_if_unreadable(&pod);
                    continue;
                }
                Ok(watcher::Event::Apply(pod)) => warn_if_unreadable(&pod),
                Ok(watcher::Event::InitDone) => health.note_list(),
                Ok(watcher::Event::Init | watcher::Event::Delete(_)) => {}
                Err(error) => health.note_failure(client::problem_of(&error.into())),
            },
            () = node.queue.changed.notified() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        let (cgroups, pods) = (node.queue.cgroups.borrow(), store.state());
        let before = std::mem::replace(&mut told, matching::identify(&cgroups, &pods, node.threads_in));
        for (id, identity) in told.iter().filter(|(id, identity)| before.get(id) != Some(identity)) {
            _ = node.events.send(Event::Identified(*id, identity.clone()));
        }
        health.note_mismatch(matching::mismatch(&name, &cgroups, &pods));
        node.queue.pod_events.take().into_iter().for_each(|event| post(event, &store, &recorder));
    }
}

fn warn_if_unreadable(pod: &NodePod) {
    if pod.is_unreadable {
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        log::warn!("the API's answer for the pod {} is not understood, so that pod is left alone", printable(&name));
    }
}

/// One that fails is not tried again.
fn post(PodEvent { namespace, pod, reason, note }: PodEvent, store: &Store<NodePod>, recorder: &Recorder) {
    let Some(pod) = store.get(&reflector::ObjectRef::new(&pod).within(&namespace)) else { return };
    let (reason, action, recorder) = (reason.to_owned(), "LimitCPU".to_owned(), recorder.clone());
    let event = events::Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None };
    tokio::spawn(async move {
        if let Err(error) = recorder.publish(&event, &pod.object_ref(&())).await {
            log::warn!("cannot put an Event on a pod ({error}); let the agent's account create events.k8s.io events");
        }
    });
}
