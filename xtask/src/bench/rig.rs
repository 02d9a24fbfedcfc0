//! Carries a job to the `bench` program, in a guest or on this machine, and its answer back.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cgflex_tests::bench::{Answer, Job, OUTCOME_MARKER, Scenario};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::{
    build,
    cargo::Workspace,
    guest::{self, Accel, Clock, Guest, Kernel, Tree},
    package,
    process::{Run, as_root, say},
};

/// Longer than any one run, each of which prints a line, even at a low priority on a busy machine.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

/// Gives what is installed in a guest, before our programs are.
type System = fn(&Workspace) -> Result<Tree>;

pub fn system_with(has_servers: bool) -> System {
    if has_servers { Tree::servers } else { Tree::with_disk_tools }
}

/// A guest in which a suite makes some runs.
pub struct Boot<'a> {
    pub suite: &'a str,
    pub name: &'a str,
    pub kernel: &'a str,
    pub cpus: u32,
    pub system: System,
    pub runs: usize,
}

pub struct Rig<'a> {
    workspace: &'a Workspace,
    accel: Accel,
    programs: BTreeMap<String, PathBuf>,
    /// Holds copies of the programs, so that a build does not change them under a benchmark that is running.
    _copies: TempDir,
}

impl<'a> Rig<'a> {
    pub fn build(workspace: &'a Workspace, options: &guest::Options) -> Result<Self> {
        let agent = build::agent(workspace, options.agent.as_deref())?;
        let mut programs = build::harness(workspace, &["--bin=workload", "--bin=bench"])?;
        programs.insert("cgflex".to_owned(), agent);
        let copies = tempfile::tempdir_in(workspace.cache("guests")?)?;
        for (name, file) in &mut programs {
            let copy = copies.path().join(name);
            fs::copy(&file, &copy).with_context(|| format!("cannot copy {}", file.display()))?;
            *file = copy;
        }
        Ok(Self { workspace, accel: options.accel, programs, _copies: copies })
    }

    pub fn agent(&self) -> &Path {
        &self.programs["cgflex"]
    }

    /// Like `cgflex 1.2.3`.
    pub fn agent_version(&self) -> Result<String> {
        Ok(Command::new(self.agent()).arg("--version").read()?.trim().to_owned())
    }

    /// Hands each outcome to `keep` as soon as it is known.
    pub fn play<O: DeserializeOwned>(
        &self,
        boot: &Boot,
        fixture: &impl Serialize,
        mut keep: impl FnMut(O),
    ) -> Result<()> {
        let Boot { suite, name, cpus, runs, .. } = *boot;
        let (tree, kernel) = (self.tree(boot.system)?, &Kernel::series(boot.kernel));
        tree.write("/fixture.json", serde_json::to_vec(fixture)?)?;
        tree.set_command(&["bench", suite, "/fixture.json"])?;
        let (longest_silence, longest_run) = (LONGEST_RUN, LONGEST_RUN * runs as u32);
        let guest = Guest { name, kernel, tree: &tree, clock: Clock::Counted, cpus, longest_silence, longest_run };
        let mut heard = 0;
        guest.run(self.workspace, |line| {
            if let Some(Ok(outcome)) = line.strip_prefix(OUTCOME_MARKER).map(serde_json::from_str) {
                heard += 1;
                keep(outcome);
            }
        })?;
        ensure!(heard == runs, "the console garbled an outcome");
        Ok(())
    }

    /// A guest has the agent on its PATH. The host's path may lie under one of the guest's mounts, such as /tmp.
    pub fn agent_for(&self, scenario: &Scenario) -> &Path {
        if is_native(scenario) { &self.programs["cgflex"] } else { Path::new("cgflex") }
    }

    pub fn perform(&self, job: &Job, kernel: &Kernel) -> Result<Answer> {
        let answer = if is_native(&job.scenario) { self.natively(job)? } else { self.in_guest(job, kernel)? };
        serde_json::from_str(&answer).context("the benchmark's answer is garbled")
    }

    /// Where a job runs, for the record.
    pub fn place_of(&self, job: &Job) -> String {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).map(|(_, name)| name);
        let host = format!("{} CPUs of {}", cgflex_tests::cpus(), model.unwrap_or("an unknown model"));
        match is_native(&job.scenario) {
            true => format!("with no guest, on {host}"),
            false => format!("in a 2-CPU guest with {}, on {host}", self.clock_for(&job.scenario).description()),
        }
    }

    fn clock_for(&self, scenario: &Scenario) -> Clock {
        if scenario.needs_real_time() { Clock::Real(self.accel) } else { Clock::Counted }
    }

    fn tree(&self, system: System) -> Result<Tree> {
        let tree = system(self.workspace)?;
        self.programs.iter().try_for_each(|(name, file)| tree.add_program(name, file))?;
        Ok(tree)
    }

    fn tree_with_package(&self) -> Result<Tree> {
        let tree = Tree::debian(self.workspace)?;
        ["bench", "workload"].iter().try_for_each(|name| tree.add_program(name, &self.programs[*name]))?;
        tree.copy("/cgflex.deb", &package::deb(self.workspace, self.agent())?)?;
        Ok(tree)
    }

    fn in_guest(&self, job: &Job, kernel: &Kernel) -> Result<String> {
        let is_packaged = matches!(job.scenario, Scenario::Upgrade { .. });
        let tree =
            if is_packaged { self.tree_with_package() } else { self.tree(system_with(job.scenario.needs_servers())) }?;
        if let Scenario::Switch { runqlat, .. } = &job.scenario {
            tree.add_binary(&runqlat.to_string_lossy(), runqlat)?;
        }
        tree.write("/job.json", serde_json::to_vec(job)?)?;
        tree.set_command(&["bench", "/job.json", "/dev/ttyS1"])?;
        let longest_run = LONGEST_RUN * (job.repeats * job.policies.len()) as u32;
        let clock = self.clock_for(&job.scenario);
        let guest =
            Guest { name: &job.name, kernel, tree: &tree, clock, cpus: 2, longest_silence: LONGEST_RUN, longest_run };
        guest.run(self.workspace, |_| {})
    }

    fn natively(&self, job: &Job) -> Result<String> {
        say("Loading the probe on this machine, as root; the agent only observes");
        let scratch = tempfile::tempdir_in(self.workspace.cache("guests")?)?;
        let [question, answer] = ["job.json", "answer.json"].map(|name| scratch.path().join(name));
        fs::write(&question, serde_json::to_vec(job)?)?;
        // Made now so that it is ours and not root's.
        fs::write(&answer, "")?;
        as_root(&self.programs["bench"])?.arg(&question).arg(&answer).run()?;
        Ok(fs::read_to_string(answer)?)
    }
}

fn is_native(scenario: &Scenario) -> bool {
    matches!(scenario, Scenario::Switch { between_cgroups: false, .. })
}
