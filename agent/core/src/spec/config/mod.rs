//! Text to a [`Config`], or to errors with their lines. Each value is judged alone here; how
//! values go together is judged in [`super`].

mod files;
mod pattern;
mod read;
mod scope;
mod section;
mod selector;
mod syntax;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

pub use files::{includes, read};
pub use pattern::{Pattern, Patterns};
pub use read::{default_address, parse_address, parse_relax};
pub use scope::{Scope, Scopes};
pub use selector::Selector;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};
pub use syntax::with_plain_line_ends;

use crate::model::{Bound, Diagnostic, Disks, Milli, Problem, Severity, Tuning};

const DEFAULT_LISTEN: &str = "127.0.0.1:9753";

/// Past this many errors, or warnings, the rest of a file's are left out.
pub const MOST_DIAGNOSTICS: usize = 50;

/// The text of a config file, and of those that it includes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Texts {
    pub main: String,
    /// Names and texts, in the order in which their rules count.
    pub included: Vec<(Arc<str>, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<Chart>,
}

/// What the Helm chart says beside the text, so that one file of rules suits its pods and any other host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chart {
    pub port: u16,
    /// For a text that does not say.
    pub metrics: Detail,
}

impl From<&str> for Texts {
    fn from(main: &str) -> Self {
        Self { main: main.to_owned(), ..Self::default() }
    }
}

/// What the host offers, or the container that stands in for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// Those that are online and open to ordinary tasks.
    pub cpus: u64,
    /// Those CPUs in thousandths, or less under a quota.
    pub millicores: u64,
    pub memory: u64,
    pub page_size: u64,
}

impl Machine {
    pub fn cores(&self) -> f64 {
        Milli(self.millicores).as_f64()
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub agent: Agent,
    pub machine: Machine,
    pub disks: Disks,
    pub host: Capacity,
    pub floor: Floor,
    pub tuning: Tuning,
    /// Without it the API is never called.
    pub kubernetes: Option<Kubernetes>,
    pub rules: Vec<Rule>,
    /// Whether the file has no key at all, as when it is caught while being written.
    pub is_blank: bool,
    /// The included files of which that is true.
    pub blank_includes: Vec<Arc<str>>,
    pub lines: Lines,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    pub dry_run: bool,
    pub history_dir: PathBuf,
    pub metrics: Detail,
}

/// How many series each cgroup gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(ascii_case_insensitive)]
pub enum Detail {
    #[default]
    Full,
    Lean,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubernetes {
    /// `None` for `$NODE_NAME`.
    pub node: Option<String>,
    /// `None` for the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Whether a pod is told what cgflex costs it.
    pub events: bool,
}

/// What is on offer to cgroups.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cpu: Milli,
    pub memory: u64,
    pub overcommit: Option<Milli>,
    pub manages_parents: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Floor {
    pub cpu: Option<Milli>,
    pub share: Option<Share>,
    pub memory: Option<u64>,
}

/// One `[[group]]`.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub cgroup: Scope,
    /// With one, the rule is for containers alone.
    pub selector: Option<Selector>,
    pub create: bool,
    pub protect: bool,
    pub on_conflict: OnConflict,
    pub cpu: Cpu,
    pub memory: Memory,
    pub io: Io,
    pub tasks: Option<Bound<u64>>,
    pub lines: Lines,
}

impl Rule {
    /// Whether cgflex adds it itself, after all the others.
    pub fn is_built_in(&self) -> bool {
        self.lines.of("name").is_none()
    }

    /// What it is for, in words.
    pub fn target(&self) -> String {
        match &self.selector {
            None if self.cgroup.patterns.is_empty() => "the parents of elastic cgroups".to_owned(),
            None => self.cgroup.to_string(),
            Some(selector) if self.cgroup == Scope::everything() => selector.to_string(),
            Some(selector) => format!("{}, {selector}", self.cgroup),
        }
    }
}

/// What to do about a limit that someone else has lowered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum OnConflict {
    Enforce,
    /// It stands until they lift it.
    #[default]
    Lower,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub mode: Option<Mode>,
    pub request: Option<Request>,
    pub ceiling: Option<Ceiling>,
    pub share: Option<Share>,
    pub credit: Option<Duration>,
    pub burst: Option<Duration>,
    pub period: Option<Duration>,
    pub revocable: Option<bool>,
    pub priority: Option<i8>,
    pub demote: Option<bool>,
    pub startup: Option<Startup>,
}

/// A higher hard limit from each start, until the workload is ready or the time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{limit} for at most {longest:?}")]
pub struct Startup {
    pub limit: Bound<Milli>,
    pub longest: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub min: Option<Bound<u64>>,
    pub request: Option<Bound<u64>>,
    pub high: Option<Bound<u64>>,
    pub limit: Option<Bound<u64>>,
    pub swap: Option<Bound<u64>>,
    pub oom_group: Option<bool>,
    pub kill_to_fit: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Io {
    /// In the order of [`crate::model::IoLimit::ALL`].
    pub limits: [Option<Bound<u64>>; 4],
    pub weight: Option<u64>,
    /// Devices, or paths on them. With none, the limits are for every disk.
    pub devices: Vec<String>,
}

impl Io {
    pub fn sets_anything(&self) -> bool {
        self.weight.is_some() || self.limits.iter().any(Option::is_some)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, EnumString, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Mode {
    Shared,
    Strict,
    Relaxed,
    Elastic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Cores(Milli),
    /// Whatever the cgroup's owner wrote to `cpu.max`.
    Inherit,
    /// The container's Kubernetes request.
    Pod,
}

/// The three ways to give a hard CPU limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    Limit(Bound<Milli>),
    Relax(Milli),
    Quota(Duration),
}

impl Ceiling {
    pub fn key(self) -> &'static str {
        match self {
            Self::Limit(_) => "cpu.limit",
            Self::Relax(_) => "cpu.relax",
            Self::Quota(_) => "cpu.quota",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Weight(u64),
    Shares(u64),
}

/// Where a table and its keys stand in the file.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// `None` in the main file.
    pub file: Option<Arc<str>>,
    table: Option<usize>,
    keys: BTreeMap<&'static str, usize>,
    /// Keys that were given but could not be read.
    unreadable: Vec<&'static str>,
}

impl Lines {
    pub fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn of(&self, key: &str) -> Option<usize> {
        self.keys.get(key).copied().or(self.table)
    }

    /// Whether a key is missing only because it has an error of its own.
    pub fn is_unreadable(&self, key: &str) -> bool {
        self.unreadable.contains(&key)
    }

    pub fn diagnose(&self, severity: Severity, key: &str, problem: Problem) -> Diagnostic {
        Diagnostic { file: self.file.clone(), ..Diagnostic::new(severity, self.of(key), Some(key), problem) }
    }
}
