//! What the engine is told unasked, and what it has done without waiting for a result.

use std::{sync::Arc, time::Duration};

pub use log::Level;
use serde::{Deserialize, Serialize};

use super::jobs::{Generation, Job, Outcome};
use crate::{
    model::{
        CgroupPath, Change, Entry, Id, Identity, Observation, Overrides, Problem, Role, Source, Tuning, UnitFiles,
        Workload, layout::ContainerId,
    },
    spec::{Policy, config::Kubernetes},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A new config has passed every check.
    Reload(Arc<Policy>),
    /// An operator has given an order, and these are all the overrides now.
    Overridden(Overrides),
    /// Do what is due. It is sent after each other event from outside, and at `Engine::next_timer`.
    Timer,
    /// The probe says that harm may have begun.
    Alarm,
    /// The kernel has notices about the tree.
    NoticesWaiting,
    /// Someone deleted the journal, and an empty one has taken its place.
    JournalLost,
    Stop,
    /// Follows [`Action::LookUp`], and comes again whenever Kubernetes has news of the container.
    Identified(Id, Identity),
    /// Follows [`Action::AwaitReadiness`].
    BecameReady(Id),
    /// A source has failed, or with no problem, has answered again.
    SourceChanged(Source, Option<Problem>),
    /// The files that [`super::Host::unit_files`] did not have at once.
    UnitRead(CgroupPath, UnitFiles),
    Finished(Job, Outcome),
}

#[derive(Debug)]
pub enum Action {
    /// Can block for long, so the engine carries on, and hears of it by [`Event::Finished`].
    Start(Job),
    /// Jobs of this generation that have not written yet must not.
    EndGeneration(Generation),
    /// A journal entry that nothing depends on: if saving it fails, the one on disk is still safe.
    Save(Entry),
    /// Removes a journal entry.
    Forget(Id),
    /// Sets or removes the note that backs the journal up for an inherited quota.
    Note(Id, Option<String>),
    /// Asks a container's source about it, until that answers or the cgroup is closed.
    LookUp(Id, ContainerId),
    /// Asks systemd or a runtime whether a workload has started up, for so long at most. A pod's comes with its identity.
    AwaitReadiness(Id, CgroupPath, Duration),
    /// Says where to watch the node's pods from now on, if anywhere.
    WatchPods(Option<Kubernetes>),
    Close(Id),
    Unwatch(Id),
    Untrack(Id),
    ConfigureProbe(Tuning),
    SetRoles(Vec<(Id, Role)>),
    /// A knob was written, or in a dry run would have been.
    Decided(Decision),
    /// For the history of use.
    Observed(Workload, Box<Observation>),
    /// Every cgroup has been tried under the config in force, and this many match a rule.
    Ready(usize),
    Log(Level, String),
}

/// A write, with the reason for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}: {}{change} ({reason}: {evidence})", self.subject(), if *is_pretended { "would set " } else { "" })]
pub struct Decision {
    pub cgroup: CgroupPath,
    /// What a pod or its container is called in place of that path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_name: Option<String>,
    pub change: Change,
    pub is_pretended: bool,
    pub reason: String,
    pub evidence: String,
}

impl Decision {
    fn subject(&self) -> String {
        self.pod_name.clone().unwrap_or_else(|| self.cgroup.to_string())
    }
}
