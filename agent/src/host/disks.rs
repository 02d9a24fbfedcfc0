//! Finds the host's disks in sysfs, and those that a path lies on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    sync::mpsc,
};

use cgflex_core::{
    model::{Arbiter, Device, Disk, Disks, Problem},
    port::DiskStat,
};
use nix::sys::stat::{major, minor};

use super::{
    cgroupfs::{Tree, mounts},
    state_file::unless_absent,
    threads,
};

/// How the names begin of the devices that lie in memory or in a file.
const VIRTUAL: [&str; 3] = ["loop", "ram", "zram"];

/// A block device's folder in sysfs.
struct Node(PathBuf);

impl Node {
    fn of(device: Device) -> Self {
        Self(format!("/sys/dev/block/{device}").into())
    }

    /// Empty if the device has no such file, or has gone.
    fn read(&self, file: &str) -> io::Result<String> {
        Ok(unless_absent(fs::read_to_string(self.0.join(file)))?.unwrap_or_default().trim().to_owned())
    }

    fn list(folder: &Path) -> io::Result<Vec<Self>> {
        unless_absent(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(Self(entry?.path()))).collect()
    }

    fn name(&self) -> String {
        let real = fs::canonicalize(&self.0).unwrap_or_default();
        real.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Itself if it is a disk, and else those below it. See [`cgflex_core::model::Disk`].
    fn disks(self) -> io::Result<Vec<Device>> {
        if !self.read("partition")?.is_empty() {
            return Self(self.0.join("..")).disks();
        }
        let below = Self::list(&self.0.join("slaves"))?;
        if below.is_empty()
            || self.read("dm/uuid")?.starts_with("CRYPT-")
            || ["raid4", "raid5", "raid6"].contains(&self.read("md/level")?.as_str())
        {
            return Ok(Vec::from_iter(self.read("dev")?.parse()));
        }
        below.into_iter().map(Self::disks).collect::<io::Result<Vec<_>>>().map(|disks| disks.concat())
    }

    /// The only disk below it, or else the whole device at which the way down forks.
    fn on_one_disk(self) -> Option<Device> {
        if !self.read("partition").ok()?.is_empty() {
            return Self(self.0.join("..")).on_one_disk();
        }
        let (own, below) = (self.read("dev").ok()?.parse().ok()?, Self::list(&self.0.join("slaves")).ok()?);
        if self.disks().ok()? == [own] {
            return Some(own);
        }
        let mut below = BTreeSet::from_iter(below.into_iter().filter_map(Self::on_one_disk));
        if below.len() == 1 { below.pop_first() } else { Some(own) }
    }
}

/// It fails rather than leave a disk out, since that would lift its limits.
pub fn find(paths: BTreeSet<String>, tree: Option<&Tree>) -> io::Result<Disks> {
    let is_virtual = |name: &str| VIRTUAL.iter().any(|kind| name.starts_with(kind));
    let mut devices = BTreeSet::new();
    for node in Node::list("/sys/block".as_ref())? {
        if !is_virtual(&node.0.file_name().unwrap_or_default().to_string_lossy()) && node.read("size")? != "0" {
            devices.extend(node.disks()?);
        }
    }
    let mut named = BTreeMap::new();
    for path in paths {
        let remedy = "its limits apply as soon as it is there; check io.device against `lsblk` and `findmnt`";
        let found = match fs::canonicalize(&path) {
            // A container may have no /dev of the host's.
            Err(error) if !path.starts_with("/dev/") => Err(format!("{path:?} cannot be found ({})", error.kind())),
            real => Some(holding(real.as_deref().unwrap_or(path.as_ref()))?)
                .filter(|disks| !disks.is_empty())
                .ok_or_else(|| format!("{path:?} is no disk of this host, and lies on none")),
        };
        devices.extend(found.iter().flatten());
        named.insert(path, found.map_err(|cause| Problem::new(cause, remedy)));
    }
    let costs = tree.and_then(|it| it.root.read("io.cost.qos", |text| Some(text.to_owned())).ok()?).unwrap_or_default();
    let describe = |device| {
        let (node, has_cost) =
            (Node::of(device), costs.lines().any(|it| it.starts_with(&format!("{device} enable=1"))));
        let arbiter = node.read("queue/scheduler")?.contains("[bfq]").then_some(Arbiter::Bfq);
        let (name, arbiter) = (node.name(), arbiter.or(has_cost.then_some(Arbiter::IoCost)));
        let incarnation = unless_absent(fs::metadata(&node.0))?.map_or(0, |folder| folder.ino());
        Ok((device, Disk { is_virtual: is_virtual(&name), name, arbiter, incarnation }))
    };
    Ok(Disks { present: devices.into_iter().map(describe).collect::<io::Result<_>>()?, named })
}

/// The disks of a device's node, or of the filesystem that has a path. It follows no link outside `/dev`, so it never
/// waits for a disk.
pub fn holding(path: &Path) -> io::Result<Vec<Device>> {
    Ok(nodes_holding(path)?.into_iter().map(Node::disks).collect::<io::Result<Vec<_>>>()?.concat())
}

/// The device that systemd limits for a path. It does not go below one that lies on several disks.
pub fn limited_by_systemd(path: &str) -> Option<Device> {
    nodes_holding(path.as_ref()).ok()?.into_iter().next()?.on_one_disk()
}

fn nodes_holding(path: &Path) -> io::Result<Vec<Node>> {
    let mut mounts = mounts();
    mounts.retain(|mount| path.starts_with(&mount.mount_point));
    Ok(match mounts.iter().max_by_key(|mount| mount.mount_point.as_os_str().len()) {
        _ if path.starts_with("/dev") => Vec::from_iter(node_at(path)),
        None => Vec::new(),
        Some(mount) if mount.fs_type == "btrfs" => of_btrfs(mount.mount_source.as_deref().unwrap_or_default())?,
        Some(mount) => Vec::from_iter(mount.majmin.parse().map(Node::of)),
    })
}

fn node_at(path: &Path) -> Option<Node> {
    let name = path.file_name()?.to_str()?;
    match fs::metadata(path) {
        Ok(file) => {
            let device = Device { major: major(file.rdev()) as u32, minor: minor(file.rdev()) as u32 };
            file.file_type().is_block_device().then(|| Node::of(device))
        }
        Err(_) => Some(name.parse().map_or_else(|_| Node(Path::new("/sys/class/block").join(name)), Node::of)),
    }
}

/// Its mount names only one of its devices.
fn of_btrfs(source: &str) -> io::Result<Vec<Node>> {
    let name = node_at(source.as_ref()).map(|node| node.name()).filter(|name| !name.is_empty());
    let Some(name) = name else { return Ok(Vec::new()) };
    let mut folders = Node::list("/sys/fs/btrfs".as_ref())?.into_iter().map(|it| it.0.join("devices"));
    folders.find(|folder| folder.join(&name).exists()).map_or(Ok(Vec::new()), |folder| Node::list(&folder))
}

/// The fields are in the kernel's Documentation/block/stat.rst.
pub fn stat(device: Device) -> Option<DiskStat> {
    const SECTOR_BYTES: u64 = 512;
    let text = Node::of(device).read("stat").ok()?;
    let field = |index| text.split_whitespace().nth(index)?.parse::<u64>().ok();
    let (busy_seconds, request_seconds) = (field(9)? as f64 / 1e3, field(10)? as f64 / 1e3);
    Some(DiskStat { bytes: [field(2)? * SECTOR_BYTES, field(6)? * SECTOR_BYTES], busy_seconds, request_seconds })
}

/// As an operator would most likely spell it.
pub fn path_of(device: Device) -> String {
    Some(format!("/dev/{}", Node::of(device).name()))
        .filter(|path| Path::new(path).metadata().is_ok_and(|file| file.file_type().is_block_device()))
        .unwrap_or_else(|| format!("/dev/block/{device}"))
}

/// Looks for disks that come and go, on a thread of its own, since following a path can block.
pub struct DiskWatch {
    questions: mpsc::Sender<BTreeSet<String>>,
    answers: mpsc::Receiver<io::Result<Disks>>,
    is_waiting: bool,
}

impl DiskWatch {
    pub fn start(tree: std::sync::Arc<Tree>) -> io::Result<Self> {
        let (sender, answers) = mpsc::channel();
        let questions = threads::serve("disks", move |paths| _ = sender.send(find(paths, Some(&tree))))?;
        Ok(Self { questions, answers, is_waiting: false })
    }

    /// Asks at one call, and gives the answer at a later one if that differs from what is `known`.
    pub fn poll(&mut self, known: &Disks) -> Option<Disks> {
        if !std::mem::replace(&mut self.is_waiting, true) {
            self.questions.send(known.named.keys().cloned().collect()).expect("the thread lives as long as its queue");
            return None;
        }
        let found = self.answers.try_recv().ok()?;
        self.is_waiting = false;
        // A reload may have brought other paths meanwhile.
        found.ok().filter(|found| found != known && found.named.keys().eq(known.named.keys()))
    }
}
