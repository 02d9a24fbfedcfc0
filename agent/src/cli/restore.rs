//! `cgflex restore`: puts back every value that cgflex changed and that is still its own. It is what the engine
//! does under a config with no rules.

use std::{
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Result, ensure};
use cgflex_core::{
    engine::Engine,
    model::{Overrides, printable},
    port::{Decision, Mission, Setup},
    spec::{Policy, config},
};

use crate::host::{
    self, Linux, Once,
    cgroupfs::Tree,
    journal::{Journal, Lock},
    machine, overrides,
};

/// With `loans_only`, limits, holds and pauses stay in force as after a clean stop.
pub fn run(settings: &config::Agent, loans_only: bool) -> Result<()> {
    let (mut decisions, mut is_complete) = (Vec::new(), true);
    if Journal::exists_in(&settings.state_dir) {
        let _lock = Lock::sole(&settings.state_dir)?;
        let mut host = Once::new(Linux::new(Arc::new(Tree::find()?), Journal::open(&settings.state_dir)?)?);
        let mission = if loans_only { Mission::CloseLoans } else { Mission::Enforce };
        if !loans_only {
            overrides::save(&settings.state_dir, &Overrides::default())?;
        }
        let overrides = overrides::load(&settings.state_dir);
        let setup = Setup { mission, overrides, ..host.linux.setup(host::make_room_for_cgroups()) };
        let mut engine =
            Engine::start(setup, Arc::new(Policy::empty(machine::read(Some(&host.linux.tree)))), &mut host);
        decisions = host.settle(&mut engine);
        engine.problems().for_each(|(path, problem)| eprintln!("cgflex: {path}: {}", printable(&problem.to_string())));
        is_complete = engine.problems().next().is_none() && host.linux.journal.damaged == 0;
    }
    decisions.sort_by(|first, second| first.cgroup.cmp(&second.cgroup));
    let mut lines: Vec<_> =
        decisions.iter().map(|Decision { cgroup, change, .. }| format!("{cgroup}: {change}")).collect();
    if lines.is_empty() && is_complete {
        lines.push("nothing to restore".to_owned());
    }
    // Printing comes last, so that a closed pipe cannot stop the work halfway.
    let printed = lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"));
    ensure!(is_complete, "not every cgroup was restored; mend the causes above, and run it again");
    Ok(printed?)
}
