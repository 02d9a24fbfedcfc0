//! `cargo xtask bench fleet`: how long `cgflex report` takes on a generated fleet, and how many series a node exports.

use std::{env, fs, process::Command};

use anyhow::{Context, Result, ensure};
use cgflex_tests::{
    bench::fleet::{Fixture, Outcome},
    fleet::Fleet,
};

use super::{MANUAL, publish, table};
use crate::{
    build,
    cargo::{Arch, Workspace, path_with},
    host,
    process::{Run, say},
};

const RUNS: usize = 3;
const WEEK: Fleet =
    Fleet { nodes: 500, pods_on_a_node: 50, scrape_seconds: 30, range_seconds: 7 * 86_400, end_seconds: 1_767_225_600 };
/// The whole of it has 7 billion samples. So one scene has all the nodes, and the other all the samples of one batch.
const SCENES: [Fleet; 2] = [Fleet { scrape_seconds: 900, ..WEEK }, Fleet { nodes: 10, ..WEEK }];
/// It counts the series of a real agent.
const NODE_TEST: &str = "fleet::a_node_of_fifty_pods";
/// With the guest tests, so that what they have built is used again.
const PROGRAMS: [&str; 6] =
    ["--profile=guest", "--package=cgflex", "--package=cgflex-tests", "--bin=cgflex", "--bin=bench", "--test=guest"];
const HEADINGS: [&str; 9] = [
    "Nodes",
    "Scraped every",
    "Samples",
    "Workloads",
    "Queries",
    "Wall time, s",
    "Prometheus's CPU, s",
    "cgflex's CPU, s",
    "Longest query, s",
];

#[derive(clap::Args)]
#[group(id = "fleet")]
pub struct Options {
    /// Rewrite the table in docs/performance.md
    #[arg(long)]
    publish: bool,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let series = series_of_a_node()?;
    let programs = build::for_guests(build::static_cargo(workspace, Arch::Amd64)?, &PROGRAMS)?;
    let prometheus = host::guest_program(workspace, Arch::Amd64, "prometheus", "prometheus")?;
    let (directory, mut rows) = (workspace.cache("bench")?, Vec::new());
    for fleet in SCENES {
        say(format!("{} nodes, scraped every {} s", fleet.nodes, fleet.scrape_seconds));
        let (file, fixture) =
            (directory.join("fleet.json"), Fixture { fleet, agent: programs["cgflex"].clone(), runs: RUNS });
        fs::write(&file, serde_json::to_vec(&fixture)?)?;
        let (mut bench, mut lines) = (Command::new(&programs["bench"]), Vec::new());
        // Gigabytes of samples do not belong in a /tmp that may be memory.
        bench.arg("fleet").arg(&file).env("TMPDIR", &directory).env("PATH", path_with(&prometheus.with_file_name(""))?);
        let status = bench.follow(|line| lines.push(line.to_owned()))?;
        ensure!(status.success(), "the scene ended with {status}");
        let runs = lines.iter().map(|line| serde_json::from_str(line)).collect::<Result<Vec<_>, _>>()?;
        rows.push(row(&fleet, &runs));
    }
    let table = table::markdown(HEADINGS.map(str::to_owned).into(), rows);
    let text = format!("{table}\nA real agent on a crowded node of 50 pods exported at most {series} lean series.\n");
    println!("\n{text}");
    if options.publish {
        publish(&workspace.root, MANUAL, &[("fleet".to_owned(), text)])?;
    }
    Ok(())
}

fn series_of_a_node() -> Result<usize> {
    say("Counting the series of a node");
    let output = Command::new(env::current_exe()?).args(["test", "--guest-only", "--no-capture", NODE_TEST]).read()?;
    let count = output.lines().find_map(|line| line.split_once("most series: ")?.1.trim().parse().ok());
    count.with_context(|| format!("{NODE_TEST} printed no count"))
}

/// A time has a figure for each run, in their order.
fn row(fleet: &Fleet, runs: &[Outcome]) -> Vec<String> {
    let each =
        |figure: fn(&Outcome) -> f64| Vec::from_iter(runs.iter().map(|it| format!("{:.1}", figure(it)))).join(", ");
    vec![
        fleet.nodes.to_string(),
        format!("{} s", fleet.scrape_seconds),
        format!("{:.0} million", runs[0].samples as f64 / 1e6),
        runs[0].workloads.to_string(),
        runs[0].queries.to_string(),
        each(|it| it.wall_seconds),
        each(|it| it.prometheus_cpu_seconds),
        each(|it| it.report_cpu_seconds),
        each(|it| it.longest_query_seconds),
    ]
}
