//! Helpers for unit tests.

use crate::{
    model::Diagnostic,
    spec::{Policy, config::Machine},
};

pub const MACHINE: Machine = Machine { cpus: 4, millicores: 4000, memory: 8 << 30, page_size: 4096 };

pub fn policy(text: &str) -> Policy {
    let (policy, diagnostics) = Policy::from_texts(text.into(), MACHINE);
    policy.unwrap_or_else(|| panic!("refused: {diagnostics:#?}"))
}

pub fn diagnostics(text: &str) -> Vec<Diagnostic> {
    Policy::from_texts(text.into(), MACHINE).1
}

/// A file with one group, whose own keys start on line 4.
pub fn group(keys: &str) -> String {
    format!("[[group]]\nname = \"g\"\ncgroup = \"g\"\n{keys}\n")
}
