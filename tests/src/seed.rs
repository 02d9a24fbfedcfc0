//! Where tests get their random numbers from.

pub const SEED_VARIABLE: &str = "CGFLEX_SEED";

/// It is the same at every run unless [`SEED_VARIABLE`] is set, so that a failure can be repeated.
pub fn seed() -> u64 {
    let parse =
        |text: String| text.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} is {text:?}; give a whole number"));
    std::env::var(SEED_VARIABLE).map_or(1, parse)
}
