//! Makes the cgroups whose rules ask for it.

use super::{
    Arrival, Engine, Task,
    protocol::{Created, Effect, Question},
};
use crate::model::{
    Id,
    entry::Entry,
    path::CgroupPath,
    problem::{CgroupResult, Problem},
};

impl Engine {
    pub(super) fn creations(&mut self) -> Vec<Task> {
        self.discovery.is_creation_due = false;
        self.discovery.unborn.clear();
        if self.overrides.pauses_everything() {
            return Vec::new();
        }
        let paths: Vec<_> = self.policy.paths_to_create().cloned().collect();
        self.discovery.uncreated.retain(|path, _| paths.contains(path));
        paths.into_iter().map(Task::Create).collect()
    }

    pub(super) fn create(&mut self, path: CgroupPath) {
        self.ask(Question::Identify(path.clone()), move |engine, identity: CgroupResult<Id>| match identity {
            Ok(_) => engine.note_creation(path, Created::default()),
            Err(_) if engine.setup.is_preview => engine.imagine(path),
            Err(_) if engine.setup.dry_run => {
                let failure = Some(Problem::new(format!("would create {path}"), "a dry run makes nothing"));
                engine.note_creation(path, Created { made: Vec::new(), failure });
            }
            Err(_) => engine.ask(Question::Create(path.clone()), |engine, created| engine.note_creation(path, created)),
        });
    }

    /// The journal remembers what cgflex made, since it sets the weight and memory protection of no other parents.
    fn note_creation(&mut self, path: CgroupPath, Created { made, failure }: Created) {
        for (path, id) in &made {
            self.out.push(Effect::Save(Entry { created: true, ..Entry::new(*id, path.clone()) }));
            self.out.info(format!("{path}: created"));
        }
        let known = self.discovery.uncreated.remove(&path);
        if let Some(problem) = failure {
            if known.as_ref() != Some(&problem) {
                self.out.warn(format!("{path}: {problem}"));
            }
            self.discovery.uncreated.insert(path, problem);
            self.discovery.is_creation_due = true;
        }
        self.do_next(made.into_iter().map(|(path, _)| Task::Adopt(path, Arrival::Made)));
    }
}
