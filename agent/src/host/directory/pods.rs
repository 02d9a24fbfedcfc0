//! Watches this node's pods through the Kubernetes API, and keeps only what rules can ask about.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use cgflex_core::{
    model::{Container, Identity, Pod, Problem, RELAX_ANNOTATION, Source, parse_cores},
    port::Event,
    spec::config::Kubernetes,
};
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher::{self, watcher},
};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    time::sleep,
};

use super::{FIRST_RETRY, LAST_RETRY, Queue, node_name};

/// A whole page is in memory at once.
const PAGE: u32 = 50;
/// The server ends each watch after the first, so silence for the second means that it is gone.
const WATCH_SECONDS: u32 = 60;
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
const LONGEST_ANNOTATION: usize = 100;

/// By container id.
type Containers = FxHashMap<String, Arc<Container>>;

/// Tells the engine when the API fails or recovers, and spaces the tries out.
struct Health<'a> {
    events: &'a UnboundedSender<Event>,
    /// `None` while all is well.
    retry: Option<Duration>,
}

impl Health<'_> {
    fn note_answer(&mut self) {
        if self.retry.take().is_some() {
            _ = self.events.send(Event::SourceChanged(Source::Kubernetes, None));
        }
    }

    /// Gives the time to wait before the next try.
    fn note_failure(&mut self, problem: Problem) -> Duration {
        _ = self.events.send(Event::SourceChanged(Source::Kubernetes, Some(problem)));
        *self.retry.insert(self.retry.map_or(FIRST_RETRY, |last| (2 * last).min(LAST_RETRY)))
    }
}

/// A container stays in `queue` for as long as its cgroup lives, since its pod can change.
pub(super) async fn serve(
    mut settings: watch::Receiver<Option<Kubernetes>>,
    queue: &Queue,
    events: &UnboundedSender<Event>,
) {
    let mut health = Health { events, retry: None };
    loop {
        let current = settings.borrow_and_update().clone();
        let keep_watching = async {
            let Some(current) = &current else { return std::future::pending().await };
            loop {
                let Err(error) = watch_pods(current, queue, &mut health).await;
                let cause = format!("the Kubernetes API does not list this node's pods ({})", error.root_cause());
                let remedy = "check that it can be reached, and that the agent's account may list and watch pods";
                sleep(health.note_failure(Problem::new(cause, remedy))).await;
            }
        };
        tokio::select! {
            () = keep_watching => {}
            changed = settings.changed() => if changed.is_err() { return },
        }
    }
}

async fn connect(settings: &Kubernetes) -> Result<Client> {
    let mut config = match &settings.kubeconfig {
        Some(file) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await?
        }
        None => Config::incluster().map_err(|error| anyhow!("{error}; outside a pod, set kubernetes.kubeconfig"))?,
    };
    config.read_timeout = Some(LONGEST_SILENCE);
    Ok(config.try_into()?)
}

/// Each call begins with a full list, which is also what shows that the API is back.
async fn watch_pods(settings: &Kubernetes, queue: &Queue, health: &mut Health<'_>) -> Result<Infallible> {
    let of_this_node = watcher::Config::default().fields(&format!("spec.nodeName={}", node_name(settings)?));
    let pods = Api::<api::Pod>::all(connect(settings).await?);
    let mut changes = pin!(watcher(pods, of_this_node.page_size(PAGE).timeout(WATCH_SECONDS)));
    let (mut known, mut told) = (Containers::default(), FxHashMap::default());
    loop {
        tokio::select! {
            () = queue.grown.notified() => {}
            change = changes.try_next() => match change?.context("the watch ended")? {
                watcher::Event::Init => known.clear(),
                watcher::Event::InitDone => health.note_answer(),
                watcher::Event::Delete(pod) => forget(&pod, &mut known),
                watcher::Event::Apply(pod) | watcher::Event::InitApply(pod) => {
                    forget(&pod, &mut known);
                    known.extend(containers_of(pod));
                }
            },
        }
        let waiting = queue.waiting.borrow();
        let current = waiting.iter().filter_map(|(id, digits)| Some((*id, known.get(digits)?.clone())));
        let before = std::mem::replace(&mut told, current.collect());
        for (id, container) in told.iter().filter(|(id, container)| before.get(id) != Some(container)) {
            _ = health.events.send(Event::Identified(*id, Identity::Known(container.clone())));
        }
    }
}

fn forget(pod: &api::Pod, known: &mut Containers) {
    let name = (pod.metadata.namespace.as_ref(), pod.metadata.name.as_ref());
    known.retain(|_, it| it.pod.as_ref().is_some_and(|pod| (Some(&pod.namespace), Some(&pod.name)) != name));
}

/// Init containers, sidecars among them, count like any other. One that has no id yet is left out.
fn containers_of(api::Pod { metadata, spec, status }: api::Pod) -> Containers {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let relax = metadata.annotations.and_then(|mut annotations| annotations.remove(RELAX_ANNOTATION));
    let pod = Arc::new(Pod {
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        relax: relax.map(|text| format!("{text:.LONGEST_ANNOTATION$}")),
        is_guaranteed: status.qos_class.as_deref() == Some("Guaranteed"),
        ..Pod::default()
    });
    let specified = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let describe = |status: api::ContainerStatus| {
        let (_, digits) = status.container_id.as_ref()?.split_once("://")?;
        // During a resize the spec has what is asked for, and the status what is granted.
        let asked = || specified().find(|container| container.name == status.name)?.resources.as_ref();
        let request = status.resources.as_ref().or_else(asked).and_then(|it| it.requests.as_ref()?.get("cpu"));
        let cpu_request = request.and_then(|cores| parse_cores(&cores.0).ok()).filter(|cores| cores.0 > 0);
        let container = Container { name: status.name, pod: Some(pod.clone()), cpu_request, ..Container::default() };
        Some((digits.to_owned(), Arc::new(container)))
    };
    let statuses = status.container_statuses.into_iter().chain(status.init_container_statuses).flatten();
    statuses.filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_the_one_granted_and_sidecars_count() {
        let requests = |cpu| serde_json::json!({ "requests": { "cpu": cpu } });
        let status = |name, id: Option<&str>, resources: Option<serde_json::Value>| serde_json::json!({ "name": name, "containerID": id, "resources": resources });
        let pod = serde_json::json!({
            "metadata": { "namespace": "shop", "name": "web", "annotations": { RELAX_ANNOTATION: "2" } },
            "spec": {
                "containers": [{ "name": "app", "resources": requests("2") }, { "name": "late" }],
                "initContainers": [{ "name": "proxy", "restartPolicy": "Always", "resources": requests("50m") }],
            },
            "status": {
                "containerStatuses": [status("app", Some("containerd://a"), Some(requests("1"))), status("late", None, None)],
                "initContainerStatuses": [status("proxy", Some("cri-o://b"), None)],
            },
        });
        let containers = containers_of(serde_json::from_value(pod).unwrap());
        let seen = |id: &str| (containers[id].title(), containers[id].cpu_request.unwrap().0);
        assert_eq!([seen("a"), seen("b")], [("shop/web/app".to_owned(), 1000), ("shop/web/proxy".to_owned(), 50)]);
        assert_eq!((containers.len(), containers["a"].pod.as_ref().unwrap().relax.as_deref()), (2, Some("2")));
    }
}
