//! Where the control loop leaves its news for the HTTP thread.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use cgflex_core::{model::History, report::status::Status};
use parking_lot::Mutex;

/// The control loop runs at least once a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// No lock that the control loop takes is held for longer than a swap.
#[derive(smart_default::SmartDefault)]
pub struct Bulletin {
    status: Mutex<Option<Arc<Status>>>,
    history: Mutex<Arc<History>>,
    #[default(Mutex::new(Instant::now()))]
    last_beat: Mutex<Instant>,
    ready: AtomicBool,
    pub slowed_scrapes: AtomicU64,
}

impl Bulletin {
    pub fn post(&self, status: Status) {
        let old = self.status.lock().replace(Arc::new(status));
        drop(old);
    }

    pub fn beat(&self) {
        *self.last_beat.lock() = Instant::now();
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    pub fn status(&self) -> Option<Arc<Status>> {
        self.status.lock().clone()
    }

    pub fn history(&self) -> Arc<History> {
        self.history.lock().clone()
    }

    pub fn change_history(&self, change: impl FnOnce(&mut History)) {
        change(Arc::make_mut(&mut self.history.lock()));
    }

    pub fn is_alive(&self) -> bool {
        self.last_beat.lock().elapsed() < LONGEST_SILENCE
    }
}
