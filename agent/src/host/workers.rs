//! Threads for the jobs that can block for long, so that tuning never waits for them.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use cgflex_core::port::{Event, Generation, Job, Outcome, Work};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    cgroupfs::{CgroupDir, Tree},
    shrink, systemd,
};

/// A job's generation, and a number that tells it from others of that generation.
type Ticket = (Generation, u64);

/// The tickets of the unfinished jobs whose generations have not ended.
#[derive(Clone, Default)]
struct Wanted(Arc<Mutex<BTreeSet<Ticket>>>);

impl Wanted {
    fn tickets(&self) -> MutexGuard<'_, BTreeSet<Ticket>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Assignment {
    job: Job,
    ticket: Ticket,
    cgroup: Option<Arc<CgroupDir>>,
}

/// A cgroup has one job at a time for each purpose, which bounds the queues.
pub struct Workers {
    memory: mpsc::Sender<Assignment>,
    systemd: mpsc::Sender<Assignment>,
    wanted: Wanted,
    submitted: u64,
}

impl Workers {
    pub fn start(tree: Arc<Tree>, finished: &UnboundedSender<Event>) -> io::Result<Self> {
        let wanted = Wanted::default();
        let spawn = |name| spawn(name, tree.clone(), wanted.clone(), finished.clone());
        Ok(Self { memory: spawn("memory")?, systemd: spawn("systemd")?, wanted, submitted: 0 })
    }

    pub fn submit(&mut self, cgroup: Option<Arc<CgroupDir>>, job: Job) {
        self.submitted += 1;
        let ticket = (job.generation, self.submitted);
        self.wanted.tickets().insert(ticket);
        let worker = if matches!(job.work, Work::Shrink { .. }) { &self.memory } else { &self.systemd };
        worker.send(Assignment { job, ticket, cgroup }).expect("a worker lives as long as its queue");
    }

    pub fn end(&self, generation: Generation) {
        self.wanted.tickets().extract_if((generation, 0)..=(generation, u64::MAX), |_| true).for_each(drop);
    }
}

fn spawn(
    name: &str,
    tree: Arc<Tree>,
    wanted: Wanted,
    finished: UnboundedSender<Event>,
) -> io::Result<mpsc::Sender<Assignment>> {
    let (sender, assignments) = mpsc::channel();
    let work = move |Assignment { job, ticket, cgroup }| {
        let is_wanted = || wanted.tickets().contains(&ticket);
        let outcome = match (&job.work, cgroup) {
            _ if !is_wanted() => Outcome::Dropped,
            (Work::Shrink { change, may_kill, may_reclaim }, Some(cgroup)) => {
                shrink::Shrink { tree: &tree, cgroup: &cgroup, may_kill: *may_kill, may_reclaim: *may_reclaim }
                    .run(*change, is_wanted)
            }
            (Work::Shrink { .. }, None) => Outcome::Dropped,
            (Work::TellUnit(change), _) => systemd::tell(change, is_wanted),
            (Work::ReleaseUnit(change), _) => systemd::release(change, is_wanted),
        };
        wanted.tickets().remove(&ticket);
        finished.send(Event::Finished(job, outcome)).ok()
    };
    thread::Builder::new().name(name.to_owned()).spawn(move || assignments.into_iter().try_for_each(work))?;
    Ok(sender)
}
