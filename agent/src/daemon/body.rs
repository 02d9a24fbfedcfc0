//! A response that is made as it is sent, so that a scrape's memory does not grow with the host.

use std::{
    io::{self, Write},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use cgflex_core::{
    model::usage::History,
    report::{metrics, status::Status},
    spec::policy::Policy,
};
use flate2::{Compression, write::GzEncoder};
use hyper::body::{Body, Frame};

pub type Pieces = Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>;

pub struct Streamed {
    pieces: Pieces,
    gzip: Option<GzEncoder<Vec<u8>>>,
}

impl Streamed {
    pub fn new(pieces: Pieces, gzip: bool) -> Self {
        Self { pieces: Box::new(pieces.fuse()), gzip: gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast())) }
    }

    fn next_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let bytes = match (self.pieces.next().transpose()?, &mut self.gzip) {
                (Some(piece), None) => piece,
                (Some(piece), Some(gzip)) => {
                    gzip.write_all(&piece)?;
                    std::mem::take(gzip.get_mut())
                }
                (None, _) => return self.gzip.take().map(GzEncoder::finish).transpose(),
            };
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
        }
    }
}

impl Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.next_bytes().transpose().map(|bytes| bytes.map(|bytes| Frame::data(bytes.into()))))
    }
}

pub fn metrics(status: Arc<Status>) -> Pieces {
    Box::new(metrics::text(status).map(|piece| piece.map_err(io::Error::other)))
}

/// The same as serializing `status` whole.
pub fn json(status: Arc<Status>) -> Pieces {
    const EMPTY_LIST_AND_END: &[u8] = b"]}";
    let head = serde_json::to_vec(&Status { cgroups: Vec::new(), ..(*status).clone() }).map(|mut head| {
        head.truncate(head.len() - EMPTY_LIST_AND_END.len());
        head
    });
    let cgroups = (0..status.cgroups.len()).map(move |index| {
        let mut piece = if index == 0 { Vec::new() } else { b",".to_vec() };
        serde_json::to_writer(&mut piece, &status.cgroups[index]).map(|()| piece)
    });
    Box::new([head].into_iter().chain(cgroups).chain([Ok(EMPTY_LIST_AND_END.to_vec())]).map(|piece| Ok(piece?)))
}

/// One JSON value for the policy, and then one for each workload.
pub fn history(policy: Arc<Policy>, history: Arc<History>) -> Pieces {
    let workloads = (0..history.0.len()).map(move |index| serde_json::to_vec(&history.0.iter().nth(index)));
    Box::new([serde_json::to_vec(&policy)].into_iter().chain(workloads).map(|piece| Ok(piece?)))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use cgflex_core::{model::path::CgroupPath, report::status::CgroupStatus};

    #[test]
    fn streamed_json_is_the_whole_status_with_or_without_gzip() {
        for (count, gzip) in [(0, false), (3, false), (500, true)] {
            let cgroups =
                (0..count).map(|index| Arc::new(CgroupStatus::new(CgroupPath::new(&index.to_string())))).collect();
            let status = Arc::new(Status { cgroups, ..Status::default() });
            let mut body = Streamed::new(json(status.clone()), gzip);
            let mut sent: Vec<_> = std::iter::from_fn(|| body.next_bytes().unwrap()).flatten().collect();
            if gzip {
                flate2::read::GzDecoder::new(&std::mem::take(&mut sent)[..]).read_to_end(&mut sent).unwrap();
            }
            assert_eq!(sent, serde_json::to_vec(&status).unwrap());
        }
    }
}
