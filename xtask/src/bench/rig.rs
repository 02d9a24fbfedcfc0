//! Carries a job to the `bench` program, in a guest or on this machine, and its answer back.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use cgflex_tests::bench::{Answer, Job, Scenario};

use crate::{
    cargo::{Arch, Workspace},
    guest::{self, Accel, Guest, Kernel, Tree},
    process::{Run, as_root, say},
};

/// Longer than any one run, each of which prints a line.
const LONGEST_RUN: Duration = Duration::from_secs(1200);

pub struct Rig<'a> {
    workspace: &'a Workspace,
    accel: Accel,
    programs: BTreeMap<String, PathBuf>,
}

impl<'a> Rig<'a> {
    pub fn build(workspace: &'a Workspace, options: &guest::Options) -> Result<Self> {
        let agent = workspace.agent(options.agent.as_deref())?;
        let mut programs = workspace.harness(Arch::NATIVE, &["--bin=workload", "--bin=bench"])?;
        programs.insert("cgflex".to_owned(), agent);
        Ok(Self { workspace, accel: options.accel, programs })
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
            false => format!("in a 2-CPU guest under {}, on {host}", self.accel.description()),
        }
    }

    fn in_guest(&self, job: &Job, kernel: &Kernel) -> Result<String> {
        let tree = if job.scenario.needs_servers() {
            Tree::servers(self.workspace)
        } else {
            Tree::busybox(self.workspace, Arch::Amd64)
        }?;
        self.programs.iter().try_for_each(|(name, file)| tree.add_program(name, file))?;
        if let Scenario::Switch { runqlat, .. } = &job.scenario {
            tree.add_binary(&runqlat.to_string_lossy(), runqlat)?;
        }
        tree.write("/job.json", serde_json::to_vec(job)?)?;
        tree.set_command(&["bench", "/job.json", "/dev/ttyS1"])?;
        let longest_run = LONGEST_RUN * (job.repeats * job.policies.len()) as u32;
        let clock = guest::Clock::Real(self.accel);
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
