//! Which config is in force, and whether this host and this process can take another.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    host::{
        Host,
        cgroupfs::Tree,
        config_file::{Loaded, Refused},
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
        loaded.check_kubernetes()?;
        let (mut journal, lock) = open_journal(loaded, tree, dry_run)?;
        if loaded.policy.config.is_blank && journal.load_all().iter().any(|entry| !entry.knobs.is_empty()) {
            loaded.check_not_blank()?;
        }
        let (file, agent) = (loaded.file.clone(), loaded.policy.config.agent.clone());
        Ok((Self { file, agent, dry_run, lock, reload_error: None }, journal))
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

    pub fn reload(&mut self, read: Result<Loaded, Refused>, has_rules: bool, host: &mut Host) -> Result<Loaded> {
        let result = read.map_err(Into::into).and_then(|loaded| self.try_reload(loaded, has_rules, host));
        self.reload_error = result.as_ref().err().map(ToString::to_string);
        result
    }

    fn try_reload(&mut self, loaded: Loaded, has_rules: bool, host: &mut Host) -> Result<Loaded> {
        if has_rules {
            loaded.check_not_blank()?;
        }
        loaded.check_controllers(&host.tree)?;
        loaded.check_kubernetes()?;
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
