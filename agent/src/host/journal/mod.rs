//! What cgflex changed and what was there before: one JSON file for each cgroup, in `state_dir`.
//!
//! A file is replaced by a rename before the write that it announces. A [`backup`] stands in for a file that is lost, is
//! damaged or has no room.

mod backup;
mod lock;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use cgflex_core::model::{Entry, Id, Problem};
pub use lock::Lock;
use serde::{Deserialize, Serialize};

use super::{
    cgroupfs::{CgroupDir, Tree},
    machine, state_file,
};

const VERSION: u32 = 1;
/// It is there while the backup has entries that the files lack. Being empty, it needs no room.
const INCOMPLETE: &str = "incomplete";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    boot_id: String,
    #[serde(flatten)]
    entry: T,
}

/// The default one keeps nothing, as suits an agent that writes nothing.
#[derive(Default)]
pub struct Journal {
    state_dir: Option<PathBuf>,
    /// Without it there is no backup.
    tree: Option<Arc<Tree>>,
    /// Held so that it can be told from a new directory of the same name.
    handle: Option<fs::File>,
    boot_id: String,
    read_only: bool,
    /// The entries that only the backup has.
    unsaved: BTreeMap<Id, Entry>,
    /// How many files were found damaged.
    pub damaged: u64,
}

pub(super) fn failure(error: &io::Error, path: &Path) -> Problem {
    let remedy = match error.kind() {
        _ if is_full(error) => "free some space there, or change agent.state_dir",
        ErrorKind::PermissionDenied => "run as root, or change agent.state_dir",
        _ => "make it a writable directory, or change agent.state_dir",
    };
    Problem::new(format!("cannot use the state_dir at {}: {error}", path.display()), remedy)
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Journal {
    /// Makes sure now that it can be written once there is room, so that nothing gets half applied later.
    pub fn open(state_dir: &Path, tree: Option<&Arc<Tree>>) -> Result<Self, Problem> {
        let (mut journal, directory) = (Self::read_only(state_dir, tree), state_dir.join("journal"));
        let trial = directory.join(format!("trial-{}.new", std::process::id()));
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory);
        let first = if journal.unsaved.is_empty() { trial.clone() } else { directory.join(INCOMPLETE) };
        let usable = made.and_then(|()| fs::write(first, ""));
        let _ = fs::remove_file(trial);
        usable.map_err(|error| failure(&error, state_dir))?;
        (journal.read_only, journal.handle) = (false, fs::File::open(directory).ok());
        if let count @ 1.. = journal.unsaved.len() {
            log::warn!("the journal in {} had gaps, so {count} entries come from its backup", state_dir.display());
        }
        journal.catch_up();
        Ok(journal)
    }

    pub fn read_only(state_dir: &Path, tree: Option<&Arc<Tree>>) -> Self {
        let (directory, state_dir) = (state_dir.join("journal"), Some(state_dir.to_owned()));
        let (tree, boot_id) = (tree.cloned(), machine::boot_id());
        let mut journal = Self { state_dir, tree, boot_id, read_only: true, ..Self::default() };
        if !directory.exists() || directory.join(INCOMPLETE).exists() {
            journal.consult_backup();
        }
        journal
    }

    fn consult_backup(&mut self) {
        let found =
            self.tree.as_ref().zip(self.state_dir.as_ref()).map(|(tree, state_dir)| backup::find(tree, state_dir));
        self.unsaved.extend(found.into_iter().flatten().map(|entry| (entry.inode, entry)));
    }

    fn directory(&self) -> Option<PathBuf> {
        Some(self.state_dir.as_ref()?.join("journal"))
    }

    fn file(&self, inode: Id) -> Option<PathBuf> {
        Some(self.directory()?.join(format!("{inode}.json")))
    }

    pub fn exists(&self) -> bool {
        !self.unsaved.is_empty() || self.directory().is_some_and(|directory| directory.exists())
    }

    pub fn is_deleted(&self) -> bool {
        self.handle.iter().flat_map(fs::File::metadata).any(|directory| directory.nlink() == 0)
    }

    pub fn replace_with(&mut self, new: Self) {
        *self = Self { damaged: self.damaged, ..new };
    }

    pub fn knows(&self, inode: Id) -> bool {
        self.unsaved.contains_key(&inode) || self.file(inode).is_some_and(|file| file.exists())
    }

    /// A file that cannot be read now, or that a later version wrote, is left as it is.
    pub fn load(&mut self, inode: Id) -> Result<Option<Entry>, Problem> {
        let Some(file) = self.file(inode) else { return Ok(None) };
        let entry = match state_file::read(&file) {
            // Whoever may not read the journal writes nothing, and has only less to show.
            Err(error) if self.read_only && error.kind() == ErrorKind::PermissionDenied => None,
            Err(error) => return Err(failure(&error, &file)),
            Ok(None) => None,
            Ok(Some(bytes)) => self.decode(inode, &file, &bytes)?,
        };
        Ok(self.unsaved.get(&inode).cloned().or(entry))
    }

    fn decode(&mut self, inode: Id, file: &Path, bytes: &[u8]) -> Result<Option<Entry>, Problem> {
        let too_new = |cause: String| {
            let remedy = "its cgroup is left alone; run `cgflex restore` with the version that wrote it, or delete it";
            Problem::new(format!("{} is from a later cgflex ({cause})", file.display()), remedy)
        };
        match serde_json::from_slice::<Stored<serde_json::Value>>(bytes) {
            Err(error) => self.set_aside(inode, file, &error.to_string()),
            Ok(stored) if stored.boot_id != self.boot_id => self.remove(inode),
            Ok(stored) if stored.version != VERSION => return Err(too_new(format!("format {}", stored.version))),
            Ok(stored) => match Entry::deserialize(stored.entry).map_err(|error| too_new(error.to_string()))? {
                entry if entry.inode == inode => return Ok(Some(entry)),
                _ => self.set_aside(inode, file, "it belongs to another cgroup"),
            },
        }
        Ok(None)
    }

    /// Also gives why some entries are left out, if any are.
    pub fn load_all(&mut self) -> (Vec<Entry>, Option<Problem>) {
        let Some(directory) = self.directory() else { return (Vec::new(), None) };
        let (files, mut problem) = match fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() != ErrorKind::NotFound => (Vec::new(), Some(failure(&error, &directory))),
            listing => (listing.unwrap_or_default(), None),
        };
        let inodes = files.iter().filter_map(|file| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok());
        let load = |inode| self.load(inode).map_err(|cause| problem = Some(cause)).ok()?.map(|entry| (inode, entry));
        let mut entries = BTreeMap::from_iter(inodes.filter_map(load));
        entries.extend(self.unsaved.clone());
        (entries.into_values().collect(), problem)
    }

    fn set_aside(&mut self, inode: Id, file: &Path, cause: &str) {
        if !self.unsaved.contains_key(&inode) {
            self.consult_backup();
        }
        if self.read_only {
            return;
        }
        let (aside, is_backed_up) = (file.with_extension("damaged"), self.unsaved.contains_key(&inode));
        if is_backed_up {
            _ = fs::write(file.with_file_name(INCOMPLETE), "");
        }
        let _ = fs::rename(file, &aside);
        self.damaged += 1;
        let effect = if is_backed_up {
            "its backup is used"
        } else {
            "the values in force in its cgroup now count as the originals"
        };
        log::warn!("a journal file is damaged ({cause}) and was set aside as {}; {effect}", aside.display());
    }

    /// `cgroup` is the entry's own, if that exists.
    pub fn save(&mut self, entry: &Entry, cgroup: Option<&CgroupDir>) -> Result<(), Problem> {
        let Some(file) = self.file(entry.inode).filter(|_| !self.read_only) else { return Ok(()) };
        let place = self.tree.as_ref().zip(cgroup).zip(self.state_dir.as_ref());
        let is_backed_up =
            place.is_some_and(|((tree, cgroup), state_dir)| backup::write(tree, cgroup, state_dir, entry));
        if entry.is_empty() {
            self.remove(entry.inode);
            return Ok(());
        }
        match self.write(&file, entry) {
            Ok(()) => _ = self.unsaved.remove(&entry.inode),
            Err(error) if is_full(&error) && is_backed_up && fs::write(file.with_file_name(INCOMPLETE), "").is_ok() => {
                if self.unsaved.is_empty() {
                    log::warn!("{}. Until then, the journal's backup stands in", failure(&error, &file));
                }
                self.unsaved.insert(entry.inode, entry.clone());
            }
            Err(error) => return Err(failure(&error, file.parent().unwrap_or(&file))),
        }
        Ok(())
    }

    /// The entries of an earlier release have none.
    pub fn ensure_backup(&self, entry: &Entry, cgroup: &CgroupDir) {
        let Some((tree, state_dir)) = self.tree.as_ref().zip(self.state_dir.as_ref()).filter(|_| !self.read_only)
        else {
            return;
        };
        if backup::read(tree, cgroup).is_none() {
            backup::write(tree, cgroup, state_dir, entry);
        }
    }

    fn write(&self, file: &Path, entry: &Entry) -> io::Result<()> {
        state_file::write(file, &Stored { version: VERSION, boot_id: self.boot_id.clone(), entry })
    }

    /// Gives files to the entries that only the backup has, as far as there is room.
    pub fn catch_up(&mut self) {
        let Some(directory) = self.directory().filter(|_| !self.read_only) else { return };
        while let Some((inode, entry)) = self.unsaved.first_key_value() {
            if self.file(*inode).is_none_or(|file| self.write(&file, entry).is_err()) {
                return;
            }
            self.unsaved.pop_first();
        }
        _ = fs::remove_file(directory.join(INCOMPLETE));
    }

    pub fn remove(&mut self, inode: Id) {
        if let Some(file) = self.file(inode).filter(|_| !self.read_only) {
            self.unsaved.remove(&inode);
            // A file that stays is harmless: no other cgroup gets its inode in this boot.
            let _ = fs::remove_file(file);
        }
    }
}
