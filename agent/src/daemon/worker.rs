//! Threads for the calls that can block for long, so that tuning never waits for them.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    cgroup::Tree,
    control::Id,
    enforce::{self, Shrink, UnitChange},
    journal::Entry,
    problem::Problem,
};

pub enum Finished {
    Shrink(Shrink, Result<(), Problem>),
    UnitChange(Id, UnitChange, Result<(), Problem>),
    /// The entry with this inode is no longer needed.
    Release(Id),
}

type Job = Box<dyn FnOnce() -> Finished + Send>;

/// A group has one job at a time for each purpose, which bounds the queues.
pub struct Workers {
    memory: mpsc::Sender<Job>,
    systemd: mpsc::Sender<Job>,
}

fn spawn(name: &str, finished: UnboundedSender<Finished>) -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || jobs.into_iter().try_for_each(|job| finished.send(job()).ok()))?;
    Ok(sender)
}

impl Workers {
    pub fn start() -> io::Result<(Self, UnboundedReceiver<Finished>)> {
        let (sender, finished) = unbounded_channel();
        Ok((Self { memory: spawn("memory", sender.clone())?, systemd: spawn("systemd", sender)? }, finished))
    }

    pub fn shrink(&self, tree: Arc<Tree>, shrink: Shrink) {
        submit(&self.memory, move || {
            let result = shrink.run(&tree);
            Finished::Shrink(shrink, result)
        });
    }

    pub fn tell_systemd(&self, id: Id, change: UnitChange) {
        submit(&self.systemd, move || {
            let result = change.run();
            Finished::UnitChange(id, change, result)
        });
    }

    pub fn release_stopped_unit(&self, entry: Entry) {
        submit(&self.systemd, move || {
            enforce::release_stopped_unit(&entry);
            Finished::Release(entry.inode)
        });
    }
}

fn submit(worker: &mpsc::Sender<Job>, job: impl FnOnce() -> Finished + Send + 'static) {
    worker.send(Box::new(job)).expect("a worker lives as long as the agent");
}
