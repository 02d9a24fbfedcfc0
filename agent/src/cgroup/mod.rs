//! The only code that touches cgroupfs.

mod controllers;
mod dir;
mod error;
mod protection;
mod stat;
mod watch;

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use cgroups_rs::{
    CgroupPid,
    fs::hierarchies::{self, UNIFIED_MOUNTPOINT},
};
pub use controllers::CONTROLLERS;
pub use dir::Cgroup;
pub use error::{Error, Result};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
pub use stat::{CpuStat, MemoryStat};
pub use watch::{Event, Watch};

use crate::{path::CgroupPath, problem::Problem};

const UNIFIED_BOOT_OPTION: &str = "boot with systemd.unified_cgroup_hierarchy=1 (without systemd: cgroup_no_v1=all)";

/// The cgroup2 mount.
pub struct Tree {
    pub mount_point: PathBuf,
    pub root: Cgroup,
    /// Whether a cgroup's memory protection also covers descendants that have none of their own.
    pub protects_recursively: bool,
}

impl Tree {
    pub fn find() -> std::result::Result<Self, Problem> {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let listed = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, mount_point, "cgroup2", options, ..] => Some((mount_point, options)),
            _ => None,
        });
        let (mount_point, options) = listed
            .filter(|(path, _)| statfs(*path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC))
            .min_by_key(|(path, _)| (!path.starts_with(UNIFIED_MOUNTPOINT), path.len()))
            .ok_or_else(|| Problem::new("cgroup v2 is not mounted", UNIFIED_BOOT_OPTION))?;
        Ok(Self {
            root: Cgroup::open_root(Path::new(mount_point))?,
            mount_point: mount_point.into(),
            protects_recursively: options.contains("memory_recursiveprot"),
        })
    }

    pub fn open(&self, path: &CgroupPath) -> Result<Cgroup> {
        self.root.open_below(path)
    }

    /// Makes one cgroup, whose parent must exist. Gives `None` if it was there already.
    pub fn create(&self, path: &CgroupPath) -> Result<Option<Cgroup>> {
        if self.root.make_below(path)? { self.open(path).map(Some) } else { Ok(None) }
    }

    /// Visits `top`, and the children of every cgroup for which `visit` says so, parents first.
    /// Cgroups that vanish on the way are passed over.
    pub fn walk(&self, top: CgroupPath, mut visit: impl FnMut(&Cgroup) -> bool) -> Vec<Error> {
        let (mut waiting, mut errors) = (vec![top], Vec::new());
        while let Some(path) = waiting.pop() {
            let listed =
                self.open(&path).and_then(|cgroup| if visit(&cgroup) { cgroup.children() } else { Ok(Vec::new()) });
            match listed {
                Ok(children) => waiting.extend(children),
                Err(Error::Gone) => {}
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    /// Moves this process, with all its threads.
    pub fn join(&self, cgroup: &Cgroup) -> anyhow::Result<()> {
        let pid = std::process::id();
        // cgroups-rs knows only the usual mount point.
        if hierarchies::is_cgroup2_unified_mode() {
            let handle = cgroups_rs::fs::Cgroup::load(Box::new(hierarchies::V2::new()), &cgroup.path.as_str()[1..]);
            if handle.add_task_by_tgid(CgroupPid::from(u64::from(pid))).is_ok() {
                return Ok(());
            }
        }
        Ok(cgroup.write("cgroup.procs", &pid.to_string())?)
    }
}

/// The cgroup that this process is in.
pub fn own_path() -> Option<CgroupPath> {
    let listing = fs::read("/proc/self/cgroup").ok()?;
    let path = listing.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"))?;
    let names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    Some(names.fold(CgroupPath::root(), |path, name| path.child(std::ffi::OsStr::from_bytes(name))))
}
