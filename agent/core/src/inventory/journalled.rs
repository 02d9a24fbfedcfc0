//! Matches the journal's entries with the cgroups that exist.

use std::time::Duration;

use super::{Change, Inventory};
use crate::{
    model::CgroupError,
    port::{Context, Mission},
};

const RETRY: Duration = Duration::from_secs(5);

impl Inventory {
    pub(super) fn read_journal(&mut self, cx: &mut Context) {
        let (entries, problem) = cx.read_journal();
        problem.iter().for_each(|problem| cx.warn_once(problem.to_string()));
        self.unread_journal = problem.map(|problem| (problem, cx.now() + RETRY));
        for entry in entries {
            if let Some(cgroup) = self.cgroups.get_mut(entry.inode) {
                cgroup.is_created |= entry.created;
                self.changes.push_back(Change::Journalled(entry.into()));
                continue;
            }
            match cx.identify(&entry.cgroup) {
                Err(CgroupError::Failed(problem)) => self.discovery.miss(entry.cgroup, problem, cx),
                Ok(id) if id == entry.inode => _ = self.discovery.journalled.insert(entry.cgroup.clone(), Some(entry)),
                _ if cx.setup.mission == Mission::CloseLoans => {}
                successor => {
                    if successor.is_ok() {
                        self.discovery.journalled.entry(entry.cgroup.clone()).or_default();
                    }
                    self.changes.push_back(Change::Orphaned(entry.into()));
                }
            }
        }
    }

    /// Those that no rule matches have values to get back.
    pub(super) fn take_up_journalled(&mut self, cx: &mut Context) {
        Vec::from_iter(self.discovery.journalled.keys().cloned()).into_iter().for_each(|path| self.take_up(path, cx));
    }

    pub(super) fn retry_journal(&mut self, cx: &mut Context) {
        if cx.is_due(self.unread_journal.as_ref().map(|(_, retry)| *retry)) {
            self.read_journal(cx);
            self.take_up_journalled(cx);
        }
    }
}
