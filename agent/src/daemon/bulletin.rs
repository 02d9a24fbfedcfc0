//! Where the control loop leaves its news for the HTTP thread.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use cgflex_core::{model::History, report::status::Status, spec::policy::Policy};

/// The control loop runs at least once a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// No lock that the control loop takes is held for longer than a swap.
pub struct Bulletin {
    /// With the policy that it was taken under.
    status: Mutex<Option<(Arc<Status>, Arc<Policy>)>>,
    history: Mutex<Arc<History>>,
    last_beat: Mutex<Instant>,
    ready: AtomicBool,
    pub slowed_scrapes: AtomicU64,
}

impl Default for Bulletin {
    fn default() -> Self {
        Self {
            status: Mutex::default(),
            history: Mutex::default(),
            last_beat: Mutex::new(Instant::now()),
            ready: AtomicBool::default(),
            slowed_scrapes: AtomicU64::default(),
        }
    }
}

impl Bulletin {
    pub fn post(&self, status: Status, policy: Arc<Policy>) {
        let old = self.status.lock().unwrap_or_else(PoisonError::into_inner).replace((Arc::new(status), policy));
        drop(old);
    }

    pub fn beat(&self) {
        *self.last_beat.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    pub fn status(&self) -> Option<(Arc<Status>, Arc<Policy>)> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn history(&self) -> Arc<History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn change_history(&self, change: impl FnOnce(&mut History)) {
        change(Arc::make_mut(&mut self.history.lock().unwrap_or_else(PoisonError::into_inner)));
    }

    pub fn is_alive(&self) -> bool {
        self.last_beat.lock().unwrap_or_else(PoisonError::into_inner).elapsed() < LONGEST_SILENCE
    }
}
