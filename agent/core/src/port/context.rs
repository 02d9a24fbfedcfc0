//! What every part of the engine is handed: the host, the setup, and a log that does not repeat itself.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    Action, Generation, Host, Level, Setup,
    dry_run::{DryRun, Pretended},
};
use crate::model::{PodNames, Time};

const MOST_WARNINGS_A_MINUTE: usize = 100;
const MINUTE: Duration = Duration::from_secs(60);
const WARNING_REPEATS_AFTER: Duration = Duration::from_secs(3600);

/// What a [`Context`] keeps from one event to the next.
#[derive(Default)]
pub struct Session {
    warnings: Warnings,
    last_generation: Generation,
    pretended: Pretended,
    pod_names: PodNames,
}

impl Session {
    /// This is the one place where a dry run is kept from the real host.
    pub fn connect(&mut self, setup: &Setup, host: &mut dyn Host, work: impl FnOnce(&mut Context)) {
        let Self { warnings, last_generation, pretended, pod_names } = self;
        let host: &mut dyn Host = if setup.dry_run { &mut DryRun { host, pretended } } else { host };
        work(&mut Context { host, setup, pod_names, warnings, last_generation });
    }
}

#[derive(derive_more::Deref, derive_more::DerefMut)]
pub struct Context<'a> {
    #[deref]
    #[deref_mut]
    host: &'a mut dyn Host,
    pub setup: &'a Setup,
    pub pod_names: &'a mut PodNames,
    warnings: &'a mut Warnings,
    last_generation: &'a mut Generation,
}

impl Context<'_> {
    pub fn is_due(&self, at: Option<Time>) -> bool {
        at.is_some_and(|at| at <= self.now())
    }

    pub fn new_generation(&mut self) -> Generation {
        self.last_generation.advance()
    }

    fn log(&mut self, level: Level, message: String) {
        self.host.act(Action::Log(level, self.pod_names.put_into(message)));
    }

    pub fn debug(&mut self, message: String) {
        self.log(Level::Debug, message);
    }

    pub fn info(&mut self, message: String) {
        self.log(Level::Info, message);
    }

    pub fn warn(&mut self, message: String) {
        self.log(Level::Warn, message);
    }

    /// For what would otherwise be said at every scan.
    pub fn warn_once(&mut self, message: String) {
        if self.warnings.admit(&message) {
            self.warn(message);
        }
    }

    pub fn age_warnings(&mut self) {
        self.pod_names.expire(self.host.now());
        if let left_out @ 1.. = self.warnings.age(self.host.now()) {
            self.warn(format!("{left_out} more warnings were left out in the last minute; see `cgflex status`"));
        }
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.given.clear();
    }
}

#[derive(Default)]
struct Warnings {
    /// With the minute in which each was given.
    given: FxHashMap<String, Time>,
    minute: Time,
    in_minute: usize,
}

impl Warnings {
    fn admit(&mut self, message: &str) -> bool {
        if self.given.contains_key(message) {
            return false;
        }
        self.in_minute += 1;
        self.in_minute <= MOST_WARNINGS_A_MINUTE && self.given.insert(message.to_owned(), self.minute).is_none()
    }

    /// Gives how many were left out, if a minute has ended.
    fn age(&mut self, now: Time) -> usize {
        if now < self.minute + MINUTE {
            return 0;
        }
        self.minute = now;
        self.given.retain(|_, given| now < *given + WARNING_REPEATS_AFTER);
        std::mem::take(&mut self.in_minute).saturating_sub(MOST_WARNINGS_A_MINUTE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_go_on_after_a_flood_and_repeat_only_after_an_hour() {
        let mut warnings = Warnings::default();
        let mut left_out_and_given = |seconds, numbers: std::ops::Range<u32>| {
            let left_out = warnings.age(Duration::from_secs(seconds));
            (left_out, numbers.filter(|number| warnings.admit(&number.to_string())).count())
        };
        assert_eq!([left_out_and_given(1, 0..150), left_out_and_given(59, 150..151)], [(0, 100), (0, 0)]);
        assert_eq!(left_out_and_given(60, 90..120), (51, 20));
        assert_eq!([left_out_and_given(3000, 0..1), left_out_and_given(3600, 0..1)], [(0, 0), (0, 1)]);
    }
}
