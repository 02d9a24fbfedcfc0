//! A copy of each journal entry in an extended attribute of its cgroup, which needs no disk and dies with the cgroup.
//!
//! A forged copy could get a limit lifted. So copies are read only when the journal has a gap, only from cgroups that
//! no other user may write to, and only below parents that say that cgflex has left some.

use std::path::{Path, PathBuf};

use cgflex_core::model::{CgroupPath, Entry};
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

/// Tells whether [`find`] will give this very entry.
pub fn write(tree: &Tree, cgroup: &CgroupDir, state_dir: &Path, entry: &Entry) -> bool {
    let signpost = |path: &CgroupPath| tree.open(path).is_ok_and(|it| it.set_note(SIGNPOST, Some("1")));
    let is_signposted =
        || cgroup.note(COPY).is_some() || cgroup.path.ancestors().all(|it| it.is_root() || signpost(&it));
    let copy = serde_json::to_string(&Copy { state_dir: state_dir.to_owned(), entry }).ok();
    let is_written = !entry.is_empty()
        && tree.owner_of(cgroup) == 0
        && is_signposted()
        && copy.is_some_and(|copy| cgroup.set_note(COPY, Some(&copy)));
    if !is_written {
        cgroup.set_note(COPY, None);
    }
    is_written
}

pub fn find(tree: &Tree, state_dir: &Path) -> Vec<Entry> {
    let mut found = Vec::new();
    tree.walk(CgroupPath::root(), |path| {
        let Ok(cgroup) = tree.open(path) else { return false };
        let copy = cgroup.note(COPY).filter(|_| tree.owner_of(&cgroup) == 0);
        let copy = copy.and_then(|copy| serde_json::from_str::<Copy<Entry>>(&copy).ok());
        let is_ours =
            |it: &Copy<Entry>| it.state_dir == state_dir && (it.entry.inode, &it.entry.cgroup) == (cgroup.id, path);
        found.extend(copy.filter(is_ours).map(|copy| copy.entry));
        path.is_root() || cgroup.note(SIGNPOST).is_some()
    });
    found
}
