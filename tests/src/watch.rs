//! A record of the writes that anyone makes to a cgroup's knobs, taken with inotify.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

#[derive(Clone, Debug)]
pub struct Write {
    pub knob: String,
    /// What the knob held just afterwards.
    pub value: String,
    pub at: Instant,
}

pub struct Watch {
    inotify: Arc<Inotify>,
    descriptor: WatchDescriptor,
    writes: Arc<Mutex<Vec<Write>>>,
}

impl Watch {
    /// Any directory will do, such as the journal's.
    pub fn start(directory: &Path) -> Self {
        let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC).expect("inotify"));
        let descriptor = inotify.add_watch(directory, AddWatchFlags::IN_MODIFY).expect("an existing directory");
        let watch = Self { inotify: inotify.clone(), descriptor, writes: Arc::default() };
        let (writes, directory) = (watch.writes.clone(), directory.to_owned());
        thread::spawn(move || {
            // The kernel merges like events that lie unread.
            crate::run_first();
            loop {
                for event in inotify.read_events().expect("inotify events") {
                    if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                        return;
                    }
                    let (at, knob) = (Instant::now(), event.name.unwrap_or_default().to_string_lossy().into_owned());
                    // The kernel itself modifies the `events` files.
                    if !knob.contains(".events") {
                        let value = fs::read_to_string(directory.join(&knob)).unwrap_or_default().trim().to_owned();
                        writes.lock().unwrap().push(Write { knob, value, at });
                    }
                }
            }
        });
        watch
    }

    pub fn writes(&self) -> Vec<Write> {
        self.writes.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.writes.lock().unwrap().len()
    }

    /// Whether none of its CPU settings was written.
    pub fn is_untuned(&self) -> bool {
        ["cpu.max", "cpu.weight", "cpu.idle"].iter().all(|knob| self.writes_to(knob).is_empty())
    }

    pub fn writes_to(&self, knob: &str) -> Vec<Write> {
        self.writes().into_iter().filter(|write| write.knob == knob).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // This sends IN_IGNORED, which ends the thread.
        _ = self.inotify.rm_watch(self.descriptor);
    }
}
