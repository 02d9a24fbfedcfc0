//! `cgflex recommend`: the config in force, with rules for the workloads that the agent has watched.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use cgflex_core::{model::History, report, spec::Policy};
use serde::Deserialize;

use super::client::Client;
use crate::daemon::http;

pub fn run(client: Client) -> Result<()> {
    let (status, version) = (client.status()?, env!("CARGO_PKG_VERSION"));
    ensure!(status.version == version, "the agent is version {}, and this is {version}; restart it", status.version);
    let bytes = client.get(http::HISTORY)?;
    let mut values = serde_json::Deserializer::from_slice(&bytes);
    let policy = Policy::deserialize(&mut values)?;
    let history = History(values.into_iter().collect::<Result<_, _>>()?);
    Ok(write!(io::stdout(), "{}", report::recommend(&status, &policy, &history)?)?)
}
