//! Keeps the inventory in step with the tree.

use std::{collections::BTreeMap, time::Duration};

use super::{Cgroup, Change, Inventory, Tracking, naming, starts::Start, tenants::Tenants};
use crate::{
    model::{CgroupError, CgroupPath, CgroupResult, Entry, Id, Problem, TICK, Time, layout},
    port::{Action, Context, Notice, Notices, Opened},
};

/// Makes up for any change that the kernel did not report.
const RESCAN: Duration = Duration::from_secs(600);
/// What one user causes brings on a rescan no more often.
const TENANTS_RESCAN: Duration = Duration::from_secs(10);
/// Notices are taken in batches, so that a storm of them costs a bounded share of a CPU.
const NOTICE_GAP: Duration = Duration::from_millis(20);
/// While new cgroups wait in line, news of further ones is not urgent.
const STORM_NOTICE_GAP: Duration = Duration::from_millis(250);

/// How the inventory came to know of a cgroup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Found,
    /// Someone else has just made it.
    Born,
}

/// A cgroup that is watched for new children.
struct Searched {
    id: Id,
    /// A user id.
    owner: u32,
    /// The last that saw it.
    rescan: u64,
}

#[derive(Default)]
pub struct Discovery {
    searched: BTreeMap<CgroupPath, Searched>,
    tenants: Tenants,
    rescans: u64,
    /// Where the journal knows of a cgroup that is yet to be taken up, and its entry if that very cgroup was there.
    pub(super) journalled: BTreeMap<CgroupPath, Option<Entry>>,
    pub missed: BTreeMap<CgroupPath, Problem>,
    /// Whether some cgroup has no watch.
    must_poll: bool,
    /// Whether something in a user's tree may have been missed.
    is_behind_a_tenant: bool,
    are_notices_waiting: bool,
    last_notices: Time,
    last_rescan: Time,
}

impl Discovery {
    fn note_watch(&mut self, failure: Option<String>, owner: u32, cx: &mut Context) {
        let Some(cause) = failure else { return };
        *(if owner == 0 { &mut self.must_poll } else { &mut self.is_behind_a_tenant }) = true;
        let remedy = "raise fs.inotify.max_user_watches and max_user_instances";
        cx.warn_once(format!("cannot watch every cgroup ({cause}), so the tree is polled; {remedy}"));
    }

    /// It is tried again at the next tick.
    pub(super) fn miss(&mut self, path: CgroupPath, problem: Problem, cx: &mut Context) {
        cx.warn_once(problem.to_string());
        self.missed.insert(path, problem);
    }
}

impl Inventory {
    /// The cgroups that are watched for new children.
    pub fn searched(&self) -> impl Iterator<Item = &CgroupPath> {
        self.discovery.searched.keys()
    }

    pub fn note_notices_waiting(&mut self) {
        self.discovery.are_notices_waiting = true;
    }

    /// `None` if none are known to be waiting.
    pub fn notices_due(&self) -> Option<Time> {
        let gap = if self.newcomers.is_empty() { NOTICE_GAP } else { STORM_NOTICE_GAP };
        self.discovery.are_notices_waiting.then(|| self.discovery.last_notices + gap)
    }

    /// Tries again what failed, and looks for what no notice tells of. Polling waits for a backlog of passes.
    pub fn tick(&mut self, has_backlog: bool, cx: &mut Context) {
        self.retry_journal(cx);
        self.warn_of_unknown_names(cx);
        let gap = if self.discovery.is_behind_a_tenant { TENANTS_RESCAN } else { RESCAN };
        if (self.discovery.must_poll && !has_backlog) || cx.now() >= self.discovery.last_rescan + gap {
            return self.rescan(cx);
        }
        let has_room = self.cgroups.count() < cx.setup.most_cgroups;
        let missed = if has_room { std::mem::take(&mut self.discovery.missed) } else { BTreeMap::new() };
        if self.creations.is_due {
            self.create_all(cx);
        }
        for path in missed.into_keys() {
            // The journal may be all that made it matter. If nothing does, its first pass lets it go.
            self.adopt(path.clone(), Arrival::Found, cx);
            self.scan(path, cx);
        }
    }

    pub fn take_notices(&mut self, cx: &mut Context) {
        let Notices { mut taken, are_more_waiting } = cx.take_notices();
        (self.discovery.last_notices, self.discovery.are_notices_waiting) = (cx.now(), are_more_waiting);
        // Removals come first, and parents before their children.
        taken.sort();
        taken.dedup();
        let mut removed = Vec::new();
        for notice in taken {
            match notice {
                // One overflow after another is made up for at the ticks.
                Notice::Overflow if cx.now() < self.discovery.last_rescan + TICK => self.discovery.must_poll = true,
                Notice::Overflow => return self.rescan(cx),
                Notice::TenantsOverflow => self.discovery.is_behind_a_tenant = true,
                Notice::Removed(path) => {
                    let was_waiting = self.newcomers.remove(&path);
                    self.discovery.is_behind_a_tenant |= self.discovery.tenants.release(&path);
                    let may_matter = was_waiting || self.owner_of_parent(&path) == 0;
                    if may_matter && self.cgroups.at(&path).is_none() && self.policy.rule_for(&path).is_some() {
                        self.changes.push_back(Change::GoneUnseen(path.clone()));
                    }
                    removed.push(path);
                }
                Notice::Created(path) => {
                    if self.admits(&path, self.owner_of_parent(&path), cx) {
                        self.newcomers.add(path, cx.now());
                    }
                }
                Notice::Delegated(path, owner) => {
                    _ = self.discovery.searched.entry(path).and_modify(|it| it.owner = owner)
                }
                Notice::MemoryEvent(path) => self.changes.push_back(Change::MemoryEvent(path)),
                Notice::ForkRefused(path) => self.changes.extend(self.cgroups.id_at(&path).map(Change::ForkRefused)),
                Notice::Occupancy(path) => {
                    self.cgroups.id_at(&path).into_iter().for_each(|id| self.note_occupancy(id, cx))
                }
                Notice::ControllersChanged(path) => {
                    self.changes.extend(self.cgroups.children_of(&path).map(Change::Touched));
                }
                Notice::KnobWritten(path) => match self.cgroups.id_at(&path) {
                    Some(id) => self.changes.push_back(Change::Touched(id)),
                    // A parent's weight and quota decide what the cgroups below it get.
                    None => self.totals.are_stale = true,
                },
            }
        }
        removed.into_iter().for_each(|path| self.check_removal(path, cx));
    }

    /// Takes up the new cgroup whose turn it is, and tells whether there was one. Its children join the line.
    pub fn take_newcomer(&mut self, cx: &mut Context) -> bool {
        let Some(path) = self.newcomers.pop(cx.now()) else { return false };
        for child in self.visit(path, Arrival::Born, cx) {
            self.newcomers.add(child, cx.now());
        }
        true
    }

    fn owner_of_parent(&self, path: &CgroupPath) -> u32 {
        path.parent().and_then(|parent| self.discovery.searched.get(&parent)).map_or(0, |parent| parent.owner)
    }

    fn may_matter(&self, path: &CgroupPath, cx: &Context) -> bool {
        self.policy.may_match(path) || self.cgroups.has_leaders(path, cx.setup)
    }

    /// Another cgroup may have taken the removed one's place already.
    fn check_removal(&mut self, path: CgroupPath, cx: &mut Context) {
        let Discovery { searched, missed, journalled, .. } = &mut self.discovery;
        let known = self.cgroups.id_at(&path);
        if known.is_none()
            && !(searched.contains_key(&path) || missed.contains_key(&path) || journalled.contains_key(&path))
        {
            return;
        }
        let present = match cx.identify(&path) {
            Ok(id) => Some(id),
            Err(CgroupError::Gone) => None,
            Err(CgroupError::Failed(problem)) => return self.discovery.miss(path, problem, cx),
        };
        if present.is_none() {
            missed.remove(&path);
            self.changes.extend(journalled.remove(&path).flatten().map(|entry| Change::Orphaned(entry.into())));
        }
        self.stop_searching_unless(&path, present, cx);
        known.filter(|id| Some(*id) != present).into_iter().for_each(|id| self.note_gone(id, cx));
    }

    /// Looks at the whole tree anew, and at every cgroup's rule and knobs.
    pub(super) fn rescan(&mut self, cx: &mut Context) {
        (self.discovery.last_rescan, self.discovery.must_poll) = (cx.now(), false);
        self.discovery.is_behind_a_tenant = false;
        self.discovery.rescans += 1;
        self.create_all(cx);
        self.scan(CgroupPath::root(), cx);
        self.finish_rescan(cx);
    }

    pub(super) fn finish_rescan(&mut self, cx: &mut Context) {
        let Discovery { searched, rescans, .. } = &self.discovery;
        let unseen: Vec<_> =
            searched.iter().filter(|(_, it)| it.rescan != *rescans).map(|(path, _)| path.clone()).collect();
        unseen.iter().for_each(|path| self.stop_searching_unless(path, None, cx));
        let Self { discovery: Discovery { searched, tenants, .. }, cgroups, newcomers, .. } = self;
        tenants.retain(|path| searched.contains_key(path) || cgroups.at(path).is_some() || newcomers.has(path));
        // The scan may have found parents for cgroups that were known already.
        self.assign_all(cx);
        self.take_up_journalled(cx);
        self.changes.push_back(Change::Rescanned);
    }

    /// Takes up the cgroups at and below `top` that matter, parents first.
    fn scan(&mut self, top: CgroupPath, cx: &mut Context) {
        let mut waiting = vec![top];
        while let Some(path) = waiting.pop() {
            waiting.extend(self.visit(path, Arrival::Found, cx).into_iter().rev());
        }
    }

    /// Takes up one cgroup if it matters. Gives the children that are worth a visit.
    fn visit(&mut self, path: CgroupPath, arrival: Arrival, cx: &mut Context) -> Vec<CgroupPath> {
        let may_matter = self.may_matter(&path, cx);
        if !self.policy.may_match_below(&path) {
            may_matter.then(|| self.adopt(path, arrival, cx));
            return Vec::new();
        }
        let Some(listing) = self.unless_missed(&path, cx.search(&path), cx) else { return Vec::new() };
        // A user may have many ids, and give each a part of the tree.
        let owner = Some(self.owner_of_parent(&path)).filter(|above| *above != 0).unwrap_or(listing.owner);
        self.discovery.note_watch(listing.unwatched, owner, cx);
        self.stop_searching_unless(&path, Some(listing.id), cx);
        let searched = Searched { id: listing.id, owner, rescan: self.discovery.rescans };
        self.discovery.searched.insert(path.clone(), searched);
        // `exec` may have made a parent, whose weight and memory protection are then the agent's to set.
        if may_matter || listing.is_journalled {
            self.adopt(path.clone(), arrival, cx);
        }
        let mut children = self.unless_missed(&path, listing.children, cx).unwrap_or_default();
        children.retain(|(child, id)| !self.is_known_leaf(child, *id) && self.admits(child, owner, cx));
        children.into_iter().map(|(child, _)| child).collect()
    }

    /// Whether a cgroup is worth a visit. `owner` is its parent's.
    fn admits(&mut self, path: &CgroupPath, owner: u32, cx: &mut Context) -> bool {
        let (Self { policy, cgroups, discovery, .. }, setup) = (self, cx.setup);
        let matters = || policy.may_match_below(path) || policy.may_match(path) || cgroups.has_leaders(path, setup);
        discovery.tenants.admit(owner, path, matters, cx)
    }

    /// Whether a scan would learn nothing there.
    fn is_known_leaf(&self, path: &CgroupPath, id: Id) -> bool {
        self.cgroups.get(id).is_some_and(|cgroup| cgroup.is_watched) && !self.policy.may_match_below(path)
    }

    /// `present` is the cgroup that is at the path now.
    fn stop_searching_unless(&mut self, path: &CgroupPath, present: Option<Id>, cx: &mut Context) {
        let Some(id) = self.discovery.searched.get(path).map(|it| it.id).filter(|id| Some(*id) != present) else {
            return;
        };
        self.discovery.searched.remove(path);
        if self.cgroups.get(id).is_none() {
            cx.act(Action::Unwatch(id));
        }
    }

    fn unless_missed<T>(&mut self, path: &CgroupPath, result: CgroupResult<T>, cx: &mut Context) -> Option<T> {
        match result {
            Ok(found) => return Some(found),
            Err(CgroupError::Failed(problem)) => self.discovery.miss(path.clone(), problem, cx),
            Err(CgroupError::Gone) => self.check_removal(path.clone(), cx),
        }
        None
    }

    /// Takes up a cgroup that no scan would, since no rule matches it.
    pub fn take_up(&mut self, path: CgroupPath, cx: &mut Context) {
        self.adopt(path, Arrival::Found, cx);
    }

    pub(super) fn adopt(&mut self, path: CgroupPath, arrival: Arrival, cx: &mut Context) {
        let (most, known) = (cx.setup.most_cgroups, self.cgroups.id_at(&path));
        if self.cgroups.count() >= most && known.is_none() {
            let cause = format!("cgroups past the first {most} are skipped for lack of file descriptors");
            return self.discovery.miss(path, Problem::new(cause, "raise LimitNOFILE"), cx);
        }
        let Some(Opened { id, entry, title, is_made_by_root, unwatched }) =
            self.unless_missed(&path, cx.open(&path), cx)
        else {
            return;
        };
        // What was at this path before is dealt with first, since the newcomer may need its entry.
        known.filter(|known| *known != id).into_iter().for_each(|known| self.note_gone(known, cx));
        let orphan = self.discovery.journalled.remove(&path).flatten().filter(|entry| entry.inode != id);
        self.changes.extend(orphan.map(|entry| Change::Orphaned(entry.into())));
        if self.cgroups.get(id).is_none() {
            cx.debug(format!("{path}: found"));
            let entry = entry.unwrap_or_else(|| Entry::new(id, path.clone()));
            let (is_created, holds_the_agent) =
                (entry.created, cx.setup.has_agent_in(&layout::pod_of(&path).unwrap_or(path.clone())));
            let mut cgroup =
                Cgroup { id, path: entry.cgroup.clone(), title, is_created, holds_the_agent, ..Cgroup::default() };
            (cgroup.is_impostor, cgroup.was_named) = (naming::is_impostor(&path, is_made_by_root), entry.named);
            cgroup.assume_identity(cx);
            if arrival == Arrival::Born {
                cgroup.start = Start::born(cx);
            }
            self.changes.push_back(Change::Added(entry.into(), cx.now()));
            cgroup.look_up(cx);
            self.cgroups.insert(cgroup);
            self.assign(id, cx);
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.is_watched = unwatched.is_none();
        self.discovery.note_watch(unwatched, 0, cx);
        self.changes.extend((arrival == Arrival::Born).then_some(Change::Born(id, cx.now())));
    }

    /// Lets go of a cgroup that nothing is wanted of any more.
    pub fn release(&mut self, id: Id, cx: &mut Context) {
        let Some(cgroup) = self.close(id, cx) else { return };
        self.unchosen.extend(self.names_due.map(|_| cgroup.identity));
        self.changes.push_back(Change::Released(id, cgroup.path));
    }

    pub fn note_gone(&mut self, id: Id, cx: &mut Context) {
        let Some(cgroup) = self.close(id, cx) else { return };
        cx.debug(format!("{}: gone", cgroup.path));
        self.creations.is_due |= cgroup.rule.is_some_and(|rule| self.policy.config.rules[rule].create);
        self.changes.push_back(Change::Gone(cgroup.into()));
    }

    fn close(&mut self, id: Id, cx: &mut Context) -> Option<Cgroup> {
        let cgroup = self.cgroups.remove(id)?;
        cgroup.give_up_name(cx);
        self.totals.are_stale = true;
        self.parents.remove(&cgroup.path);
        self.starts.remove(&id);
        if cgroup.tracking == Tracking::Yes {
            cx.act(Action::Untrack(id));
        }
        cx.act(Action::Close(id));
        if self.discovery.searched.get(&cgroup.path).is_none_or(|searched| searched.id != id) {
            cx.act(Action::Unwatch(id));
        }
        Some(cgroup)
    }
}
