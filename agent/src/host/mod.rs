//! All I/O but the HTTP server's: [`Host`] performs the engine's effects, and gives back its events.

mod answers;
pub mod cgroupfs;
pub mod config_file;
mod directory;
pub mod history;
pub mod http_client;
pub mod journal;
pub mod machine;
mod once;
pub mod overrides;
pub mod probe;
pub mod recording;
mod shrink;
mod systemd;
pub mod threads;
mod title;
mod unit_files;
mod workers;

use std::{io, sync::Arc};

use cgflex_core::{
    engine::protocol::{Effect, Event, Level, Setup},
    model::Id,
};
use cgroupfs::{Cgroup, Tree, Watch};
use directory::Directory;
use journal::Journal;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use probe::Probe;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use workers::Workers;

/// Backs the journal up for an inherited quota. It lives and dies with its cgroup.
const NOTE: &str = "user.cgflex.inherited";
/// Descriptors kept for sockets, maps and passing reads.
const SPARE_DESCRIPTORS: u64 = 256;

pub struct Host {
    pub tree: Arc<Tree>,
    pub journal: Journal,
    /// A command that ends at once has neither of these.
    pub watch: Option<Watch>,
    pub probe: Option<Probe>,
    /// From other threads: jobs that have ended, and news of containers.
    pub events: UnboundedReceiver<Event>,
    sender: UnboundedSender<Event>,
    directory: Option<Directory>,
    held: FxHashMap<Id, Arc<Cgroup>>,
    workers: Workers,
}

impl Host {
    pub fn new(tree: Arc<Tree>, journal: Journal) -> io::Result<Self> {
        let (sender, events) = unbounded_channel();
        let (workers, held) = (Workers::start(tree.clone(), &sender)?, FxHashMap::default());
        Ok(Self { tree, journal, watch: None, probe: None, events, sender, directory: None, held, workers })
    }

    /// Without this, no container runtime and no API is ever called.
    pub fn start_directory(&mut self) -> io::Result<()> {
        Directory::start(self.sender.clone()).map(|directory| self.directory = Some(directory))
    }

    /// What an engine must know of this host, given room for so many cgroups.
    pub fn setup(&self, most_cgroups: usize) -> Setup {
        Setup {
            has_probe: self.probe.is_some(),
            has_systemd: sd_notify::booted().unwrap_or(false),
            protects_recursively: self.tree.protects_recursively,
            most_cgroups,
            started: machine::since_boot(),
            ..Setup::default()
        }
    }

    pub fn perform(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Ask(question) => return Some(Event::Answer(self.answer(question))),
            Effect::Start(job) => self.workers.submit(self.held.get(&job.id).cloned(), job),
            Effect::EndGeneration(generation) => self.workers.end(generation),
            Effect::Save(entry) => self.journal.save(&entry).unwrap_or_else(|problem| log::debug!("{problem}")),
            Effect::Forget(id) => self.journal.remove(id),
            Effect::Note(id, text) => self.held.get(&id)?.set_note(NOTE, text.as_deref()),
            Effect::LookUp(id, container) => self.directory.as_mut()?.look_up(id, container),
            Effect::WatchPods(settings) => self.directory.as_ref()?.watch_pods(settings),
            Effect::Close(id) => {
                self.held.remove(&id);
                self.directory.as_mut()?.forget(id);
            }
            Effect::Unwatch(id) => self.watch.as_mut()?.remove(id),
            Effect::Track(id) => return (!self.probe.as_mut()?.track(id)).then_some(Event::Untracked(id)),
            Effect::Untrack(id) => self.probe.as_mut()?.untrack(id),
            Effect::ConfigureProbe(tuning) => self.probe.as_ref()?.configure(&tuning),
            Effect::SetRoles(roles) => self.probe.as_ref()?.set_roles(roles),
            Effect::Decided(decision) => log::info!("{decision}"),
            Effect::Ready(_) | Effect::Observed(..) => {}
            Effect::Log(Level::Warn, message) => log::warn!("{message}"),
            Effect::Log(Level::Info, message) => log::info!("{message}"),
            Effect::Log(Level::Debug, message) => log::debug!("{message}"),
        }
        None
    }
}

/// Raises the limit on open files as far as it goes, and tells how many cgroups can then be held.
pub fn make_room_for_cgroups() -> usize {
    const KERNELS_MOST: u64 = 1 << 20;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let raised = [KERNELS_MOST.max(hard), hard]
        .into_iter()
        .find(|limit| setrlimit(Resource::RLIMIT_NOFILE, *limit, *limit).is_ok());
    raised.unwrap_or(soft).saturating_sub(SPARE_DESCRIPTORS) as usize
}
