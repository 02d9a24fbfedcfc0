//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases at every run, so that a failure can be repeated.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(9753), failure_persistence: None, ..Config::default() }
}
