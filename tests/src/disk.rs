//! The guest's disk. Files in `/tmp` are memory that cannot be reclaimed; these are page cache.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::{Cgroup, MIB, PATIENCE, eventually, require_guest};

const DEVICE: &str = "/dev/nvme0n1";
const MOUNT_POINT: &str = "/mnt";

/// An empty filesystem of 1 GiB, mounted for as long as the handle lasts. There is only one.
pub struct Disk(());

impl Disk {
    #[track_caller]
    pub fn mount() -> Self {
        require_guest();
        eventually(PATIENCE, "the disk appears (the kernel needs NVMe built in)", || Path::new(DEVICE).exists());
        let mut format = Command::new("mke2fs");
        let output = format.args(["-b", "4096", "-i", "1048576", DEVICE]).output().expect("mke2fs on PATH");
        assert!(output.status.success(), "cannot format {DEVICE}: {}", String::from_utf8_lossy(&output.stderr));
        mount(Some(DEVICE), MOUNT_POINT, Some("ext4"), MsFlags::empty(), None::<&str>).expect("ext4 in the kernel");
        Self(())
    }

    /// Leaves `bytes` of clean page cache charged to `group`.
    #[track_caller]
    pub fn cache_file(&self, group: &Cgroup, name: &str, bytes: u64) {
        let mut write = group.command("dd");
        write.args(["if=/dev/zero", "bs=1M", "conv=fsync", &format!("count={}", bytes / MIB)]);
        let output = write.arg(format!("of={}", self.path(name).display())).output().expect("dd on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(MOUNT_POINT).join(name)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = umount2(MOUNT_POINT, MntFlags::MNT_DETACH);
    }
}
