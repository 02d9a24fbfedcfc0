//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

const DEFAULT_SEED: u64 = 9753;

/// What every random test starts from. It is the same at every run unless `CGFLEX_SEED` is set, so that a failure
/// can be repeated.
pub fn seed() -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("CGFLEX_SEED is {text:?}; give a whole number"));
    std::env::var("CGFLEX_SEED").map_or(DEFAULT_SEED, parse)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..Config::default() }
}
