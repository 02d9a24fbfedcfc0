//! The way to the Kubernetes API, and what is asked of it.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use cgflex_core::{
    model::{MIB, Problem},
    spec::config::Kubernetes,
};
use http_body_util::{LengthLimitError, Limited};
use hyper::Request;
use kube::{
    Api, Client, Config,
    api::ListParams,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep, timeout},
};

use super::{
    pacing::{Pacing, Question},
    wire::NodePod,
};
use crate::host::directory::node_name;

/// The server ends each watch within the first, so silence for the second means that it is gone.
const WATCH_SECONDS: std::ops::Range<u32> = 90..120;
const LONGEST_SILENCE: Duration = Duration::from_secs(125);
const LONGEST_TRIAL: Duration = Duration::from_secs(4);
/// An answer is in memory whole, and more than once. The pods of a full node come to a few MiB.
const LONGEST_ANSWER: u64 = 32 * MIB;

/// What kube's watcher does not tell.
pub enum Progress {
    WatchBegan,
    WatchEndedEarly,
}

pub async fn connect(settings: &Kubernetes) -> Result<Client> {
    let mut config = match &settings.kubeconfig {
        Some(file) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await?
        }
        None => Config::incluster().map_err(|error| anyhow!("{error}; outside a pod, set kubernetes.kubeconfig"))?,
    };
    // Its own retries would begin after 5 ms.
    (config.read_timeout, config.default_retry) = (Some(LONGEST_SILENCE), false);
    Ok(config.try_into()?)
}

/// Every request passes here, even those that kube's watcher repeats without a word.
pub fn paced(client: Client, progress: UnboundedSender<Progress>) -> Api<NodePod> {
    let pacing = Arc::new(Mutex::new(Pacing::default()));
    let send = move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let wait = pacing.lock().wait_before(if is_watch { Question::Watch } else { Question::List }, Instant::now());
        let (client, progress) = (client.clone(), progress.clone());
        async move {
            if is_watch && !wait.is_zero() {
                _ = progress.send(Progress::WatchEndedEarly);
            }
            sleep(wait).await;
            let response = client.send(request).await?;
            if is_watch && response.status().is_success() {
                _ = progress.send(Progress::WatchBegan);
            }
            Ok::<_, kube::Error>(response.map(|body| Limited::new(body, LONGEST_ANSWER as usize)))
        }
    };
    Api::all(Client::new(tower::service_fn(send), "default"))
}

/// A list at any version and in one piece comes from the server's cache. Any other may read the whole cluster from etcd.
pub fn pods_of(node: &str) -> watcher::Config {
    let whole = watcher::Config { page_size: None, ..watcher::Config::default() };
    whole.fields(&format!("spec.nodeName={node}")).any_semantic().timeout(fastrand::u32(WATCH_SECONDS))
}

/// Whether the node's pods can be listed now.
pub async fn try_to_list(settings: &Kubernetes) -> Result<(), Problem> {
    let list = async {
        let field_selector = pods_of(&node_name(settings)?).field_selector;
        let pods = paced(connect(settings).await?, tokio::sync::mpsc::unbounded_channel().0);
        anyhow::Ok(pods.list_metadata(&ListParams { field_selector, ..ListParams::default() }.match_any()).await?)
    };
    let answer = timeout(LONGEST_TRIAL, list).await.unwrap_or_else(|_| Err(anyhow!("it took too long")));
    answer.map(drop).map_err(|error| problem_of(&error))
}

pub fn problem_of(error: &anyhow::Error) -> Problem {
    let (cause, remedy) = match error.root_cause() {
        cause if cause.is::<LengthLimitError>() => (
            format!("its answer is longer than {} MiB", LONGEST_ANSWER / MIB),
            "look for pods with huge annotations or environments on this node",
        ),
        cause => (
            format!("{:.300}", cause.to_string()),
            "check that it can be reached, and that the agent's account may list and watch pods",
        ),
    };
    Problem::new(format!("the Kubernetes API does not list this node's pods ({cause})"), remedy)
}
