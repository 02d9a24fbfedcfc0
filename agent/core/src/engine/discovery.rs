//! Keeps the engine's cgroups in step with the tree.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Arrival, Engine, Task, Time,
    cgroup::{Cgroup, Tracking},
    ledger::Ledger,
    protocol::{Effect, Listing, Mission, Notice, Notices, Opened, Question},
};
use crate::{
    model::{
        Id,
        entry::Entry,
        path::CgroupPath,
        problem::{CgroupError, CgroupResult, Problem},
    },
    spec::Spec,
};

/// Makes up for any change that the kernel did not report.
const RESCAN: Duration = Duration::from_secs(600);
/// Notices are taken in batches, so that a storm of them costs a bounded share of a CPU.
const NOTICE_GAP: Duration = Duration::from_millis(20);
/// While new cgroups wait in line, news of further ones is not urgent.
const STORM_NOTICE_GAP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Discovery {
    /// The cgroups that are watched for new children, and the rescan that last saw each.
    searched: BTreeMap<CgroupPath, (Id, u64)>,
    rescans: u64,
    /// Where the journal knows of a cgroup that is yet to be taken up, and its entry if that very cgroup was there.
    journalled: BTreeMap<CgroupPath, Option<Entry>>,
    /// Those that could not be taken up, as for lack of file descriptors.
    pub missed: BTreeMap<CgroupPath, Problem>,
    pub uncreated: BTreeMap<CgroupPath, Problem>,
    /// In a preview, those that would be created, their parents among them.
    pub(super) unborn: BTreeMap<CgroupPath, Arc<Spec>>,
    pub(super) is_creation_due: bool,
    /// Whether some cgroup has no watch.
    must_poll: bool,
    pub are_notices_waiting: bool,
    last_notices: Time,
    last_rescan: Time,
}

impl Discovery {
    pub(super) fn searched(&self) -> impl Iterator<Item = &CgroupPath> {
        self.searched.keys()
    }
}

impl Engine {
    pub(super) fn notices_due(&self) -> Option<Time> {
        let gap = if self.newcomers.is_empty() { NOTICE_GAP } else { STORM_NOTICE_GAP };
        self.discovery.are_notices_waiting.then(|| self.discovery.last_notices + gap)
    }

    /// What a tick must do for discovery.
    pub(super) fn discovery_chores(&mut self) -> Vec<Task> {
        let has_backlog = self.schedule.next().is_some_and(|next| next <= self.now);
        if (self.discovery.must_poll && !has_backlog) || self.now >= self.discovery.last_rescan + RESCAN {
            return vec![Task::Rescan];
        }
        let mut tasks = if self.discovery.is_creation_due { self.creations() } else { Vec::new() };
        if self.cgroups.len() < self.setup.most_cgroups {
            for path in std::mem::take(&mut self.discovery.missed).into_keys() {
                // The journal may be all that made it matter. If nothing does, its first pass lets it go.
                tasks.extend([Task::Adopt(path.clone(), Arrival::Found), Task::Scan(path, Arrival::Found)]);
            }
        }
        tasks
    }

    pub(super) fn take_notices(&mut self) {
        self.ask(Question::TakeNotices, |engine, Notices { mut taken, are_more_waiting }| {
            (engine.discovery.last_notices, engine.discovery.are_notices_waiting) = (engine.now, are_more_waiting);
            // Removals come first, and parents before their children.
            taken.sort();
            taken.dedup();
            let (mut tasks, mut touched) = (Vec::new(), Vec::new());
            for notice in taken {
                match notice {
                    Notice::Overflow => return engine.do_next([Task::Rescan]),
                    Notice::Removed(path) => {
                        engine.newcomers.remove(&path);
                        if engine.cgroups.at(&path).is_none() && engine.policy.rule_for(&path).is_some() {
                            engine.oom.note_departure(path.clone(), false, None);
                        }
                        tasks.push(Task::CheckRemoval(path));
                    }
                    Notice::Created(path) => engine.add_newcomer(path),
                    Notice::MemoryEvent(path) => engine.oom.note_memory_event(path),
                    Notice::ControllersChanged(path) => touched.extend(engine.cgroups.children_of(&path)),
                    Notice::KnobWritten(path) => match engine.cgroups.at(&path) {
                        Some(cgroup) => touched.push(cgroup.id),
                        // A parent's weight and quota decide what the cgroups below it get.
                        None => engine.host.are_totals_stale = true,
                    },
                }
            }
            for id in touched {
                // A repair goes ahead of a reload's backlog.
                engine.schedule.add(id, Time::ZERO);
                engine.cgroups.meter(id).into_iter().for_each(|meter| meter.wake());
            }
            engine.do_next(tasks);
        });
    }

    /// Another cgroup may have taken the removed one's place already.
    pub(super) fn check_removal(&mut self, path: CgroupPath) {
        let is_known = self.cgroups.at(&path).is_some()
            || self.discovery.searched.contains_key(&path)
            || self.discovery.missed.contains_key(&path)
            || self.discovery.journalled.contains_key(&path);
        if !is_known {
            return;
        }
        self.ask(Question::Identify(path.clone()), move |engine, identity: CgroupResult<Id>| {
            let present = match identity {
                Ok(id) => Some(id),
                Err(CgroupError::Gone) => None,
                Err(CgroupError::Failed(problem)) => return engine.miss(path, problem),
            };
            if present.is_none() {
                engine.discovery.missed.remove(&path);
                let orphan = engine.discovery.journalled.remove(&path).flatten();
                engine.do_next(orphan.map(|entry| Task::Retire(Box::new(entry))));
            }
            if engine.discovery.searched.get(&path).is_some_and(|(id, _)| Some(*id) != present) {
                engine.stop_searching(&path);
            }
            if let Some(id) = engine.cgroups.at(&path).map(|cgroup| cgroup.id).filter(|id| Some(*id) != present) {
                engine.bury(id);
            }
        });
    }

    /// Looks at the whole tree anew, and at every cgroup's rule and knobs.
    pub(super) fn rescan(&mut self) {
        let discovery = &mut self.discovery;
        (discovery.last_rescan, discovery.must_poll) = (self.now, false);
        discovery.rescans += 1;
        let mut tasks = self.creations();
        tasks.extend([Task::Scan(CgroupPath::root(), Arrival::Found), Task::FinishRescan]);
        self.do_next(tasks);
    }

    pub(super) fn finish_rescan(&mut self) {
        let Discovery { searched, rescans, journalled, .. } = &mut self.discovery;
        let unseen: Vec<_> =
            searched.iter().filter(|(_, (_, seen))| seen != rescans).map(|(path, _)| path.clone()).collect();
        // Those that no rule matches have values to get back.
        let adoptions: Vec<_> = journalled.keys().map(|path| Task::Adopt(path.clone(), Arrival::Found)).collect();
        unseen.iter().for_each(|path| self.stop_searching(path));
        // The scan may have found parents for cgroups that were held already.
        self.assign_all();
        self.do_next(adoptions.into_iter().chain([Task::ReviewStoppedUnits]));
    }

    pub(super) fn read_journal(&mut self) {
        self.ask(Question::ReadJournal, |engine, entries: Vec<Entry>| {
            engine.do_next(entries.into_iter().map(|entry| Task::Recover(Box::new(entry))));
        });
    }

    pub(super) fn recover(&mut self, entry: Entry) {
        if let Some(cgroup) = self.cgroups.get_mut(entry.inode) {
            return cgroup.ledger.entry.learn_from(entry);
        }
        self.ask(Question::Identify(entry.cgroup.clone()), |engine, identity: CgroupResult<Id>| {
            let is_alive = identity == Ok(entry.inode);
            match identity {
                Err(CgroupError::Failed(problem)) => return engine.miss(entry.cgroup, problem),
                _ if !is_alive && engine.setup.mission == Mission::CloseLoans => return,
                Ok(_) if is_alive => _ = engine.discovery.journalled.insert(entry.cgroup.clone(), Some(entry.clone())),
                Ok(_) => _ = engine.discovery.journalled.entry(entry.cgroup.clone()).or_default(),
                Err(CgroupError::Gone) => {}
            }
            if !is_alive {
                engine.retire(entry);
            }
        });
    }

    /// Takes up the cgroups at and below `path` that matter, parents first.
    pub(super) fn scan(&mut self, path: CgroupPath, arrival: Arrival) {
        let has_rule = self.policy.may_match(&path) || self.has_leaders(&path);
        if !self.policy.may_match_below(&path) {
            return self.do_next(has_rule.then_some(Task::Adopt(path, arrival)));
        }
        self.ask(Question::Search(path.clone()), move |engine, listing: CgroupResult<Listing>| {
            let Some(listing) = engine.unless_missed(&path, listing) else { return };
            engine.note_watch(listing.unwatched);
            if engine.discovery.searched.get(&path).is_some_and(|(id, _)| *id != listing.id) {
                engine.stop_searching(&path);
            }
            engine.discovery.searched.insert(path.clone(), (listing.id, engine.discovery.rescans));
            // `exec` may have made a parent, whose weight and memory protection are then the agent's to set.
            let itself = (has_rule || listing.is_journalled).then_some(Task::Adopt(path.clone(), arrival));
            let children = engine
                .unless_missed(&path, listing.children)
                .unwrap_or_default()
                .into_iter()
                .filter(|(child, id)| !engine.is_known_leaf(child, *id))
                .map(|(child, _)| Task::Scan(child, arrival))
                .collect::<Vec<_>>();
            engine.do_next(itself.into_iter().chain(children));
        });
    }

    /// Whether a scan would learn nothing there.
    fn is_known_leaf(&self, path: &CgroupPath, id: Id) -> bool {
        self.cgroups.get(id).is_some_and(|cgroup| cgroup.is_watched) && !self.policy.may_match_below(path)
    }

    fn stop_searching(&mut self, path: &CgroupPath) {
        if let Some((id, _)) = self.discovery.searched.remove(path).filter(|(id, _)| self.cgroups.get(*id).is_none()) {
            self.out.push(Effect::Unwatch(id));
        }
    }

    fn note_watch(&mut self, failure: Option<String>) {
        let Some(cause) = failure else { return };
        self.discovery.must_poll = true;
        let remedy = "raise fs.inotify.max_user_watches and max_user_instances";
        self.out.warn_once(format!("cannot watch every cgroup ({cause}), so the tree is polled; {remedy}"));
    }

    /// It is tried again at the next tick.
    fn miss(&mut self, path: CgroupPath, problem: Problem) {
        self.out.warn_once(problem.to_string());
        self.discovery.missed.insert(path, problem);
    }

    fn unless_missed<T>(&mut self, path: &CgroupPath, result: CgroupResult<T>) -> Option<T> {
        match result {
            Ok(found) => return Some(found),
            Err(CgroupError::Failed(problem)) => self.miss(path.clone(), problem),
            Err(CgroupError::Gone) => self.do_next([Task::CheckRemoval(path.clone())]),
        }
        None
    }

    pub(super) fn adopt(&mut self, path: CgroupPath, arrival: Arrival) {
        let most = self.setup.most_cgroups;
        if self.cgroups.len() >= most && self.cgroups.at(&path).is_none() {
            let cause = format!("cgroups past the first {most} are skipped for lack of file descriptors");
            return self.miss(path, Problem::new(cause, "raise LimitNOFILE"));
        }
        self.ask(Question::Open(path.clone()), move |engine, opened: CgroupResult<Opened>| {
            if let Some(opened) = engine.unless_missed(&path, opened) {
                engine.admit(path, arrival, opened);
            }
        });
    }

    pub(super) fn admit(&mut self, path: CgroupPath, arrival: Arrival, opened: Opened) {
        if let Some(predecessor) = self.cgroups.at(&path).map(|cgroup| cgroup.id).filter(|id| *id != opened.id) {
            // Its entry is dealt with first, since the newcomer may need it.
            self.do_next([Task::Admit(path, arrival, Box::new(opened))]);
            return self.bury(predecessor);
        }
        if let Some(entry) = self.discovery.journalled.remove(&path).flatten().filter(|it| it.inode != opened.id) {
            return self.do_next([Task::Retire(Box::new(entry)), Task::Admit(path, arrival, Box::new(opened))]);
        }
        let Opened { id, entry, title, unwatched } = opened;
        let is_watched = unwatched.is_none();
        self.note_watch(unwatched);
        let is_new = self.cgroups.get(id).is_none();
        if is_new {
            self.out.debug(format!("{path}: found"));
            let ledger = Ledger::new(entry.unwrap_or_else(|| Entry::new(id, path)));
            self.cgroups.insert(Cgroup::new(ledger, title, self.out.new_generation(), self.now));
            self.look_up(id);
            self.assign(id);
        }
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        cgroup.is_watched = is_watched;
        cgroup.ledger.entry.created |= arrival == Arrival::Made;
        if arrival == Arrival::Born && cgroup.meter.counters.is_none() {
            cgroup.born = Some(self.now);
        }
        if is_new {
            self.succeed_stopped_unit(id);
        }
    }

    /// Lets go of a cgroup, whether or not it still exists.
    pub(super) fn release(&mut self, id: Id) -> Option<Cgroup> {
        let mut cgroup = self.cgroups.remove(id)?;
        cgroup.end_generation(&mut self.out);
        self.tuner.forget(id);
        self.schedule.remove(id);
        self.host.are_totals_stale = true;
        if cgroup.tracking == Tracking::Yes {
            self.out.push(Effect::Untrack(id));
        }
        self.out.push(Effect::Close(id));
        if self.discovery.searched.get(&cgroup.path).is_none_or(|(searched, _)| *searched != id) {
            self.out.push(Effect::Unwatch(id));
        }
        Some(cgroup)
    }

    /// For a cgroup that is gone.
    pub(super) fn bury(&mut self, id: Id) {
        let Some(cgroup) = self.release(id) else { return };
        self.out.debug(format!("{}: gone", cgroup.path));
        if let Some(rule) = cgroup.rule {
            let name = self.policy.config.rules[rule].name.clone();
            self.oom.note_departure(cgroup.path.clone(), cgroup.is_watched, Some(name));
        }
        self.stir_followers(&cgroup.path);
        self.discovery.is_creation_due |= cgroup.rule.is_some_and(|rule| self.policy.config.rules[rule].create);
        self.do_next([Task::Retire(Box::new(cgroup.ledger.entry))]);
    }
}
