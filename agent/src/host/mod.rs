//! All I/O but the HTTP server's: [`Linux`] answers the engine's questions, carries out its actions, and has events for it.

mod answers;
pub mod cgroupfs;
pub mod config_file;
pub mod directory;
pub mod disks;
pub mod handover;
pub mod history;
pub mod http_client;
pub mod journal;
pub mod machine;
mod once;
pub mod overrides;
pub mod probe;
pub mod prometheus;
pub mod recording;
mod shrink;
mod state_file;
mod systemd;
pub mod threads;
mod title;
mod unit_files;
mod workers;

use std::{io, sync::Arc};

use cgflex_core::{
    model::Id,
    port::{Action, Event, Host, Setup},
};
use cgroupfs::{CgroupDir, Tree, Watch};
use directory::Directory;
use journal::Journal;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use once::Once;
use probe::Probe;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use unit_files::UnitReader;
use workers::Workers;

/// Backs the journal up for an inherited quota, even on a cgroup that its tenant may write to.
const NOTE: &str = "user.cgflex.inherited";
/// Descriptors kept for sockets, maps and passing reads.
const SPARE_DESCRIPTORS: u64 = 256;

pub struct Linux {
    pub tree: Arc<Tree>,
    pub journal: Journal,
    /// A command that ends at once has neither of these.
    pub watch: Option<Watch>,
    pub probe: Option<Probe>,
    /// From other threads: jobs that have ended, the files of units, and news of containers.
    pub events: UnboundedReceiver<Event>,
    sender: UnboundedSender<Event>,
    pub directory: Option<Directory>,
    /// Without it, the files of units are read at once.
    unit_reader: Option<UnitReader>,
    open: FxHashMap<Id, Arc<CgroupDir>>,
    workers: Workers,
}

impl Linux {
    pub fn new(tree: Arc<Tree>, journal: Journal) -> io::Result<Self> {
        let (sender, events) = unbounded_channel();
        let (workers, open) = (Workers::start(tree.clone(), sender.clone())?, FxHashMap::default());
        Ok(Self {
            tree,
            journal,
            watch: None,
            probe: None,
            events,
            sender,
            directory: None,
            unit_reader: None,
            open,
            workers,
        })
    }

    /// Without this, no container runtime and no API is ever called.
    pub fn start_directory(&mut self) -> io::Result<()> {
        Directory::start(self.tree.clone(), self.sender.clone()).map(|directory| self.directory = Some(directory))
    }

    pub fn start_unit_reader(&mut self) -> io::Result<()> {
        UnitReader::start(self.sender.clone()).map(|reader| self.unit_reader = Some(reader))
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

    fn perform(&mut self, action: Action) -> Option<()> {
        match action {
            Action::Start(job) => self.workers.submit(self.open.get(&job.id).cloned(), job),
            Action::EndGeneration(generation) => self.workers.end(generation),
            Action::Save(entry) => self.save(&entry).unwrap_or_else(|problem| log::debug!("{problem}")),
            Action::Forget(id) => self.journal.remove(id),
            Action::Note(id, text) => _ = self.open.get(&id)?.set_note(NOTE, text.as_deref()),
            Action::LookUp(id, container) => self.directory.as_mut()?.look_up(id, container),
            Action::AwaitReadiness(id, path, longest) => self.directory.as_mut()?.await_readiness(id, path, longest),
            Action::WatchPods(settings) => self.directory.as_ref()?.watch_pods(settings),
            Action::Close(id) => {
                self.open.remove(&id);
                self.directory.as_mut()?.forget(id);
            }
            Action::Unwatch(id) => self.watch.as_mut()?.remove(id),
            Action::Untrack(id) => self.probe.as_mut()?.untrack(id),
            Action::ConfigureProbe(tuning) => self.probe.as_ref()?.configure(&tuning),
            Action::SetRoles(roles) => self.probe.as_ref()?.set_roles(roles),
            Action::Decided(decision) => log::info!("{decision}"),
            Action::Ready(_) | Action::Observed(..) => {}
            Action::Log(level, message) => log::log!(level, "{message}"),
        }
        None
    }
}

/// Raises the limit on open files as far as it goes, and tells how many cgroups can then be kept open.
pub fn make_room_for_cgroups() -> usize {
    const KERNELS_MOST: u64 = 1 << 20;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let raised = [KERNELS_MOST.max(hard), hard]
        .into_iter()
        .find(|limit| setrlimit(Resource::RLIMIT_NOFILE, *limit, *limit).is_ok());
    raised.unwrap_or(soft).saturating_sub(SPARE_DESCRIPTORS) as usize
}
