//! The small JSON files in `state_dir`. None is synced, since each must outlive the process but not the boot.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use serde::Serialize;

/// `None` if there is no such file. Any other error may pass, so it never stands for an empty one.
pub fn unless_absent<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    const ABSENT: [ErrorKind; 3] = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename];
    match read {
        Err(error) if ABSENT.contains(&error.kind()) => Ok(None),
        read => read.map(Some),
    }
}

pub fn read(file: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_absent(fs::read(file))
}

/// The old file stays until the new one is whole. Only its owner may read it, since some have the config's text.
pub fn write(file: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = file.with_extension("new");
    let write = || {
        let mut out = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        out.write_all(&serde_json::to_vec(value)?)?;
        fs::rename(&draft, file)
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

pub fn remove(file: &Path) -> io::Result<()> {
    fs::remove_file(file).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
