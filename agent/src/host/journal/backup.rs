//! A copy of each journal entry in an extended attribute of its cgroup, which needs no disk and dies with the cgroup.
//!
//! The copy of a delegated cgroup is on its parent.
//!
//! A forged copy could get a limit lifted. So copies are read only when the journal has a gap, only from cgroups that
//! no other user may write to, and only below parents that say that cgflex has left some.

use std::path::{Path, PathBuf};

use cgflex_core::model::{CgroupPath, Entry, Id};
use serde::{Deserialize, Serialize};

use crate::host::cgroupfs::{CgroupDir, Tree};

const COPY: &str = "user.cgflex.journal.v1";
const SIGNPOST: &str = "user.cgflex.journal.below";

#[derive(Serialize, Deserialize)]
struct Copy<T> {
    /// Tells the copies of one agent from another's.
    state_dir: PathBuf,
    entry: T,
}

/// Calls `access` with the cgroup that holds the copy and the copy's name, unless users could write to it.
fn at_its_place<T>(tree: &Tree, cgroup: &CgroupDir, access: impl FnOnce(&CgroupDir, &str) -> T) -> Option<T> {
    if tree.owner_of(cgroup) == 0 {
        return Some(access(cgroup, COPY));
    }
    let parent = tree.open(&cgroup.path.parent()?).ok().filter(|parent| tree.owner_of(parent) == 0)?;
    Some(access(&parent, &format!("{COPY}.{}", cgroup.id)))
}

pub fn read(tree: &Tree, cgroup: &CgroupDir) -> Option<String> {
    at_its_place(tree, cgroup, CgroupDir::note)?
}

/// A cgroup takes only 128 attributes, so those of children that have gone must go.
fn prune(tree: &Tree, parent: &CgroupDir) {
    let Ok(children) = tree.listing(parent) else { return };
    let child_of = |name: &str| name.strip_prefix(COPY)?.strip_prefix('.')?.parse::<Id>().ok();
    let is_stale = |name: &String| child_of(name).is_some_and(|id| children.iter().all(|(_, child)| *child != id));
    parent.names_of_notes().into_iter().filter(is_stale).for_each(|name| _ = parent.set_note(&name, None));
}

/// Tells whether [`find`] will give this very entry.
pub fn write(tree: &Tree, cgroup: &CgroupDir, state_dir: &Path, entry: &Entry) -> bool {
    let signpost =
        |path: CgroupPath| path.is_root() || tree.open(&path).is_ok_and(|it| it.set_note(SIGNPOST, Some("1")));
    let copy =
        serde_json::to_string(&Copy { state_dir: state_dir.to_owned(), entry }).ok().filter(|_| !entry.is_empty());
    let write = |holder: &CgroupDir, name: &str| {
        let is_prepared = || {
            if holder.id != cgroup.id {
                prune(tree, holder);
            }
            cgroup.path.ancestors().all(signpost)
        };
        let is_written = copy
            .is_some_and(|copy| (holder.note(name).is_some() || is_prepared()) && holder.set_note(name, Some(&copy)));
        if !is_written {
            holder.set_note(name, None);
        }
        is_written
    };
    at_its_place(tree, cgroup, write) == Some(true)
}

pub fn find(tree: &Tree, state_dir: &Path) -> Vec<Entry> {
    let mut found = Vec::new();
    tree.walk(CgroupPath::root(), |path| {
        let Ok(cgroup) = tree.open(path) else { return false };
        let copy = read(tree, &cgroup).and_then(|copy| serde_json::from_str::<Copy<Entry>>(&copy).ok());
        let is_ours =
            |it: &Copy<Entry>| it.state_dir == state_dir && (it.entry.inode, &it.entry.cgroup) == (cgroup.id, path);
        found.extend(copy.filter(is_ours).map(|copy| copy.entry));
        path.is_root() || cgroup.note(SIGNPOST).is_some()
    });
    found
}
