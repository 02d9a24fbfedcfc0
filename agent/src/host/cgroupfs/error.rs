//! What can go wrong in cgroupfs, and what to do about it.

use std::fmt;

use cgflex_core::model::{CgroupError, Problem};
use nix::errno::Errno;

pub const UNIFIED_BOOT_OPTION: &str =
    "boot with systemd.unified_cgroup_hierarchy=1 (without systemd: cgroup_no_v1=all)";

/// `action` completes "cannot ...".
pub fn failure(errno: Errno, action: impl fmt::Display) -> CgroupError {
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
    CgroupError::Failed(Problem::new(format!("cannot {action}: {}", errno.desc()), remedy))
}
