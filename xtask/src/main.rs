//! `cargo xtask`: everything that builds, boots and measures cgflex.

mod cargo;
mod guest;
mod host;
mod probe;
mod process;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and measures cgflex. Each command installs what it lacks and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the eBPF probe into ebpf/prebuilt
    Probe,
    /// Run lints, unit tests, and tests on real kernels in guests
    Test(test::Options),
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = cargo::Workspace::find().and_then(|workspace| match task {
        Task::Probe => probe::build(&workspace),
        Task::Test(options) => test::run(&workspace, &options),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<test::Failed>() => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
