//! Waiting for what happens in other processes.

use std::{
    ops::RangeInclusive,
    thread,
    time::{Duration, Instant},
};

/// Long enough for anything that should be prompt.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long a load gets to spread over the CPUs, and a quota to take hold, before they are measured.
pub(crate) const SETTLING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Whether `condition` came true in time.
#[must_use]
pub fn within(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}

/// Fails unless `condition` comes true in time. `claim` says what it means: "the quota falls".
#[track_caller]
pub fn eventually(timeout: Duration, claim: &str, condition: impl FnMut() -> bool) {
    assert!(within(timeout, condition), "still not true after {timeout:?}: {claim}");
}

/// Fails if `condition` is ever seen false during `span`.
#[track_caller]
pub fn holds_for(span: Duration, claim: &str, mut condition: impl FnMut() -> bool) {
    assert!(!within(span, || !condition()), "did not stay true for {span:?}: {claim}");
}

/// Fails unless `measure` gives three figures in a row within `range`.
#[track_caller]
pub fn assert_steady(claim: &str, range: RangeInclusive<f64>, mut measure: impl FnMut() -> f64) {
    thread::sleep(SETTLING);
    let seen = [(); 3].map(|()| measure());
    println!("{claim}: {seen:.3?}");
    assert!(seen.iter().all(|it| range.contains(it)), "not steadily within {range:.3?}: {claim}; it was {seen:.3?}");
}
