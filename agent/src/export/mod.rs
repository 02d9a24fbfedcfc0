//! From the agent's snapshot to metrics and JSON, served over HTTP on a thread of their own.

mod body;
mod http;
mod metrics;
mod series;

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub use http::serve;

use crate::status::Status;

/// The control loop runs at least once a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// Where the control loop leaves its news. No lock is held for longer than a swap.
pub struct Board {
    status: Mutex<Option<Arc<Status>>>,
    last_beat: Mutex<Instant>,
    ready: AtomicBool,
}

impl Default for Board {
    fn default() -> Self {
        Self { status: Mutex::default(), last_beat: Mutex::new(Instant::now()), ready: AtomicBool::default() }
    }
}

impl Board {
    pub fn post(&self, status: Status) {
        let old = self.status.lock().unwrap_or_else(PoisonError::into_inner).replace(Arc::new(status));
        drop(old);
    }

    pub fn beat(&self) {
        *self.last_beat.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Relaxed);
    }

    fn status(&self) -> Option<Arc<Status>> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn is_alive(&self) -> bool {
        self.last_beat.lock().unwrap_or_else(PoisonError::into_inner).elapsed() < LONGEST_SILENCE
    }
}
