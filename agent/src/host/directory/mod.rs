//! Finds out who containers are, on a thread of its own, so that a runtime or an API that hangs holds nothing up.

#[cfg(feature = "kubernetes")]
mod pods;
mod readiness;
mod runtimes;

use std::{cell::RefCell, env, io, sync::Arc, time::Duration};

use cgflex_core::{
    model::{CgroupPath, Id, Problem, Source, layout::ContainerId},
    port::Event,
    report::pod_events::PodEvent,
    spec::config::Kubernetes,
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::{
    sync::{
        Notify,
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        watch,
    },
    task::JoinHandle,
};

use super::{cgroupfs::Tree, threads};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

enum Request {
    LookUp(Id, ContainerId),
    Forget(Id),
    AwaitReadiness(Id, CgroupPath, Duration),
    Post(PodEvent),
}

pub struct Directory {
    requests: UnboundedSender<Request>,
    kubernetes: watch::Sender<Option<Kubernetes>>,
    asked: FxHashSet<Id>,
}

/// What waits for the Kubernetes API.
#[derive(Default)]
struct Queue {
    /// Each stays for as long as it lives, since its pod can change.
    cgroups: RefCell<Vec<(Id, ContainerId)>>,
    pod_events: RefCell<Option<PodEvent>>,
    changed: Notify,
}

impl Directory {
    pub fn start(tree: Arc<Tree>, events: UnboundedSender<Event>) -> io::Result<Self> {
        let ((requests, received), (kubernetes, settings)) = (unbounded_channel(), watch::channel(None));
        let runtime = threads::side_runtime()?;
        threads::spawn("directory", move || runtime.block_on(serve(received, settings, &tree, &events)))?;
        Ok(Self { requests, kubernetes, asked: FxHashSet::default() })
    }

    pub fn look_up(&mut self, id: Id, container: ContainerId) {
        self.asked.insert(id);
        _ = self.requests.send(Request::LookUp(id, container));
    }

    pub fn await_readiness(&mut self, id: Id, path: CgroupPath, longest: Duration) {
        self.asked.insert(id);
        _ = self.requests.send(Request::AwaitReadiness(id, path, longest));
    }

    pub fn forget(&mut self, id: Id) {
        if self.asked.remove(&id) {
            _ = self.requests.send(Request::Forget(id));
        }
    }

    pub fn post(&self, event: PodEvent) {
        _ = self.requests.send(Request::Post(event));
    }

    pub fn watch_pods(&self, settings: Option<Kubernetes>) {
        self.kubernetes.send_if_modified(|current| std::mem::replace(current, settings) != *current);
    }
}

async fn serve(
    mut requests: UnboundedReceiver<Request>,
    settings: watch::Receiver<Option<Kubernetes>>,
    tree: &Tree,
    events: &UnboundedSender<Event>,
) {
    let (pods_queue, mut lookups) = (Queue::default(), FxHashMap::<Id, JoinHandle<()>>::default());
    let [docker, podman] = [&runtimes::DOCKER, &runtimes::PODMAN].map(|it| runtimes::Asker::new(it, events.clone()));
    let owners = readiness::Owners { docker: docker.clone(), podman: podman.clone(), events: events.clone() };
    let mut starts = FxHashMap::<Id, JoinHandle<()>>::default();
    let sort_requests = async {
        while let Some(request) = requests.recv().await {
            if let Request::LookUp(id, _) | Request::Forget(id) = request {
                pods_queue.cgroups.borrow_mut().retain(|(waiting, _)| *waiting != id);
                lookups.remove(&id).into_iter().for_each(|lookup| lookup.abort());
            }
            if let Request::AwaitReadiness(id, ..) | Request::Forget(id) = request {
                starts.remove(&id).into_iter().for_each(|poll| poll.abort());
            }
            match request {
                Request::AwaitReadiness(id, path, longest) => {
                    starts.insert(id, tokio::spawn(owners.clone().await_readiness(id, path, longest)));
                }
                Request::LookUp(id, container) => match container.source {
                    Source::Docker => {
                        _ = lookups.insert(id, tokio::spawn(docker.clone().identify(id, container.digits)))
                    }
                    Source::Podman => {
                        _ = lookups.insert(id, tokio::spawn(podman.clone().identify(id, container.digits)))
                    }
                    Source::Kubernetes => pods_queue.cgroups.borrow_mut().push((id, container)),
                },
                Request::Forget(_) => {}
                Request::Post(event) => _ = pods_queue.pod_events.replace(Some(event)),
            }
            pods_queue.changed.notify_one();
        }
    };
    #[cfg(feature = "kubernetes")]
    let threads_in = |path: &_| tree.count_threads(path);
    #[cfg(feature = "kubernetes")]
    let pods = pods::serve(settings, pods::Node { queue: &pods_queue, events, threads_in: &threads_in });
    #[cfg(not(feature = "kubernetes"))]
    let pods = async move {
        drop((settings, tree));
        std::future::pending().await
    };
    tokio::select! {
        () = sort_requests => {}
        () = pods => {}
    }
}

/// Whether the pods that a config needs can be listed now.
pub async fn try_to_list(settings: &Kubernetes) -> Result<(), Problem> {
    #[cfg(feature = "kubernetes")]
    return pods::try_to_list(settings).await;
    #[cfg(not(feature = "kubernetes"))]
    node_name(settings).map(drop)
}

/// For a node on which pods run.
pub fn containers_out_of_sight() -> Problem {
    Problem::new(
        "pods run on this node, but no container's cgroup is below a pod's",
        "check that the node uses cgroup v2, that its /sys/fs/cgroup is mounted for the agent, and that the runtime has \
         the same cgroup driver as kubelet (for containerd, SystemdCgroup)",
    )
}

pub fn node_name(settings: &Kubernetes) -> Result<String, Problem> {
    if !cfg!(feature = "kubernetes") {
        let remedy = "remove the section, or build cgflex with its default features";
        return Err(Problem::new("this cgflex was built without Kubernetes", remedy));
    }
    settings.node.clone().or_else(|| env::var("NODE_NAME").ok().filter(|name| !name.is_empty())).ok_or_else(|| {
        Problem::new("this node's name is not known", "set kubernetes.node, or NODE_NAME in the agent's environment")
    })
}
