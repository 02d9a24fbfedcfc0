//! The host's disks.
//!
//! A *disk* is the lowest block device that still knows whose I/O it carries. So it is the whole device below a
//! partition, LVM or a mirror. An encrypted volume or a parity RAID is a disk itself, because the kernel's own threads
//! write what lies below it.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Problem;

/// A block device's numbers. It reads and prints as the kernel's files do.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
#[serde(into = "String", try_from = "String")]
#[display("{major}:{minor}")]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

impl FromStr for Device {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (major, minor) = text.trim().split_once(':').unwrap_or_default();
        Ok(Self { major: major.parse()?, minor: minor.parse()? })
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl TryFrom<String> for Device {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// What shares a disk out by weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arbiter {
    IoCost,
    Bfq,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// Like `sda`.
    pub name: String,
    pub arbiter: Option<Arbiter>,
    /// Whether it lies in memory or in a file. Such a one counts only where a rule names it.
    pub is_virtual: bool,
    /// It changes when a disk comes back under the same numbers, for which the kernel has forgotten every limit.
    #[serde(default)]
    pub incarnation: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disks {
    pub present: BTreeMap<Device, Disk>,
    /// For each path that the config gives, the disks that it lies on.
    pub named: BTreeMap<String, Result<Vec<Device>, Problem>>,
}

impl Disks {
    /// What "every disk" means.
    pub fn real(&self) -> impl Iterator<Item = Device> {
        self.present.iter().filter(|(_, disk)| !disk.is_virtual).map(|(device, _)| *device)
    }

    pub fn name_of(&self, device: Device) -> String {
        self.present.get(&device).map_or_else(|| device.to_string(), |disk| disk.name.clone())
    }
}

/// One of the four limits that `io.max` has for each disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
pub enum IoLimit {
    #[strum(serialize = "rbps")]
    ReadBytes,
    #[strum(serialize = "wbps")]
    WriteBytes,
    #[strum(serialize = "riops")]
    ReadOperations,
    #[strum(serialize = "wiops")]
    WriteOperations,
}

impl IoLimit {
    pub const ALL: [Self; 4] = [Self::ReadBytes, Self::WriteBytes, Self::ReadOperations, Self::WriteOperations];
    pub const BYTES: [Self; 2] = [Self::ReadBytes, Self::WriteBytes];

    /// In the config.
    pub fn key(self) -> &'static str {
        ["io.read_limit", "io.write_limit", "io.read_iops", "io.write_iops"][self as usize]
    }

    pub fn is_in_bytes(self) -> bool {
        Self::BYTES.contains(&self)
    }
}
