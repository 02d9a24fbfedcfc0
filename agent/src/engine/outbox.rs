//! The effects that the engine has yet to hand over. A dry run is kept from changing the host here.

use rustc_hash::FxHashSet;

use super::protocol::{Effect, Generation, Level};

#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    dry_run: bool,
    warned: FxHashSet<String>,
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
        const MOST_KEPT: usize = 100;
        if self.warned.len() < MOST_KEPT && self.warned.insert(message.clone()) {
            self.warn(message);
        }
    }

    pub fn forget_warnings(&mut self) {
        self.warned.clear();
    }
}
