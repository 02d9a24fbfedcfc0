//! The client against a mock of the API, in real time.

use std::time::Duration;

use cgflex_core::model::{Id, Identity, MIB, layout};
use cgflex_tests::pods::{MockApi, Pod, container_path};
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;

use super::*;

/// Longer than any wait that the pacing asks for after a few failures.
const PATIENCE: Duration = Duration::from_secs(120);

/// What one agent's engine hears.
struct Listener {
    events: UnboundedReceiver<Event>,
    known: Vec<Id>,
    /// `None` until the source has said anything.
    problem: Option<Option<String>>,
}

impl Listener {
    async fn until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            match tokio::time::timeout(PATIENCE, self.events.recv()).await.expect("news in time") {
                Some(Event::Identified(id, Identity::Known(_))) => self.known.push(id),
                Some(Event::SourceChanged(_, problem)) => self.problem = Some(problem.map(|it| it.to_string())),
                other => panic!("{other:?}"),
            }
        }
    }

    fn is_up(&self) -> bool {
        self.problem == Some(None)
    }

    fn is_down_with(&self, words: &str) -> bool {
        self.problem.iter().flatten().any(|problem| problem.contains(words))
    }
}

/// An agent on a host that has the cgroups of these pods, whose ids count from 0.
fn agent(api: &MockApi, pods: &[&str]) -> (impl Future<Output = ()> + use<>, Listener) {
    let (queue, (sender, events)) = (Queue::default(), unbounded_channel());
    let containers = pods.iter().filter_map(|pod| layout::container_id(&CgroupPath::new(&container_path(pod, "main"))));
    queue.cgroups.replace((0..).zip(containers).collect());
    let settings = Kubernetes { node: Some("node-1".into()), kubeconfig: Some(api.kubeconfig().into()), events: false };
    let run = async move {
        let (_kept, settings) = watch::channel(Some(settings));
        serve(settings, Node { queue: &queue, events: &sender, threads_in: &|_| 1 }).await;
    };
    (run, Listener { events, known: Vec::new(), problem: None })
}

async fn beside<T>(agents: impl Future, test: impl Future<Output = T>) -> T {
    tokio::select! {
        _ = agents => panic!("an agent has ended"),
        result = test => result,
    }
}

fn api_with(pod: &str) -> MockApi {
    let api = MockApi::start();
    api.put(&Pod::new(pod, 0.1, None));
    api
}

#[tokio::test]
async fn five_hundred_agents_each_make_one_cheap_list_after_a_restart_spread_over_ten_seconds() {
    crate::host::make_room_for_cgroups();
    let api = api_with("old");
    let (agents, mut listeners): (Vec<_>, Vec<_>) = (0..500).map(|_| agent(&api, &["old", "new"])).unzip();
    let restarted = beside(join_all(agents), async {
        join_all(listeners.iter_mut().map(|it| it.until(Listener::is_up))).await;
        api.set_away(true);
        join_all(listeners.iter_mut().map(|it| it.until(|it| !it.is_up()))).await;
        api.put(&Pod::new("new", 0.1, None));
        let restarted = api.restart();
        join_all(listeners.iter_mut().map(|it| it.until(|it| it.is_up() && it.known.contains(&1)))).await;
        restarted
    })
    .await;
    let mut lists = api.timed_requests();
    lists.retain(|(_, request)| !request.contains("watch=true"));
    assert!(lists.iter().all(|(_, it)| it.contains("resourceVersion=0") && !it.contains("limit=")), "{:?}", lists[0]);
    // Each agent has learnt of a pod that only a list could show it, so none has made two.
    let times = Vec::from_iter(lists.iter().map(|(time, _)| *time).filter(|time| *time >= restarted));
    assert_eq!((lists.len(), times.len()), (1000, 500));
    let spread = times[499] - times[0];
    println!("500 lists over {spread:.1?}");
    assert!(spread >= Duration::from_secs(10), "{spread:?}");
}

#[tokio::test]
async fn after_an_outage_the_watch_resumes_with_no_list() {
    let api = api_with("old");
    let (agent, mut listener) = agent(&api, &["old", "new"]);
    beside(agent, async {
        listener.until(Listener::is_up).await;
        api.set_away(true);
        listener.until(|it| !it.is_up()).await;
        api.put(&Pod::new("new", 0.1, None));
        api.set_away(false);
        listener.until(|it| it.is_up() && it.known == [0, 1]).await;
    })
    .await;
    assert_eq!(api.requests().iter().filter(|request| !request.contains("watch=true")).count(), 1);
}

#[tokio::test]
async fn a_watch_that_ends_at_once_is_an_outage_and_is_repeated_ever_more_slowly() {
    let api = api_with("web");
    api.end_watches_at_once();
    let (agent, mut listener) = agent(&api, &["web"]);
    let started = Instant::now();
    beside(agent, async {
        listener.until(|it| it.is_down_with("ends a watch early")).await;
        sleep(Duration::from_secs(5)).await;
    })
    .await;
    // The waits double from 0.8 s.
    let most = 2.0 + (1.0 + started.elapsed().as_secs_f64() / 0.8).log2();
    assert!(api.requests().len() as f64 <= most, "{:?}", api.requests());
}

#[tokio::test]
async fn a_pod_that_does_not_parse_hides_no_other_in_a_list_or_in_a_watch() {
    let api = api_with("old");
    let deep = (0..200).fold(json!({}), |inner, _| json!({ "f:x": inner }));
    api.put_json(json!({ "metadata": { "name": "a", "managedFields": [deep] }, "spec": { "containers": 7 } }));
    let (agent, mut listener) = agent(&api, &["old", "new"]);
    beside(agent, async {
        listener.until(|it| it.is_up() && it.known == [0]).await;
        api.put_json(json!({ "metadata": { "name": "b", "labels": { "x": 1 } }, "status": "odd" }));
        api.put(&Pod::new("new", 0.1, None));
        listener.until(|it| !it.is_up() || it.known == [0, 1]).await;
        assert!(listener.is_up(), "{:?}", listener.problem);
    })
    .await;
}

#[tokio::test]
async fn a_line_without_end_is_cut_off() {
    let api = api_with("web");
    let (agent, mut listener) = agent(&api, &["web"]);
    beside(agent, async {
        listener.until(Listener::is_up).await;
        api.put_json(json!({ "metadata": { "name": "long", "annotations": { "a": "a".repeat(33 * MIB as usize) } } }));
        listener.until(|it| it.is_down_with("longer than 32 MiB")).await;
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_would_know_no_pod_is_never_up_and_says_why() {
    let api = api_with("web");
    let check = |pods, words| {
        let (agent, mut listener) = agent(&api, pods);
        beside(agent, async move {
            listener.until(|it| it.problem.is_some()).await;
            assert!(listener.is_down_with(words), "{:?}", listener.problem);
        })
    };
    tokio::join!(check(&["of-another-node"], "set kubernetes.node"), check(&[], "SystemdCgroup"));
}
