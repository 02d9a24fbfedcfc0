//! Which config is in force, and whether this host and this process can take another.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cgflex_core::{
    model::{Overrides, Problem},
    report::status::ConfigStatus,
    spec::{Policy, config},
};

use crate::host::{
    Linux,
    cgroupfs::Tree,
    config_file::{Loaded, Refused},
    journal::{Journal, Lock},
    overrides,
};

pub struct Settings {
    /// `None` for the built-in default.
    file: Option<PathBuf>,
    agent: config::Agent,
    dry_run: bool,
    /// Held once the agent has anything to write.
    lock: Option<Lock>,
    reload_error: Option<String>,
}

impl Settings {
    pub fn accept(loaded: &Loaded, tree: &Tree, dry_run: bool) -> Result<(Self, Journal)> {
        loaded.check_controllers(tree)?;
        loaded.check_kubernetes()?;
        let (mut journal, lock) = open_journal(loaded, tree, dry_run)?;
        if loaded.policy.config.is_blank && journal.load_all().iter().any(|entry| !entry.knobs.is_empty()) {
            loaded.check_not_blank()?;
        }
        let (file, agent) = (loaded.file.clone(), loaded.policy.config.agent.clone());
        Ok((Self { file, agent, dry_run, lock, reload_error: None }, journal))
    }

    pub fn state_dir(&self) -> &Path {
        &self.agent.state_dir
    }

    pub fn has_journal(&self) -> bool {
        self.lock.is_some()
    }

    /// Those that an agent before this one left.
    pub fn stored_overrides(&self) -> Overrides {
        if self.has_journal() { overrides::load(self.state_dir()) } else { Overrides::default() }
    }

    /// An agent that only observes has no journal until it is given an order.
    pub fn take_journal(&mut self, host: &mut Linux) -> Result<(), Problem> {
        if self.lock.is_none() {
            if Journal::read_only(self.state_dir()).load_all().iter().any(|entry| !entry.knobs.is_empty()) {
                let cause = "limits are in force that this agent's config does not have";
                let remedy = "reload the agent with the config that set them, or run `cgflex restore`";
                return Err(Problem::new(cause, remedy));
            }
            (host.journal, self.lock) = lock_journal(self.state_dir(), &host.tree)?;
        }
        Ok(())
    }

    pub fn status(&self) -> ConfigStatus {
        let file = self.file.as_ref().map(|file| file.display().to_string());
        ConfigStatus { file, reload_error: self.reload_error.clone() }
    }

    /// A file that has vanished must not pass for a wish to lift every limit, so the default is not tried.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Makes a deleted `state_dir` again. Tells whether the journal must be filled anew.
    pub fn mend_state_dir(&mut self, journal: &mut Journal) -> bool {
        if self.lock.as_ref().is_some_and(Lock::is_void) {
            self.lock = Lock::retake(&self.agent.state_dir).or(self.lock.take());
        }
        let is_ours = self.lock.as_ref().is_some_and(|lock| !lock.is_void());
        let new = (is_ours && journal.is_deleted()).then(|| Journal::open(&self.agent.state_dir).ok()).flatten();
        new.map(|new| journal.replace_with(new)).is_some()
    }

    pub fn reload(&mut self, read: Result<Loaded, Refused>, old: &Policy, host: &mut Linux) -> Result<Loaded> {
        let result = read.map_err(Into::into).and_then(|loaded| self.try_reload(loaded, old, host));
        self.reload_error = result.as_ref().err().map(ToString::to_string);
        result
    }

    fn try_reload(&mut self, loaded: Loaded, old: &Policy, host: &mut Linux) -> Result<Loaded> {
        loaded.check_follows(old, self.has_journal())?;
        loaded.check_controllers(&host.tree)?;
        loaded.check_kubernetes()?;
        let new = &loaded.policy.config.agent;
        if self.lock.is_some() {
            Journal::open(&new.state_dir)?;
        } else {
            (host.journal, self.lock) = open_journal(&loaded, &host.tree, self.dry_run)?;
        }
        (self.file, self.agent) = (loaded.file.clone(), new.clone());
        Ok(loaded)
    }
}

/// An agent that only observes needs no journal, unless one is there with values to give back.
fn open_journal(loaded: &Loaded, tree: &Tree, dry_run: bool) -> Result<(Journal, Option<Lock>), Problem> {
    let state_dir = &loaded.policy.config.agent.state_dir;
    if dry_run {
        return Ok((Journal::read_only(state_dir), None));
    }
    // The built-in default may stand in for a file that has vanished, so it takes over nothing but orders.
    let has_only_orders = || {
        let (orders, entries) = (overrides::load(state_dir).0, Journal::read_only(state_dir).load_all());
        !orders.is_empty() && entries.iter().all(|entry| entry.knobs.is_empty() || orders.contains_key(&entry.cgroup))
    };
    let may_give_back =
        Journal::exists_in(state_dir) && (loaded.file.is_some() || has_only_orders()) && tree.check_writable().is_ok();
    if loaded.policy.only_observes() && !may_give_back {
        return Ok((Journal::default(), None));
    }
    lock_journal(state_dir, tree)
}

fn lock_journal(state_dir: &Path, tree: &Tree) -> Result<(Journal, Option<Lock>), Problem> {
    tree.check_writable()?;
    let lock = Lock::sole(state_dir)?;
    Ok((Journal::open(state_dir)?, Some(lock)))
}
