//! What is known of a running unit's files. Its runtime properties lie in memory, and are read whenever they matter.
//! The rest lie on a disk, so they may come later, and a pass waits for them only where they decide what it writes.

use std::time::Duration;

use super::{Units, plan};
use crate::{
    inventory::Cgroup,
    model::{Controller, Entry, Id, Knob, Time, UnitFiles, Values},
    port::Context,
    reconcile::Pass,
    spec::{Spec, config::OnConflict},
};

/// A disk that hangs keeps a unit's limits waiting for no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Doubt {
    #[default]
    AllFiles,
    RuntimeProperties,
    None,
}

#[derive(Default)]
pub struct Files {
    pub known: Option<UnitFiles>,
    doubt: Doubt,
}

impl Files {
    pub fn doubt(&mut self) {
        self.doubt = Doubt::AllFiles;
    }

    pub fn doubt_runtime_properties(&mut self) {
        if self.doubt == Doubt::None {
            self.doubt = Doubt::RuntimeProperties;
        }
    }

    /// Tells whether they differ from those that were known. Files that could not all be read say nothing.
    fn learn(&mut self, files: UnitFiles) -> bool {
        let known = self.known.get_or_insert_default();
        // The runtime properties may have changed since these were read.
        let files = UnitFiles { runtime: known.runtime.clone(), ..files };
        let is_news = files.is_whole && std::mem::replace(known, files) != *known;
        if is_news {
            self.doubt_runtime_properties();
        }
        is_news
    }

    /// Of the files that will undo cgflex's values.
    pub fn warnings<'a>(&'a self, spec: &'a Spec, yielded: &'a Values) -> impl Iterator<Item = String> + 'a {
        let overriding = self.known.iter().flat_map(|files| {
            let with_value = |(knob, file)| Some((knob, file, *files.own.get(knob)?));
            files.overriding.iter().filter_map(with_value)
        });
        let old_limit = self.known.as_ref().and_then(|files| {
            let has_our_limit = spec.ceiling(Knob::MemoryMax).is_some();
            let is_withheld = spec.settings.keys().any(|knob| files.must_withhold(*knob, has_our_limit));
            let file = files.old_memory_limit.as_ref().filter(|_| is_withheld)?;
            Some(format!(
                "{file} has the old MemoryLimit=, which systemd would lift for any newer memory property, so the \
                 rule's last only while the agent runs; rename it to MemoryMax="
            ))
        });
        let undoing = overriding.filter(|(knob, ..)| !yielded.contains_key(knob)).filter_map(|(knob, file, value)| {
            let ours = spec.ceiling(*knob).or(spec.values().get(knob).copied().filter(|_| !knob.is_limit()))?;
            let is_lower = knob.is_limit() && value.is_below(ours);
            let harm = if is_lower && *knob == Knob::MemoryMax { ", and can kill then" } else { "" };
            let or_yield = if is_lower { ", or on_conflict = \"enforce\"" } else { "" };
            (value != ours).then(|| {
                format!(
                    "{file} sets {knob} to {value}, which replaces the rule's for a moment at each daemon-reload{harm}; \
                     remove that line{or_yield}"
                )
            })
        });
        undoing.chain(old_limit)
    }
}

impl Units {
    /// Only the files tell a lower limit that must stand, a limit that our properties would switch off, and the originals
    /// that they hide.
    pub(super) fn await_files(&mut self, cgroup: &Cgroup, entry: &Entry, cx: &mut Context) -> Option<Time> {
        let unit = self.running.get_mut_unrevised(cgroup.id)?;
        let may_yield = cgroup.spec.on_conflict == OnConflict::Lower
            && cgroup.spec.settings.keys().any(|knob| cgroup.spec.ceiling(*knob).is_some());
        let sets_memory = cgroup.fixed_values().keys().any(|knob| knob.controller() == Controller::Memory);
        let decides = may_yield || sets_memory || !entry.unit_values.is_empty();
        if decides && unit.files.doubt == Doubt::AllFiles {
            unit.files.doubt = Doubt::RuntimeProperties;
            match cx.unit_files(&cgroup.path, &unit.unit) {
                Some(files) => _ = unit.files.learn(files),
                None => _ = self.awaiting_files.insert(cgroup.id, cx.now() + LONGEST_WAIT),
            }
        }
        let until = *self.awaiting_files.get(&cgroup.id)?;
        if until <= cx.now() {
            self.awaiting_files.remove(&cgroup.id);
        }
        Some(until).filter(|until| cx.now() < *until)
    }

    pub fn awaits_files(&self) -> bool {
        !self.awaiting_files.is_empty()
    }

    /// Tells whether the cgroup needs a pass for them.
    pub fn learn_files(&mut self, id: Id, files: UnitFiles) -> bool {
        let Some(unit) = self.running.get_mut_unrevised(id) else { return false };
        let is_news = unit.files.learn(files);
        self.awaiting_files.remove(&id).is_some() || is_news
    }

    /// Reads what matters and may have changed, and brings the originals in `entry` up to date.
    pub fn files_for_pass(
        &mut self,
        cgroup: &Cgroup,
        entry: &mut Entry,
        pass: &Pass,
        cx: &mut Context,
    ) -> Option<&UnitFiles> {
        let unit = self.running.get_mut_unrevised(cgroup.id)?;
        unit.in_step.retain(|knob| !pass.drifted.iter().any(|it| it.with_partner().any(|tied| tied == *knob)));
        let doubt = if pass.may_have_met_a_conflict(cgroup) { Doubt::AllFiles } else { unit.files.doubt };
        if doubt != Doubt::None && !(cgroup.fixed_values().is_empty() && entry.unit_values.is_empty()) {
            let files = (doubt == Doubt::AllFiles).then(|| cx.unit_files(&cgroup.path, &unit.unit)).flatten();
            let files = files.filter(|files| files.is_whole).unwrap_or_else(|| {
                let known = unit.files.known.take().unwrap_or_default();
                UnitFiles { runtime: cx.runtime_properties(&unit.unit).unwrap_or(known.runtime), ..known }
            });
            plan::follow_files(entry, &files);
            if files.is_whole && std::mem::take(&mut unit.is_new) {
                unit.in_step = plan::heard_before(entry, &files);
            }
            unit.files = Files { known: Some(files), doubt: Doubt::None };
        }
        unit.files.known.as_ref()
    }
}
