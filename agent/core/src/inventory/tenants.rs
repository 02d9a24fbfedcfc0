//! A user to whom a tree is delegated chooses how many cgroups it has, and how deep. So each user gets a ration of the
//! agent's attention. The rest still count for the nearest cgroup above that has a rule, and its limits bind them.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{model::CgroupPath, port::Context};

/// In bytes of path, since matching and opening a cgroup take longer with those.
const RATION: usize = 256 << 10;
/// What following any cgroup costs, in the same measure.
const FIXED_COST: usize = 128;

#[derive(Default)]
pub struct Tenants {
    /// By user id.
    rations: FxHashMap<u32, Ration>,
}

#[derive(Default)]
struct Ration {
    followed: FxHashSet<CgroupPath>,
    spent: usize,
    has_turned_away: bool,
}

fn cost(path: &CgroupPath) -> usize {
    FIXED_COST + path.as_str().len()
}

impl Tenants {
    /// Whether to follow a cgroup whose parent belongs to `owner`. `matters` is asked only if there is room for it.
    pub fn admit(&mut self, owner: u32, path: &CgroupPath, matters: impl FnOnce() -> bool, cx: &mut Context) -> bool {
        if owner == 0 {
            return matters();
        }
        let ration = self.rations.entry(owner).or_default();
        if ration.followed.contains(path) {
            return matters();
        }
        if ration.spent + cost(path) > RATION {
            if !std::mem::replace(&mut ration.has_turned_away, true) {
                cx.warn_once(format!(
                    "user {owner} has too many cgroups, or too deep a tree, for all to be followed; put limits on the top \
                     of that tree"
                ));
            }
            return false;
        }
        // Finding out that it does not matter costs as much.
        ration.followed.insert(path.clone());
        ration.spent += cost(path);
        matters()
    }

    /// Tells whether that has made room for one that was turned away.
    pub fn release(&mut self, path: &CgroupPath) -> bool {
        let Some(ration) = self.rations.values_mut().find(|ration| ration.followed.contains(path)) else {
            return false;
        };
        ration.followed.remove(path);
        ration.spent -= cost(path);
        std::mem::take(&mut ration.has_turned_away)
    }

    pub fn retain(&mut self, is_followed: impl Fn(&CgroupPath) -> bool) {
        self.rations.retain(|_, ration| {
            ration.followed.retain(&is_followed);
            ration.spent = ration.followed.iter().map(cost).sum();
            ration.spent > 0
        });
    }
}
