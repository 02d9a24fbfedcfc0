//! Reads the config file, and judges it against this host.

mod reading;

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use cgflex_core::{
    model::{CgroupPath, Controller, Diagnostic, Problem, Severity},
    spec::{
        Policy, abridged,
        config::{self, MOST_DIAGNOSTICS},
    },
};
pub use reading::WatchedFile;

use crate::host::{cgroupfs::Tree, directory, machine};

pub const DEFAULT_FILE: &str = "/etc/cgflex/config.toml";
const BUILT_IN: &str = include_str!("../../../packaging/config.toml");

pub struct Loaded {
    pub policy: Arc<Policy>,
    /// `None` for the built-in default.
    pub file: Option<PathBuf>,
    pub warnings: Vec<Diagnostic>,
}

/// A config that has errors. Commands exit with 2 for it.
#[derive(Debug, derive_more::Display, derive_more::Error)]
#[display("{}", Vec::from_iter(diagnostics.iter().map(|it| it.located_in(&file.to_string_lossy()))).join("\n"))]
pub struct Refused {
    pub file: PathBuf,
    pub diagnostics: Vec<Diagnostic>,
}

/// With no `file`, reads the one at the default path, or else the built-in default.
pub fn load(file: Option<&Path>) -> Result<Loaded, Refused> {
    let (file, text) = read_text(file)?;
    // The built-in default only observes, so it includes nothing.
    let (texts, mut diagnostics) = match &file {
        Some(file) => reading::with_includes(file, text),
        None => (text.as_str().into(), Vec::new()),
    };
    let (policy, found) = Policy::from_texts(texts, machine::read(Tree::find().ok().as_ref()));
    diagnostics.truncate(MOST_DIAGNOSTICS);
    let policy = policy.filter(|_| !diagnostics.iter().any(Diagnostic::is_error));
    diagnostics.extend(found);
    match policy {
        Some(policy) => Ok(Loaded { policy: Arc::new(policy), file, warnings: diagnostics }),
        None => Err(Refused { file: file.unwrap_or_default(), diagnostics }),
    }
}

/// The `[agent]` table alone, for commands that must work while the rest of the file has errors.
pub fn agent_settings(file: Option<&Path>) -> Result<config::Agent, Refused> {
    let (path, text) = read_text(file)?;
    let (config, mut diagnostics) = config::read(&text.as_str().into(), machine::read(Tree::find().ok().as_ref()));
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

    /// Refuses what a reload cannot bring about while `old` is in force.
    pub fn check_follows(&self, old: &Policy, has_journal: bool) -> Result<(), Refused> {
        let (old, new) = (&old.config, &self.policy.config);
        if !old.rules.is_empty() {
            self.check_not_blank()?;
        }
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
        let had_rules = |file: &&Arc<str>| old.rules.iter().any(|rule| rule.lines.file.as_ref() == Some(file));
        let emptied = new.blank_includes.iter().filter(had_rules).map(|file| {
            let remedy = "write the file and try again; to lift its limits on purpose, delete it";
            let problem = Problem::new("has no rules, while its rules are in force", remedy);
            Diagnostic { file: Some(file.clone()), ..Diagnostic::new(Severity::Error, None, None, problem) }
        });
        let diagnostics: Vec<_> = changed.chain(emptied).collect();
        if diagnostics.is_empty() { Ok(()) } else { Err(self.refusal(diagnostics)) }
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
    pub fn check_kubernetes(&self) -> Result<(), Refused> {
        let config = &self.policy.config;
        let refuse = |problem| self.refusal(vec![config.lines.diagnose(Severity::Error, "kubernetes", problem)]);
        config.kubernetes.iter().try_for_each(|settings| directory::node_name(settings).map(drop).map_err(refuse))
    }

    pub fn log_warnings(&self) {
        self.warnings.iter().for_each(|warning| log::warn!("{}", warning.located_in(&self.name())));
    }

    /// Warns of the rules that no cgroup matches now. The default's rules are guesses, and exempt. So are those
    /// that choose containers, which only a running agent knows by name.
    pub fn check_matches(&mut self, tree: &Tree) {
        let Self { policy, warnings, .. } = self;
        let mut matched: Vec<_> = policy.config.rules.iter().map(|rule| rule.selector.is_some()).collect();
        let mut mark = |path: &CgroupPath| policy.rule_for(path).into_iter().for_each(|rule| matched[rule] = true);
        policy.paths_to_create().flat_map(|path| path.ancestors().chain([path.clone()])).for_each(|path| mark(&path));
        tree.walk(CgroupPath::root(), |path| {
            mark(path);
            policy.may_match_below(path)
        });
        let default_rules = Policy::from_texts(BUILT_IN.into(), policy.config.machine)
            .0
            .map(|default| default.config.rules)
            .unwrap_or_default();
        for ((rule, spec), _) in policy.rules().zip(matched).filter(|(_, matched)| !matched).take(2 * MOST_DIAGNOSTICS)
        {
            let place = (&rule.lines.file, rule.lines.of("cgroup"), Some("cgroup"));
            let is_guess = spec.settings.is_empty()
                && spec.mode.is_none()
                && !spec.is_protected
                && default_rules.iter().any(|default| default.cgroup == rule.cgroup);
            let is_built_in = rule.lines.of("name").is_none();
            if is_guess || is_built_in || warnings.iter().any(|it| (&it.file, it.line, it.key.as_deref()) == place) {
                continue;
            }
            let or_create = if rule.cgroup.exact().is_some() { ", or set create = true" } else { "" };
            let remedy = format!(
                "it applies as soon as one appears; compare it with the tree under {}{or_create}",
                tree.mount_point.display()
            );
            let problem = Problem::new(format!("{} matches nothing now", rule.cgroup), remedy);
            warnings.push(rule.lines.diagnose(Severity::Warning, "cgroup", problem));
        }
        *warnings = abridged(std::mem::take(warnings));
    }
}
