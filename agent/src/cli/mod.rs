//! The command line: one file for each command.

mod check;
mod exec;
mod generate;
mod restore;

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::{
    daemon,
    load::{self, Loaded, Refused},
    logging,
    problem::printable,
};

const BAD_CONFIG: u8 = 2;

/// Soft and hard CPU and memory limits on cgroup v2, tuned from eBPF runqueue data
#[derive(Parser)]
#[command(name = "cgflex", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent; SIGHUP reloads the config and SIGTERM stops it
    Run {
        #[command(flatten)]
        config: ConfigFile,
        /// Decide and report, but write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Validate a config, and print the kernel values that it means
    Check {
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
    /// Put back every value that the agent changed and that is still its own
    Restore {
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
        load::load(self.file.as_deref())
    }
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run { config, dry_run } => daemon::run(config.load()?, config.file.as_deref(), dry_run)?,
        Command::Check { config, json } => return check::run(config.load(), json),
        Command::Exec { config, group, command } => {
            return exec::run(&config.load()?, &group, &command[0], &command[1..]);
        }
        Command::Restore { config } => restore::run(&load::agent_settings(config.file.as_deref())?)?,
        Command::Generate { directory } => generate::run(Cli::command(), &directory)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    logging::start();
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
        ExitCode::FAILURE
    })
}
