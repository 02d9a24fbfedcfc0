//! `cgflex restore`: puts back every value that cgflex changed and that is still its own.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::{
    cgroup::{Error, Tree},
    config,
    enforce::{self, Change, Keeper, Order},
    journal::{Entry, Journal, Lock},
    knob::{Knob, Values},
    problem::{Problem, printable},
    systemd::Unit,
};

/// With `loans_only`, limits stay in force as after a clean stop.
pub fn run(settings: &config::Agent, loans_only: bool) -> Result<()> {
    let mut lines = Vec::new();
    let mut failures = 0;
    if Journal::exists_in(&settings.state_dir) {
        let _lock = Lock::sole(&settings.state_dir)?;
        let (tree, mut journal) = (Tree::find()?, Journal::open(&settings.state_dir)?);
        let mut entries = journal.load_all();
        entries.sort_by(|first, second| first.cgroup.cmp(&second.cgroup));
        for entry in entries {
            let path = entry.cgroup.clone();
            let mut changes = Vec::new();
            let action = if loans_only { close_loan } else { restore };
            if let Err(problem) = action(&tree, &journal, entry, &mut changes) {
                eprintln!("cgflex: {path}: {}", printable(&problem.to_string()));
                failures += 1;
            }
            lines.extend(changes.iter().map(|Change { knob, from, to }| format!("{path}: {knob} {from} -> {to}")));
        }
        failures += journal.damaged;
    }
    if lines.is_empty() && failures == 0 {
        lines.push("nothing to restore".to_owned());
    }
    // Printing comes last, so that a closed pipe cannot stop the work halfway.
    let printed = lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"));
    ensure!(failures == 0, "not every cgroup was restored; mend the causes above, and run it again");
    Ok(printed?)
}

fn close_loan(tree: &Tree, journal: &Journal, entry: Entry, changes: &mut Vec<Change>) -> Result<(), Problem> {
    let resting = entry.resting.clone();
    let close = || {
        let cgroup = Some(tree.open(&entry.cgroup)?).filter(|cgroup| cgroup.id == entry.inode).ok_or(Error::Gone)?;
        let mut keeper = Keeper::new(cgroup, Some(entry), false);
        let found = keeper.read([])?;
        let is_ours =
            |knob: &Knob| found.get(knob).is_some_and(|value| keeper.entry.original_behind(*knob, *value).is_some());
        let wanted: Values = resting.into_iter().filter(|(knob, _)| is_ours(knob)).collect();
        let spared = Knob::ALL.into_iter().filter(|knob| !wanted.contains_key(knob)).collect();
        keeper.apply(&Order { resting: wanted.clone(), wanted, spared, kill_to_fit: false }, &found, journal)
    };
    match close() {
        Ok(outcome) => {
            changes.extend(outcome.changes);
            outcome.problems.into_iter().next().map_or(Ok(()), Err)
        }
        Err(Error::Gone) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn restore(tree: &Tree, journal: &Journal, mut entry: Entry, changes: &mut Vec<Change>) -> Result<(), Problem> {
    let cgroup = match tree.open(&entry.cgroup) {
        Ok(cgroup) if cgroup.id == entry.inode => cgroup,
        // A service that was restarted since has our limits from systemd.
        Ok(cgroup) if enforce::outlives_its_cgroup(&entry) => {
            let old_inode = std::mem::replace(&mut entry.inode, cgroup.id);
            journal.save(&entry)?;
            journal.remove(old_inode);
            cgroup
        }
        Ok(_) | Err(Error::Gone) => {
            if enforce::outlives_its_cgroup(&entry) {
                enforce::release_stopped_unit(&entry);
            }
            journal.remove(entry.inode);
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    };
    let mut keeper = Keeper::new(cgroup, Some(entry), false);
    let result = give_back(tree, journal, &mut keeper, changes);
    if keeper.cgroup.exists() {
        return result;
    }
    journal.remove(keeper.entry.inode);
    Ok(())
}

fn give_back(tree: &Tree, journal: &Journal, keeper: &mut Keeper, changes: &mut Vec<Change>) -> Result<(), Problem> {
    let outcome = keeper.apply(&Order::default(), &keeper.read([])?, journal)?;
    changes.extend(outcome.changes);
    let mut problems = outcome.problems;
    for shrink in outcome.shrinks {
        match shrink.run(tree) {
            Ok(()) => changes.push(Change { knob: shrink.knob, from: shrink.from, to: shrink.to }),
            Err(problem) => problems.push(Problem { remedy: "free some memory there".to_owned(), ..problem }),
        }
    }
    let now = keeper.read([])?;
    if let Some(unit) = Unit::of(&keeper.cgroup.path)
        && let Some(change) = keeper.plan_for_unit(unit, &Values::new(), &now, false, journal)?
    {
        change.run()?;
        keeper.settle_with_unit(&change, journal);
    }
    keeper.close_records(&Values::new(), &[], &now, journal);
    keeper.note_inheritance(None);
    problems.into_iter().next().map_or(Ok(()), Err)
}
