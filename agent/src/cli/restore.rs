//! `cgflex restore`: puts back every value that cgflex changed and that is still its own. It is what the engine
//! does under a config with no rules.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use cgflex_core::{
    engine::Engine,
    model::{Overrides, printable},
    port::{Decision, Mission, Setup},
    spec::Policy,
};

use crate::host::{
    self, Linux, Once,
    cgroupfs::Tree,
    config_file::{self, last_good},
    handover,
    journal::{Journal, Lock},
    machine, overrides,
};

/// With `loans_only`, limits, holds and pauses stay in force as after a clean stop.
pub fn run(file: Option<&Path>, loans_only: bool) -> Result<()> {
    let (state_dir, tree) = (&config_file::agent_settings(file)?.state_dir, Tree::find().map(Arc::new));
    let (mut decisions, mut is_complete) = (Vec::new(), true);
    let exists = Journal::read_only(state_dir, tree.as_ref().ok()).exists();
    let _lock = exists.then(|| Lock::sole(state_dir)).transpose()?;
    if !loans_only {
        last_good::forget(state_dir, file);
    }
    if exists {
        let tree = tree?;
        let mut host = Once::new(Linux::new(tree.clone(), Journal::open(state_dir, Some(&tree))?)?);
        let mission = if loans_only { Mission::CloseLoans } else { Mission::Enforce };
        // It would tell the next agent of loans that are over.
        handover::take(state_dir);
        if !loans_only {
            overrides::save(state_dir, &Overrides::default())?;
        }
        let overrides = overrides::load(state_dir)?;
        let setup = Setup { mission, overrides, ..host.linux.setup(host::make_room_for_cgroups()) };
        let mut engine =
            Engine::start(setup, Arc::new(Policy::empty(machine::read(Some(&host.linux.tree)))), &mut host);
        decisions = host.settle(&mut engine);
        engine.problems().for_each(|(path, problem)| eprintln!("cgflex: {path}: {}", printable(&problem.to_string())));
        let unread = engine.inventory.unread_journal().inspect(|problem| eprintln!("cgflex: {problem}"));
        is_complete = engine.problems().next().is_none() && unread.is_none() && host.linux.journal.damaged == 0;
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

/// The last agent could not know that its successor would be a dry run, which never ends a recall or a demotion.
pub fn close_loans_handed_over(file: Option<&Path>) {
    if config_file::agent_settings(file).is_ok_and(|settings| handover::is_waiting(&settings.state_dir))
        && let Err(error) = run(file, true)
    {
        log::warn!("the last agent's loans are still in force ({error:#}); run `cgflex restore --loans`");
    }
}
