//! The HTTP server: read-only, and bounded in connections, header size, time and CPU.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use cgflex_core::model::problem::Problem;
use hyper::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{setsockopt, sockopt::Ipv6V6Only};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
};

use super::{
    body::{self, Pieces, Streamed},
    bulletin::Bulletin,
    pacing::Pacer,
};
use crate::host::threads::side_runtime;

const MOST_CONNECTIONS: usize = 32;
/// Bounds a request's head, and what is buffered of a response.
const BUFFER_BYTES: usize = 16 * 1024;
const HEADER_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);
/// Lets the control loop win a busy CPU.
const NICENESS: i32 = 5;
const METRICS: &str = "/metrics";
pub const STATUS: &str = "/api/v1/status";
/// For the `recommend` of the same version alone.
pub const HISTORY: &str = "/api/internal/history";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const METRICS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Gives the address that was bound.
pub fn serve(address: SocketAddr, bulletin: Arc<Bulletin>) -> Result<SocketAddr> {
    let runtime = side_runtime()?;
    let bound = {
        let _context = runtime.enter();
        listen(address)
    };
    let listener = bound.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what listens there, which may be another cgflex, or change agent.listen",
            _ => "set agent.listen to an address of this host and a port above 1023",
        };
        Problem::new(format!("cannot listen on {address}: {error}"), remedy)
    })?;
    let bound = listener.local_addr()?;
    thread::Builder::new().name("http".to_owned()).spawn(move || {
        // SAFETY: the call takes only a number. On Linux it affects this thread alone.
        unsafe { nix::libc::nice(NICENESS) };
        runtime.block_on(accept(listener, bulletin));
    })?;
    Ok(bound)
}

/// `[::]` stands for every address, whatever the host's defaults, and on a host with no IPv6 too.
fn listen(mut address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address.is_ipv6().then(TcpSocket::new_v6) {
        Some(Ok(socket)) => setsockopt(&socket, Ipv6V6Only, &false).map(|()| socket)?,
        Some(Err(error)) if !address.ip().is_unspecified() => return Err(error),
        Some(Err(_)) => {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            TcpSocket::new_v4()?
        }
        None => TcpSocket::new_v4()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(128)
}

struct Connection {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

async fn accept(listener: TcpListener, bulletin: Arc<Bulletin>) {
    let (mut open, pacer) = (VecDeque::<Connection>::new(), Arc::<Pacer>::default());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of descriptors, which trying again at once would not mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        // Room is made for the newcomer, so that idlers cannot lock a scraper out.
        if open.len() == MOST_CONNECTIONS {
            let oldest_idler = open.iter().position(|connection| !connection.has_asked.load(Relaxed));
            open.remove(oldest_idler.unwrap_or(0)).into_iter().for_each(|connection| connection.task.abort());
        }
        let has_asked = Arc::<AtomicBool>::default();
        open.push_back(Connection {
            task: tokio::spawn(converse(stream, bulletin.clone(), pacer.clone(), has_asked.clone())),
            has_asked,
        });
        // This also lets a request that has arrived already be read before its connection can pass for idle.
        pacer.breathe().await;
    }
}

async fn converse(stream: TcpStream, bulletin: Arc<Bulletin>, pacer: Arc<Pacer>, has_asked: Arc<AtomicBool>) {
    let service = service_fn(|request: Request<_>| {
        has_asked.store(true, Relaxed);
        let (bulletin, pacer) = (bulletin.clone(), pacer.clone());
        async move {
            if [METRICS, STATUS, HISTORY].contains(&request.uri().path()) && pacer.admit().await {
                bulletin.slowed_scrapes.fetch_add(1, Relaxed);
            }
            Ok::<_, Infallible>(respond(&request, &bulletin))
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(BUFFER_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIME, connection).await {
        log::debug!("HTTP: {error}");
    }
}

fn respond<B>(request: &Request<B>, bulletin: &Bulletin) -> Response<Streamed> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "this interface is read-only\n");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let gzip =
        request.headers().get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok()).any(accepts_gzip);
    match (request.uri().path(), bulletin.status()) {
        (METRICS, Some((status, _))) => streamed(METRICS_TEXT, body::metrics(status), gzip),
        (STATUS, Some((status, _))) => streamed("application/json", body::json(status), gzip),
        (HISTORY, Some((_, policy))) => streamed(PLAIN_TEXT, body::history(policy, bulletin.history()), gzip),
        ("/healthz", _) if bulletin.is_alive() => text(StatusCode::OK, "ok\n"),
        ("/healthz", _) => text(StatusCode::SERVICE_UNAVAILABLE, "the control loop is stuck\n"),
        ("/readyz", _) if bulletin.is_ready() => text(StatusCode::OK, "ok\n"),
        ("/readyz" | METRICS | STATUS | HISTORY, _) => {
            text(StatusCode::SERVICE_UNAVAILABLE, "the agent is still starting\n")
        }
        ("/", _) => text(StatusCode::OK, "cgflex serves /metrics, /healthz, /readyz and /api/v1/status\n"),
        _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz, /readyz or /api/v1/status\n"),
    }
}

fn accepts_gzip(header: &str) -> bool {
    header.split(',').any(|choice| {
        let (name, quality) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = quality.trim().strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

fn streamed(content_type: &'static str, pieces: Pieces, gzip: bool) -> Response<Streamed> {
    let mut response = Response::new(Streamed::new(pieces, gzip));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept-Encoding"));
    if gzip {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

fn text(code: StatusCode, message: &'static str) -> Response<Streamed> {
    let mut response = streamed(PLAIN_TEXT, Box::new(std::iter::once(Ok(message.into()))), false);
    *response.status_mut() = code;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_sent_only_to_those_who_take_it() {
        assert!(["gzip", "br, GZIP", "deflate, gzip;q=0.5"].into_iter().all(accepts_gzip));
        assert!(!["", "identity", "gzip;q=0", "gzip; q=0.0"].into_iter().any(accepts_gzip));
    }
}
