//! Which config is in force, and whether this host and this process can take another.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    host::{
        Host,
        cgroupfs::Tree,
        config_file::{self, Loaded},
        journal::{Journal, Lock},
    },
    model::problem::{Problem, Severity},
    report::status::ConfigStatus,
    spec::config,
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
        let (journal, lock) = open_journal(loaded, tree, dry_run)?;
        let (file, agent) = (loaded.file.clone(), loaded.policy.config.agent.clone());
        Ok((Self { file, agent, dry_run, lock, reload_error: None }, journal))
    }

    pub fn status(&self) -> ConfigStatus {
        let file = self.file.as_ref().map(|file| file.display().to_string());
        ConfigStatus { file, reload_error: self.reload_error.clone() }
    }

    pub fn reload(&mut self, file: Option<&Path>, host: &mut Host) -> Result<Loaded> {
        let result = self.try_reload(file, host);
        self.reload_error = result.as_ref().err().map(ToString::to_string);
        result
    }

    fn try_reload(&mut self, file: Option<&Path>, host: &mut Host) -> Result<Loaded> {
        // A file that has vanished must not pass for a wish to lift every limit.
        let loaded = config_file::load(file.or(self.file.as_deref()))?;
        loaded.check_controllers(&host.tree)?;
        let (old, new) = (&self.agent, &loaded.policy.config.agent);
        let fixed = [
            ("agent.listen", old.listen != new.listen),
            ("agent.state_dir", old.state_dir != new.state_dir && self.lock.is_some()),
            ("agent.dry_run", old.dry_run != new.dry_run),
        ];
        let problem =
            || Problem::new("cannot change while the agent runs", "restart the agent, or put the old value back");
        let changed = fixed.iter().filter(|(_, changed)| *changed);
        let diagnostics: Vec<_> =
            changed.map(|(key, _)| loaded.policy.config.lines.diagnose(Severity::Error, key, problem())).collect();
        if !diagnostics.is_empty() {
            return Err(loaded.refusal(diagnostics).into());
        }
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
    let may_give_back = loaded.file.is_some() && Journal::exists_in(state_dir) && tree.check_writable().is_ok();
    if loaded.policy.only_observes() && !may_give_back {
        return Ok((Journal::default(), None));
    }
    tree.check_writable()?;
    let lock = Lock::sole(state_dir)?;
    Ok((Journal::open(state_dir)?, Some(lock)))
}
