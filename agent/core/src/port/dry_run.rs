//! A host that changes nothing, and shows the engine the values that it would have written.

use std::collections::BTreeMap;

use super::{Action, Created, Decision, Host, Inspection, Write, Written};
use crate::model::{CgroupPath, CgroupResult, Controller, Entry, Id, Knob, Problem, Value, Values};

/// For each knob, what is really there and what would be.
pub type Pretended = BTreeMap<Id, BTreeMap<Knob, (Value, Value)>>;

pub struct DryRun<'a> {
    pub host: &'a mut dyn Host,
    pub pretended: &'a mut Pretended,
}

impl DryRun<'_> {
    pub fn act(&mut self, action: Action) {
        match action {
            Action::Start(_) | Action::Save(_) | Action::Forget(_) | Action::Note(..) => {}
            Action::Decided(decision) => self.host.act(Action::Decided(Decision { is_pretended: true, ..decision })),
            Action::Close(id) => {
                self.pretended.remove(&id);
                self.host.act(action);
            }
            action => self.host.act(action),
        }
    }

    pub fn create(&mut self, path: &CgroupPath) -> Created {
        let failure = Some(Problem::new(format!("would create {path}"), "a dry run makes nothing"));
        Created { made: Vec::new(), failure }
    }

    pub fn save(&mut self, _: &Entry) -> Result<(), Problem> {
        Ok(())
    }

    pub fn enable(&mut self, _: Id, _: &[Controller]) -> CgroupResult<()> {
        Ok(())
    }

    pub fn inspect(&mut self, id: Id, knobs: &[Knob], with_note: bool, with_cpus: bool) -> CgroupResult<Inspection> {
        let mut inspection = self.host.inspect(id, knobs, with_note, with_cpus)?;
        if let Some(pretended) = self.pretended.get_mut(&id) {
            pretended.retain(|knob, (real, _)| inspection.values.get(knob) == Some(real));
            inspection.values.extend(pretended.iter().map(|(knob, (_, shown))| (*knob, *shown)));
        }
        Ok(inspection)
    }

    pub fn write(&mut self, id: Id, writes: &[Write], _: &[Knob]) -> Written {
        let pretended = self.pretended.entry(id).or_default();
        for Write { change, .. } in writes {
            pretended.entry(change.knob).or_insert((change.from, change.to)).1 = change.to;
        }
        Written { results: vec![Ok(true); writes.len()], reread: Values::new() }
    }

    /// No limit is in force, so no task has passed one.
    pub fn find_realtime_task(&mut self, _: &CgroupPath) -> Option<String> {
        None
    }
}
