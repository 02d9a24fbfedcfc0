//! Keeps the history of use on a thread of its own, so that a slow disk holds no recall up.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    time::{Duration, Instant, SystemTime},
};

use cgflex_core::model::{History, Observation, Workload};
use log::warn;

use super::bulletin::Bulletin;
use crate::host::{history, threads};

const SAVE_EVERY: Duration = Duration::from_secs(300);
/// The first save is early, to tell soon of a directory that cannot be written.
const FIRST_SAVE: Duration = Duration::from_secs(1);
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
/// In ticks. What comes while the queue is full is dropped.
const QUEUE: usize = 8;
const DAY_SECONDS: u64 = 86_400;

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

fn keep(directory: &Path, may_write: bool, queued: &Receiver<Observations>, bulletin: &Bulletin) {
    let shown = directory.display();
    let (loaded, damaged) = history::load(directory).unwrap_or_else(|error| {
        warn!("cannot read the history in {shown} ({error}), so `recommend` starts afresh; check agent.history_dir");
        (History::default(), 0)
    });
    if damaged > 0 {
        warn!("{damaged} lines of the history in {shown} are damaged; `recommend` starts afresh for their workloads");
    }
    bulletin.change_history(|history| *history = loaded);
    let (mut due, mut is_unsaved, mut has_failed) = (Instant::now() + FIRST_SAVE, true, false);
    loop {
        let received = queued.recv_timeout(due.saturating_duration_since(Instant::now()));
        let is_last = matches!(received, Err(RecvTimeoutError::Disconnected));
        if let Ok(observations) = received {
            let today = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / DAY_SECONDS) as u32;
            let add = |history: &mut History| observations.into_iter().for_each(|(of, it)| history.add(today, of, it));
            bulletin.change_history(add);
            is_unsaved = true;
        }
        if is_last || Instant::now() >= due {
            let failure =
                (may_write && is_unsaved).then(|| history::save(directory, &bulletin.history()).err()).flatten();
            if let Some(error) = failure.as_ref().filter(|_| !has_failed) {
                warn!(
                    "cannot write the history in {shown} ({error}), so `recommend` will forget it at a restart; make \
                     that a writable directory, or change agent.history_dir"
                );
            }
            (due, is_unsaved, has_failed) = (Instant::now() + SAVE_EVERY, failure.is_some(), failure.is_some());
        }
        if is_last {
            return;
        }
    }
}
