//! Disks that keep to the guest's clock, which QEMU's own disk and its throttle do not.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde::{Deserialize, Serialize};

use crate::{PATIENCE, load_module, modules, shell, system::read, within};

const CONFIGFS: &str = "/sys/kernel/config";
const SIZE_MIB: u32 = 1024;
const QUEUED_REQUESTS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    /// Of a bucket that is filled every 20 ms. Zero is no bucket.
    mib_per_second: u32,
    /// What a request takes, whatever its size.
    completion_micros: u32,
    /// How many requests it works on at once.
    depth: u32,
    largest_request_kib: u32,
    has_scheduler: bool,
}

impl Speed {
    /// A true queue behind `mq-deadline`: 21 MiB/s, or 670 requests a second.
    pub const SLOW: Self =
        Self { mib_per_second: 0, completion_micros: 6000, depth: 4, largest_request_kib: 32, has_scheduler: true };
    /// A token bucket, like a cloud volume: 100 to 110 MiB/s.
    pub const FAST: Self =
        Self { mib_per_second: 110, completion_micros: 500, depth: 64, largest_request_kib: 256, has_scheduler: false };
    /// No delay at all, so that a request costs only its instructions.
    pub const INSTANT: Self = Self { mib_per_second: 0, completion_micros: 0, ..Self::FAST };
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filesystem {
    Ext4,
    Xfs,
}

impl Filesystem {
    pub fn name(self) -> &'static str {
        if self == Self::Ext4 { "ext4" } else { "xfs" }
    }

    /// Nothing is left to be initialised in the background, where it would disturb a measurement.
    fn format_command(self) -> &'static str {
        match self {
            Self::Ext4 => {
                "mkfs.ext4 -qF -b 4096 -N 4096 -J size=16 -E lazy_itable_init=0,lazy_journal_init=0,nodiscard"
            }
            Self::Xfs => "mkfs.xfs -qfK",
        }
    }
}

/// A `null_blk` device of 1 GiB. Every block that was ever written takes the guest's memory, until it is dropped.
pub struct SlowDisk {
    settings: PathBuf,
    /// In `/dev` and `/sys/block`.
    name: String,
}

impl SlowDisk {
    #[track_caller]
    pub fn new(name: &str, speed: Speed) -> Self {
        modules::load_with("null_blk", c"nr_devices=0");
        let devices = Path::new(CONFIGFS).join("nullb");
        if !devices.exists() {
            mount(Some("none"), CONFIGFS, Some("configfs"), MsFlags::empty(), None::<&str>).expect("configfs");
        }
        let mut disk = Self { settings: devices.join(name), name: name.to_owned() };
        fs::create_dir(&disk.settings).unwrap_or_else(|error| panic!("cannot make the disk {name}: {error}"));
        let settings = [
            ("size", SIZE_MIB),
            ("blocksize", 4096),
            ("memory_backed", 1),
            // By a timer, or at once.
            ("irqmode", if speed.completion_micros > 0 { 2 } else { 0 }),
            ("completion_nsec", speed.completion_micros * 1000),
            ("hw_queue_depth", speed.depth),
            ("mbps", speed.mib_per_second),
            ("power", 1),
        ];
        settings.iter().for_each(|(key, value)| set(&disk.settings.join(key), value));
        // Before Linux 6.0 they are numbered.
        if !Path::new(&disk.device()).exists() {
            disk.name = format!("nullb{}", read(&format!("{}/index", disk.settings.display())).trim());
        }

        let queue = PathBuf::from(format!("/sys/block/{}/queue", disk.name));
        // Older kernels allow only 127 KiB.
        let allowed = read(&format!("{}/max_hw_sectors_kb", queue.display())).trim().parse().expect("a number");
        set(&queue.join("max_sectors_kb"), speed.largest_request_kib.min(allowed));
        if speed.has_scheduler {
            load_module("mq-deadline");
            set(&queue.join("scheduler"), "mq-deadline");
            // Otherwise it holds only twice the device's depth.
            set(&queue.join("nr_requests"), QUEUED_REQUESTS);
            // The kernel's writeback throttle counts requests, and would leave a few small ones and no queue.
            set(&queue.join("wbt_lat_usec"), 0);
            // Linux 6.12 would leave the writes' share at the old number.
            let writes = queue.join("iosched/async_depth");
            if writes.exists() {
                set(&writes, QUEUED_REQUESTS);
            }
        } else {
            set(&queue.join("scheduler"), "none");
        }
        disk
    }

    /// Like `/dev/NAME`.
    pub fn device(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// Like `250:0`.
    pub fn numbers(&self) -> String {
        read(&format!("/sys/block/{}/dev", self.name)).trim().to_owned()
    }

    /// Read and written.
    pub fn completed_bytes(&self) -> u64 {
        let stat = read(&format!("/sys/block/{}/stat", self.name));
        let fields: Vec<u64> = stat.split_whitespace().map(|field| field.parse().expect("a number")).collect();
        (fields[2] + fields[6]) * 512
    }

    /// Formats it, and gives the folder where it is mounted.
    #[track_caller]
    pub fn mount(&self, filesystem: Filesystem) -> PathBuf {
        let (device, folder) = (self.device(), self.folder());
        load_module(filesystem.name());
        shell(&format!("{} {device}", filesystem.format_command()));
        fs::create_dir_all(&folder).expect("a writable root");
        mount(Some(device.as_str()), &folder, Some(filesystem.name()), MsFlags::empty(), None::<&str>)
            .unwrap_or_else(|error| panic!("cannot mount {device}: {error}"));
        folder
    }

    fn folder(&self) -> PathBuf {
        Path::new("/disks").join(&self.name)
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        // A killed process keeps its files until its last request is done.
        let folder = self.folder();
        if !within(PATIENCE, || umount2(&folder, MntFlags::empty()) != Err(nix::errno::Errno::EBUSY)) {
            _ = umount2(&folder, MntFlags::MNT_DETACH);
        }
        _ = fs::remove_dir(folder);
        _ = fs::remove_dir(&self.settings);
    }
}

#[track_caller]
fn set(file: &Path, value: impl ToString) {
    let value = value.to_string();
    fs::write(file, &value).unwrap_or_else(|error| panic!("{value} > {}: {error}", file.display()));
}
