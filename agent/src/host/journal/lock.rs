//! Keeps two writers off one `state_dir`. The kernel releases a lock however its holder ends.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use super::failure;
use crate::model::problem::Problem;

pub struct Lock {
    _file: File,
}

fn open(state_dir: &Path, name: &str) -> Result<File, Problem> {
    // Whoever can open the file can hold the lock, so only its owner may.
    let open = || File::options().create(true).append(true).mode(0o600).open(state_dir.join(name));
    fs::create_dir_all(state_dir).and_then(|()| open()).map_err(|error| failure(&error, state_dir))
}

impl Lock {
    /// Waits for the turn to look for an agent, and to write while there is none.
    pub fn turn(state_dir: &Path) -> Result<Self, Problem> {
        let file = open(state_dir, "turn.lock")?;
        file.lock().map_err(|error| failure(&error, state_dir))?;
        Ok(Self { _file: file })
    }

    /// `None` if an agent holds it. Asking needs the turn, or a mere look could pass for an agent.
    pub fn agent(state_dir: &Path, _turn: &Self) -> Result<Option<Self>, Problem> {
        let file = open(state_dir, "agent.lock")?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failure(&error, state_dir)),
        }
    }

    /// For a command that must be the only writer.
    pub fn sole(state_dir: &Path) -> Result<Self, Problem> {
        Self::agent(state_dir, &Self::turn(state_dir)?)?.ok_or_else(|| {
            let cause = format!("another cgflex agent is running with the state_dir {}", state_dir.display());
            Problem::new(cause, "stop it first (systemctl stop cgflex)")
        })
    }
}
