//! Keeps the agent's groups in step with the cgroup tree.

use std::{sync::Arc, time::Instant};

use log::{debug, info, warn};

use super::{Agent, group::Group};
use crate::{
    cgroup::{Error, Event},
    control::Id,
    enforce::{self, Keeper},
    path::CgroupPath,
    probe::MOST_CGROUPS,
    problem::Problem,
};

impl Agent {
    pub(super) fn handle_events(&mut self) {
        let (events, drained) = self.watch.take_events();
        let now = Instant::now();
        (self.last.events, self.pending.events) = (now, !drained);
        let mut touched = Vec::new();
        for event in events {
            match event {
                Event::Overflow => return self.rescan(),
                Event::Removed(path) => self.handle_removal(&path),
                Event::Created(path) => self.welcome(path, now),
                Event::ControllersChanged(path) => touched.extend(self.groups.children_of(&path)),
                Event::KnobWritten(path) => match self.groups.at(&path) {
                    Some(group) => touched.push(group.id()),
                    // A parent's weight and quota decide what the groups below it get.
                    None => self.pending.totals = true,
                },
            }
        }
        for id in touched {
            self.schedule.add(id, now);
            self.groups.get_mut(id).into_iter().for_each(|group| group.meter.wake());
        }
    }

    fn welcome(&mut self, top: CgroupPath, now: Instant) {
        for path in self.scan(top) {
            let id =
                self.groups.at(&path).filter(|group| group.status.cpu.counters.usage_seconds.is_none()).map(Group::id);
            id.and_then(|id| self.groups.get_mut(id)).into_iter().for_each(|group| group.born = Some(now));
        }
    }

    fn handle_removal(&mut self, path: &CgroupPath) {
        if let Some(group) = self.groups.at(path).filter(|group| !group.keeper.cgroup.exists()) {
            self.drop_group(group.id());
        }
        if self.tree.open(path).is_err() {
            self.watch.remove(path);
            self.skipped.remove(path);
        }
    }

    /// Looks at the whole tree anew, and at every group's rule and knobs.
    pub(super) fn rescan(&mut self) {
        self.last.rescan = Instant::now();
        self.skipped.clear();
        self.watch.forget_failure();
        self.create_cgroups();
        self.scan(CgroupPath::root());
        for id in self.groups.ids() {
            self.assign(id);
        }
        self.review_stopped_units();
        let Self { watch, groups, loaded, tree, .. } = self;
        watch.retain(|path| {
            groups.at(path).is_some() || (loaded.policy.may_match_below(path) && tree.open(path).is_ok())
        });
    }

    /// Gives the living cgroups that the journal knows. Those that no rule matches have values to get back.
    pub(super) fn recover(&mut self) -> Vec<CgroupPath> {
        let mut living = Vec::new();
        for entry in self.journal.load_all() {
            match self.tree.open(&entry.cgroup) {
                Ok(cgroup) => {
                    living.push(cgroup.path);
                    if cgroup.id != entry.inode {
                        self.retire(entry);
                    } else if let Some(group) = self.groups.get_mut(entry.inode) {
                        group.keeper.entry.learn_from(entry);
                    }
                }
                Err(Error::Gone) => self.retire(entry),
                Err(error) => self.warn_once(error.to_string()),
            }
        }
        living.sort();
        living
    }

    pub(super) fn create_cgroups(&mut self) {
        let paths: Vec<_> =
            self.loaded.policy.paths_to_create().filter(|path| self.tree.open(path).is_err()).cloned().collect();
        let known = std::mem::take(&mut self.uncreated);
        for path in paths {
            let made = match self.dry_run {
                true => Err(Problem::new(format!("would create {path}"), "a dry run makes nothing")),
                false => enforce::create(&self.tree, &path, &self.journal),
            };
            match made {
                Ok(made) => made.iter().for_each(|path| {
                    info!("{path}: created");
                    self.adopt(path);
                }),
                Err(problem) => {
                    if known.get(&path) != Some(&problem) {
                        warn!("{path}: {problem}");
                    }
                    self.uncreated.insert(path, problem);
                }
            }
        }
        self.pending.creation = !self.uncreated.is_empty();
    }

    /// Takes up the cgroups at and below `top` that matter, and gives their paths.
    fn scan(&mut self, top: CgroupPath) -> Vec<CgroupPath> {
        let Self { watch, loaded, tree, journal, .. } = self;
        let mut matches = Vec::new();
        let errors = tree.walk(top, |cgroup| {
            let searched = loaded.policy.may_match_below(&cgroup.path);
            // The watch comes before the listing, so that no child slips between the two.
            if searched {
                watch.add(cgroup);
            }
            // `exec` may have made a parent, whose weight and memory protection are then the agent's to set.
            if loaded.policy.rule_for(&cgroup.path).is_some() || (searched && journal.knows(cgroup.id)) {
                matches.push(cgroup.path.clone());
            }
            searched
        });
        matches.iter().for_each(|path| self.adopt(path));
        errors.iter().for_each(|error| self.warn_once(error.to_string()));
        if let Some(errno) = self.watch.failure {
            self.warn_once(format!("cannot watch every cgroup ({errno}), so the tree is polled; raise fs.inotify.max_user_watches and max_user_instances"));
        }
        matches
    }

    pub(super) fn adopt(&mut self, path: &CgroupPath) {
        match self.groups.at(path) {
            Some(group) if group.keeper.cgroup.exists() => return self.watch.add(&group.keeper.cgroup),
            Some(group) => self.drop_group(group.id()),
            None => {}
        }
        if self.groups.len() >= self.most_groups {
            self.skipped.insert(path.clone());
            let most = self.most_groups;
            return self.warn_once(format!(
                "cgroups past the first {most} are skipped for lack of file descriptors; raise LimitNOFILE"
            ));
        }
        match self.tree.open(path) {
            Ok(cgroup) => {
                debug!("{path}: found");
                self.watch.add(&cgroup);
                let (id, entry) = (cgroup.id, self.entry_for(&cgroup));
                self.groups.insert(Group::new(Keeper::new(cgroup, entry, self.dry_run), self.uptime()));
                self.assign(id);
            }
            Err(Error::Gone) => {}
            Err(error) => self.warn_once(error.to_string()),
        }
    }

    /// Gives a group its rule under the config in force. Its ancestors must have theirs.
    fn assign(&mut self, id: Id) {
        let Some(path) = self.groups.get(id).map(|group| group.path().clone()) else { return };
        let policy = &self.loaded.policy;
        let rule = policy.rule_for(&path);
        let parent = path
            .ancestors()
            .find_map(|above| self.groups.at(&above).filter(|group| group.rule.is_some()))
            .map(Group::id);
        let Some(group) = self.groups.get_mut(id) else { return };
        // A pattern that throttled the agent would slow every recall.
        let is_own = |rule: &usize| {
            self.own_cgroup.as_ref() == Some(&path) && policy.config.rules[*rule].cgroup.exact().is_none()
        };
        let limiting = rule.filter(|rule| !is_own(rule));
        (group.rule, group.parent) = (rule, parent);
        group.inherits = limiting.is_some_and(|rule| policy.inherits(rule));
        let limits = limiting.map_or_else(Arc::default, |rule| policy.limits(rule, group.owner));
        if limits != group.limits {
            group.set_limits(limits);
        }
        self.schedule.add(id, Instant::now());
        self.pending.totals = true;

        let Some(rule) = rule else { return self.stop_following(id) };
        if group.status.group != policy.config.rules[rule].name {
            group.status_mut().group = policy.config.rules[rule].name.clone();
            self.pending.publish = true;
        }
        group.unseen = self.probe.as_mut().is_ok_and(|probe| !probe.track(id));
        self.controller.set_standing(id, group.standing());
        if group.unseen {
            self.warn_once(format!("the probe follows at most {MOST_CGROUPS} cgroups; the rest are limited, but stay at their request and show no waits"));
        }
    }

    fn stop_following(&mut self, id: Id) {
        self.controller.forget(id);
        self.probe.iter_mut().for_each(|probe| probe.untrack(id));
    }

    pub(super) fn drop_group(&mut self, id: Id) {
        let Some(group) = self.groups.remove(id) else { return };
        self.stop_following(id);
        self.schedule.remove(id);
        self.pending.totals = true;
        self.pending.publish = true;
        if !group.keeper.cgroup.exists() {
            debug!("{}: gone", group.path());
            self.retire(group.keeper.entry);
            self.pending.creation |= group
                .rule
                .is_some_and(|rule| self.loaded.policy.config.rules.get(rule).is_some_and(|rule| rule.create));
        }
    }
}
