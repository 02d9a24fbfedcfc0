//! A response that is made as it is sent, so that a scrape's memory does not grow with the host.

use std::sync::Arc;

use axum::{BoxError, body::Body};
use cgflex_core::{
    model::History,
    report::{metrics, status::Status},
};
use futures_util::stream;

fn streamed<E: Into<BoxError>>(pieces: impl Iterator<Item = Result<Vec<u8>, E>> + Send + 'static) -> Body {
    Body::from_stream(stream::iter(pieces))
}

pub fn metrics(status: Arc<Status>) -> Body {
    streamed(metrics::text(status))
}

/// The same as serializing `status` whole.
pub fn json(status: Arc<Status>) -> Body {
    const EMPTY_LIST_AND_END: &[u8] = b"]}";
    let head = serde_json::to_vec(&Status { cgroups: Vec::new(), ..(*status).clone() }).map(|mut head| {
        head.truncate(head.len() - EMPTY_LIST_AND_END.len());
        head
    });
    let cgroups = (0..status.cgroups.len()).map(move |index| {
        let mut piece = if index == 0 { Vec::new() } else { b",".to_vec() };
        serde_json::to_writer(&mut piece, &status.cgroups[index]).map(|()| piece)
    });
    streamed([head].into_iter().chain(cgroups).chain([Ok(EMPTY_LIST_AND_END.to_vec())]))
}

/// One JSON value for each workload.
pub fn history(history: Arc<History>) -> Body {
    let workloads = (0..history.0.len()).map(move |index| serde_json::to_vec(&history.0.iter().nth(index)));
    streamed(workloads)
}

#[cfg(test)]
mod tests {
    use cgflex_core::{model::CgroupPath, report::status::CgroupStatus};

    use super::*;

    #[tokio::test]
    async fn streamed_json_is_the_whole_status() {
        for count in [0, 1, 3] {
            let cgroup =
                |index: u32| CgroupStatus { cgroup: CgroupPath::new(&index.to_string()), ..Default::default() };
            let status =
                Arc::new(Status { cgroups: (0..count).map(cgroup).map(Arc::new).collect(), ..Status::default() });
            let sent = axum::body::to_bytes(json(status.clone()), usize::MAX).await.unwrap();
            assert_eq!(sent, serde_json::to_vec(&status).unwrap());
        }
    }
}
