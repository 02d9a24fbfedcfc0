//! Asks the agent or a container runtime for one document.

use anyhow::Result;
use axum::body::{Body, Bytes, to_bytes};
use hyper::{Request, StatusCode, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub async fn get(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    host: &str,
    route: &str,
    most_bytes: usize,
) -> Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let response = sender.send_request(Request::get(route).header(HOST, host).body(Body::empty())?).await?;
    Ok((response.status(), to_bytes(Body::new(response.into_body()), most_bytes).await?))
}
