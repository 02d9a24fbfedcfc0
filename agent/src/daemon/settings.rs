//! Which config is in force, and whether this host and this process can take another.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use cgflex_core::{
    model::{Overrides, Problem},
    report::status::ConfigStatus,
    spec::{Policy, config},
};

use crate::host::{
    Linux,
    cgroupfs::Tree,
    config_file::{Loaded, Refused, last_good},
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
    are_overrides_unsaved: bool,
}

impl Settings {
    /// `refusal` is why `loaded` is only the last good config, if it is.
    pub fn accept(
        loaded: &Loaded,
        refusal: Option<&Refused>,
        tree: &Arc<Tree>,
        dry_run: bool,
    ) -> Result<(Self, Journal)> {
        let (mut journal, lock) = open_journal(loaded, tree, dry_run)?;
        if loaded.policy.config.is_blank && has_limits(&mut journal, &Overrides::default()) {
            loaded.check_not_blank()?;
        }
        let (file, agent, reload_error) =
            (loaded.file.clone(), loaded.policy.config.agent.clone(), refusal.map(Refused::summary));
        Ok((Self { file, agent, dry_run, lock, reload_error, are_overrides_unsaved: false }, journal))
    }

    pub fn state_dir(&self) -> &Path {
        &self.agent.state_dir
    }

    pub fn has_journal(&self) -> bool {
        self.lock.is_some()
    }

    /// Those that an agent before this one left.
    pub fn stored_overrides(&self) -> Result<Overrides, Problem> {
        if self.has_journal() { overrides::load(self.state_dir()) } else { Ok(Overrides::default()) }
    }

    pub fn save_overrides(&mut self, all: &Overrides) -> Result<(), Problem> {
        let saved = overrides::save(self.state_dir(), all);
        self.are_overrides_unsaved = saved.is_err();
        saved
    }

    /// An agent that only observes has no journal until it is given an order.
    pub fn take_journal(&mut self, host: &mut Linux) -> Result<(), Problem> {
        if self.lock.is_none() {
            if has_limits(&mut Journal::read_only(self.state_dir(), Some(&host.tree)), &Overrides::default()) {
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

    /// Makes a deleted `state_dir` again, and saves what had no room. Tells whether the journal must be filled anew.
    pub fn mend_state_dir(&mut self, host: &mut Linux, overrides: &Overrides) -> bool {
        if self.lock.as_ref().is_some_and(Lock::is_void) {
            self.lock = Lock::retake(&self.agent.state_dir).or(self.lock.take());
        }
        let is_ours = self.lock.as_ref().is_some_and(|lock| !lock.is_void());
        let reopen = || Journal::open(&self.agent.state_dir, Some(&host.tree)).ok();
        let is_new = (is_ours && host.journal.is_deleted())
            .then(reopen)
            .flatten()
            .map(|new| host.journal.replace_with(new))
            .is_some();
        host.journal.catch_up();
        if is_new || self.are_overrides_unsaved {
            _ = self.save_overrides(overrides);
        }
        is_new
    }

    /// Keeps a copy of the config that is in force, for a start at which its files are bad.
    pub fn keep_as_last_good(&self, policy: &Policy) {
        match self.file() {
            // An older copy would enforce what has since been made a dry run.
            Some(file) if policy.config.agent.dry_run => last_good::forget(self.state_dir(), Some(file)),
            Some(file) if !self.dry_run => last_good::save(file, policy),
            _ => {}
        }
    }

    pub fn reload(&mut self, read: Result<Loaded, Refused>, old: &Policy, host: &mut Linux) -> Result<Loaded> {
        let result = read.map_err(Into::into).and_then(|loaded| self.try_reload(loaded, old, host));
        self.reload_error =
            result.as_ref().err().map(|it| it.downcast_ref().map_or_else(|| it.to_string(), Refused::summary));
        result
    }

    fn try_reload(&mut self, loaded: Loaded, old: &Policy, host: &mut Linux) -> Result<Loaded> {
        loaded.check_follows(old, self.has_journal())?;
        loaded.check_host(&host.tree)?;
        let new = &loaded.policy.config.agent;
        if self.lock.is_none() {
            (host.journal, self.lock) = open_journal(&loaded, &host.tree, self.dry_run)?;
        }
        (self.file, self.agent) = (loaded.file.clone(), new.clone());
        self.keep_as_last_good(&loaded.policy);
        Ok(loaded)
    }
}

/// Whether the journal may know of limits that are not those of `orders`.
fn has_limits(journal: &mut Journal, orders: &Overrides) -> bool {
    let (entries, unread) = journal.load_all();
    unread.is_some() || entries.iter().any(|entry| !entry.knobs.is_empty() && !orders.0.contains_key(&entry.cgroup))
}

/// An agent that only observes needs no journal, unless one is there with values to give back.
fn open_journal(loaded: &Loaded, tree: &Arc<Tree>, dry_run: bool) -> Result<(Journal, Option<Lock>), Problem> {
    let state_dir = &loaded.policy.config.agent.state_dir;
    let read_only = || Journal::read_only(state_dir, Some(tree));
    if dry_run {
        return Ok((read_only(), None));
    }
    // The built-in default may stand in for a file that has vanished, so it takes over nothing but orders.
    let has_only_orders =
        || overrides::load(state_dir).is_ok_and(|it| !it.0.is_empty() && !has_limits(&mut read_only(), &it));
    let may_give_back =
        || read_only().exists() && (loaded.file.is_some() || has_only_orders()) && tree.check_writable().is_ok();
    if loaded.policy.only_observes() && !may_give_back() {
        return Ok((Journal::default(), None));
    }
    lock_journal(state_dir, tree)
}

fn lock_journal(state_dir: &Path, tree: &Arc<Tree>) -> Result<(Journal, Option<Lock>), Problem> {
    tree.check_writable()?;
    let lock = Lock::sole(state_dir)?;
    Ok((Journal::open(state_dir, Some(tree))?, Some(lock)))
}
