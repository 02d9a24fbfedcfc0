//! `cgflex report`: the whole fleet by workload, from its Prometheus.

mod page;

use std::{
    io::{self, BufWriter, Write},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use cgflex_core::{model::printable, report::fleet};

use crate::host::prometheus::Server;

const RANGES: std::ops::RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(366 * 86_400);

#[derive(clap::Args)]
pub struct Options {
    /// The Prometheus that scrapes the agents; it may have user:password@, or set CGFLEX_PROMETHEUS_TOKEN
    #[arg(long, value_name = "URL")]
    prometheus: String,
    /// How far to look back; waiting is compared with the range before
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_range)]
    range: Duration,
    /// When the range ends, such as 2027-01-31T00:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_end)]
    end: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_range(text: &str) -> Result<Duration, &'static str> {
    let range = humantime::parse_duration(text).ok().filter(|range| RANGES.contains(range));
    range.ok_or("write a time from 10s to 366d, such as 12h or 7d")
}

fn parse_end(text: &str) -> Result<Duration, &'static str> {
    let end = humantime::parse_rfc3339_weak(text).ok().and_then(|end| end.duration_since(UNIX_EPOCH).ok());
    end.ok_or("write a time in UTC, such as 2027-01-31T00:00:00Z")
}

pub fn run(options: &Options) -> Result<()> {
    let mut server = Server::at(&options.prometheus)?;
    let report = fleet::report(&mut server, options.range, options.end.map(|end| end.as_secs_f64()))?;
    server.warnings.iter().for_each(|warning| eprintln!("warning: Prometheus says: {}", printable(warning)));
    let mut out = BufWriter::new(io::stdout());
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        page::lines(&report).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(out.flush()?)
}
