//! Hears of new cgroups, removed ones and written knobs, so that nothing has to be polled.

use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd, RawFd},
};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};

use super::Cgroup;
use crate::{control::Id, knob::Knob, path::CgroupPath};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// The kernel dropped events.
    Overflow,
    Removed(CgroupPath),
    Created(CgroupPath),
    /// This cgroup's children may have gained or lost a controller.
    ControllersChanged(CgroupPath),
    KnobWritten(CgroupPath),
}

#[derive(Default)]
pub struct Watch {
    inotify: Option<Inotify>,
    paths: HashMap<WatchDescriptor, CgroupPath>,
    watched: HashMap<CgroupPath, (Id, WatchDescriptor)>,
    /// Why some cgroup is not watched. Its caller must then poll.
    pub failure: Option<Errno>,
}

impl Watch {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        Self { failure: inotify.as_ref().err().copied(), inotify: inotify.ok(), ..Self::default() }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.inotify.as_ref().map(|inotify| inotify.as_fd().as_raw_fd())
    }

    pub fn add(&mut self, cgroup: &Cgroup) {
        if self.watched.get(&cgroup.path).is_some_and(|(id, _)| *id == cgroup.id) {
            return;
        }
        self.remove(&cgroup.path);
        let Some(inotify) = &self.inotify else { return };
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MODIFY;
        match inotify.add_watch(cgroup.magic_link().as_str(), events) {
            Ok(descriptor) => {
                self.paths.insert(descriptor, cgroup.path.clone());
                self.watched.insert(cgroup.path.clone(), (cgroup.id, descriptor));
            }
            Err(errno) if cgroup.exists() => self.failure = Some(errno),
            Err(_) => {}
        }
    }

    pub fn remove(&mut self, path: &CgroupPath) {
        if let (Some(inotify), Some((_, descriptor))) = (&self.inotify, self.watched.remove(path)) {
            self.paths.remove(&descriptor);
            // The kernel may have dropped the watch along with the directory.
            let _ = inotify.rm_watch(descriptor);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&CgroupPath) -> bool) {
        let stale: Vec<_> = self.watched.keys().filter(|path| !keep(path)).cloned().collect();
        stale.iter().for_each(|path| self.remove(path));
    }

    /// To be called before every cgroup is added anew.
    pub fn forget_failure(&mut self) {
        self.failure = self.failure.filter(|_| self.inotify.is_none());
    }

    /// Without repeats, removals first, and parents before their children. Also tells whether
    /// the queue is empty now; a flood is taken a part at a time.
    pub fn take_events(&mut self) -> (Vec<Event>, bool) {
        const MOST_READS: usize = 64;
        let mut events = Vec::new();
        let drained = (0..MOST_READS).any(|_| {
            let Some(Ok(batch)) = self.inotify.as_ref().map(Inotify::read_events) else { return true };
            events.extend(batch.iter().filter_map(|event| self.interpret(event)));
            false
        });
        events.sort();
        events.dedup();
        (events, drained)
    }

    fn interpret(&self, event: &InotifyEvent) -> Option<Event> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Some(Event::Overflow);
        }
        let (path, name) = (self.paths.get(&event.wd)?, event.name.as_ref()?);
        if event.mask.contains(AddWatchFlags::IN_ISDIR | AddWatchFlags::IN_CREATE) {
            return Some(Event::Created(path.child(name)));
        }
        if event.mask.contains(AddWatchFlags::IN_ISDIR | AddWatchFlags::IN_DELETE) {
            return Some(Event::Removed(path.child(name)));
        }
        match name.to_str()? {
            "cgroup.subtree_control" => Some(Event::ControllersChanged(path.clone())),
            "cpu.weight.nice" => Some(Event::KnobWritten(path.clone())),
            file => Knob::from_file(file).map(|_| Event::KnobWritten(path.clone())),
        }
    }
}
