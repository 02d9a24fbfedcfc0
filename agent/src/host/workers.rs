//! Threads for the jobs that can block for long, so that tuning never waits for them.

use std::{
    io,
    sync::{Arc, Weak, mpsc},
};

use cgflex_core::port::{Event, Generation, Job, Outcome, Work};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    cgroupfs::{CgroupDir, Tree},
    shrink::Shrink,
    systemd, threads,
};

/// A job is wanted for as long as what its `Weak` points to lives.
type Assignment = (Job, Weak<()>, Option<Arc<CgroupDir>>);

/// A cgroup has one job at a time for each purpose, which bounds the queues.
pub struct Workers {
    memory: mpsc::Sender<Assignment>,
    systemd: mpsc::Sender<Assignment>,
    /// Those that have had a job, and have not ended.
    generations: FxHashMap<Generation, Arc<()>>,
}

impl Workers {
    pub fn start(tree: Arc<Tree>, finished: UnboundedSender<Event>) -> io::Result<Self> {
        let work = move |(job, generation, cgroup): Assignment| {
            let is_wanted = || generation.strong_count() > 0;
            let outcome = match (&job.work, cgroup) {
                _ if !is_wanted() => Outcome::Dropped,
                (&Work::Shrink { change, may_kill, may_reclaim }, Some(cgroup)) => {
                    Shrink { tree: &tree, cgroup: &cgroup, may_kill, may_reclaim }.run(change, is_wanted)
                }
                (Work::Shrink { .. }, None) => Outcome::Dropped,
                (Work::TellUnit(change), cgroup) => systemd::tell(change, cgroup.as_deref(), is_wanted),
                (Work::ReleaseUnit(change), _) => systemd::release(change, is_wanted),
            };
            _ = finished.send(Event::Finished(job, outcome));
        };
        let (memory, systemd) = (threads::serve("memory", work.clone())?, threads::serve("systemd", work)?);
        Ok(Self { memory, systemd, generations: FxHashMap::default() })
    }

    pub fn submit(&mut self, cgroup: Option<Arc<CgroupDir>>, job: Job) {
        let generation = Arc::downgrade(self.generations.entry(job.generation).or_default());
        let worker = if matches!(job.work, Work::Shrink { .. }) { &self.memory } else { &self.systemd };
        worker.send((job, generation, cgroup)).expect("a worker lives as long as its queue");
    }

    pub fn end(&mut self, generation: Generation) {
        self.generations.remove(&generation);
    }
}
