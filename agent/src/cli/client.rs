//! Asks the running agent for its status.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use cgflex_core::{model::Problem, report::status::Status};
use hyper::{StatusCode, body::Bytes};
use tokio::net::TcpStream;

use crate::{daemon::http::STATUS, host::http_client};

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct Client {
    pub address: SocketAddr,
}

impl Client {
    pub fn new(mut address: SocketAddr) -> Self {
        if address.ip().is_unspecified() {
            // An agent that listens on every address always has this one.
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Self { address }
    }

    pub fn status(self) -> Result<Status> {
        self.parse(&self.get(STATUS)?)
    }

    pub fn parse(self, json: &[u8]) -> Result<Status> {
        let address = self.address;
        serde_json::from_slice(json)
            .map_err(|error| anyhow!("{address} did not answer as a cgflex agent does ({error}); check --address"))
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn get(self, route: &str) -> Result<Bytes> {
        let address = self.address;
        let stuck = |_| anyhow!("the agent at {address} did not answer in time; see `systemctl status cgflex`");
        tokio::time::timeout(TIMEOUT, self.fetch(route)).await.map_err(stuck)?
    }

    async fn fetch(self, route: &str) -> Result<Bytes> {
        let address = self.address;
        let stream = TcpStream::connect(address).await.map_err(|error| {
            let remedy = "start one with `systemctl start cgflex` or `sudo cgflex run`, or give its --address";
            Problem::new(format!("no agent is running at {address} ({})", error.kind()), remedy)
        })?;
        let cause = match http_client::get(stream, &address.to_string(), route, MOST_BYTES).await {
            Ok((StatusCode::OK, body)) => return Ok(body),
            Ok((StatusCode::SERVICE_UNAVAILABLE, _)) => {
                bail!("the agent at {address} is still starting; try again in a moment")
            }
            Ok((status, _)) => status.to_string(),
            Err(error) => error.to_string(),
        };
        bail!("no status came from {address} ({cause}); try again, or check --address")
    }
}
