//! `cgflex status`: every cgroup that the agent follows.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use cgflex_core::{
    model::printable,
    report::{
        cores,
        status::{CgroupStatus, Status},
    },
};

use super::{cells, client::Client};
use crate::daemon::http::STATUS;

const HEADINGS: [&str; 13] = [
    "NAME",
    "GROUP",
    "MODE",
    "KIND",
    "USE",
    "REQUEST",
    "QUOTA",
    "LIMIT",
    "THROTTLED",
    "DELAYED",
    "MEMORY",
    "DISK",
    "HELD BACK BY",
];
const FIGURES: std::ops::Range<usize> = 4..12;
const MOST_FINDINGS: usize = 10;

fn row(status: &Status, cgroup: &CgroupStatus) -> [String; 13] {
    [
        printable(cgroup.shown_name()),
        printable(&cgroup.group),
        cgroup.mode.map_or("-", Into::into).to_owned(),
        cells::kind(cgroup).unwrap_or("-").to_owned(),
        cores(cgroup.recent.cpu_cores),
        cells::optional_cores(cgroup.cpu.request_cores),
        cells::optional_cores(cgroup.cpu.quota_cores),
        cells::optional_cores(cgroup.cpu.limit_cores),
        cells::wait(cgroup.recent.throttled_wait),
        cells::neighbour_wait(cgroup),
        cells::memory(cgroup),
        cells::disk(cgroup),
        cells::holdup(status, cgroup).to_owned(),
    ]
}

pub fn run(client: Client, json: bool) -> Result<()> {
    let bytes = client.get(STATUS)?;
    let status = client.parse(&bytes)?;
    let mut out = BufWriter::new(io::stdout());
    if json {
        // As it came, so that a newer agent's fields are kept.
        out.write_all(&bytes)?;
        writeln!(out)?;
        return Ok(out.flush()?);
    }
    writeln!(out, "cgflex {}: {}\n", printable(&status.version), cells::summary(&status))?;
    for line in cells::table(HEADINGS, status.cgroups.iter().map(|cgroup| row(&status, cgroup)).collect(), FIGURES) {
        writeln!(out, "{line}")?;
    }
    writeln!(
        out,
        "\nCPU is in cores, and DISK in bytes a second. THROTTLED and DELAYED (behind other cgroups) are ms of waiting each second."
    )?;
    for line in cells::findings(&status, MOST_FINDINGS) {
        writeln!(out, "{line}")?;
    }
    let problems = status.cgroups.iter().flat_map(|cgroup| {
        cgroup.problems.iter().chain(&cgroup.warnings).map(|problem| format!("{}: {problem}", cgroup.cgroup))
    });
    let pod_names = status.pod_names();
    for notice in cells::notices(&status).into_iter().chain(problems) {
        writeln!(out, "warning: {}", printable(&pod_names.put_into(notice)))?;
    }
    Ok(out.flush()?)
}
