//! `cgflex explain`: what holds a group back, and what to change.

use std::io::{self, Write};

use anyhow::Result;
use cgflex_core::{model::printable, report};

use super::client::Client;

const MOST_EXPLAINED: usize = 3;

pub fn run(client: Client, name: &str) -> Result<()> {
    let status = client.status()?;
    let found = report::find_living_or_ended(&status, name)?;
    let mut parts: Vec<_> =
        found.cgroups.iter().take(MOST_EXPLAINED).map(|cgroup| report::explain(&status, cgroup).join("\n")).collect();
    if let count @ 2.. = found.cgroups.len() {
        let shown = if count > MOST_EXPLAINED {
            format!(" The {MOST_EXPLAINED} that wait most follow.")
        } else {
            String::new()
        };
        let heading =
            format!("{name:?} matches {count} cgroups: {}. Name one of these for it alone.{shown}", found.list());
        parts.insert(0, printable(&heading));
    }
    Ok(writeln!(io::stdout(), "{}", parts.join("\n\n\n"))?)
}
