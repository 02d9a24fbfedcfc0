//! The files of a guest, which it boots as its initramfs.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{
    cargo::{Arch, Workspace},
    host,
    process::Run,
};

pub struct Tree {
    root: TempDir,
    busybox: PathBuf,
    /// An archive of a whole system, libraries included, that lies under these files.
    base: Option<PathBuf>,
    /// The files themselves take up some of it.
    pub(super) memory_mib: u32,
    pub(super) arch: Arch,
}

impl Tree {
    fn empty(workspace: &Workspace) -> Result<Self> {
        let root = tempfile::tempdir_in(workspace.cache("guests")?)?;
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755))?;
        Ok(Self {
            root,
            busybox: host::guest_program(workspace, Arch::Amd64, "busybox", "busybox-static")?,
            base: None,
            memory_mib: 2048,
            arch: Arch::Amd64,
        })
    }

    pub(super) fn on_top_of(workspace: &Workspace, base: PathBuf) -> Result<Self> {
        Ok(Self { base: Some(base), ..Self::empty(workspace)? })
    }

    /// A system whose `/init` runs what [`Tree::set_command`] names.
    pub fn busybox(workspace: &Workspace, arch: Arch) -> Result<Self> {
        let tree = Self { arch, ..Self::empty(workspace)? };
        tree.add_binary("/bin/busybox", &host::guest_program(workspace, arch, "busybox", "busybox-static")?)?;
        tree.write_script("/init", include_str!("init.sh"))?;
        Ok(tree)
    }

    /// A [`Tree::busybox`] with what formats and stacks disks. Busybox's own `mke2fs` makes no journal.
    pub fn with_disk_tools(workspace: &Workspace) -> Result<Self> {
        let tree = Self::busybox(workspace, Arch::Amd64)?;
        let tools = [("mkfs.ext4", "e2fsprogs"), ("mkfs.xfs", "xfsprogs"), ("dmsetup", "dmsetup")];
        tools
            .iter()
            .try_for_each(|(name, package)| tree.add_program(name, &host::installed_program(name, package)?))?;
        Ok(tree)
    }

    pub fn set_command(&self, words: &[&str]) -> Result<()> {
        self.write(
            "/command",
            format!("exec {}\n", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")),
        )
    }

    /// Puts a program on the guest's PATH, along with the libraries that it needs.
    pub fn add_program(&self, name: &str, file: &Path) -> Result<()> {
        self.add_binary(&format!("/usr/local/bin/{name}"), file)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(path)?, content)?)
    }

    pub(super) fn write_script(&self, path: &str, text: &str) -> Result<()> {
        self.write(path, text)?;
        Ok(fs::set_permissions(self.place(path)?, fs::Permissions::from_mode(0o755))?)
    }

    pub(super) fn pack(&self, modules: Option<&Path>, archive: &Path) -> Result<()> {
        // The kernel unpacks one archive after another.
        let mut archive = File::create(archive)?;
        if let Some(base) = &self.base {
            io::copy(&mut File::open(base)?, &mut archive)?;
        }
        modules.into_iter().chain([self.root.path()]).try_for_each(|folder| self.append(folder, archive.try_clone()?))
    }

    fn append(&self, folder: &Path, archive: File) -> Result<()> {
        let mut pack = Command::new(&self.busybox);
        pack.args(["sh", "-c", r#"set -o pipefail; "$0" find . | "$0" cpio -o -H newc -R 0:0"#]).arg(&self.busybox);
        pack.current_dir(folder).stdout(archive).read().map(drop)
    }

    pub fn add_binary(&self, path: &str, file: &Path) -> Result<()> {
        self.copy(path, file)?;
        if self.base.is_some() {
            return Ok(());
        }
        // ldd fails on a static binary, which needs nothing.
        let listing = Command::new("ldd").arg(std::path::absolute(file)?).output().context("cannot start ldd")?;
        for line in String::from_utf8_lossy(&listing.stdout).lines() {
            ensure!(!line.contains("not found"), "{} needs a library; install it: {}", file.display(), line.trim());
            if let Some(library) = line.split_whitespace().find(|word| word.starts_with('/')) {
                self.copy(library, Path::new(library))?;
            }
        }
        Ok(())
    }

    pub fn copy(&self, path: &str, file: &Path) -> Result<()> {
        let place = self.place(path)?;
        if !place.exists() {
            fs::copy(file, place).with_context(|| format!("cannot copy {} into the guest", file.display()))?;
        }
        Ok(())
    }

    /// Where a guest's path is on this machine, with its parents made.
    fn place(&self, path: &str) -> Result<PathBuf> {
        let place = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(place.parent().expect("below the root"))?;
        Ok(place)
    }
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        let word = "it's $HOME; `a` \"b\" \\";
        let echoed = Command::new("sh").arg("-c").arg(format!("printf %s {}", quoted(word))).read().unwrap();
        assert_eq!(echoed, word);
    }
}
