//! `cgflex diff`: what a reload would change.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use cgflex_core::{engine::preview::Preview, port::Setup, report::diff::Diff};

use super::orders;
use crate::{
    daemon::control::{Reply, Request},
    host::{
        self, Linux, Once,
        cgroupfs::Tree,
        config_file::{self, Loaded},
        journal::Journal,
        overrides,
    },
};

const CHANGES: u8 = 1;

pub fn run(mut loaded: Loaded, json: bool) -> Result<ExitCode> {
    let tree = Arc::new(Tree::find()?);
    loaded.check_host(&tree)?;
    let mut state_dir = loaded.policy.config.agent.state_dir.clone();
    let mut reply = orders::call(&state_dir, &Request::InForce)?;
    // The new file may be about to move the state_dir.
    if let (None, Ok(installed)) = (&reply, config_file::agent_settings(None)) {
        reply = orders::call(&installed.state_dir, &Request::InForce).unwrap_or_default();
    }
    let (mut in_force, mut own_cgroup) = (None, None);
    if let Some(Reply::InForce { policy, own_cgroup: agents, has_journal }) = reply {
        loaded.check_follows(&policy, has_journal)?;
        (state_dir, own_cgroup, in_force) = (policy.config.agent.state_dir.clone(), agents, Some(policy));
    }
    let mut journal = Journal::read_only(&state_dir, Some(&tree));
    // A journal that is for root's eyes only would otherwise pass for an empty one.
    journal.load_all().1.map_or(Ok(()), Err)?;
    loaded.check_matches(&tree);
    loaded.warnings.iter().for_each(|warning| eprintln!("{}", warning.located_in(&loaded.name())));

    let mut host = Linux::new(tree, journal)?;
    host.start_directory()?;
    let setup =
        Setup { own_cgroup, overrides: overrides::load(&state_dir)?, ..host.setup(host::make_room_for_cgroups()) };
    let preview = Preview::of(setup, (in_force.clone(), loaded.policy), &mut Once::new(host), Once::settle);
    let diff = Diff::of(preview, in_force.as_ref().map(|policy| &policy.config));
    let text = if json { serde_json::to_string_pretty(&diff)? } else { diff.lines().join("\n") };
    let mut out = BufWriter::new(io::stdout());
    match writeln!(out, "{text}").and_then(|()| out.flush()) {
        // The exit status is the answer, however little of the text was read.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if diff.changed { CHANGES.into() } else { ExitCode::SUCCESS }),
    }
}
