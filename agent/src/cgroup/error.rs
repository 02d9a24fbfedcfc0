//! What can go wrong in cgroupfs, and what to do about it.

use std::fmt;

use nix::errno::Errno;

use crate::problem::Problem;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The cgroup was removed, which is nobody's fault.
    Gone,
    Failed(Errno, Problem),
}

impl Error {
    /// `action` completes "cannot ...".
    pub(super) fn new(errno: Errno, action: impl fmt::Display) -> Self {
        let remedy = match errno {
            Errno::EACCES | Errno::EPERM => "run as root, with CAP_DAC_OVERRIDE where another user owns the cgroup",
            Errno::EROFS => "mount cgroup2 read-write, and leave ProtectControlGroups off in the unit",
            Errno::EMFILE | Errno::ENFILE => "raise the limit on open files; cgflex keeps one for each cgroup",
            Errno::ENOENT | Errno::ENODEV => "enable its controller in the parent's cgroup.subtree_control",
            Errno::EAGAIN => "raise cgroup.max.descendants or cgroup.max.depth above it",
            Errno::EBUSY | Errno::EOPNOTSUPP => "a cgroup holds processes or hands controllers down, never both",
            Errno::EINVAL | Errno::ERANGE => "see whether cpu.idle, cpu.max.burst or a realtime task is in the way",
            _ => "look in the kernel's log for the cause",
        };
        Self::Failed(errno, Problem::new(format!("cannot {action}: {}", errno.desc()), remedy))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Gone => Self::new("the cgroup does not exist", "make it, or set create = true"),
            Error::Failed(_, problem) => problem,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Problem::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Error {}
