//! The command line: one file for each command.

mod cells;
mod check;
mod client;
mod diff;
mod doctor;
mod exec;
mod explain;
mod generate;
mod logging;
mod orders;
mod recommend;
mod replay;
mod report;
mod restore;
mod status;
mod sweep;
mod top;

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use cgflex_core::{model::printable, report::orders::Order, spec::config};
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use client::Client;
use nix::sys::signal::{self, SigHandler, Signal};

use crate::{
    daemon::{self, Ending},
    host::config_file::{self, Loaded, Refused, WatchedFile},
};

const BAD_CONFIG: u8 = 2;
/// For `diff`, 1 means that there are changes.
const DIFF_FAILED: u8 = 3;

/// Soft and hard limits on CPU, memory and disks for cgroup v2, tuned from eBPF data
#[derive(Parser)]
#[command(name = "cgflex", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent; SIGHUP reloads the config, SIGTERM stops it, and SIGUSR2 stops it for a restart
    Run {
        #[command(flatten)]
        config: ConfigFile,
        /// Decide and report, but write nothing
        #[arg(long)]
        dry_run: bool,
        /// Also reload whenever the config file changes, as a mounted ConfigMap does
        #[arg(long, requires = "file")]
        watch: bool,
        /// If an agent is running, wait for it to stop, and carry on with its loans
        #[arg(long)]
        take_over: bool,
        /// Write all that the agent learns and decides to a new file, for `cgflex replay`
        #[arg(long, value_name = "FILE")]
        record: Option<PathBuf>,
    },
    /// Validate a config, and print the kernel values that it means
    Check {
        #[command(flatten)]
        config: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a reload with a config would change; exit 0 for nothing, 1 for changes, 2 for a bad config
    Diff {
        #[command(flatten)]
        config: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a command inside a group, with its limits in force before it starts
    Exec {
        #[command(flatten)]
        config: ConfigFile,
        /// The name of a rule with an exact path
        #[arg(long, value_name = "NAME")]
        group: String,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Show every cgroup that the running agent follows
    Status {
        #[command(flatten)]
        agent: AgentAddress,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the status live
    Top {
        #[command(flatten)]
        agent: AgentAddress,
    },
    /// Say what holds a group back, and what to change
    Explain {
        #[command(flatten)]
        agent: AgentAddress,
        /// A rule's name, a cgroup's path, or a unit's, container's or pod's name
        name: String,
    },
    /// Print the config in force, with rules added for the workloads that the agent has watched
    Recommend {
        #[command(flatten)]
        agent: AgentAddress,
        /// Print only the new rules, as a file for conf.d that suits every host of the same role
        #[arg(long)]
        fragment: bool,
    },
    /// Say what each workload of a fleet gained, who needs attention, and what each should request
    Report(report::Options),
    /// Pin a cgroup's CPU quota or its use of the disks, whatever its rule says
    #[command(group(ArgGroup::new("pins").required(true).multiple(true)))]
    Hold {
        #[command(flatten)]
        config: ConfigFile,
        /// A rule's name, a cgroup's path, or a unit's, container's or pod's name
        name: String,
        /// The quota, which may be under the request and is at most the hard limit
        #[arg(long, value_name = "CORES|request|limit", group = "pins")]
        cpu: Option<String>,
        /// The most that it may read from each disk, and the most that it may write, such as 10MiB/s
        #[arg(long, value_name = "RATE", group = "pins")]
        io: Option<String>,
        #[command(flatten)]
        span: Span,
    },
    /// Stop tuning and repairing a cgroup, or all of them
    Pause {
        #[command(flatten)]
        config: ConfigFile,
        /// A rule's name, a cgroup's path, or a unit's, container's or pod's name [default: every cgroup]
        name: Option<String>,
        #[command(flatten)]
        span: Span,
    },
    /// End a hold or a pause
    Resume {
        #[command(flatten)]
        config: ConfigFile,
        /// What was held or paused [default: everything]
        name: Option<String>,
    },
    /// Say what this host supports, and how to mend what it lacks
    Doctor,
    /// Put back every value that the agent changed and that is still its own
    Restore {
        #[command(flatten)]
        config: ConfigFile,
        /// Only put back what the tuner has moved, as a clean stop does; limits stay in force
        #[arg(long)]
        loans: bool,
    },
    /// Decide again from a recording, and say whether the decisions are the recorded ones
    Replay {
        /// A file that `cgflex run --record` wrote
        file: PathBuf,
    },
    /// Wait for SIGTERM, and then restore everything unless another of these is running
    #[command(hide = true)]
    Sweep {
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Write man pages and shell completions into a directory
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

#[derive(Args)]
struct ConfigFile {
    /// The config file [default: /etc/cgflex/config.toml, or else one that only observes]
    #[arg(long = "config", short = 'c', value_name = "FILE")]
    file: Option<PathBuf>,
}

impl ConfigFile {
    fn load(&self) -> Result<Loaded, Refused> {
        config_file::load(self.file.as_deref())
    }

    fn give(&self, order: Order) -> Result<()> {
        orders::run(&config_file::agent_settings(self.file.as_deref())?.state_dir, order)
    }
}

#[derive(Args)]
struct Span {
    /// How long it lasts, such as 10m [default: until `cgflex resume`]
    #[arg(long = "for", value_name = "TIME", value_parser = orders::parse_span)]
    time: Option<Duration>,
}

#[derive(Args)]
struct AgentAddress {
    #[command(flatten)]
    config: ConfigFile,
    /// Where the agent listens [default: agent.listen in the config]
    #[arg(long, value_name = "IP:PORT", conflicts_with = "file", value_parser = config::parse_address)]
    address: Option<SocketAddr>,
}

impl AgentAddress {
    fn client(&self) -> Result<Client, Refused> {
        let configured = || match config_file::agent_settings(self.config.file.as_deref()) {
            // The default file may be for root's eyes only.
            Err(_) if self.config.file.is_none() => Ok(config::default_address()),
            settings => settings.map(|settings| settings.listen),
        };
        self.address.map_or_else(configured, Ok).map(Client::new)
    }
}

/// The unit tells a restart from any other ending by this.
fn end_by_restart_signal() -> nix::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal::signal(Signal::SIGUSR2, SigHandler::SigDfl) }?;
    signal::raise(Signal::SIGUSR2)
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run { config, dry_run, watch, take_over, record } => {
            let log = logging::start_with_queue();
            if dry_run {
                restore::close_loans_handed_over(config.file.as_deref());
            }
            let options = daemon::Options {
                config_file: config.file.as_deref(),
                watched: config.file.as_deref().filter(|_| watch).map(WatchedFile::new),
                dry_run,
                takes_over: take_over,
                record: record.as_deref(),
                dropped_log_lines: log.dropped_lines.clone(),
            };
            if daemon::run(options)? == Ending::HandedOver {
                drop(log);
                end_by_restart_signal()?;
            }
        }
        Command::Check { config, json } => return check::run(config.load(), json),
        Command::Exec { config, group, command } => {
            return exec::run(&config.load()?, &group, &command[0], &command[1..]);
        }
        Command::Status { agent, json } => status::run(agent.client()?, json)?,
        Command::Top { agent } => top::run(agent.client()?)?,
        Command::Explain { agent, name } => explain::run(agent.client()?, &name)?,
        Command::Recommend { agent, fragment } => {
            recommend::run(agent.client()?, agent.config.file.as_deref(), fragment)?
        }
        Command::Report(options) => report::run(&options)?,
        Command::Diff { config, json } => return diff::run(config.load()?, json),
        Command::Hold { config, name, cpu, io, span } => config.give(Order::Hold { name, cpu, io, span: span.time })?,
        Command::Pause { config, name, span } => config.give(Order::Pause { name, span: span.time })?,
        Command::Resume { config, name } => config.give(Order::Resume { name })?,
        Command::Doctor => return doctor::run(),
        Command::Restore { config, loans } => restore::run(config.file.as_deref(), loans)?,
        Command::Sweep { config } => sweep::run(config.file.as_deref())?,
        Command::Replay { file } => replay::run(&file)?,
        Command::Generate { directory } => generate::run(Cli::command(), &directory)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    if !matches!(command, Command::Run { .. }) {
        logging::start();
    }
    let failure = if matches!(command, Command::Diff { .. }) { DIFF_FAILED.into() } else { ExitCode::FAILURE };
    dispatch(command).unwrap_or_else(|error| {
        if let Some(refused) = error.downcast_ref::<Refused>() {
            eprintln!("{refused}");
            return BAD_CONFIG.into();
        }
        // Whoever reads our output, such as `head`, has seen enough.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("cgflex: {}", printable(&format!("{error:#}")));
        failure
    })
}
