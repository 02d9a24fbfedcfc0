//! One cgroup, held by its directory, so that a new cgroup at the same path is never mistaken for it.

use std::{
    error::Error,
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::OnceLock,
};

use cgflex_core::model::{CgroupError, CgroupPath, CgroupResult, Id, Knob, Value, Values};
use cgroups_rs::fs::{Controller, cpu::CpuController};
use nix::{
    dir::{Dir, Type},
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, openat},
    sys::stat::{Mode, fstat, mkdirat},
    unistd::{AccessFlags, faccessat, read, write},
};
use xattr::FileExt;

use super::error::failure;

/// Holds every file that cgflex needs whole; `memory.stat` is the longest.
const READ_BYTES: usize = 8192;

#[derive(Debug)]
pub struct CgroupDir {
    fd: File,
    pub path: CgroupPath,
    pub id: Id,
    /// As it was opened: its user, and whether others may write to it too.
    pub(super) access: (u32, bool),
    /// See [`Self::keep_events_open`].
    events: OnceLock<Option<OwnedFd>>,
}

fn open_directory(parent: impl AsFd, path: &OsStr) -> nix::Result<OwnedFd> {
    openat(parent, path, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}

impl CgroupDir {
    pub(super) fn open_root(mount_point: &Path) -> CgroupResult<Self> {
        Self::from_opened(open_directory(AT_FDCWD, mount_point.as_os_str()), CgroupPath::root())
    }

    /// `self` is the root.
    pub(super) fn open_below(&self, path: &CgroupPath) -> CgroupResult<Self> {
        let relative = path.relative();
        let opened = match open_directory(&self.fd, &relative) {
            // Cgroups may nest deeper than one path can spell.
            Err(Errno::ENAMETOOLONG) => open_directory(&self.fd, ".".as_ref())
                .and_then(|root| Path::new(&relative).iter().try_fold(root, open_directory)),
            opened => opened,
        };
        Self::from_opened(opened, path.clone())
    }

    fn from_opened(opened: nix::Result<OwnedFd>, path: CgroupPath) -> CgroupResult<Self> {
        match opened.and_then(|fd| Ok((fstat(&fd)?, fd))) {
            Ok((stat, fd)) => {
                let access = (stat.st_uid, stat.st_mode & 0o022 != 0);
                Ok(Self { fd: fd.into(), path, id: stat.st_ino, access, events: Default::default() })
            }
            Err(Errno::ENOENT | Errno::ENODEV | Errno::ENOTDIR) => Err(CgroupError::Gone),
            Err(errno) => Err(failure(errno, format_args!("open {path}"))),
        }
    }

    /// The kernel tells a directory's watch of a change to that file only while the file's inode is in memory.
    pub fn keep_events_open(&self) {
        self.events
            .get_or_init(|| openat(&self.fd, "cgroup.events", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok());
    }

    /// `self` is the root. Tells whether the cgroup is new.
    pub(super) fn make_below(&self, path: &CgroupPath) -> CgroupResult<bool> {
        match mkdirat(&self.fd, path.relative().as_os_str(), Mode::from_bits_truncate(0o755)) {
            Ok(()) => Ok(true),
            Err(Errno::EEXIST) => Ok(false),
            Err(errno) => Err(failure(errno, format_args!("create {path}"))),
        }
    }

    /// A short path that leads here for as long as this handle lives.
    pub(super) fn magic_link(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    pub fn has(&self, file: &str) -> bool {
        faccessat(&self.fd, file, AccessFlags::F_OK, AtFlags::empty()).is_ok()
    }

    pub fn exists(&self) -> bool {
        self.has("cgroup.procs")
    }

    pub fn check_writable(&self, file: &str) -> CgroupResult<()> {
        self.open_file(file, OFlag::O_WRONLY).map(drop).map_err(|errno| self.error(errno, "write", file))
    }

    fn open_file(&self, file: &str, access: OFlag) -> nix::Result<OwnedFd> {
        openat(&self.fd, file, access | OFlag::O_CLOEXEC, Mode::empty())
    }

    fn error(&self, errno: Errno, verb: &str, file: &str) -> CgroupError {
        if self.exists() { failure(errno, format_args!("{verb} {file} of {}", self.path)) } else { CgroupError::Gone }
    }

    /// `None` if the kernel does not offer the file here, as when its controller is off.
    pub fn read<T>(&self, file: &str, parse: impl FnOnce(&str) -> Option<T>) -> CgroupResult<Option<T>> {
        let mut buffer = [0; READ_BYTES];
        match self.open_file(file, OFlag::O_RDONLY).and_then(|fd| read(fd, &mut buffer)) {
            // A line that is cut off could pass for a smaller number.
            Ok(READ_BYTES) => Ok(str::from_utf8(&buffer).ok().and_then(|text| parse(text.rsplit_once('\n')?.0))),
            Ok(length) => Ok(str::from_utf8(&buffer[..length]).ok().map(str::trim_end).and_then(parse)),
            Err(errno) => self.unless_missing(errno, file),
        }
    }

    /// For a file with a line for each disk, which can be of any length.
    pub fn read_whole(&self, file: &str) -> CgroupResult<Option<String>> {
        let errno = |error: io::Error| Errno::from_raw(error.raw_os_error().unwrap_or_default());
        match self.open_file(file, OFlag::O_RDONLY).and_then(|fd| io::read_to_string(File::from(fd)).map_err(errno)) {
            Ok(text) => Ok(Some(text)),
            Err(errno) => self.unless_missing(errno, file),
        }
    }

    fn unless_missing<T>(&self, errno: Errno, file: &str) -> CgroupResult<Option<T>> {
        match errno {
            Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP if self.exists() => Ok(None),
            _ => Err(self.error(errno, "read", file)),
        }
    }

    pub fn knob(&self, knob: Knob) -> CgroupResult<Option<Value>> {
        match knob.disk() {
            Some(_) => Ok(self.read_whole(knob.file())?.and_then(|text| knob.value_in(&text))),
            None => self.read(knob.file(), |text| knob.value_in(text)),
        }
    }

    /// Leaves out those that have no file.
    pub fn knobs(&self, knobs: &[Knob]) -> CgroupResult<Values> {
        let (of_disks, plain): (Vec<Knob>, Vec<Knob>) = knobs.iter().partition(|knob| knob.disk().is_some());
        let limits = of_disks.first().map(|knob| self.read_whole(knob.file())).transpose()?.flatten();
        let of_disks = of_disks.into_iter().filter_map(|knob| Some(Ok((knob, knob.value_in(limits.as_ref()?)?))));
        let plain = plain.into_iter().filter_map(|knob| Some(self.knob(knob).transpose()?.map(|value| (knob, value))));
        plain.chain(of_disks).collect()
    }

    pub fn set(&self, knob: Knob, value: Value) -> CgroupResult<()> {
        self.write(knob.file(), &knob.text_for(value))
    }

    pub fn write(&self, file: &str, text: &str) -> CgroupResult<()> {
        let written = self.open_file(file, OFlag::O_WRONLY).and_then(|fd| write(fd, text.as_bytes()));
        written.map(drop).map_err(|errno| self.error(errno, &format!("write \"{text}\" to"), file))
    }

    /// For the files about tasks, which cgroups-rs reaches through any controller, whether or not that is enabled.
    fn members(&self) -> impl Controller {
        CpuController::new(self.magic_link().into(), PathBuf::new(), true)
    }

    /// Its own, without those of its descendants.
    pub fn threads(&self) -> Vec<i32> {
        self.members().tasks().iter().map(|thread| thread.pid as i32).collect()
    }

    /// Moves this process in, with all its threads.
    pub fn join(&self) -> CgroupResult<()> {
        self.members().add_task_by_tgid(&u64::from(std::process::id()).into()).map_err(|error| {
            let errno = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
            self.error(Errno::from_raw(errno.unwrap_or_default()), "write", "cgroup.procs")
        })
    }

    pub fn children(&self) -> CgroupResult<Vec<CgroupPath>> {
        Ok(self.listing(usize::MAX)?.into_iter().map(|(path, _)| path).collect())
    }

    pub(super) fn listing(&self, most: usize) -> CgroupResult<Vec<(CgroupPath, Id)>> {
        let failed = |errno| self.error(errno, "list", "the children");
        let mut listing = open_directory(&self.fd, ".".as_ref()).and_then(Dir::from_fd).map_err(failed)?;
        let mut children = Vec::new();
        for entry in listing.iter().take(most) {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_bytes();
            if entry.file_type() == Some(Type::Directory) && name != b"." && name != b".." {
                children.push((self.path.child(OsStr::from_bytes(name)), entry.ino()));
            }
        }
        Ok(children)
    }

    /// An extended attribute, which lives and dies with the cgroup.
    pub fn note(&self, name: &str) -> Option<String> {
        String::from_utf8(self.fd.get_xattr(name).ok()??).ok()
    }

    pub fn names_of_notes(&self) -> Vec<String> {
        self.fd.list_xattr().into_iter().flatten().filter_map(|name| name.into_string().ok()).collect()
    }

    /// Notes only back the journal up, so a kernel that refuses them is no failure. Tells whether it took it.
    pub fn set_note(&self, name: &str, text: Option<&str>) -> bool {
        text.map_or_else(|| self.fd.remove_xattr(name), |text| self.fd.set_xattr(name, text.as_bytes())).is_ok()
    }
}
