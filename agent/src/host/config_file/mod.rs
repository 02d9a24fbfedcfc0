//! Reads the config file, and judges it against this host.

pub mod last_good;
mod matches;
mod reading;

use std::{
    collections::BTreeSet,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use cgflex_core::{
    model::{Controller, Diagnostic, Problem, Severity},
    spec::{
        Policy,
        config::{self, MOST_DIAGNOSTICS, Machine, Texts},
    },
};
pub use reading::WatchedFile;

use crate::host::{cgroupfs::Tree, directory, disks, machine};

pub const DEFAULT_FILE: &str = "/etc/cgflex/config.toml";
const BUILT_IN: &str = include_str!("../../../packaging/config.toml");

pub struct Loaded {
    pub policy: Arc<Policy>,
    /// `None` for the built-in default.
    pub file: Option<PathBuf>,
    pub warnings: Vec<Diagnostic>,
    /// Those in which `include` looks for files, and that are not there.
    absent_folders: Vec<PathBuf>,
}

/// A config that has errors. Commands exit with 2 for it.
#[derive(Debug, derive_more::Display, derive_more::Error)]
#[display("{}", Vec::from_iter(diagnostics.iter().map(|it| it.located_in(&file.to_string_lossy()))).join("\n"))]
pub struct Refused {
    pub file: PathBuf,
    pub diagnostics: Vec<Diagnostic>,
}

impl Refused {
    /// Where the errors are. It quotes nothing, since the status is open to users who may not read the config.
    pub fn summary(&self) -> String {
        let errors = self.diagnostics.iter().filter(|it| it.is_error());
        let place = |it: &Diagnostic| {
            let file = it.file.as_deref().map_or_else(|| self.file.to_string_lossy(), Into::into);
            it.line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"))
        };
        let places = Vec::from_iter(errors.take(3).map(place)).join(", ");
        format!("the config was refused at {places}, and the last good one is in force; `sudo cgflex diff` says why")
    }
}

/// It is in the environment of the chart's pods, so that commands run in them read the config as the agent does.
fn chart() -> Option<config::Chart> {
    serde_json::from_str(&std::env::var("CGFLEX_CHART").ok()?).ok()
}

fn this_machine() -> Machine {
    machine::read(Tree::find().ok().as_ref())
}

fn on_this_host(texts: Texts) -> (Option<Policy>, Vec<Diagnostic>) {
    let (tree, mut failure) = (Tree::find().ok(), None);
    let find = |paths| disks::find(paths, tree.as_ref()).map_err(|error| failure = Some(error)).unwrap_or_default();
    let (policy, mut diagnostics) = Policy::with_disks(texts, machine::read(tree.as_ref()), find);
    // To go on without the disks would lift their limits.
    let needs_disks = policy.as_ref().is_some_and(|policy| policy.first_to_need(Controller::Io).is_some());
    let Some(error) = failure.filter(|_| needs_disks) else { return (policy, diagnostics) };
    let problem = Problem::new(format!("cannot list the disks ({error})"), "mount sysfs at /sys, and try again");
    diagnostics.push(Diagnostic::new(Severity::Error, None, Some("io"), problem));
    (None, diagnostics)
}

/// With no `file`, reads the one at the default path, or else the built-in default.
pub fn load(file: Option<&Path>) -> Result<Loaded, Refused> {
    let (file, text) = read_text(file)?;
    // The built-in default only observes, so it includes nothing.
    let (mut texts, mut diagnostics, absent_folders) = match &file {
        Some(file) => reading::with_includes(file, text),
        None => (text.as_str().into(), Vec::new(), Vec::new()),
    };
    texts.chart = chart();
    let (policy, found) = on_this_host(texts);
    diagnostics.truncate(MOST_DIAGNOSTICS);
    let policy = policy.filter(|_| !diagnostics.iter().any(Diagnostic::is_error));
    diagnostics.extend(found);
    match policy {
        Some(policy) => Ok(Loaded { policy: Arc::new(policy), file, warnings: diagnostics, absent_folders }),
        None => Err(Refused { file: file.unwrap_or_default(), diagnostics }),
    }
}

/// The `[agent]` table alone, for commands that must work while the rest of the file has errors.
pub fn agent_settings(file: Option<&Path>) -> Result<config::Agent, Refused> {
    read_agent_table(file).or_else(|refusal| Ok(last_good::load(file).ok_or(refusal)?.policy.config.agent.clone()))
}

fn read_agent_table(file: Option<&Path>) -> Result<config::Agent, Refused> {
    let (path, text) = read_text(file)?;
    let (config, mut diagnostics) = config::read(&Texts { chart: chart(), ..text.as_str().into() }, this_machine());
    let is_about_agent = |key: &str| ["agent", "listen", "state_dir"].iter().any(|start| key.starts_with(start));
    diagnostics.retain(|diagnostic| diagnostic.key.as_deref().is_some_and(is_about_agent));
    if diagnostics.is_empty() { Ok(config.agent) } else { Err(Refused { file: path.unwrap_or_default(), diagnostics }) }
}

/// The path is `None` for the built-in default.
fn read_text(file: Option<&Path>) -> Result<(Option<PathBuf>, String), Refused> {
    let path = file.unwrap_or(DEFAULT_FILE.as_ref());
    match reading::bytes_of(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && file.is_none() => Ok((None, BUILT_IN.to_owned())),
        read => match reading::decode(read) {
            Ok(text) => Ok((Some(path.into()), text)),
            Err(diagnostic) => Err(Refused { file: path.into(), diagnostics: vec![diagnostic] }),
        },
    }
}

impl Loaded {
    pub fn name(&self) -> String {
        self.file.as_ref().map_or("the built-in default".to_owned(), |file| file.display().to_string())
    }

    pub fn refusal(&self, diagnostics: Vec<Diagnostic>) -> Refused {
        Refused { file: self.name().into(), diagnostics }
    }

    /// A file that is caught while it is being written must not pass for a wish to lift every limit.
    pub fn check_not_blank(&self) -> Result<(), Refused> {
        let remedy = "write the file and try again; to lift every limit on purpose, put the line `group = []` in it";
        let problem = Problem::new("has no rules and no keys, while rules are in force", remedy);
        let refusal = || self.refusal(vec![Diagnostic::new(Severity::Error, None, None, problem)]);
        if self.policy.config.is_blank { Err(refusal()) } else { Ok(()) }
    }

    /// Refuses a config that has lost rules of `old` by what is more likely an accident than a wish.
    pub fn check_keeps(&self, old: &Policy) -> Result<(), Refused> {
        if old.config.rules.iter().any(|rule| !rule.is_built_in()) {
            self.check_not_blank()?;
        }
        let files = BTreeSet::from_iter(old.config.rules.iter().filter_map(|rule| rule.lines.file.as_ref()));
        let loss = |file: &Arc<str>| {
            let problem = if self.policy.config.blank_includes.contains(file) {
                let remedy = "write the file and try again; to lift its limits on purpose, delete it";
                Problem::new("has no rules, while its rules are in force", remedy)
            } else {
                self.absent_folders.iter().find(|folder| Path::new(&**file).parent() == Some(folder))?;
                let remedy = "put the folder back; to lift its limits on purpose, leave it there empty";
                Problem::new("is gone with its folder, while its rules are in force", remedy)
            };
            Some(Diagnostic { file: Some(file.clone()), ..Diagnostic::new(Severity::Error, None, None, problem) })
        };
        let diagnostics = Vec::from_iter(files.into_iter().filter_map(loss));
        if diagnostics.is_empty() { Ok(()) } else { Err(self.refusal(diagnostics)) }
    }

    /// Refuses what a reload cannot bring about while `old` is in force.
    pub fn check_follows(&self, old: &Policy, has_journal: bool) -> Result<(), Refused> {
        self.check_keeps(old)?;
        let (old, new) = (&old.config, &self.policy.config);
        let fixed = [
            ("agent.listen", old.agent.listen != new.agent.listen),
            ("agent.state_dir", old.agent.state_dir != new.agent.state_dir && has_journal),
            ("agent.dry_run", old.agent.dry_run != new.agent.dry_run),
            ("agent.history_dir", old.agent.history_dir != new.agent.history_dir),
        ];
        let changed = fixed.iter().filter(|(_, changed)| *changed).map(|(key, _)| {
            let remedy = "restart the agent, or put the old value back";
            new.lines.diagnose(Severity::Error, key, Problem::new("cannot change while the agent runs", remedy))
        });
        let diagnostics: Vec<_> = changed.collect();
        if diagnostics.is_empty() { Ok(()) } else { Err(self.refusal(diagnostics)) }
    }

    /// Refuses a config that this host or this build could never put in force.
    pub fn check_host(&self, tree: &Tree) -> Result<(), Refused> {
        self.check_controllers(tree).and_then(|()| self.check_kubernetes())
    }

    /// Refuses a config that needs a controller which cgroup v2 lacks here.
    pub fn check_controllers(&self, tree: &Tree) -> Result<(), Refused> {
        let lacking = Controller::ALL.into_iter().filter_map(|controller| {
            let rule = self.policy.first_to_need(controller)?;
            Some(rule.lines.diagnose(Severity::Error, controller.into(), tree.check_offers(controller).err()?))
        });
        let diagnostics: Vec<_> = lacking.collect();
        if diagnostics.is_empty() { Ok(()) } else { Err(self.refusal(diagnostics)) }
    }

    /// Refuses a `[kubernetes]` section that this agent could never act on.
    fn check_kubernetes(&self) -> Result<(), Refused> {
        let config = &self.policy.config;
        let refuse = |problem| self.refusal(vec![config.lines.diagnose(Severity::Error, "kubernetes", problem)]);
        config.kubernetes.iter().try_for_each(|settings| directory::node_name(settings).map(drop).map_err(refuse))
    }

    pub fn log_warnings(&self) {
        self.warnings.iter().for_each(|warning| log::warn!("{}", warning.located_in(&self.name())));
    }
}
