//! The threads beside the control loop.

use std::{io, mem::ManuallyDrop, sync::mpsc, thread};

use tokio::runtime::{Builder, Runtime};

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(work)
}

/// A thread that works through a queue, and lives as long as that.
pub fn serve<T: Send + 'static>(name: &str, work: impl FnMut(T) + Send + 'static) -> io::Result<mpsc::Sender<T>> {
    let (sender, queue) = mpsc::channel();
    spawn(name, move || queue.into_iter().for_each(work)).map(|_| sender)
}

/// It is never dropped. After an error on the way to its thread, the drop would be inside
/// the control loop's runtime, where tokio panics.
pub fn side_runtime() -> io::Result<ManuallyDrop<Runtime>> {
    Builder::new_current_thread().enable_all().build().map(ManuallyDrop::new)
}
