//! Makes the cgroups that ask for it.

use crate::{
    cgroup::Tree,
    journal::{Entry, Journal},
    path::CgroupPath,
    problem::Problem,
};

/// Makes `path` and its parents, and gives those that are new. The journal remembers them, since
/// cgflex sets the weight and memory protection of no other parents.
pub fn create(tree: &Tree, path: &CgroupPath, journal: &Journal) -> Result<Vec<CgroupPath>, Problem> {
    let mut lineage: Vec<_> =
        std::iter::once(path.clone()).chain(path.ancestors()).take_while(|path| tree.open(path).is_err()).collect();
    lineage.reverse();
    let mut made = Vec::new();
    for path in lineage {
        if let Some(cgroup) = tree.create(&path)? {
            journal.save(&Entry { created: true, ..Entry::new(cgroup.id, path.clone()) })?;
            made.push(path);
        }
    }
    Ok(made)
}
