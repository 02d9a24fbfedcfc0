//! What an operator has ordered for now, over the config's head.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{CgroupPath, Milli, layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// The quota stays at this many cores, or at the hard limit if that is less. With none, only the disk is held.
    Hold(Option<Milli>),
    /// Nothing is written.
    Pause,
}

impl Kind {
    pub fn cores(self) -> Option<Milli> {
        if let Self::Hold(cores) = self { cores } else { None }
    }
}

/// Times count from the boot, so that setting the clock moves none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    pub kind: Kind,
    /// Under a hold, the most that it may read from each disk, and the most that it may write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io_bytes_per_second: Option<u64>,
    /// Its cgroup's rule and title when it was given, by which it can be found after that has gone.
    pub group: String,
    pub title: Option<String>,
    pub since: Duration,
    pub until: Option<Duration>,
}

/// They go by path, so one outlasts a restart of its service. A pause of the root stands for every cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides(pub BTreeMap<CgroupPath, Override>);

impl Overrides {
    /// A cgroup's own comes first, so that one can be held while the rest are paused.
    pub fn of(&self, path: &CgroupPath) -> Option<Kind> {
        let own = self.0.get(path).map(|it| it.kind);
        // crun's inner cgroup follows its container, into a hold too.
        let of_container = || self.0.get(&layout::outer_of(path)?).map(|it| it.kind);
        match own {
            _ if self.0.is_empty() => None,
            None if let Some(kind) = of_container() => Some(kind).filter(|kind| *kind == Kind::Pause),
            None => self.pauses_everything().then_some(Kind::Pause),
            own => own,
        }
    }

    /// In bytes a second.
    pub fn io_hold_of(&self, path: &CgroupPath) -> Option<u64> {
        self.0.get(path)?.io_bytes_per_second
    }

    /// Whether they order the same for a cgroup.
    pub fn agree_on(&self, other: &Self, path: &CgroupPath) -> bool {
        self.of(path) == other.of(path) && self.io_hold_of(path) == other.io_hold_of(path)
    }

    pub fn pauses_everything(&self) -> bool {
        self.0.contains_key(&CgroupPath::root())
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        self.0.values().filter_map(|it| it.until).min()
    }

    pub fn unexpired(mut self, now: Duration) -> Self {
        self.0.retain(|_, it| it.until.is_none_or(|until| now < until));
        self
    }
}
