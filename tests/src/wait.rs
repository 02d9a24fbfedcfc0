//! Waiting for what happens in other processes.

use std::{
    ops::RangeInclusive,
    thread,
    time::{Duration, Instant},
};

/// Long enough for anything that should be prompt, under emulation on a busy host.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// Under emulation, loading the probe takes up to 5 s of CPU time, and the agent may have to share that CPU with a hog.
pub const START_PATIENCE: Duration = Duration::from_secs(90);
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

/// Fails unless `measure` keeps giving a figure within `range`. A busy host can hold the whole guest
/// up, so a few may miss, but the fits must get three ahead before the fourth miss. Being held up
/// adds to no figure, so their mean must not be above the range either.
#[track_caller]
pub fn assert_steady(claim: &str, range: RangeInclusive<f64>, measure: impl FnMut() -> f64) {
    let (is_steady, seen) = judge(&range, measure);
    println!("{claim}: {seen:.3?}");
    assert!(is_steady, "not steadily within {range:.3?}: {claim}; it was {seen:.3?}");
}

/// The verdict, and the figures that it rests on.
fn judge(range: &RangeInclusive<f64>, mut measure: impl FnMut() -> f64) -> (bool, Vec<f64>) {
    // The first may be taken while things settle.
    let mut seen = Vec::from_iter(Some(measure()).filter(|first| range.contains(first)));
    loop {
        seen.push(measure());
        let fits = seen.iter().filter(|figure| range.contains(figure)).count();
        let (misses, mean) = (seen.len() - fits, seen.iter().sum::<f64>() / seen.len() as f64);
        if misses == 4 || fits == misses + 3 {
            return (misses < 4 && mean <= *range.end(), seen);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_steady(pattern: &[f64]) -> bool {
        let mut figures = pattern.iter().cycle();
        judge(&(0.9..=1.1), || *figures.next().unwrap()).0
    }

    #[test]
    fn settling_and_a_stall_are_forgiven() {
        assert!(is_steady(&[1.0]));
        assert!(is_steady(&[2.0, 1.0, 1.0, 1.0]));
        assert!(is_steady(&[1.0, 0.3, 1.0, 1.0, 1.0]));
    }

    #[test]
    fn a_figure_that_fits_only_at_times_or_overshoots_far_is_not_steady() {
        assert!(!is_steady(&[1.0, 0.5]));
        assert!(!is_steady(&[1.0, 1.0, 0.5, 0.5]));
        assert!(!is_steady(&[1.0, 2.0, 1.0, 1.0, 1.0]));
        assert!(!is_steady(&[f64::NAN]));
    }
}
