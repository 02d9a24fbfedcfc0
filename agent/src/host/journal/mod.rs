//! What cgflex changed and what was there before: one JSON file for each cgroup, in `state_dir`.
//!
//! A file is replaced by a rename before the write that it announces. It is not synced, since it
//! must outlive the process but not the boot.

mod lock;
#[cfg(test)]
mod tests;

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use cgflex_core::model::{Entry, Id, Problem};
pub use lock::Lock;
use serde::{Deserialize, Serialize};

use super::machine;

const VERSION: u32 = 1;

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
    directory: Option<PathBuf>,
    /// Held so that it can be told from a new directory of the same name.
    handle: Option<fs::File>,
    boot_id: String,
    read_only: bool,
    /// How many files were found damaged.
    pub damaged: u64,
}

pub(super) fn failure(error: &io::Error, path: &Path) -> Problem {
    let remedy = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there, or change agent.state_dir",
        ErrorKind::PermissionDenied => "run as root, or change agent.state_dir",
        _ => "make it a writable directory, or change agent.state_dir",
    };
    Problem::new(format!("cannot use the state_dir at {}: {error}", path.display()), remedy)
}

impl Journal {
    /// Makes sure now that it can be written, so that nothing gets half applied later.
    pub fn open(state_dir: &Path) -> Result<Self, Problem> {
        let directory = state_dir.join("journal");
        let trial = directory.join(format!("trial-{}.new", std::process::id()));
        let usable = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)
            .and_then(|()| fs::write(&trial, "trial"));
        let _ = fs::remove_file(trial);
        usable.map_err(|error| failure(&error, state_dir))?;
        Ok(Self { read_only: false, handle: fs::File::open(directory).ok(), ..Self::read_only(state_dir) })
    }

    pub fn read_only(state_dir: &Path) -> Self {
        let boot_id = machine::boot_id();
        Self { directory: Some(state_dir.join("journal")), handle: None, boot_id, read_only: true, damaged: 0 }
    }

    pub fn exists_in(state_dir: &Path) -> bool {
        state_dir.join("journal").exists()
    }

    /// A journal that is for root's eyes only would otherwise pass for an empty one.
    pub fn check_readable(state_dir: &Path) -> Result<(), Problem> {
        match fs::read_dir(state_dir.join("journal")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failure(&error, state_dir)),
            _ => Ok(()),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.handle.iter().flat_map(fs::File::metadata).any(|directory| directory.nlink() == 0)
    }

    pub fn replace_with(&mut self, new: Self) {
        *self = Self { damaged: self.damaged, ..new };
    }

    pub fn knows(&self, inode: Id) -> bool {
        self.file(inode).is_some_and(|file| file.exists())
    }

    fn file(&self, inode: Id) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("{inode}.json")))
    }

    pub fn load(&mut self, inode: Id) -> Option<Entry> {
        let file = self.file(inode)?;
        let bytes = match fs::read(&file) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => return None,
            read => read.map_err(|error| error.to_string()),
        };
        let stored =
            bytes.and_then(|bytes| serde_json::from_slice::<Stored<Entry>>(&bytes).map_err(|error| error.to_string()));
        match stored {
            Ok(stored) if stored.version != VERSION => {
                self.set_aside(&file, &format!("format {} is not format {VERSION}", stored.version))
            }
            Ok(stored) if stored.entry.inode != inode => self.set_aside(&file, "it belongs to another cgroup"),
            Ok(stored) if stored.boot_id == self.boot_id => return Some(stored.entry),
            Ok(_) => self.remove(inode),
            Err(cause) => self.set_aside(&file, &cause),
        }
        None
    }

    pub fn load_all(&mut self) -> Vec<Entry> {
        let listing = self.directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let inodes: Vec<Id> =
            listing.filter_map(|file| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok()).collect();
        inodes.into_iter().filter_map(|inode| self.load(inode)).collect()
    }

    fn set_aside(&mut self, file: &Path, cause: &str) {
        if self.read_only {
            return;
        }
        let aside = file.with_extension("damaged");
        let _ = fs::rename(file, &aside);
        self.damaged += 1;
        log::warn!(
            "a journal file is damaged ({cause}) and was set aside as {}; the values in force in its cgroup now count as the originals",
            aside.display()
        );
    }

    pub fn save(&self, entry: &Entry) -> Result<(), Problem> {
        let Some(file) = self.file(entry.inode).filter(|_| !self.read_only) else { return Ok(()) };
        if entry.is_empty() {
            self.remove(entry.inode);
            return Ok(());
        }
        let stored = Stored { version: VERSION, boot_id: self.boot_id.clone(), entry };
        let draft = file.with_extension("new");
        let saved = serde_json::to_vec(&stored).map_err(io::Error::from).and_then(|bytes| fs::write(&draft, bytes));
        saved.and_then(|()| fs::rename(&draft, &file)).map_err(|error| {
            let _ = fs::remove_file(&draft);
            failure(&error, file.parent().unwrap_or(&file))
        })
    }

    pub fn remove(&self, inode: Id) {
        if let Some(file) = self.file(inode).filter(|_| !self.read_only) {
            // A file that stays is harmless: no other cgroup gets its inode in this boot.
            let _ = fs::remove_file(file);
        }
    }
}
