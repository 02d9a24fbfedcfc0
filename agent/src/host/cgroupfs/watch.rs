//! Hears of new cgroups, removed ones and written knobs, so that nothing has to be polled.
//!
//! The cgroups of other users have queues of their own, so that a storm of theirs delays no news of root's.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map},
    os::fd::{AsRawFd, RawFd},
};

use cgflex_core::{
    model::{CgroupPath, Id, Knob},
    port::{Notice, Notices},
};
use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};

use super::{CgroupDir, Tree};

const ROOTS_QUEUE: u32 = 0;
/// Each is an inotify instance, of which root has only 128 by default. Further users share them.
const USERS_QUEUES: u32 = 7;
/// From one queue at a time. Each read takes 4 KiB.
const MOST_READS_FOR_ROOT: usize = 64;
const MOST_READS_FOR_USERS: usize = 8;

pub struct Watch {
    /// It is readable when any queue is.
    epoll: Epoll,
    queues: BTreeMap<u32, Queue>,
    watched: HashMap<Id, (u32, WatchDescriptor)>,
}

struct Queue {
    inotify: Inotify,
    paths: HashMap<WatchDescriptor, CgroupPath>,
}

impl Watch {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            queues: BTreeMap::new(),
            watched: HashMap::new(),
        })
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    /// `owner` is a user id.
    pub fn add(&mut self, cgroup: &CgroupDir, owner: u32) -> nix::Result<()> {
        let number = if owner == 0 { ROOTS_QUEUE } else { 1 + owner % USERS_QUEUES };
        if self.watched.get(&cgroup.id).is_some_and(|(known, _)| *known == number) {
            return Ok(());
        }
        let queue = match self.queues.entry(number) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(vacancy) => {
                let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
                self.epoll.add(&inotify, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
                vacancy.insert(Queue { inotify, paths: HashMap::new() })
            }
        };
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MODIFY;
        match queue.inotify.add_watch(cgroup.magic_link().as_str(), events) {
            Ok(descriptor) => {
                queue.paths.insert(descriptor, cgroup.path.clone());
                self.remove(cgroup.id);
                self.watched.insert(cgroup.id, (number, descriptor));
            }
            Err(errno) if cgroup.exists() => return Err(errno),
            Err(_) => {}
        }
        Ok(())
    }

    pub fn remove(&mut self, id: Id) {
        let Some((number, descriptor)) = self.watched.remove(&id) else { return };
        self.queues.entry(number).and_modify(|queue| {
            queue.paths.remove(&descriptor);
            // The kernel may have dropped the watch along with the directory.
            let _ = queue.inotify.rm_watch(descriptor);
        });
    }

    pub fn take(&mut self, tree: &Tree) -> Notices {
        let mut notices = self.read();
        // A cgroup is given away only after it has been made, and so after it was first watched.
        let births = notices
            .taken
            .iter()
            .filter_map(|notice| if let Notice::Created(path) = notice { path.parent() } else { None });
        for parent in BTreeSet::from_iter(births).into_iter().filter_map(|path| tree.open(&path).ok()) {
            let (owner, queue) = (tree.owner_of(&parent), self.watched.get(&parent.id).map(|(number, _)| *number));
            if owner != 0 && queue == Some(ROOTS_QUEUE) && self.add(&parent, owner).is_ok() {
                // What was still in root's queue is lost.
                notices.taken.extend([Notice::Delegated(parent.path, owner), Notice::TenantsOverflow]);
            }
        }
        notices
    }

    fn read(&self) -> Notices {
        let mut notices = Notices::default();
        for (number, queue) in &self.queues {
            let is_roots = *number == ROOTS_QUEUE;
            let is_drained = (0..if is_roots { MOST_READS_FOR_ROOT } else { MOST_READS_FOR_USERS }).any(|_| {
                let Ok(batch) = queue.inotify.read_events() else { return true };
                notices.taken.extend(batch.iter().filter_map(|event| queue.interpret(event, is_roots)));
                false
            });
            notices.are_more_waiting |= !is_drained;
        }
        notices
    }
}

impl Queue {
    fn interpret(&self, event: &InotifyEvent, is_roots: bool) -> Option<Notice> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Some(if is_roots { Notice::Overflow } else { Notice::TenantsOverflow });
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
            "cgroup.events" => Some(Notice::Occupancy(path.clone())),
            "memory.events" => Some(Notice::MemoryEvent(path.clone())),
            "pids.events" => Some(Notice::ForkRefused(path.clone())),
            "cpu.weight.nice" | "cpuset.cpus" => Some(Notice::KnobWritten(path.clone())),
            file => Knob::kinds().find(|knob| knob.file() == file).map(|_| Notice::KnobWritten(path.clone())),
        }
    }
}
