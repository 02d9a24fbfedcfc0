//! `cargo xtask test`: every check, from formatting to tests on real kernels.

mod guests;
mod lint;
mod seeds;
mod shards;
mod system;
mod tally;
mod unit;

use std::thread;

use anyhow::{Result, ensure};
use shards::Request;
pub use tally::Failed;
use tally::Tally;

use crate::{
    build::{self, Programs},
    cargo::{Arch, Workspace},
    guest::{self, Kernel},
    package,
};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain this, or one of several parted by commas; lints are left out
    filter: Option<String>,
    /// Add the slow guest tests, more kernels and numbers of CPUs, and the random tests under many seeds
    #[arg(long)]
    full: bool,
    /// Run the guest tests on this kernel alone: 5.10, 6.1, 6.12, 7 or an image; may be repeated
    #[arg(long = "kernel", value_name = "SERIES|IMAGE")]
    kernels: Vec<Kernel>,
    /// Run only the guest tests
    #[arg(long)]
    guest_only: bool,
    /// Run only lints and unit tests
    #[arg(long, conflicts_with_all = ["guest_only", "kernels"])]
    host_only: bool,
    /// Run only some guest tests of the arm64 build, in an emulated arm64 guest
    #[arg(long, conflicts_with_all = ["host_only", "kernels", "agent", "full"])]
    arm64: bool,
    /// Show what passing guest tests print, too
    #[arg(long)]
    no_capture: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let filters = Vec::from_iter(options.filter.iter().flat_map(|filter| filter.split(',')));
    let request = Request { filters: &filters, kernels: &options.kernels, full: options.full, arm64: options.arm64 };
    let (on_host, in_guests) = (!options.guest_only && !options.arm64, !options.host_only);
    let has_static_agent = in_guests && options.guest.agent.is_none();
    let mut tally = Tally::default();

    let programs = thread::scope(|scope| {
        // Downloads need little CPU, so they go on beside the compiler. A filter may need few of them.
        let downloads =
            (in_guests && filters.is_empty()).then(|| scope.spawn(|| guests::fetch(workspace, &request.candidates())));
        if on_host && filters.is_empty() {
            lint::run(workspace, has_static_agent, &mut tally);
        }
        if on_host {
            unit::run(workspace, &filters, has_static_agent, &mut tally);
        }
        // After the unit tests, which leave unoptimised programs under the same names.
        let programs = in_guests.then(|| tally.step("building for guests", |_| guest_programs(workspace, options)));
        if on_host && options.full {
            tally.step("random tests under many seeds", |_| seeds::run(workspace, &filters));
        }
        if let Some(downloads) = downloads {
            tally.step("waiting for downloads", |_| downloads.join().expect("no download panics"));
        }
        programs.flatten()
    });

    if let Some(programs) = programs {
        if on_host && filters.is_empty() {
            tally.step("lintian", |_| package::debian::lint(&package::deb(workspace, &programs["cgflex"])?));
        }
        tally.step("guest tests", |tally| {
            let runs = request.runs(&guests::list_tests(&programs)?)?;
            // A filter may well be meant for unit tests alone.
            ensure!(!runs.is_empty() || !filters.is_empty(), "there is no guest test");
            let programs = if options.arm64 { arm64_programs(workspace)? } else { programs };
            let setup =
                guests::Setup { workspace, programs, accel: options.guest.accel, no_capture: options.no_capture };
            setup.run(runs, tally)
        });
    }
    tally.summarise()
}

const HARNESS: [&str; 4] = ["--profile=guest", "--package=cgflex-tests", "--bin=workload", "--test=guest"];
const AGENT: [&str; 2] = ["--package=cgflex", "--bin=cgflex"];

/// They are static, as in the image, and come from one command, so that what they share is compiled once.
fn guest_programs(workspace: &Workspace, options: &Options) -> Result<Programs> {
    let ready_made = options.guest.agent.clone();
    let agent: &[&str] = if ready_made.is_some() || options.arm64 { &[] } else { &AGENT };
    let mut programs = build::for_guests(build::static_cargo(workspace, Arch::Amd64)?, &[&HARNESS, agent].concat())?;
    programs.extend(ready_made.map(|file| ("cgflex".to_owned(), file)));
    Ok(programs)
}

fn arm64_programs(workspace: &Workspace) -> Result<Programs> {
    build::for_guests(build::static_cargo(workspace, Arch::Arm64)?, &[&HARNESS[..], &AGENT].concat())
}
