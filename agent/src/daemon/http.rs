//! The HTTP server: read-only, and bounded in connections, header size, time and CPU.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{Router, body::Body, http::StatusCode, routing::get};
use cgflex_core::{model::Problem, report::status::Status};
use hyper::{
    header::CONTENT_TYPE,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt::Ipv6V6Only};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
};
use tower_http::{CompressionLevel, compression::CompressionLayer};

use super::{body, bulletin::Bulletin, pacing::Pacer};
use crate::host::threads;

const MOST_CONNECTIONS: usize = 32;
/// Bounds a request's head, and what is buffered of a response.
const BUFFER_BYTES: usize = 16 * 1024;
const HEADER_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);
/// Lets the control loop win a busy CPU.
const NICENESS: i32 = 5;
pub const STATUS: &str = "/api/v1/status";
/// For the `recommend` of the same version alone.
pub const HISTORY: &str = "/api/internal/history";
const STARTING: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the agent is still starting\n");
const STUCK: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the control loop is stuck\n");
const READ_ONLY: (StatusCode, &str) = (StatusCode::METHOD_NOT_ALLOWED, "this interface is read-only\n");
const UNKNOWN: (StatusCode, &str) = (StatusCode::NOT_FOUND, "try /metrics, /healthz, /readyz or /api/v1/status\n");

/// Gives the address that was bound.
pub fn serve(address: SocketAddr, bulletin: Arc<Bulletin>) -> Result<SocketAddr> {
    let socket = bind(address).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what listens there, which may be another cgflex, or change agent.listen",
            _ => "set agent.listen to an address of this host and a port above 1023",
        };
        Problem::new(format!("cannot listen on {address}: {error}"), remedy)
    })?;
    let runtime = threads::side_runtime()?;
    let listener = {
        let _context = runtime.enter();
        socket.listen(128)?
    };
    let bound = listener.local_addr()?;
    threads::spawn("http", move || {
        // SAFETY: the call takes only a number. On Linux it affects this thread alone.
        unsafe { nix::libc::nice(NICENESS) };
        runtime.block_on(accept(listener, bulletin));
    })?;
    Ok(bound)
}

pub fn is_taken(address: SocketAddr) -> bool {
    bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

/// `[::]` stands for every address, whatever the host's defaults, and on a host with no IPv6 too.
fn bind(mut address: SocketAddr) -> io::Result<TcpSocket> {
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
    socket.bind(address).map(|()| socket)
}

struct Connection {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

async fn accept(listener: TcpListener, bulletin: Arc<Bulletin>) {
    let (mut open, pacer) = (VecDeque::<Connection>::new(), Arc::<Pacer>::default());
    let routes = routes(&bulletin, &pacer);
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
            task: tokio::spawn(converse(stream, routes.clone(), has_asked.clone())),
            has_asked,
        });
        // This also lets a request that has arrived already be read before its connection can pass for idle.
        pacer.breathe().await;
    }
}

async fn converse(stream: TcpStream, routes: Router, has_asked: Arc<AtomicBool>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| {
        has_asked.store(true, Relaxed);
        routes.call(request)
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

fn routes(bulletin: &Arc<Bulletin>, pacer: &Arc<Pacer>) -> Router {
    let report = |content_type: &'static str, body: fn(Arc<Status>, &Bulletin) -> Body| {
        let (bulletin, pacer) = (bulletin.clone(), pacer.clone());
        get(move || async move {
            let was_slowed = pacer.admit().await;
            bulletin.slowed_scrapes.fetch_add(was_slowed.into(), Relaxed);
            let answer = |status| ([(CONTENT_TYPE, content_type)], body(status, &bulletin));
            bulletin.status().map(answer).ok_or(STARTING)
        })
    };
    let check = |passes: fn(&Bulletin) -> bool, failure: (StatusCode, &'static str)| {
        let bulletin = bulletin.clone();
        get(move || async move { passes(&bulletin).then_some("ok\n").ok_or(failure) })
    };
    Router::new()
        .route("/metrics", report("text/plain; version=0.0.4; charset=utf-8", |status, _| body::metrics(status)))
        .route(STATUS, report("application/json", |status, _| body::json(status)))
        .route(HISTORY, report("text/plain; charset=utf-8", |_, it| body::history(it.history())))
        .route_layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .route("/healthz", check(Bulletin::is_alive, STUCK))
        .route("/readyz", check(Bulletin::is_ready, STARTING))
        .route("/", get("cgflex serves /metrics, /healthz, /readyz and /api/v1/status\n"))
        .method_not_allowed_fallback(READ_ONLY)
        .fallback(get(UNKNOWN).fallback(READ_ONLY))
}
