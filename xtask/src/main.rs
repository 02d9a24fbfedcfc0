//! `cargo xtask`: everything that builds, boots and measures cgflex.

mod audit;
mod bench;
mod build;
mod cargo;
mod demo;
mod guest;
mod host;
mod image;
mod package;
mod probe;
mod process;
mod release;
mod test;
mod trace;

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
    /// Show strict, relaxed and elastic limits side by side, in a guest
    Demo(demo::Options),
    /// Compare cgflex with other ways to limit CPU, and measure what it costs
    Bench(bench::Options),
    /// Build a .deb, a tarball, a static binary, a container image and a Helm chart in target/package
    Package(package::Options),
    /// Build and check every file of a release in target/package, with a bill of materials and checksums
    Release(release::Options),
    /// Look every dependency up in the RustSec advisory database, which needs the internet
    Advisories,
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = cargo::Workspace::find().and_then(|workspace| match task {
        Task::Probe => probe::build(&workspace),
        Task::Test(options) => test::run(&workspace, &options),
        Task::Demo(options) => demo::run(&workspace, &options),
        Task::Package(options) => package::run(&workspace, &options),
        Task::Release(options) => release::run(&workspace, &options),
        Task::Advisories => audit::advisories(&workspace),
        Task::Bench(options) => bench::run(&workspace, &options),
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
