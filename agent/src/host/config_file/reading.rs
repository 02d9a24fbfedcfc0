//! Gets the text of a config file and of those that it includes, within limits.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
};

use cgflex_core::{
    model::{Diagnostic, MIB, Problem, Severity, TICK},
    spec::config::{self, Texts},
};
use tokio::sync::mpsc::Sender;
use wildmatch::WildMatchPattern;

use crate::host::threads;

/// Of all the files together.
const MOST_BYTES: u64 = 4 * MIB;
const MOST_FILES: usize = 1000;
/// A file that goes may be in the middle of being replaced, so its rules stay for so many looks.
const LOOKS_AT_A_GAP: u32 = 5;
const IF_TOO_LARGE: &str = "check the path, or let one pattern stand for many rules";

pub fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn decode(read: io::Result<Vec<u8>>) -> Result<String, Diagnostic> {
    let refuse =
        |line, cause: String, remedy| Diagnostic::new(Severity::Error, line, None, Problem::new(cause, remedy));
    let bytes = read.map_err(|error| {
        let is_denied = error.kind() == ErrorKind::PermissionDenied;
        let remedy = if is_denied { "run the command with sudo" } else { "give a readable TOML file with --config" };
        refuse(None, format!("cannot be read: {error}"), remedy)
    })?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(refuse(None, "is larger than 4 MiB".to_owned(), IF_TOO_LARGE));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line =
            1 + error.as_bytes()[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        refuse(Some(line), "is not UTF-8 text".to_owned(), "save the file as UTF-8")
    })
}

/// `main` is the text of the file at `path`. Also gives what is wrong with its `include` key, and the folders
/// that are not there.
pub fn with_includes(path: &Path, main: String) -> (Texts, Vec<Diagnostic>, Vec<PathBuf>) {
    let mut absent_folders = Vec::new();
    let (mut included, mut diagnostics, mut bytes) = (Vec::new(), Vec::new(), main.len());
    let mut seen = Vec::from_iter(path.canonicalize());
    'entries: for (line, entry) in config::includes(&main) {
        let complain = |severity, cause, remedy: &str| {
            Diagnostic::new(severity, Some(line), Some("include"), Problem::new(cause, remedy))
        };
        let wanted = path.with_file_name("").join(&entry);
        let files = files_matching(&wanted).unwrap_or_else(|error| {
            // A host may well have no files of its own, but one that cannot be listed may hide rules.
            let is_absent = error.kind() == ErrorKind::NotFound && entry.contains('*');
            absent_folders.extend(wanted.parent().filter(|_| is_absent).map(Path::to_owned));
            let severity = if is_absent { Severity::Warning } else { Severity::Error };
            let remedy = "mend it, or remove the entry; a relative path starts at this file's folder";
            diagnostics.push(complain(severity, format!("cannot look for {}: {error}", wanted.display()), remedy));
            Vec::new()
        });
        for file in files {
            let real = file.canonicalize().unwrap_or_else(|_| file.clone());
            if seen.contains(&real) {
                continue;
            }
            seen.push(real);
            let name = file.to_string_lossy().into();
            let read = if file.is_file() { bytes_of(&file) } else { Err(io::Error::other("it is no regular file")) };
            bytes += read.as_ref().map_or(0, Vec::len);
            if seen.len() > MOST_FILES || bytes as u64 > MOST_BYTES {
                let cause = format!("the config comes to more than {MOST_FILES} files or 4 MiB");
                diagnostics.push(complain(Severity::Error, cause, IF_TOO_LARGE));
                break 'entries;
            }
            match read.map(|bytes| decode(Ok(bytes))) {
                Ok(Ok(text)) => included.push((name, text)),
                Ok(Err(diagnostic)) => diagnostics.push(Diagnostic { file: Some(name), ..diagnostic }),
                Err(error) => {
                    let remedy = "make it a readable TOML file, or move it away";
                    diagnostics.push(complain(Severity::Error, format!("{name} cannot be read: {error}"), remedy));
                }
            }
        }
    }
    (Texts { main, included, chart: None }, diagnostics, absent_folders)
}

/// In the order of their names. As in a shell, `*` passes over hidden files, which editors and kubelet leave around.
fn files_matching(wanted: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = wanted.file_name().unwrap_or_default().to_string_lossy();
    if !pattern.contains('*') {
        return wanted.metadata().map(|_| vec![wanted.to_owned()]);
    }
    let (pattern, mut files) = (WildMatchPattern::<'*', '\0'>::new(&pattern), Vec::new());
    for entry in fs::read_dir(wanted.with_file_name("."))? {
        let name = entry?.file_name();
        if Some(name.to_string_lossy()).is_some_and(|name| !name.starts_with('.') && pattern.matches(&name)) {
            files.push(wanted.with_file_name(name));
        }
    }
    files.sort();
    Ok(files)
}

/// Tells when a config has changed. Kubelet swaps a link above a file, which a watch on the file itself would miss.
#[derive(Clone)]
pub struct WatchedFile {
    path: PathBuf,
    includes: Vec<PathBuf>,
    own_stamp: Option<Stamp>,
    included_stamps: BTreeMap<PathBuf, Option<Stamp>>,
}

type Stamp = (u64, i64, i64);

fn stamp_of(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

impl WatchedFile {
    /// To be called before the file is read.
    pub fn new(path: &Path) -> Self {
        let mut file =
            Self { path: path.to_owned(), includes: Vec::new(), own_stamp: None, included_stamps: BTreeMap::new() };
        file.has_changed();
        file
    }

    /// Looks once a second, on a thread of its own, so that a slow disk delays no recall.
    pub fn watch(mut self, changed: Sender<()>) -> io::Result<()> {
        let look = move || {
            let (mut told, mut looks_left) = (self.included_stamps.clone(), None);
            loop {
                if self.has_changed() {
                    let has_gap = told.keys().any(|file| !self.included_stamps.contains_key(file));
                    looks_left = Some(if has_gap { LOOKS_AT_A_GAP } else { 0 });
                }
                if looks_left == Some(0) {
                    told.clone_from(&self.included_stamps);
                    let Ok(()) = changed.blocking_send(()) else { return };
                }
                looks_left = looks_left.and_then(|left| left.checked_sub(1));
                thread::sleep(TICK);
            }
        };
        threads::spawn("watch", look).map(drop)
    }

    fn has_changed(&mut self) -> bool {
        let is_new = std::mem::replace(&mut self.own_stamp, stamp_of(&self.path)) != self.own_stamp;
        if is_new {
            let entries = config::includes(&decode(bytes_of(&self.path)).unwrap_or_default());
            self.includes = entries.iter().map(|(_, entry)| self.path.with_file_name("").join(entry)).collect();
        }
        let files = self.includes.iter().flat_map(|wanted| files_matching(wanted).unwrap_or_default());
        let stamps = files.take(MOST_FILES).map(|file| (file.clone(), stamp_of(&file))).collect();
        (std::mem::replace(&mut self.included_stamps, stamps) != self.included_stamps) || is_new
    }
}
