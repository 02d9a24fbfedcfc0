//! Judging a guest by its console. Only an explicit success, with no crash, passes.

/// A guest's init prints this, and then the exit status of its command.
pub const MARKER: &str = "cgflex-guest-exit: ";
const CRASHES: [&str; 4] = ["Kernel panic", "Oops: ", "kernel BUG at", "general protection fault"];

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Exited(i32),
    Crashed(String),
    Hung,
    Missing,
}

#[derive(Default)]
pub struct Judge {
    status: Option<i32>,
    crash: Option<String>,
}

impl Judge {
    pub fn hear(&mut self, line: &str) {
        if CRASHES.iter().any(|sign| line.contains(sign)) {
            self.crash.get_or_insert_with(|| line.to_owned());
        }
        // A later success never hides a failure.
        if let Some(status) = line.strip_prefix(MARKER).and_then(|status| status.trim().parse().ok())
            && self.status.is_none_or(|earlier| earlier == 0)
        {
            self.status = Some(status);
        }
    }

    pub fn verdict(self, timed_out: bool) -> Verdict {
        match (self.crash, self.status) {
            (Some(line), _) => Verdict::Crashed(line),
            _ if timed_out => Verdict::Hung,
            (None, Some(0)) => Verdict::Passed,
            (None, Some(status)) => Verdict::Exited(status),
            (None, None) => Verdict::Missing,
        }
    }
}

impl Verdict {
    pub fn into_result(self) -> anyhow::Result<()> {
        match self {
            Self::Passed => Ok(()),
            Self::Exited(status) => anyhow::bail!("the guest's command exited with status {status}"),
            Self::Crashed(line) => anyhow::bail!("the guest's kernel crashed: {line}"),
            Self::Hung => anyhow::bail!("the guest hung and was stopped"),
            Self::Missing => anyhow::bail!("the guest ended without a verdict; if it never booted, try `--accel tcg`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(console: &[&str], timed_out: bool) -> Verdict {
        let mut judge = Judge::default();
        console.iter().for_each(|line| judge.hear(line));
        judge.verdict(timed_out)
    }

    #[test]
    fn the_exit_status_decides() {
        assert_eq!(judge(&["test a ... ok", "cgflex-guest-exit: 0"], false), Verdict::Passed);
        assert_eq!(judge(&["cgflex-guest-exit: 101"], false), Verdict::Exited(101));
        assert_eq!(judge(&["cgflex-guest-exit: 1", "cgflex-guest-exit: 0"], false), Verdict::Exited(1));
    }

    #[test]
    fn silence_or_a_garbled_verdict_fails() {
        assert_eq!(judge(&[], false), Verdict::Missing);
        assert_eq!(judge(&["test result: ok. 3 passed; 0 failed"], false), Verdict::Missing);
        assert_eq!(judge(&["cgflex-guest-exit: ", "+ echo cgflex-guest-exit: 0"], false), Verdict::Missing);
    }

    #[test]
    fn a_crash_or_a_hang_fails_even_after_success() {
        let oops = "[    4.2] Oops: int3: 0000 [#1] SMP";
        assert_eq!(judge(&["cgflex-guest-exit: 0", oops, "Kernel panic"], false), Verdict::Crashed(oops.into()));
        assert_eq!(judge(&["cgflex-guest-exit: 0"], true), Verdict::Hung);
    }

    #[test]
    fn only_a_pass_is_no_error() {
        assert!(Verdict::Passed.into_result().is_ok());
        for verdict in [Verdict::Exited(1), Verdict::Crashed(String::new()), Verdict::Hung, Verdict::Missing] {
            assert!(verdict.into_result().is_err());
        }
    }
}
