//! Keeps the last figures of the cgroups that have just gone, and why a process was killed.

use std::time::Duration;

use super::{Figures, Meter, Shortage};
use crate::{
    inventory::{Cgroup, Inventory},
    model::{CgroupPath, Identity, Time},
    port::Context,
};

const MOST_ENDED: usize = 64;

pub struct Ended {
    pub path: CgroupPath,
    pub title: Option<String>,
    pub identity: Identity,
    /// The name of its rule.
    pub group: String,
    pub at: Time,
    pub figures: Figures,
}

impl Ended {
    /// For how long it is remembered, as a kill is.
    pub const LIFETIME: Duration = Duration::from_secs(300);
}

impl Meter {
    pub(super) fn note_end(&mut self, cgroup: &Cgroup, figures: Figures, inventory: &Inventory, now: Time) {
        if let Some(rule) = cgroup.rule {
            let (path, group) = (cgroup.path.clone(), inventory.policy().config.rules[rule].name.clone());
            let (title, identity) = (cgroup.title.clone(), cgroup.identity.clone());
            self.keep_ended(Ended { path, title, identity, group, at: now, figures });
        }
    }

    /// A storm of cgroups that end well does not push out one that was killed.
    fn keep_ended(&mut self, ended: Ended) {
        self.ended.retain(|it| it.path != ended.path);
        if self.ended.len() == MOST_ENDED {
            self.ended.remove(self.ended.iter().position(|it| it.figures.kill.is_none()).unwrap_or(0));
        }
        self.ended.push(ended);
    }

    /// `killed` are the cgroups in which the kernel has just killed for lack of memory, and whether each has gone.
    pub(super) fn note_kills(&mut self, killed: Vec<(CgroupPath, bool)>, inventory: &Inventory, cx: &mut Context) {
        let now = cx.now();
        self.ended.retain(|it| now < it.at + Ended::LIFETIME);
        for (path, is_gone) in killed {
            let living = inventory.cgroups().id_at(&path).filter(|_| !is_gone);
            let rule =
                inventory.policy().rule_for(&path).filter(|_| is_gone && self.ended.iter().all(|it| it.path != path));
            if let Some(rule) = rule {
                let (group, title) = (inventory.policy().config.rules[rule].name.clone(), Some(path.name().to_owned()));
                let (identity, figures) = (Identity::Unknown, Figures::new(now));
                self.keep_ended(Ended { path: path.clone(), title, identity, group, at: now, figures });
            }
            let ended = self.ended.iter().position(|it| it.path == path).filter(|_| is_gone);
            let Some(figures) = living.map(|id| &self.figures[id]).or(ended.map(|at| &self.ended[at].figures)) else {
                continue;
            };
            // A process can fill the host between two readings. Then its death frees far more than it last had.
            let known_bytes = figures.unreclaimable_bytes().unwrap_or(0);
            let has_freed_much = self.memory.available_bytes > Some(known_bytes + self.memory.shared_bytes / 3);
            let kill = match self.shortage_of(&path, figures, cx) {
                // With memory to be had on the host, only a limit kills.
                None => Shortage::OwnLimit,
                Some(Shortage::Neighbour(_) | Shortage::Host) if has_freed_much => Shortage::OwnSize,
                Some(shortage) => shortage,
            };
            let kill = Some((now, kill));
            match (living, ended) {
                (Some(id), _) => self.figures[id].kill = kill,
                (None, at) => at.into_iter().for_each(|at| self.ended[at].figures.kill.clone_from(&kill)),
            }
        }
    }
}
