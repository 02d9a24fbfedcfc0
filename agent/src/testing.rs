//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::{config::Machine, policy::Policy, problem::Diagnostic};

pub const MACHINE: Machine = Machine { cpus: 4, memory: 8 << 30, page_size: 4096 };

/// The same cases at every run, so that a failure can be repeated.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(9753), failure_persistence: None, ..Config::default() }
}

pub fn policy(text: &str) -> Policy {
    let (policy, diagnostics) = Policy::from_text(text, MACHINE);
    policy.unwrap_or_else(|| panic!("refused: {diagnostics:#?}"))
}

pub fn diagnostics(text: &str) -> Vec<Diagnostic> {
    Policy::from_text(text, MACHINE).1
}

/// A file with one group, whose own keys start on line 4.
pub fn group(keys: &str) -> String {
    format!("[[group]]\nname = \"g\"\ncgroup = \"g\"\n{keys}\n")
}
