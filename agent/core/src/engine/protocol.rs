//! All that passes between the engine and the host. Events can be serialized, which is what a recording is.

use std::{fmt, sync::Arc, time::Duration};

use derive_more::TryInto;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Id,
        container::{Identity, Source},
        counters::{CpuStat, MemoryStat},
        entry::Entry,
        knob::{Change, Controller, Knob, Values},
        layout::ContainerId,
        overrides::Overrides,
        path::CgroupPath,
        problem::{CgroupResult, Problem},
        terms::Tuning,
        unit::Unit,
        unit_files::UnitFiles,
        usage::{Observation, Workload},
        waits::Waits,
    },
    spec::{config::Kubernetes, policy::Policy},
    tuner::{Delay, Role, Usage},
};

/// What stays the same for as long as an engine lives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub mission: Mission,
    /// Decide and report, but ask for no change.
    pub dry_run: bool,
    pub has_probe: bool,
    pub has_systemd: bool,
    /// Whether a cgroup's memory protection also covers descendants that have none of their own.
    pub protects_recursively: bool,
    pub own_cgroup: Option<CgroupPath>,
    /// As many as there are file descriptors for.
    pub most_cgroups: usize,
    /// How long after the boot it started, and the overrides that were in force then.
    pub started: Duration,
    pub overrides: Overrides,
    /// For a dry run that shows what the config alone decides: every loan is open, and no write waits.
    pub is_preview: bool,
}

impl Setup {
    pub fn has_agent_in(&self, path: &CgroupPath) -> bool {
        self.own_cgroup.as_ref().is_some_and(|own| own == path || own.is_below(path))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mission {
    /// Keep every cgroup at its spec, and give back what no spec asks for. With no rules, that is `restore`.
    #[default]
    Enforce,
    /// Put the limits of one cgroup and of those above it in force. Nothing is lent or given back.
    Launch { path: CgroupPath, create: bool, agent_runs: bool },
    /// Bring what the tuner moved to the resting values in the journal, and touch nothing else.
    CloseLoans,
}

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
    /// The probe had no room for a cgroup.
    Untracked(Id),
    /// Follows [`Effect::LookUp`], and comes again whenever Kubernetes has news of the container.
    Identified(Id, Identity),
    /// A source has failed, or with no problem, has answered again.
    SourceChanged(Source, Option<Problem>),
    Answer(Answer),
    Finished(Job, Outcome),
}

/// To be performed in the order given.
#[derive(Debug)]
pub enum Effect {
    /// Comes last in its list. The engine starts nothing else until it has the answer.
    Ask(Question),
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
    /// Says where to watch the node's pods from now on, if anywhere.
    WatchPods(Option<Kubernetes>),
    Close(Id),
    Unwatch(Id),
    Track(Id),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Warn,
    Info,
    Debug,
}

/// A quick call whose result the engine needs. Each one's comment names its [`Answer`].
#[derive(Debug)]
pub enum Question {
    /// `Identity`: which cgroup is at this path now?
    Identify(CgroupPath),
    /// `Listing`: watches a cgroup and then lists it, so that no child slips between the two.
    Search(CgroupPath),
    /// `Opened`: holds and watches a cgroup until [`Effect::Close`] and [`Effect::Unwatch`].
    Open(CgroupPath),
    /// `Created`: makes a cgroup and its parents.
    Create(CgroupPath),
    /// `Notices`.
    TakeNotices,
    /// `Entries`.
    ReadJournal,
    /// `Saved`: journals what is about to be written.
    Announce(Entry),
    /// `Inspection`.
    Inspect { id: Id, knobs: Vec<Knob>, with_note: bool, with_cpus: bool },
    /// `Enabled`: hands controllers down to a cgroup.
    Enable(Id, Vec<Controller>),
    /// `Written`: makes the writes in order, and then reads some knobs again.
    Write { id: Id, writes: Vec<Write>, reread: Vec<Knob> },
    /// `UnitFiles`.
    ReadUnitFiles(Unit),
    /// `Values`: the knobs of cgroups that need not be held.
    ReadKnobs(Vec<(CgroupPath, Vec<Knob>)>),
    /// `Reading`.
    ReadProbe,
    /// `Totals`: stands in for the probe. A cgroup whose CPU time is still the one given is left out.
    ReadTotals(Vec<(Id, Option<f64>)>),
    /// `CpuStats`: of cgroups that need not be held.
    ReadCpuStats(Vec<CgroupPath>),
    /// `Counters`.
    ReadCounters { id: Id, with_working_set: bool },
    /// `Vitals`.
    ReadVitals,
    /// `OomKills`: for each cgroup that is there, its inode and the kills in and below it.
    ReadOomKills(Vec<CgroupPath>),
    /// `RealtimeTask`: the name of one in or below a cgroup.
    FindRealtimeTask(CgroupPath),
    /// `CpuTime`: what the thread that drives the engine has used.
    ReadCpuTime,
}

#[derive(Debug, Serialize, Deserialize, TryInto)]
pub enum Answer {
    Identity(CgroupResult<Id>),
    Listing(CgroupResult<Listing>),
    Opened(CgroupResult<Opened>),
    Created(Created),
    Notices(Notices),
    Entries(Vec<Entry>),
    Saved(Result<(), Problem>),
    Inspection(CgroupResult<Inspection>),
    Enabled(CgroupResult<()>),
    Written(Written),
    UnitFiles(UnitFiles),
    Values(Vec<Values>),
    Reading(Reading),
    Totals(Totals),
    CpuStats(Vec<CpuStat>),
    Counters(CgroupResult<Counters>),
    Vitals(Vitals),
    OomKills(Vec<Option<(Id, u64)>>),
    RealtimeTask(Option<String>),
    CpuTime(Duration),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub id: Id,
    pub children: CgroupResult<Vec<(CgroupPath, Id)>>,
    pub is_journalled: bool,
    /// Why it is not watched.
    pub unwatched: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub id: Id,
    /// The entry and the title are left out if the cgroup was held already.
    pub entry: Option<Entry>,
    pub title: Option<String>,
    pub unwatched: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Created {
    /// Parents first.
    pub made: Vec<(CgroupPath, Id)>,
    pub failure: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notice {
    /// The kernel dropped notices.
    Overflow,
    Removed(CgroupPath),
    Created(CgroupPath),
    /// This cgroup's children may have gained or lost a controller.
    ControllersChanged(CgroupPath),
    KnobWritten(CgroupPath),
    /// It met a memory limit, or lost a process to the OOM killer.
    MemoryEvent(CgroupPath),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notices {
    pub taken: Vec<Notice>,
    /// A flood is taken a part at a time.
    pub are_more_waiting: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// A knob that has no file is left out.
    pub values: Values,
    /// Among those of the missing knobs.
    pub controllers_off: Vec<Controller>,
    pub note: Option<String>,
    /// How many CPUs its cpuset leaves it.
    pub cpus: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub change: Change,
    pub condition: Condition,
}

/// Checked at the last moment. A write whose condition fails is declined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// The knob still holds the value that it is changed from.
    Unchanged,
    /// The cgroup uses at most this many bytes.
    MemoryAtMost(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// For each write, whether it was made or declined.
    pub results: Vec<CgroupResult<bool>>,
    pub reread: Values,
}

/// What the probe saw since it was last read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub activity: Vec<Activity>,
    pub delays: Vec<Delay>,
    /// Of victims that asked to run last.
    pub waived_delays: Vec<Delay>,
}

/// What the tasks of one cgroup did, leaving out tracked sub-cgroups.
#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    pub id: Id,
    pub run_seconds: f64,
    pub waits: Waits,
}

/// Seconds since boot, or since each cgroup was made.
#[derive(Debug, Serialize, Deserialize)]
pub struct Totals {
    pub host: Option<f64>,
    pub cgroups: Vec<(Id, Usage)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub cpu: CpuStat,
    pub memory: Option<Arc<MemoryStat>>,
}

/// Of the host as a whole.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub cpu_seconds: Option<f64>,
    /// Since boot.
    pub oom_kills: u64,
    /// The name of the `sched_ext` scheduler that has taken the kernel's place, if one has.
    pub other_scheduler: Option<String>,
}

/// Names one state of what is wanted for one cgroup. No two are alike in an engine's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Generation(u64);

impl Generation {
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub generation: Generation,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// Lowers a memory limit towards what is in use, unless someone else writes it first.
    Shrink {
        change: Change,
        may_kill: bool,
        may_reclaim: bool,
    },
    TellUnit(UnitChange),
    /// The same for a stopped unit. systemd may have unloaded it, so settings are erased even if it does not answer.
    ReleaseUnit(UnitChange),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitChange {
    pub unit: Unit,
    /// Limits, and the originals of the knobs that are released.
    pub values: Values,
    pub released: Vec<Knob>,
    /// The released knobs that had no runtime setting before ours.
    pub erased: Vec<Knob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// It was out of date by the time that its turn came, and wrote nothing.
    Dropped,
    /// More memory is in use than the limit, and it cannot be reclaimed.
    WouldKill {
        bytes_in_use: u64,
        has_reclaimed: bool,
    },
    Failed(Problem),
}

/// A write, with the reason for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub cgroup: CgroupPath,
    pub change: Change,
    pub is_pretended: bool,
    pub reason: String,
    pub evidence: String,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let would = if self.is_pretended { "would set " } else { "" };
        write!(f, "{}: {would}{} ({}: {})", self.cgroup, self.change, self.reason, self.evidence)
    }
}
