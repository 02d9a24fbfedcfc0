//! The only code that touches cgroupfs.

mod controllers;
mod dir;
mod error;
mod stat;
mod tasks;
mod watch;

use std::{fs, path::PathBuf};

use cgflex_core::model::{CgroupPath, CgroupResult, Id, Problem, layout};
use cgroups_rs::fs::hierarchies::UNIFIED_MOUNTPOINT;
pub use dir::CgroupDir;
use error::UNIFIED_BOOT_OPTION;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use procfs::process::MountInfo;
pub use stat::{Reclaimable, parse_cpu_list};
pub use watch::Watch;

const MOST_OF_USERS: usize = 4096;

/// The cgroup2 mount.
pub struct Tree {
    pub mount_point: PathBuf,
    pub root: CgroupDir,
    /// Whether a cgroup's memory protection also covers descendants that have none of their own.
    pub protects_recursively: bool,
    /// Whether its root is that of our cgroup namespace. A container may have the host's tree mounted instead.
    is_seen_from_its_root: bool,
}

impl Tree {
    pub fn find() -> Result<Self, Problem> {
        // A mount that another has covered is still listed.
        let is_visible =
            |mount: &MountInfo| statfs(&mount.mount_point).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
        let MountInfo { mount_point, super_options, root, .. } = mounts()
            .into_iter()
            .rev()
            .filter(|mount| mount.fs_type == "cgroup2" && is_visible(mount))
            .min_by_key(|mount| {
                (!mount.mount_point.starts_with(UNIFIED_MOUNTPOINT), mount.mount_point.as_os_str().len())
            })
            .ok_or_else(|| Problem::new("cgroup v2 is not mounted", UNIFIED_BOOT_OPTION))?;
        let protects_recursively = super_options.contains_key("memory_recursiveprot");
        Ok(Self {
            root: CgroupDir::open_root(&mount_point)?,
            mount_point,
            protects_recursively,
            is_seen_from_its_root: root == "/",
        })
    }

    pub fn open(&self, path: &CgroupPath) -> CgroupResult<CgroupDir> {
        self.root.open_below(path)
    }

    /// The user who may make cgroups in one. It is 0 if that is only root, or whoever owns the whole tree.
    pub fn owner_of(&self, cgroup: &CgroupDir) -> u32 {
        match cgroup.access {
            _ if cgroup.path.is_root() => 0,
            (user, _) if user != 0 && user != self.root.access.0 => user,
            (_, is_shared) if is_shared => u32::MAX,
            _ => 0,
        }
    }

    /// Makes one cgroup, whose parent must exist. Gives `None` if it was there already.
    pub fn create(&self, path: &CgroupPath) -> CgroupResult<Option<CgroupDir>> {
        if self.root.make_below(path)? { self.open(path).map(Some) } else { Ok(None) }
    }

    /// A cgroup's children. In a user's tree, it is only the first few thousand.
    pub fn listing(&self, cgroup: &CgroupDir) -> CgroupResult<Vec<(CgroupPath, Id)>> {
        cgroup.listing(if self.owner_of(cgroup) == 0 { usize::MAX } else { MOST_OF_USERS })
    }

    /// Visits `top`, and the children of every cgroup for which `visit` says so, parents first.
    /// Cgroups that cannot be listed or lie too deep are passed over, and so are those of users who have very many.
    pub fn walk(&self, top: CgroupPath, mut visit: impl FnMut(&CgroupPath) -> bool) {
        let (mut waiting, mut room) = (vec![top], MOST_OF_USERS);
        while let Some(path) = waiting.pop() {
            let Some(cgroup) = (visit(&path) && layout::is_searchable(&path)).then(|| self.open(&path).ok()).flatten()
            else {
                continue;
            };
            let mut children = self.listing(&cgroup).unwrap_or_default();
            if self.owner_of(&cgroup) != 0 {
                // A long path takes longer to open and to match.
                let cost = 1 + path.as_str().len() / 256;
                children.truncate(room / cost);
                room -= children.len() * cost;
            }
            waiting.extend(children.into_iter().map(|(child, _)| child));
        }
    }
}

/// It is parsed a line at a time, since one mount point that is not UTF-8 would spoil the whole list.
pub fn mounts() -> Vec<MountInfo> {
    let listing = fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().filter_map(|line| MountInfo::from_line(line).ok()).collect()
}
