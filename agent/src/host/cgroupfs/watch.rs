//! Hears of new cgroups, removed ones and written knobs, so that nothing has to be polled.

use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd, RawFd},
};

use cgflex_core::{
    model::{CgroupPath, Id, Knob},
    port::{Notice, Notices},
};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::dir::CgroupDir;

pub struct Watch {
    inotify: nix::Result<Inotify>,
    paths: HashMap<WatchDescriptor, CgroupPath>,
    watched: HashMap<Id, WatchDescriptor>,
}

impl Watch {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        Self { inotify, paths: HashMap::new(), watched: HashMap::new() }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.inotify.as_ref().ok().map(|inotify| inotify.as_fd().as_raw_fd())
    }

    pub fn add(&mut self, cgroup: &CgroupDir) -> nix::Result<()> {
        if self.watched.contains_key(&cgroup.id) {
            return Ok(());
        }
        let inotify = self.inotify.as_ref().map_err(|errno| *errno)?;
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MODIFY;
        match inotify.add_watch(cgroup.magic_link().as_str(), events) {
            Ok(descriptor) => {
                self.paths.insert(descriptor, cgroup.path.clone());
                self.watched.insert(cgroup.id, descriptor);
            }
            Err(errno) if cgroup.exists() => return Err(errno),
            Err(_) => {}
        }
        Ok(())
    }

    pub fn remove(&mut self, id: Id) {
        if let (Ok(inotify), Some(descriptor)) = (&self.inotify, self.watched.remove(&id)) {
            self.paths.remove(&descriptor);
            // The kernel may have dropped the watch along with the directory.
            let _ = inotify.rm_watch(descriptor);
        }
    }

    pub fn take(&self) -> Notices {
        const MOST_READS: usize = 64;
        let mut taken = Vec::new();
        let is_drained = (0..MOST_READS).any(|_| {
            let Ok(Ok(batch)) = self.inotify.as_ref().map(Inotify::read_events) else { return true };
            taken.extend(batch.iter().filter_map(|event| self.interpret(event)));
            false
        });
        Notices { taken, are_more_waiting: !is_drained }
    }

    fn interpret(&self, event: &InotifyEvent) -> Option<Notice> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Some(Notice::Overflow);
        }
        let (path, name) = (self.paths.get(&event.wd)?, event.name.as_ref()?);
        if event.mask.contains(AddWatchFlags::IN_ISDIR | AddWatchFlags::IN_CREATE) {
            return Some(Notice::Created(path.child(name)));
        }
        if event.mask.contains(AddWatchFlags::IN_ISDIR | AddWatchFlags::IN_DELETE) {
            return Some(Notice::Removed(path.child(name)));
        }
        match name.to_str()? {
            "cgroup.subtree_control" => Some(Notice::ControllersChanged(path.clone())),
            "memory.events" => Some(Notice::MemoryEvent(path.clone())),
            "cpu.weight.nice" | "cpuset.cpus" => Some(Notice::KnobWritten(path.clone())),
            file => Knob::from_file(file).map(|_| Notice::KnobWritten(path.clone())),
        }
    }
}
