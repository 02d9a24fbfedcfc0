//! What is wrong with an input, and how to mend it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display, derive_more::Error)]
#[display("{cause}; {remedy}")]
pub struct Problem {
    pub cause: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

/// Why something could not be done to a cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}", Problem::from(self.clone()))]
pub enum CgroupError {
    /// The cgroup was removed, which is nobody's fault.
    Gone,
    Failed(Problem),
}

pub type CgroupResult<T> = Result<T, CgroupError>;

impl From<CgroupError> for Problem {
    fn from(error: CgroupError) -> Self {
        match error {
            CgroupError::Gone => Self::new("the cgroup does not exist", "make it, or set create = true"),
            CgroupError::Failed(problem) => problem,
        }
    }
}

impl std::error::Error for CgroupError {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// A problem at a place in the config file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// The included file that it is in, if it is not in the main one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    pub line: Option<usize>,
    pub key: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl Diagnostic {
    pub fn new(severity: Severity, line: Option<usize>, key: Option<&str>, problem: Problem) -> Self {
        // They quote the file, in which one value can run to megabytes.
        let short = |text: &str| if text.len() > 1000 { format!("{text:.600}...") } else { text.to_owned() };
        let (message, remedy) = (short(&problem.cause), short(&problem.remedy));
        Self { severity, file: None, line, key: key.map(short), message, remedy }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// One line, in the `file:line:` form that editors follow.
    pub fn located_in(&self, main_file: &str) -> String {
        let file = self.file.as_deref().unwrap_or(main_file);
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = if self.is_error() { "error" } else { "warning" };
        let key = self.key.as_ref().map(|key| format!("{key}: ")).unwrap_or_default();
        printable(&format!("{file}{line}: {severity}: {key}{}; {}", self.message, self.remedy))
    }
}

/// Whether `typed` is `meant` but for its case or a slip of the finger. Names that differ in a number are different things.
pub fn is_slip(typed: &str, meant: &str) -> bool {
    let letters = |text: &str| text.chars().filter(|c| !c.is_ascii_digit()).collect::<String>();
    // An ending that both have, such as ".service", makes them no more alike.
    let stem = |text: &str| text.rsplit_once('.').map_or(text, |(stem, _)| stem).len();
    let most = (stem(typed).min(stem(meant)) / 4).clamp(1, 2);
    typed.len().abs_diff(meant.len()) <= most
        && letters(typed) != letters(meant)
        && strsim::osa_distance(&typed.to_lowercase(), &meant.to_lowercase()) <= most
}

/// Spells out characters that would steer a terminal, since others choose the names of cgroups.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slip_is_taken_for_one() {
        let slips = [("wbe", "web"), ("Web", "web"), ("postgersql.servcie", "postgresql.service")];
        let others = [("session-3.scope", "init.scope"), ("db-1", "db-2"), ("ssh.service", "s3.service"), ("a", "a")];
        assert!(slips.iter().all(|it| is_slip(it.0, it.1)) && !others.iter().any(|it| is_slip(it.0, it.1)));
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\tb\u{202e}é\\x2d"), "a\\u{1b}[2J\\tb\\u{202e}é\\x2d");
    }
}
