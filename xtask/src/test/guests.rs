//! Boots a guest for each run of tests.

use std::{env, process::Command, time::Duration};

use anyhow::{Result, ensure};
use cgflex_tests::SEED_VARIABLE;

use super::{shards::Run, tally::Tally};
use crate::{
    build::Programs,
    cargo::Workspace,
    guest::{Accel, Clock, Guest, Tree, side_by_side},
    host,
    process::Run as _,
};

// Tests keep their own deadlines by the guest's clock. These two only end a guest whose kernel has hung, so they are
// far beyond what a slow and busy machine needs.
const LONGEST_SILENCE: Duration = Duration::from_secs(1200);
const LONGEST_RUN: Duration = Duration::from_secs(3600);

pub fn list_tests(programs: &Programs) -> Result<Vec<String>> {
    let listing = Command::new(&programs["guest"]).args(["--list", "--format=terse"]).read()?;
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

/// Gets whatever these runs need and the cache lacks.
pub fn fetch(workspace: &Workspace, runs: &[Run]) -> Result<()> {
    runs.iter().try_for_each(|Run { system, kernel, .. }| {
        host::qemu(workspace, system.arch())?;
        kernel.image(workspace, system.arch())?;
        system.base(workspace).map(drop)
    })
}

pub struct Setup<'a> {
    pub workspace: &'a Workspace,
    pub programs: Programs,
    pub accel: Accel,
    pub no_capture: bool,
}

impl Setup<'_> {
    pub fn run(&self, runs: Vec<Run>, tally: &mut Tally) -> Result<()> {
        // One at a time, since they share the package.
        let trees = runs.iter().map(|run| run.system.tree(self.workspace, &self.programs));
        let trees = trees.collect::<Result<Vec<_>>>()?;
        let (counted, real): (Vec<_>, Vec<_>) =
            runs.into_iter().zip(trees).partition(|(run, _)| run.system.clock(self.accel) == Clock::Counted);
        let step = |(run, tree): (Run, Tree)| {
            let mut tally = Tally::default();
            let name = format!("{} on {} with {} CPUs", run.name, run.kernel, run.cpus);
            let has_passed = tally.step(&name, |tally| self.boot(&run, &tree, tally)).is_some();
            (tally, has_passed)
        };
        let mut failed = 0;
        for (of_guest, has_passed) in side_by_side(counted, step).into_iter().chain(real.into_iter().map(step)) {
            tally.add(of_guest);
            failed += usize::from(!has_passed);
        }
        ensure!(failed == 0, "{failed} of the guests failed");
        Ok(())
    }

    fn boot(&self, run: &Run, tree: &Tree, tally: &mut Tally) -> Result<()> {
        let seed = env::var(SEED_VARIABLE).ok().map(|seed| format!("{SEED_VARIABLE}={seed}"));
        let mut command = Vec::from_iter(seed.iter().flat_map(|setting| ["env", setting]));
        command.extend(["guest", "--test-threads=1", "--color=never", "--exact"]);
        command.extend(self.no_capture.then_some("--nocapture"));
        command.extend(run.tests.iter().map(String::as_str));
        tree.set_command(&command)?;

        let guest = Guest {
            name: run.name,
            kernel: &run.kernel,
            tree,
            clock: run.system.clock(self.accel),
            cpus: run.cpus,
            longest_silence: LONGEST_SILENCE,
            longest_run: LONGEST_RUN,
        };
        guest.run(self.workspace, |line| tally.count(line))?;
        let (passed, wanted) = (tally.passed() as usize, run.tests.len());
        ensure!(passed == wanted, "the guest passed {passed} of its {wanted} tests");
        Ok(())
    }
}
