//! `cgflex recommend`: the config in force, with rules for the workloads that the agent has watched.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Result, ensure};
use cgflex_core::{
    model::History,
    report::{self, Form},
};

use super::client::Client;
use crate::{
    daemon::http,
    host::{config_file, history},
};

/// The config is read with the caller's own rights, since the agent serves anyone.
pub fn run(client: Client, file: Option<&Path>, is_fragment: bool) -> Result<()> {
    let (status, version) = (client.status()?, env!("CARGO_PKG_VERSION"));
    ensure!(status.version == version, "the agent is version {}, and this is {version}; restart it", status.version);
    let policy = config_file::load(file.or(status.config.file.as_ref().map(AsRef::as_ref)))?.policy;
    let bytes = client.get(http::HISTORY)?;
    let history = History(serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>()?);
    let form = if is_fragment { Form::Fragment } else { Form::Whole };
    Ok(write!(io::stdout(), "{}", report::recommend(&status, &policy, &history, history::today(), form)?)?)
}
