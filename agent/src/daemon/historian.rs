//! Keeps the history of use on a thread of its own, so that a slow disk holds no recall up.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    time::{Duration, Instant},
};

use cgflex_core::model::{History, Observation, Workload};
use log::warn;

use super::bulletin::Bulletin;
use crate::host::{
    history::{self, Loaded},
    threads,
};

const SAVE_EVERY: Duration = Duration::from_secs(300);
/// The first save is early, to tell soon of a directory that cannot be written.
const FIRST_SAVE: Duration = Duration::from_secs(1);
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
/// In ticks. What comes while the queue is full is dropped.
const QUEUE: usize = 8;
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub type Observations = Vec<(Workload, Observation)>;

pub struct Historian {
    queue: SyncSender<Observations>,
    /// It is disconnected when the thread ends.
    alive: Receiver<()>,
}

impl Historian {
    pub fn start(directory: PathBuf, may_write: bool, bulletin: Arc<Bulletin>) -> io::Result<Self> {
        let ((queue, queued), (life, alive)) = (mpsc::sync_channel(QUEUE), mpsc::channel());
        threads::spawn("history", move || {
            keep(&directory, may_write, &queued, &bulletin);
            drop(life);
        })?;
        Ok(Self { queue, alive })
    }

    pub fn add(&self, observations: Observations) {
        if !observations.is_empty() {
            _ = self.queue.try_send(observations);
        }
    }

    pub fn finish(self) {
        drop(self.queue);
        _ = self.alive.recv_timeout(TIME_TO_FINISH);
    }
}

/// Puts the stored history before what has been seen so far. Gives the lines that must be written back as they are.
fn load(directory: &Path, bulletin: &Bulletin) -> io::Result<Vec<Vec<u8>>> {
    let Loaded { history: stored, damaged_lines, foreign_lines } = history::load(directory)?;
    if damaged_lines > 0 {
        let shown = directory.display();
        warn!(
            "{damaged_lines} lines of the history in {shown} are damaged; `recommend` starts afresh for their workloads"
        );
    }
    bulletin.change_history(|history| {
        let seen = std::mem::replace(history, stored);
        history.append(seen);
    });
    Ok(foreign_lines)
}

fn keep(directory: &Path, may_write: bool, queued: &Receiver<Observations>, bulletin: &Bulletin) {
    let shown = directory.display();
    let mut foreign_lines = load(directory, bulletin).inspect_err(|error| {
        warn!("cannot read the history in {shown} ({error}), so it is left as it is for now; check agent.history_dir");
    });
    let (mut due, mut is_unsaved, mut has_failed) = (Instant::now() + FIRST_SAVE, true, false);
    loop {
        let received = queued.recv_timeout(due.saturating_duration_since(Instant::now()));
        let is_last = matches!(received, Err(RecvTimeoutError::Disconnected));
        if let Ok(observations) = received {
            let today = history::today();
            let add = |history: &mut History| observations.into_iter().for_each(|(of, it)| history.add(today, of, it));
            bulletin.change_history(add);
            is_unsaved = true;
        }
        if is_last || Instant::now() >= due {
            foreign_lines = foreign_lines.or_else(|_| load(directory, bulletin));
            // What cannot be read is never overwritten.
            let kept = foreign_lines.as_ref().ok().filter(|_| may_write && is_unsaved);
            let failure = kept.and_then(|kept| history::save(directory, &bulletin.history(), kept).err());
            if let Some(error) = failure.as_ref().filter(|_| !has_failed) {
                warn!(
                    "cannot write the history in {shown} ({error}), so `recommend` will forget it at a restart; make \
                     that a writable directory, or change agent.history_dir"
                );
            }
            due = Instant::now() + if foreign_lines.is_ok() { SAVE_EVERY } else { READ_AGAIN_AFTER };
            (is_unsaved, has_failed) = (failure.is_some() || foreign_lines.is_err(), failure.is_some());
        }
        if is_last {
            return;
        }
    }
}
