//! Threads for the calls that can block for long, so that tuning never waits for them.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{cgroup::Tree, enforce::Shrink, problem::Problem};

pub enum Finished {
    Shrink(Shrink, Result<(), Problem>),
}

type Job = Box<dyn FnOnce() -> Finished + Send>;

/// A group has one job at a time for each purpose, which bounds the queues.
pub struct Workers {
    memory: mpsc::Sender<Job>,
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
        Ok((Self { memory: spawn("memory", sender)? }, finished))
    }

    pub fn shrink(&self, tree: Arc<Tree>, shrink: Shrink) {
        let job = move || {
            let result = shrink.run(&tree);
            Finished::Shrink(shrink, result)
        };
        self.memory.send(Box::new(job)).expect("a worker lives as long as the agent");
    }
}
