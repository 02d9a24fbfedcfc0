//! Finds out who containers are, on a thread of its own, so that a runtime or an API that hangs holds nothing up.

#[cfg(feature = "kubernetes")]
mod pods;
mod runtimes;

use std::{cell::RefCell, collections::VecDeque, env, io, time::Duration};

use cgflex_core::{
    model::{Id, Problem, Source, layout::ContainerId},
    port::Event,
    spec::config::Kubernetes,
};
use rustc_hash::FxHashMap;
use tokio::sync::{
    Notify,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    watch,
};

use super::threads;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

enum Request {
    LookUp(Id, ContainerId),
    Forget(Id, Source),
}

pub struct Directory {
    requests: UnboundedSender<Request>,
    kubernetes: watch::Sender<Option<Kubernetes>>,
    asked: FxHashMap<Id, Source>,
}

/// The containers that one source is to be asked about, with their ids.
#[derive(Default)]
struct Queue {
    waiting: RefCell<VecDeque<(Id, String)>>,
    grown: Notify,
}

impl Directory {
    pub fn start(events: UnboundedSender<Event>) -> io::Result<Self> {
        let ((requests, received), (kubernetes, settings)) = (unbounded_channel(), watch::channel(None));
        let runtime = threads::side_runtime()?;
        threads::spawn("directory", move || runtime.block_on(serve(received, settings, &events)))?;
        Ok(Self { requests, kubernetes, asked: FxHashMap::default() })
    }

    pub fn look_up(&mut self, id: Id, container: ContainerId) {
        self.asked.insert(id, container.source);
        _ = self.requests.send(Request::LookUp(id, container));
    }

    pub fn forget(&mut self, id: Id) {
        self.asked.remove(&id).into_iter().for_each(|source| _ = self.requests.send(Request::Forget(id, source)));
    }

    pub fn watch_pods(&self, settings: Option<Kubernetes>) {
        self.kubernetes.send_if_modified(|current| std::mem::replace(current, settings) != *current);
    }
}

async fn serve(
    mut requests: UnboundedReceiver<Request>,
    settings: watch::Receiver<Option<Kubernetes>>,
    events: &UnboundedSender<Event>,
) {
    let queues = <[Queue; Source::ALL.len()]>::default();
    let queue = |source: Source| &queues[source as usize];
    let sort_requests = async {
        while let Some(request) = requests.recv().await {
            let (Request::LookUp(id, ContainerId { source, .. }) | Request::Forget(id, source)) = request;
            queue(source).waiting.borrow_mut().retain(|(waiting, _)| *waiting != id);
            if let Request::LookUp(_, container) = request {
                queue(source).waiting.borrow_mut().push_back((id, container.digits));
                queue(source).grown.notify_one();
            }
        }
    };
    #[cfg(feature = "kubernetes")]
    let pods = pods::serve(settings, queue(Source::Kubernetes), events);
    #[cfg(not(feature = "kubernetes"))]
    let pods = async move {
        drop(settings);
        std::future::pending().await
    };
    tokio::select! {
        () = sort_requests => {}
        () = runtimes::serve(&runtimes::DOCKER, queue(Source::Docker), events) => {}
        () = runtimes::serve(&runtimes::PODMAN, queue(Source::Podman), events) => {}
        () = pods => {}
    }
}

/// Tells the engine when a source fails or recovers, and spaces the tries out.
struct Health<'a> {
    source: Source,
    events: &'a UnboundedSender<Event>,
    /// `None` while all is well.
    retry: Option<Duration>,
}

impl Health<'_> {
    fn note_answer(&mut self) {
        if self.retry.take().is_some() {
            _ = self.events.send(Event::SourceChanged(self.source, None));
        }
    }

    /// Gives the time to wait before the next try.
    fn note_failure(&mut self, problem: Problem) -> Duration {
        _ = self.events.send(Event::SourceChanged(self.source, Some(problem)));
        *self.retry.insert(self.retry.map_or(FIRST_RETRY, |last| (2 * last).min(LAST_RETRY)))
    }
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
