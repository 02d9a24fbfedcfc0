//! What has passed and failed so far, and the summary.

use std::{fmt, time::Instant};

use anyhow::Result;

use crate::process::say;

/// The summary has already said what failed.
#[derive(Debug)]
pub struct Failed;

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tests failed")
    }
}

impl std::error::Error for Failed {}

#[derive(Default)]
pub struct Tally {
    passed: u32,
    failed: u32,
    problems: Vec<String>,
    /// Lines of the summary that fail nothing.
    notes: Vec<String>,
}

impl Tally {
    /// A step that fails without a failed test to show for it counts as one failure.
    pub fn step<T>(&mut self, name: &str, step: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        say(format!("Step: {name}"));
        let (started, failed_before) = (Instant::now(), self.failed);
        let outcome = step(self);
        let (verdict, seconds) = (if outcome.is_ok() { "ok" } else { "FAILED" }, started.elapsed().as_secs());
        let report = format!("{name}: {verdict} after {seconds} s");
        say(&report);
        self.note(report);
        if let Err(error) = &outcome {
            self.failed = self.failed.max(failed_before + 1);
            self.problems.push(format!("{name}: {error:#}"));
        }
        outcome.ok()
    }

    /// Adds up libtest's summary lines. A test that was ignored did not pass.
    pub fn count(&mut self, line: &str) {
        self.problems.extend(failed_test(line).map(str::to_owned));
        let Some((_, summary)) = line.strip_prefix("test result: ").and_then(|rest| rest.split_once(". ")) else {
            return;
        };
        for (number, outcome) in summary.split("; ").filter_map(|part| part.split_once(' ')) {
            match (number.parse::<u32>(), outcome) {
                (Ok(number), "passed") => self.passed += number,
                (Ok(number), "failed") => self.failed += number,
                (Ok(number @ 1..), "ignored") => {
                    self.failed += number;
                    self.problems.push(format!("{number} ignored; mend or remove such tests"));
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, line: String) {
        self.notes.push(line);
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.problems.extend(other.problems);
        self.notes.extend(other.notes);
    }

    pub fn passed(&self) -> u32 {
        self.passed
    }

    pub fn summarise(mut self) -> Result<()> {
        self.conclude();
        println!();
        self.notes.iter().for_each(|note| println!("{note}"));
        self.problems.iter().for_each(|problem| println!("FAILED: {problem}"));
        println!("{} passed, {} failed", self.passed, self.failed);
        if self.failed == 0 { Ok(()) } else { Err(Failed.into()) }
    }

    fn conclude(&mut self) {
        if self.passed + self.failed == 0 {
            self.failed = 1;
            self.problems.push("no test ran; check the filter".to_owned());
        }
    }
}

/// The test that this line of libtest's reports as failed.
pub fn failed_test(line: &str) -> Option<&str> {
    line.strip_prefix("test ")?.strip_suffix(" ... FAILED")?.split(' ').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_tests_are_counted_once() {
        let mut tally = Tally::default();
        tally.count("test result: ok. 3 passed; 0 failed; 0 ignored; 0 measured; 9 filtered out; finished in 0.1s");
        tally.step("guest", |tally| -> Result<()> {
            tally.count("test result: FAILED. 4 passed; 2 failed; 0 ignored; 0 measured");
            anyhow::bail!("status 101")
        });
        assert_eq!((tally.passed, tally.failed), (7, 2));
    }

    #[test]
    fn a_failure_in_one_guest_reaches_the_summary_by_name() {
        let [mut whole, mut guest] = <[Tally; 2]>::default();
        guest.count("test a::b ... ok");
        guest.count("test a::c ... FAILED");
        guest.count("test result: FAILED. 1 passed; 1 failed; 0 ignored; 0 measured");
        whole.add(guest);
        assert_eq!(whole.problems, ["a::c"]);
        assert!(whole.summarise().is_err());
    }

    #[test]
    fn a_broken_step_an_ignored_test_or_an_empty_run_fails() {
        let [mut broken, mut ignored, mut empty] = <[Tally; 3]>::default();
        broken.step("clippy", |_| -> Result<()> { anyhow::bail!("a warning") });
        ignored.count("test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured");
        empty.count("test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured");
        for mut tally in [broken, ignored, empty] {
            tally.conclude();
            assert_eq!((tally.failed, tally.problems.len()), (1, 1));
        }
    }
}
