//! The effects that the engine has yet to hand over. A dry run is kept from changing the host here.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    Time,
    protocol::{Effect, Generation, Level},
};

const MOST_WARNINGS_A_MINUTE: usize = 100;
const MINUTE: Duration = Duration::from_secs(60);
/// A warning is not repeated for this long.
const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    dry_run: bool,
    /// With the minute in which each was given.
    warned: FxHashMap<String, Time>,
    minute: Time,
    warnings_in_minute: usize,
    last_generation: Generation,
}

impl Outbox {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    pub fn take(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn push(&mut self, effect: Effect) {
        let changes_the_host =
            matches!(effect, Effect::Start(_) | Effect::Save(_) | Effect::Forget(_) | Effect::Note(..));
        if !(self.dry_run && changes_the_host) {
            self.effects.push(effect);
        }
    }

    pub fn new_generation(&mut self) -> Generation {
        self.last_generation.advance()
    }

    pub fn debug(&mut self, message: String) {
        self.push(Effect::Log(Level::Debug, message));
    }

    pub fn info(&mut self, message: String) {
        self.push(Effect::Log(Level::Info, message));
    }

    pub fn warn(&mut self, message: String) {
        self.push(Effect::Log(Level::Warn, message));
    }

    /// For what would otherwise be said at every scan.
    pub fn warn_once(&mut self, message: String) {
        if self.warned.contains_key(&message) {
            return;
        }
        self.warnings_in_minute += 1;
        if self.warnings_in_minute <= MOST_WARNINGS_A_MINUTE {
            self.warned.insert(message.clone(), self.minute);
            self.warn(message);
        }
    }

    pub fn tick(&mut self, now: Time) {
        if now < self.minute + MINUTE {
            return;
        }
        self.minute = now;
        self.warned.retain(|_, given| now < *given + MEMORY);
        if let left_out @ 1.. = std::mem::take(&mut self.warnings_in_minute).saturating_sub(MOST_WARNINGS_A_MINUTE) {
            self.warn(format!("{left_out} more warnings were left out in the last minute; see `cgflex status`"));
        }
    }

    pub fn forget_warnings(&mut self) {
        self.warned.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_go_on_after_a_flood_and_repeat_only_after_an_hour() {
        let mut out = Outbox::default();
        let mut given_at = |seconds, warnings: std::ops::Range<u32>| {
            out.tick(Duration::from_secs(seconds));
            warnings.for_each(|number| out.warn_once(number.to_string()));
            out.take().len()
        };
        assert_eq!([given_at(1, 0..150), given_at(59, 150..151)], [100, 0]);
        assert_eq!(given_at(60, 90..120), 1 + 20, "one says how many were left out");
        assert_eq!([given_at(3000, 0..1), given_at(3600, 0..1)], [0, 1]);
    }
}
