//! Keeps two writers off one `state_dir`. The kernel releases a lock however its holder ends.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use cgflex_core::model::Problem;

use super::failure;

pub struct Lock {
    file: File,
}

fn open(state_dir: &Path, name: &str) -> Result<File, Problem> {
    // Whoever can open the file can hold the lock, so only its owner may.
    let open = || File::options().create(true).append(true).mode(0o600).open(state_dir.join(name));
    fs::create_dir_all(state_dir).and_then(|()| open()).map_err(|error| failure(&error, state_dir))
}

impl Lock {
    /// Takes the agent's lock anew. `None` if someone else has it, or has the turn.
    pub fn retake(state_dir: &Path) -> Option<Self> {
        let turn = Self { file: open(state_dir, "turn.lock").ok()? };
        turn.file.try_lock().ok().and_then(|()| Self::agent(state_dir, &turn).ok()?)
    }

    /// Waits for the turn to look for an agent, and to write while there is none.
    pub fn turn(state_dir: &Path) -> Result<Self, Problem> {
        let file = open(state_dir, "turn.lock")?;
        file.lock().map_err(|error| failure(&error, state_dir))?;
        Ok(Self { file })
    }

    /// `None` if an agent holds it. Asking needs the turn, or a mere look could pass for an agent.
    pub fn agent(state_dir: &Path, _turn: &Self) -> Result<Option<Self>, Problem> {
        Self::try_sole(state_dir, "agent.lock")
    }

    pub fn has_agent(state_dir: &Path) -> Result<bool, Problem> {
        Ok(Self::agent(state_dir, &Self::turn(state_dir)?)?.is_none())
    }

    /// Says that this process will take over from the agent.
    pub fn successor(state_dir: &Path) -> Result<Self, Problem> {
        Self::shared(state_dir, "successor.lock")
    }

    pub fn has_successor(state_dir: &Path) -> bool {
        File::open(state_dir.join("successor.lock"))
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Says that this process will clean up after the agents, unless another such is left then.
    pub fn sweeper(state_dir: &Path) -> Result<Self, Problem> {
        Self::shared(state_dir, "sweeper.lock")
    }

    /// `None` while there is any sweeper. No new one begins while it is held.
    pub fn last_sweeper(state_dir: &Path) -> Result<Option<Self>, Problem> {
        Self::try_sole(state_dir, "sweeper.lock")
    }

    fn shared(state_dir: &Path, name: &str) -> Result<Self, Problem> {
        let file = open(state_dir, name)?;
        file.lock_shared().map_err(|error| failure(&error, state_dir))?;
        Ok(Self { file })
    }

    fn try_sole(state_dir: &Path, name: &str) -> Result<Option<Self>, Problem> {
        let file = open(state_dir, name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failure(&error, state_dir)),
        }
    }

    /// A lock on a file that has been deleted keeps nobody out.
    pub fn is_void(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// For a command that must be the only writer.
    pub fn sole(state_dir: &Path) -> Result<Self, Problem> {
        Self::agent(state_dir, &Self::turn(state_dir)?)?.ok_or_else(|| {
            let cause = format!("another cgflex agent is running with the state_dir {}", state_dir.display());
            Problem::new(cause, "stop it first (systemctl stop cgflex)")
        })
    }
}
