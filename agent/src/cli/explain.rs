//! `cgflex explain`: what holds a group back, and what to change.

use std::io::{self, Write};

use anyhow::Result;

use super::client::Client;
use crate::report;

const MOST_EXPLAINED: usize = 3;

pub fn run(client: Client, name: &str) -> Result<()> {
    let status = client.status()?;
    let found = report::find(&status, name)?;
    let mut parts: Vec<_> =
        found.iter().take(MOST_EXPLAINED).map(|cgroup| report::explain(&status, cgroup).join("\n")).collect();
    if found.len() > MOST_EXPLAINED {
        parts.push(format!(
            "Those wait most among {} matches. Give a path from `cgflex status` for any other.",
            found.len()
        ));
    }
    Ok(writeln!(io::stdout(), "{}", parts.join("\n\n\n"))?)
}
