//! `cargo xtask bench`: runs loads under each policy, keeps the raw results, and reports on them.

pub mod arrivals;
mod disks;
mod faults;
mod fleet;
pub mod hosts;
mod league;
mod loads;
mod plot;
mod ratio;
mod report;
mod results;
mod rig;
mod startup;
mod suite;
pub mod table;
mod targets;

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use cgflex_tests::bench::{Job, Scenario};
use loads::Load;
use report::Block;
use results::{Record, Results};
pub use rig::Rig;

use crate::{
    cargo::Workspace,
    guest::{self, Kernel},
    host,
    process::say,
};

/// The page that holds the tables of every load, and the page that shows the league's table and some plots.
const TABLES: &str = "xtask/results/loads.md";
const MANUAL: &str = "docs/performance.md";

#[derive(clap::Subcommand)]
enum Suite {
    /// Compare cgflex with its rivals on hosts of 2 to 16 CPUs
    League(league::Options),
    /// Compare cgflex with its rivals where a neighbour takes a database's disk or memory
    Disks(disks::Options),
    /// Inject faults, and check the resource and the culprit that cgflex names
    Faults(faults::Options),
    /// Time `cgflex report` on a generated fleet, and count a node's series
    Fleet(fleet::Options),
    /// Time a JVM's start under a limit, with and without a start-up loan
    Startup(startup::Options),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Options {
    #[command(subcommand)]
    suite: Option<Suite>,
    /// Loads to run [default: all], and policies to run them under [default: those that matter to each]
    #[arg(value_name = "LOAD|POLICY")]
    filters: Vec<String>,
    /// A folder with AzureLLMInferenceTrace_code.csv and _conv.csv [default: built-in seeded loads]
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// 5.10, 6.1, 6.12, 7 or a kernel image
    #[arg(long, value_name = "SERIES|IMAGE", default_value = "6.12")]
    kernel: Kernel,
    /// Run all the policies on every load that compares policies
    #[arg(long)]
    all_policies: bool,
    /// List the loads and their policies, and run nothing
    #[arg(long)]
    list: bool,
    /// Run nothing, and report on the results saved earlier
    #[arg(long)]
    saved: bool,
    /// Rewrite the loads' blocks in xtask/results/loads.md, and their plots that docs/performance.md shows
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    match &options.suite {
        Some(Suite::League(options)) => return league::run(workspace, options),
        Some(Suite::Disks(options)) => return disks::run(workspace, options),
        Some(Suite::Faults(options)) => return faults::run(workspace, options),
        Some(Suite::Fleet(options)) => return fleet::run(workspace, options),
        Some(Suite::Startup(options)) => return startup::run(workspace, options),
        None => {}
    }
    let all = loads::all(options.traces.as_deref())?;
    let all_names: Vec<String> = all.iter().map(|load| load.name.clone()).collect();
    let chosen = loads::choose(all, &options.filters, options.all_policies)?;
    if options.list {
        for Load { name, policies, description, .. } in &chosen {
            let policies: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
            println!("{name} [{}]\n    {description}", policies.join(" "));
        }
        return Ok(());
    }
    if options.publish {
        // Better to hear of a bad page now than after the runs.
        report::fill(&read_page(&workspace.root, TABLES)?, &[]).context(TABLES)?;
    }

    let directory = workspace.cache("bench")?;
    let names: Vec<String> = chosen.iter().map(|load| load.name.clone()).collect();
    let results = match options.saved {
        true => results::read(&directory, &names)?,
        false => measure_all(&Rig::build(workspace, &options.guest)?, chosen, options, &directory),
    };
    ensure!(!results.is_empty() || !options.saved, "no results are saved; run `cargo xtask bench` first");
    let plots = plots(&results)?;
    report::blocks(&names, &results).iter().for_each(|(name, text)| println!("\n## {name}\n\n{text}"));
    plots.iter().try_for_each(|(name, svg)| fs::write(directory.join(name), svg))?;
    say(format!("Raw results and plots are in {}", directory.display()));
    let failed: Vec<_> = names.iter().filter(|name| !results.contains_key(*name)).map(String::as_str).collect();
    ensure!(options.saved || failed.is_empty(), "these loads failed, so nothing is published: {}", failed.join(", "));
    if options.publish {
        // Loads that share a table may have been measured at different times.
        let blocks = report::blocks(&all_names, &results::read(&directory, &all_names)?);
        publish(&workspace.root, TABLES, &blocks)?;
        publish_plots(&workspace.root, &plots)?;
    }
    Ok(())
}

/// A load that fails is reported and left out. Those that need real time come last, with the machine to themselves.
fn measure_all(rig: &Rig, loads: Vec<Load>, options: &Options, directory: &Path) -> Results {
    if options.traces.is_none() && loads.iter().any(|load| load.replays_trace) {
        say("No --traces given, so built-in seeded loads stand in for the Azure traces");
    }
    let measure_and_save = |load: Load| {
        let name = load.name.clone();
        let record = measure(rig, load, options).and_then(|record| record.save(directory, &name).map(|()| record));
        record.inspect_err(|error| eprintln!("error: {name}: {error:#}")).ok().map(|record| (name, record))
    };
    let (real, counted): (Vec<_>, Vec<_>) = loads.into_iter().partition(|load| load.scenario.needs_real_time());
    let counted = guest::side_by_side(counted, measure_and_save);
    counted.into_iter().chain(real.into_iter().map(measure_and_save)).flatten().collect()
}

fn measure(rig: &Rig, mut load: Load, options: &Options) -> Result<Record> {
    say(format!("{}: {}", load.name, load.description));
    let agent_path = rig.agent_for(&load.scenario);
    if let Scenario::Switch { agent, runqlat, .. } = &mut load.scenario {
        (*agent, *runqlat) = (agent_path.to_owned(), host::installed_program("runqlat", "libbpf-tools")?);
    }
    let command = command_for(&load, options);
    let repeats = load.runs;
    let job =
        Job { name: load.name, scenario: load.scenario, policies: load.policies, repeats, agent_applies_all: false };
    let answer = rig.perform(&job, &load.kernel.map_or_else(|| options.kernel.clone(), Kernel::series))?;
    let date = humantime::format_rfc3339(SystemTime::now()).to_string();
    let setting = format!("{} on Linux {} {}, {date:.10}", rig.agent_version()?, answer.kernel, rig.place_of(&job));
    Ok(Record { description: load.description, setting, command, runs: answer.runs })
}

/// How a reader would repeat the measurement.
fn command_for(load: &Load, options: &Options) -> String {
    let mut words = vec!["cargo xtask bench", &load.name];
    if load.compares_policies() {
        let is_policy = |word: &&String| load.policies.iter().any(|policy| policy.name() == *word);
        words.extend(options.filters.iter().filter(is_policy).map(String::as_str));
        words.extend(options.all_policies.then_some("--all-policies"));
    }
    if options.traces.is_some() && load.replays_trace {
        words.push("--traces DIR");
    }
    words.join(" ")
}

/// File names, and their SVG.
fn plots(results: &Results) -> Result<Vec<(String, String)>> {
    let mut plots = Vec::new();
    for (load, record) in results {
        plots.extend(plot::latency(load, &record.runs)?.map(|svg| (format!("{load}-latency.svg"), svg)));
        plots.extend(plot::timeline(load, &record.runs)?.map(|svg| (format!("{load}-timeline.svg"), svg)));
    }
    Ok(plots)
}

fn read_page(root: &Path, page: &str) -> Result<String> {
    fs::read_to_string(root.join(page))
        .with_context(|| format!("cannot read {page}, whose marked blocks are to be filled"))
}

/// A marked block that has no results is left as it was.
fn publish(root: &Path, page: &str, blocks: &[Block]) -> Result<()> {
    let text = report::fill(&read_page(root, page)?, blocks).context(page.to_owned())?;
    for (name, _) in blocks.iter().filter(|(name, _)| !text.contains(&format!("<!-- bench:{name} -->"))) {
        eprintln!("warning: {page} has no block for bench:{name}, so those results are not published");
    }
    fs::write(root.join(page), text)?;
    say(format!("Wrote {page}"));
    Ok(())
}

fn publish_plots(root: &Path, plots: &[(String, String)]) -> Result<()> {
    let manual = read_page(root, MANUAL)?;
    for (name, svg) in plots.iter().filter(|(name, _)| manual.contains(&format!("img/{name}"))) {
        fs::write(root.join("docs/img").join(name), svg)?;
        say(format!("Wrote docs/img/{name}"));
    }
    Ok(())
}
